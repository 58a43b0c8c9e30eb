//! Asks an issuer for a token: in exchange for the caller's (RFC 8693), or as the gateway's own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde::Deserialize;
use serde_json::Value;

use crate::base::error::{Error, Result};
use crate::base::newtypes::clip;
use crate::base::secret::Secret;
use crate::model::config::credential::{CredentialSource, TokenSource};
use crate::model::config::issuer::Issuer;
use crate::model::config::upstream::Upstream;
use crate::model::config::web::SecureUrl;
use crate::model::identity::BearerToken;
use crate::system::oauth;
use crate::upstream::credential::Credential;
use crate::upstream::masks::Secrets;

const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";
/// For an issuer that does not say how long its token lasts.
const USUAL_LIFE: u64 = 300;
const LONGEST_LIFE: u64 = 86_400;

/// Each issuer's token endpoint, until asking it fails.
#[derive(Default)]
pub struct Issuers(Mutex<Endpoints>);

type Endpoints = HashMap<(Issuer, Option<Url>), (Client, Url)>;

#[derive(Deserialize)]
struct Granted {
    access_token: Secret,
    /// Some issuers write it as a string.
    #[serde(default)]
    expires_in: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Refused {
    error: String,
    error_description: String,
}

/// An exchanged token says what the caller's does, its agents included, so each has its own.
pub fn holder(callers: Option<&BearerToken>) -> blake3::Hash {
    blake3::hash(callers.map_or("", |token| token.text.expose()).as_bytes())
}

impl Issuers {
    pub async fn fetch(
        self: Arc<Self>,
        upstream: Arc<Upstream>,
        callers: Option<Arc<BearerToken>>,
    ) -> Result<Arc<Credential>> {
        let Some(CredentialSource::Exchange(source) | CredentialSource::Client(source)) =
            &upstream.credential
        else {
            return Err(Error::internal("the upstream takes no token"));
        };
        let mut secrets = Secrets::default();
        callers.iter().for_each(|token| secrets.add(token.text.expose(), "(the caller's token)"));
        let client_secret = secrets
            .client_secret(source)
            .map_err(|error| Error::unavailable("the gateway has no secret for its issuer").because(error))?;

        let asked = Instant::now();
        let (status, text) =
            self.ask(source, |request| form(request, source, client_secret, callers.as_deref())).await?;
        if !status.is_success() {
            return Err(refusal(status, &secrets.masks()?.text(&text)));
        }
        let granted = serde_json::from_str::<Granted>(&text)
            .ok()
            .filter(|granted| !granted.access_token.expose().is_empty());
        let Granted { access_token, expires_in } =
            granted.ok_or_else(|| Error::unavailable("its issuer answered without a token"))?;
        if callers.as_ref().is_some_and(|callers| access_token.expose().contains(callers.text.expose())) {
            return Err(Error::unavailable(
                "its issuer gave back the caller's own token, which is never passed on",
            ));
        }
        let stated = expires_in.as_u64().or_else(|| expires_in.as_str()?.parse().ok()).unwrap_or(USUAL_LIFE);
        let now = jsonwebtoken::get_current_timestamp();
        let life = stated.min(
            callers.as_ref().map_or(LONGEST_LIFE, |callers| callers.expires.saturating_sub(now).max(30)),
        );
        Ok(Credential::expiring(
            access_token,
            holder(callers.as_deref()),
            asked,
            Duration::from_secs(life.min(LONGEST_LIFE)),
        ))
    }

    async fn ask(
        &self,
        source: &TokenSource,
        fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<(StatusCode, String)> {
        let key = (source.issuer.clone(), source.token_url.clone().map(|SecureUrl(url)| url));
        let known = self.0.lock().get(&key).cloned();
        let answer = async {
            let (client, url) = match known {
                Some(known) => known,
                None => endpoint(source).await?,
            };
            self.0.lock().insert(key.clone(), (client.clone(), url.clone()));
            oauth::send(fill(client.post(url))).await
        };
        answer.await.map_err(|error| {
            self.0.lock().remove(&key);
            let told = "its issuer cannot be asked for a token";
            Error::unavailable(told).because(error.within(told))
        })
    }
}

async fn endpoint(source: &TokenSource) -> Result<(Client, Url)> {
    if let Some(SecureUrl(url)) = &source.token_url {
        return Ok((oauth::client(url)?, url.clone()));
    }
    let SecureUrl(server) = source.issuer.to_string().try_into()?;
    let client = oauth::client(&server)?;
    let named = oauth::discover(&client, &server, &source.issuer).await?.token_endpoint;
    let SecureUrl(url) =
        named.ok_or_else(|| Error::invalid("its discovery document has no `token_endpoint`"))?.try_into()?;
    Ok((client, url))
}

fn form(
    request: RequestBuilder,
    source: &TokenSource,
    secret: Option<Secret>,
    callers: Option<&BearerToken>,
) -> RequestBuilder {
    let mut fields = match callers {
        None => vec![("grant_type", "client_credentials")],
        Some(token) => vec![
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("subject_token", token.text.expose()),
            ("subject_token_type", ACCESS_TOKEN),
            ("requested_token_type", ACCESS_TOKEN),
        ],
    };
    let scope = source.scopes.iter().map(|scope| &**scope).collect::<Vec<_>>().join(" ");
    let optional = [
        ("audience", source.audience.as_deref()),
        ("resource", source.resource.as_deref()),
        ("scope", Some(&*scope).filter(|scope| !scope.is_empty())),
        ("client_id", Some(&*source.client_id).filter(|_| secret.is_none())),
    ];
    fields.extend(optional.into_iter().filter_map(|(name, value)| Some((name, value?))));
    // RFC 6749 has both encoded as in a form before they go into the header.
    let encode = |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    match secret {
        Some(secret) => {
            request.basic_auth(encode(&source.client_id), Some(encode(secret.expose()))).form(&fields)
        }
        None => request.form(&fields),
    }
}

/// The caller is told the issuer's code, and the audit trail its words too.
fn refusal(status: StatusCode, text: &str) -> Error {
    let Refused { error, error_description } = serde_json::from_str(text).unwrap_or_default();
    let is_code = !error.is_empty() && error.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    let told = format!(
        "its issuer refused to give a token: {}",
        if is_code { clip(&error, 64) } else { status.as_str() }
    );
    Error::unavailable(&told).because(format!("{told} {}", clip(&error_description, 512)))
}
