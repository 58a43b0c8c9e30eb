//! The authorization code flow with PKCE, for signing a person in and for connecting their accounts.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use reqwest::{StatusCode, Url};
use serde_json::Value;
use url::form_urlencoded;

use crate::base::error::{Error, ErrorCode, Result};
use crate::base::newtypes::clip;
use crate::base::secret::Secret;
use crate::model::config::credential::TokenSource;
use crate::model::config::web::SecureUrl;

/// A refresh that is cut off may have used its token up, so it gets nearly as long as its lease.
const TO_ANSWER: Duration = Duration::from_secs(18);

/// One client at one issuer.
pub struct CodeFlow {
    pub issuer: String,
    authorize: Url,
    token: Url,
    /// Where a grant is ended, if the issuer offers that.
    pub(super) revoke: Option<SecureUrl>,
    /// Whether it says that each answer has its `iss`.
    pub(super) names_itself: bool,
    client_id: String,
    secret: Option<Secret>,
    scopes: Vec<String>,
    /// `audience` and `resource`, where they are set.
    target: Vec<(&'static str, String)>,
}

pub struct Tokens {
    pub access: Secret,
    pub refresh: Option<Secret>,
    pub id: Option<Secret>,
    pub life: Option<Duration>,
}

impl CodeFlow {
    /// `server` has the discovery document, which is read unless the settings give both endpoints.
    pub async fn find(source: &TokenSource, server: &str, secret: Option<&Secret>) -> Result<Self> {
        let (mut revoke, mut names_itself) = (None, false);
        let (SecureUrl(authorize), SecureUrl(token)) =
            match (source.authorize_url.clone(), source.token_url.clone()) {
                (Some(authorize), Some(token)) => (authorize, token),
                (authorize, token) => {
                    let SecureUrl(server) = server.to_owned().try_into()?;
                    let found = super::discover(&super::client(&server)?, &server, &source.issuer).await?;
                    revoke = found.revocation_endpoint.and_then(|url| url.try_into().ok());
                    names_itself = found.authorization_response_iss_parameter_supported;
                    let named = |url: Option<String>| {
                        url.ok_or_else(|| {
                            Error::unavailable("the issuer's discovery document lacks an endpoint")
                        })?
                        .try_into()
                    };
                    (
                        authorize.map_or_else(|| named(found.authorization_endpoint), Ok)?,
                        token.map_or_else(|| named(found.token_endpoint), Ok)?,
                    )
                }
            };
        let target = [("audience", source.audience.as_deref()), ("resource", source.resource.as_deref())];
        Ok(Self {
            issuer: source.issuer.to_string(),
            authorize,
            token,
            revoke,
            names_itself,
            client_id: source.client_id.to_string(),
            secret: secret.cloned(),
            scopes: source.scopes.iter().map(ToString::to_string).collect(),
            target: target.into_iter().filter_map(|(name, value)| Some((name, value?.to_owned()))).collect(),
        })
    }

    /// Where to send the person. The verifier has 43 to 128 characters.
    pub fn begin(&self, redirect: &str, state: &str, verifier: &Secret, nonce: Option<&str>) -> Url {
        let (challenge, scope) = (
            BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.expose().as_bytes())),
            self.scopes.join(" "),
        );
        // OpenID Connect gives a refresh token only with that prompt.
        let prompt = self.scopes.iter().any(|scope| scope == "offline_access").then_some("consent");
        let optional =
            [("scope", Some(&*scope).filter(|it| !it.is_empty())), ("prompt", prompt), ("nonce", nonce)];
        let mut url = self.authorize.clone();
        url.query_pairs_mut()
            .extend_pairs([
                ("response_type", "code"),
                ("client_id", &self.client_id),
                ("redirect_uri", redirect),
                ("state", state),
            ])
            .extend_pairs([("code_challenge", &*challenge), ("code_challenge_method", "S256")])
            .extend_pairs(optional.into_iter().filter_map(|(name, value)| Some((name, value?))))
            .extend_pairs(&self.target);
        url
    }

    /// `stated` is the `iss` that came back with a code. One issuer's code must not go to another.
    pub fn check_issuer(&self, stated: Option<&str>) -> Result<()> {
        match stated {
            Some(other) if other != self.issuer => {
                Err(Error::forbidden("another issuer answered, so nothing was stored"))
            }
            None if self.names_itself => {
                Err(Error::forbidden("the answer does not name its issuer, so nothing was stored"))
            }
            _ => Ok(()),
        }
    }

    pub async fn finish(&self, redirect: &str, code: &Secret, verifier: &Secret) -> Result<Tokens> {
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", code.expose()),
            ("code_verifier", verifier.expose()),
            ("redirect_uri", redirect),
        ];
        tokens(self.post(&self.token, &grant).await?)
    }

    /// A grant that the issuer no longer honours is a `conflict`.
    pub async fn refresh(&self, token: &str) -> Result<Tokens> {
        tokens(self.post(&self.token, &[("grant_type", "refresh_token"), ("refresh_token", token)]).await?)
    }

    /// RFC 7009. It does nothing if the issuer does not offer that.
    pub async fn revoke(&self, token: &str) -> Result<()> {
        let Some(SecureUrl(url)) = &self.revoke else { return Ok(()) };
        match self.post(url, &[("token", token)]).await? {
            (status, _) if status.is_success() => Ok(()),
            (status, _) => Err(Error::unavailable(format!("the issuer answered {status}"))),
        }
    }

    /// Some issuers take a client's secret only in the header, and some only in the form.
    async fn post(&self, url: &Url, grant: &[(&str, &str)]) -> Result<(StatusCode, Value)> {
        let mut form = [grant, &[("client_id", &*self.client_id)]].concat();
        form.extend(self.target.iter().map(|(name, value)| (*name, &**value)));
        let client = super::client(url)?;
        let post = |form: &[(&str, &str)]| {
            client.post(url.clone()).timeout(TO_ANSWER).header("accept", "application/json").form(form)
        };
        let Some(secret) = &self.secret else { return send(post(&form)).await };
        let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let first =
            send(post(&form).basic_auth(encode(&self.client_id), Some(encode(secret.expose())))).await?;
        if first.1["error"] != "invalid_client" && first.0 != StatusCode::UNAUTHORIZED {
            return Ok(first);
        }
        form.push(("client_secret", secret.expose()));
        send(post(&form)).await
    }
}

async fn send(request: reqwest::RequestBuilder) -> Result<(StatusCode, Value)> {
    let sent = super::send(request).await;
    let (status, text) =
        sent.map_err(|error| Error::unavailable("the issuer cannot be asked for a token").because(error))?;
    Ok((
        status,
        serde_json::from_str(&text)
            .unwrap_or_else(|_| form_urlencoded::parse(text.as_bytes()).into_owned().collect()),
    ))
}

/// No error quotes the answer, which may hold a token.
fn tokens((status, answer): (StatusCode, Value)) -> Result<Tokens> {
    let secret = |name: &str| {
        answer[name].as_str().filter(|text| !text.is_empty()).map(|text| Secret::from(text.to_owned()))
    };
    let Some(access) = secret("access_token").filter(|_| status.is_success()) else {
        let error = answer["error"].as_str();
        let is_outage = matches!(error, Some("temporarily_unavailable" | "server_error" | "slow_down"));
        let is_refusal = matches!(status.as_u16(), 400 | 401) || (status.is_success() && error.is_some());
        let code = if is_refusal && !is_outage { ErrorCode::Conflict } else { ErrorCode::Unavailable };
        return Err(Error::new(
            code,
            format!("the issuer refused to give a token: {}", clip(error.unwrap_or(status.as_str()), 64)),
        ));
    };
    let seconds = answer["expires_in"].as_u64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
    Ok(Tokens {
        access,
        refresh: secret("refresh_token"),
        id: secret("id_token"),
        life: seconds.map(Duration::from_secs),
    })
}
