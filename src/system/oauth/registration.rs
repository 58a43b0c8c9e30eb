//! Registers the gateway at a server's issuer, and keeps what was found.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::code::CodeFlow;
use super::discovery::{Found, Reachable};
use super::{client, fetch};
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::base::secret::Secret;
use crate::model::config::credential::TokenSource;
use crate::model::config::people::ConsoleUrl;

/// Once it is stored, nothing that the server says can send a code or a token elsewhere.
#[derive(Serialize, Deserialize)]
pub struct Registration {
    pub server: String,
    resource: String,
    issuer: String,
    authorize_url: String,
    token_url: String,
    revoke_url: Option<String>,
    scopes: Vec<String>,
    client_id: String,
    client_secret: Option<String>,
    /// Whether the issuer says that it names itself in each answer.
    names_itself: bool,
}

#[derive(Deserialize)]
struct Registered {
    client_id: String,
    client_secret: Option<String>,
}

/// The gateway as an issuer's client for one upstream. People come back to one of these origins.
pub fn client_metadata<'a>(upstream: &str, origins: impl IntoIterator<Item = &'a str>) -> Value {
    // An issuer should take any port for a loopback address.
    let redirects = Vec::from_iter(
        ["http://127.0.0.1"].into_iter().chain(origins).map(|origin| callback_url(origin, upstream)),
    );
    json!({
        "client_name": "Animus Gate", "application_type": "native", "redirect_uris": redirects,
        "grant_types": ["authorization_code", "refresh_token"], "response_types": ["code"], "token_endpoint_auth_method": "none",
    })
}

/// Each upstream has its own, so that one issuer's code is never sent to another.
pub fn callback_url(origin: &str, upstream: &str) -> String {
    format!("{origin}/console/connections/{upstream}/callback")
}

/// Where a console serves [`client_metadata`]. An issuer that registers no clients takes this as the client's id.
pub fn metadata_url(origin: &str, upstream: &str) -> String {
    format!("{origin}/console/connections/{upstream}/client.json")
}

impl Registration {
    /// `local` are the origins on this machine that people may come back to.
    pub async fn new(
        upstream: &str,
        server: &Url,
        local: &[String],
        console: Option<&ConsoleUrl>,
    ) -> Result<Self> {
        let reachable = Reachable::from(server).await?;
        let Found { issuer, resource, scopes } = reachable.find_issuer().await?;
        if !issuer.code_challenge_methods_supported.iter().flatten().any(|method| method == "S256") {
            return Err(Error::invalid("the issuer does not offer PKCE with S256"));
        }
        let offers = |name: &str| issuer.additional_fields.get(name) == Some(&Value::Bool(true));
        let authorize_url = reachable.check(&issuer.authorization_endpoint).await?.into();
        let token_url = reachable.check(&issuer.token_endpoint).await?.into();
        let revoke_url = match issuer.additional_fields.get("revocation_endpoint").and_then(Value::as_str) {
            Some(url) => Some(reachable.check(url).await?.into()),
            None => None,
        };
        let console = console.map(|console| &*console.0);
        let Registered { client_id, client_secret } = match (&issuer.registration_endpoint, console) {
            (Some(endpoint), _) => {
                let url = reachable.check(endpoint).await?;
                let own = client_metadata(upstream, local.iter().map(String::as_str).chain(console));
                let answer = fetch(client(&url)?.post(url).json(&own))
                    .await
                    .and_then(|text| json::typed(json::parse(&text)?));
                answer.map_err(|error| error.within("the issuer did not register the gateway"))?
            }
            (None, Some(console)) if offers("client_id_metadata_document_supported") => {
                Registered { client_id: metadata_url(console, upstream), client_secret: None }
            }
            (None, _) => {
                return Err(Error::invalid(
                    "the issuer registers no clients; give the `credential` an `issuer` and a `client_id`",
                ));
            }
        };
        Ok(Self {
            server: server.to_string(),
            names_itself: offers("authorization_response_iss_parameter_supported"),
            issuer: issuer.issuer.ok_or_else(|| Error::invalid("the issuer does not give its name"))?,
            resource,
            authorize_url,
            token_url,
            revoke_url,
            scopes,
            client_id,
            client_secret: client_secret.filter(|secret| !secret.is_empty()),
        })
    }

    pub fn read(stored: &Secret) -> Result<Self> {
        serde_json::from_str(stored.expose())
            .map_err(|_| Error::unavailable("the pinned issuer cannot be read"))
    }

    pub async fn flow(self) -> Result<CodeFlow> {
        let source = TokenSource {
            issuer: self.issuer.parse()?,
            token_url: Some(self.token_url.try_into()?),
            authorize_url: Some(self.authorize_url.try_into()?),
            client_id: self.client_id.parse()?,
            client_secret: None,
            audience: None,
            resource: Some(self.resource),
            scopes: self.scopes.iter().map(|scope| scope.parse()).collect::<Result<_>>()?,
        };
        let mut flow =
            CodeFlow::find(&source, &self.issuer, self.client_secret.map(Secret::from).as_ref()).await?;
        flow.revoke = self.revoke_url.map(TryInto::try_into).transpose()?;
        flow.names_itself = self.names_itself;
        Ok(flow)
    }
}
