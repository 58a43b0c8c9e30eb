//! Finds a server's issuer as MCP's authorization specification says, and registers the gateway there.

use reqwest::header::WWW_AUTHENTICATE;
use reqwest::{StatusCode, Url};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::code::CodeFlow;
use super::{challenge_parameter, client, discover, fetch, unreachable};
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::base::secret::Secret;
use crate::model::config::credential::TokenSource;
use crate::model::config::web::SecureUrl;
use crate::system::local_address::is_local;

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
}

/// RFC 9728.
#[derive(Deserialize)]
struct ProtectedResource {
    resource: String,
    authorization_servers: Vec<String>,
    #[serde(default)]
    scopes_supported: Vec<String>,
}

#[derive(Deserialize)]
struct Registered {
    client_id: String,
    client_secret: Option<String>,
}

/// The server's `WWW-Authenticate`, if it refuses a request that has no token.
pub async fn challenge(server: &Url) -> Result<Option<String>> {
    let ping = client(server)?.post(server.clone()).header("accept", "application/json, text/event-stream");
    let answer =
        ping.json(&json!({"jsonrpc": "2.0", "id": 0, "method": "ping"})).send().await.map_err(unreachable)?;
    let stated = answer.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
    Ok((answer.status() == StatusCode::UNAUTHORIZED).then(|| stated.unwrap_or_default().to_owned()))
}

impl Registration {
    /// `redirects` are where the issuer may send people back to.
    pub async fn new(server: &Url, redirects: &[String]) -> Result<Self> {
        let (challenge, is_near) = (challenge(server).await?.unwrap_or_default(), is_private(server).await?);
        let checked = async |text: &str| {
            let SecureUrl(url) = text.to_owned().try_into()?;
            match !is_near && is_private(&url).await? {
                true => {
                    Err(Error::forbidden(format!("the server names {url}, which is in a private network")))
                }
                false => Ok(url),
            }
        };
        let well_known = |path: &str| {
            format!("{}/.well-known/oauth-protected-resource{path}", server.origin().ascii_serialization())
        };
        let places = [
            challenge_parameter(&challenge, "resource_metadata"),
            Some(well_known(server.path())),
            Some(well_known("")),
        ];
        let mut described = Err(Error::internal("there is no place to look"));
        for place in places.iter().flatten() {
            let url = checked(place).await?;
            described = fetch(client(&url)?.get(url))
                .await
                .and_then(|text| json::typed::<ProtectedResource>(json::parse(&text)?));
            if described.is_ok() {
                break;
            }
        }
        let described =
            described.map_err(|error| error.within("the server does not say where to sign in"))?;
        let is_this_server = |named: Url| {
            named.origin() == server.origin() && server.path().starts_with(named.path().trim_end_matches('/'))
        };
        let issuer = described
            .authorization_servers
            .first()
            .filter(|_| described.resource.parse().is_ok_and(is_this_server));
        let issuer = issuer
            .ok_or_else(|| Error::invalid("the server's metadata names no issuer, or is another server's"))?;

        let at = checked(issuer).await?;
        let found = discover(&client(&at)?, &at, issuer).await?;
        if !found.code_challenge_methods_supported.iter().any(|method| method == "S256") {
            return Err(Error::invalid("the issuer does not offer PKCE with S256"));
        }
        let lacks = |what: &str| {
            Error::invalid(format!(
                "the issuer has no {what} endpoint; give the `credential` an `issuer` and a `client_id`"
            ))
        };
        let authorize_url =
            checked(&found.authorization_endpoint.ok_or_else(|| lacks("authorization"))?).await?.into();
        let token_url = checked(&found.token_endpoint.ok_or_else(|| lacks("token"))?).await?.into();
        let revoke_url = match &found.revocation_endpoint {
            Some(url) => Some(checked(url).await?.into()),
            None => None,
        };
        let register = checked(&found.registration_endpoint.ok_or_else(|| lacks("registration"))?).await?;
        let request = client(&register)?.post(register).json(&json!({
            "client_name": "Animus Gate", "application_type": "native", "redirect_uris": redirects,
            "grant_types": ["authorization_code", "refresh_token"], "response_types": ["code"], "token_endpoint_auth_method": "none",
        }));
        let registered = fetch(request).await.and_then(|text| json::typed(json::parse(&text)?));
        let Registered { client_id, client_secret } =
            registered.map_err(|error| error.within("the issuer did not register the gateway"))?;
        let asked = challenge_parameter(&challenge, "scope")
            .map(|scopes| scopes.split_whitespace().map(str::to_owned).collect());
        Ok(Self {
            server: server.to_string(),
            issuer: issuer.clone(),
            resource: described.resource,
            authorize_url,
            token_url,
            revoke_url,
            scopes: asked.unwrap_or(described.scopes_supported),
            client_id,
            client_secret,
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
        Ok(flow)
    }
}

async fn is_private(url: &Url) -> Result<bool> {
    let place =
        format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
    let mut addresses =
        tokio::net::lookup_host(&place).await.map_err(|error| Error::unavailable(error).within(&place))?;
    Ok(addresses.any(|address| is_local(address.ip())))
}
