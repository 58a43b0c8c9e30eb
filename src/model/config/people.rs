//! The settings for reaching people: the API, the console and webhooks.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Project;
use super::claims::IdentityClaims;
use super::issuer::{Audience, Issuer, OAuthScope};
use super::upstream::VariableName;
use super::web::SecureUrl;
use super::yaml::or_default;
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::newtypes::closed_set;
use crate::base::secret::Secret;
use crate::model::identity::Account;
use crate::model::identity::ClientId;
use crate::model::records::Period;
use crate::model::records::interaction::InteractionId;

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalsConfig {
    /// How long a held call over MCP or a hook stays open for a person's answer. By default it does not.
    pub wait: Option<Period>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApiConfig {
    /// What its tokens' `aud` must hold. It must differ from the MCP endpoint's.
    pub audience: Audience,
    /// The OAuth clients whose tokens it takes. No model may drive one of these.
    pub clients: BTreeSet<ClientId>,
    /// Scopes that its tokens must have.
    #[serde(default, deserialize_with = "or_default")]
    pub scopes: Vec<OAuthScope>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConsoleConfig {
    /// The server's origin as people's browsers see it, such as `https://gate.example.com`.
    pub url: ConsoleUrl,
    /// The console's client id at the issuer.
    pub client_id: ClientId,
    /// That client's secret, as `${NAME}`.
    pub client_secret: Option<SecretVariable>,
    /// Which of the `http` section's issuers people sign in at. By default, the first.
    pub issuer: Option<Issuer>,
    /// Which claims of an ID token say who has signed in. By default, the issuer's `identity`.
    pub identity: Option<IdentityClaims>,
    /// The scopes to ask for, beside `openid`.
    #[serde(default, deserialize_with = "or_default")]
    pub scopes: Vec<OAuthScope>,
    /// How long a sign-in lasts. The default is 12 hours.
    #[serde(default = "half_a_day")]
    pub session: Period,
}

/// An origin, without a slash at its end.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "SecureUrl")]
#[schemars(with = "String", inline)]
pub struct ConsoleUrl(pub String);

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub url: SecureUrl,
    /// The signing secret, as `${NAME}`. Its value is `whsec_` and at least 24 bytes in base64.
    pub secret: SecretVariable,
    /// The events to send. By default, all.
    pub events: Option<BTreeSet<WebhookEvent>>,
    /// Also send what was asked and answered, a held call's arguments included.
    #[serde(default)]
    pub arguments: bool,
}

closed_set! {
    pub WebhookEvent { Held = "interaction.held", Asked = "interaction.asked", Answered = "interaction.answered" }
}

/// `${NAME}`: a secret that stays out of the settings.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct SecretVariable(VariableName);

fn half_a_day() -> Period {
    Period(Duration::from_secs(12 * 60 * 60))
}

impl TryFrom<SecureUrl> for ConsoleUrl {
    type Error = Error;

    fn try_from(SecureUrl(url): SecureUrl) -> Result<Self> {
        if url.path() != "/" || url.query().is_some() || url.fragment().is_some() {
            return Err(Error::invalid(
                "give only the origin, such as https://gate.example.com; the pages are under /console",
            ));
        }
        Ok(Self(url.origin().ascii_serialization()))
    }
}

impl ConsoleUrl {
    /// Lets other processes find a console on loopback, for as long as the file is kept open.
    pub fn announce(&self, project: &Project, person: Option<&Account>) -> Result<File> {
        project.state_folder("")?;
        let path = Self::file(project, person);
        files::replace(&path, self.0.as_bytes())?;
        File::open(&path).and_then(|file| file.lock().map(|()| file)).map_err(Error::io("lock", &path))
    }

    pub fn on_this_machine(project: &Project, person: Option<&Account>) -> Option<Self> {
        let file = File::open(Self::file(project, person)).ok()?;
        file.try_lock_shared().err().and_then(|_| std::io::read_to_string(file).ok()).map(Self)
    }

    fn file(project: &Project, person: Option<&Account>) -> PathBuf {
        project
            .path(Project::STATE)
            .join(format!("console-{}", person.map(Account::folder_name).unwrap_or_default()))
    }

    pub fn of_interaction(&self, id: &InteractionId) -> String {
        format!("{}/console/interactions/{id}", self.0)
    }

    pub fn of_connections(&self) -> String {
        format!("{}/console/connections", self.0)
    }
}

impl Webhook {
    /// What stands for it in the store. Its URL may hold a secret.
    pub fn key(&self) -> String {
        blake3::hash(self.url.0.as_str().as_bytes()).to_hex()[..32].to_owned()
    }
}

impl TryFrom<String> for SecretVariable {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        name.ok_or_else(|| Error::invalid("name a variable that holds the secret, as ${NAME}"))?
            .parse()
            .map(Self)
    }
}

impl SecretVariable {
    pub fn read(&self) -> Result<Secret> {
        Secret::required(&self.0)
    }
}
