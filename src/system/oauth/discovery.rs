//! Finds a server's issuer, as MCP's authorization specification says.

use std::sync::Arc;

use reqwest::StatusCode;
use reqwest::header::WWW_AUTHENTICATE;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, OAuthHttpClient, OAuthHttpClientFuture,
    OAuthHttpRequest,
};
use serde_json::json;
use url::Url;

use super::{client, read_body, unreachable};
use crate::base::error::{Error, Result};
use crate::model::config::web::SecureUrl;
use crate::system::local_address::is_local;

pub struct Found {
    pub issuer: AuthorizationMetadata,
    /// The server's own name for itself, which its tokens are for.
    pub resource: String,
    pub scopes: Vec<String>,
}

/// The addresses that one server may send the gateway to.
#[derive(Clone)]
pub struct Reachable {
    server: Url,
    is_server_private: bool,
}

/// The server's `WWW-Authenticate`, if it refuses a request that has no token.
pub async fn challenge(server: &Url) -> Result<Option<String>> {
    let ping = client(server)?.post(server.clone()).header("accept", "application/json, text/event-stream");
    let answer =
        ping.json(&json!({"jsonrpc": "2.0", "id": 0, "method": "ping"})).send().await.map_err(unreachable)?;
    let stated = answer.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
    Ok((answer.status() == StatusCode::UNAUTHORIZED).then(|| stated.unwrap_or_default().to_owned()))
}

impl Reachable {
    pub async fn from(server: &Url) -> Result<Self> {
        Ok(Self { server: server.clone(), is_server_private: is_private(server).await? })
    }

    pub async fn check(&self, text: &str) -> Result<Url> {
        let url: Url =
            text.parse().map_err(|error| Error::invalid(error).within("an address that the server names"))?;
        if !self.is_server_private && is_private(&url).await? {
            return Err(Error::forbidden(format!("the server names {url}, which is in a private network")));
        }
        SecureUrl::try_from(String::from(url)).map(|SecureUrl(url)| url)
    }

    pub async fn find_issuer(&self) -> Result<Found> {
        let failed = |error: AuthError| {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            let own = causes.filter_map(|cause| cause.downcast_ref::<Error>()).next().cloned();
            own.unwrap_or_else(|| Error::invalid(&error)).within("the server's issuer cannot be found")
        };
        let challenge = challenge(&self.server).await?;
        let mut manager =
            AuthorizationManager::new_with_oauth_http_client(self.server.clone(), Arc::new(self.clone()))
                .await
                .map_err(failed)?;
        let found = manager.resolve_metadata_from_challenge(challenge.as_deref()).await.map_err(failed)?;
        if !found.source.is_discovered() {
            return Err(Error::invalid("the server does not say where to sign in"));
        }
        manager.set_metadata(found.metadata.clone());
        // The manager shows the resource that it found only in a link to sign in with.
        manager.configure_client_id("unregistered").map_err(failed)?;
        let link: Url =
            manager.get_authorization_url(&[]).await.map_err(failed)?.parse().map_err(Error::invalid)?;
        let resource = link
            .query_pairs()
            .filter(|(name, _)| name == "resource")
            .last()
            .map(|(_, value)| value.into_owned());
        Ok(Found {
            issuer: found.metadata,
            resource: resource.unwrap_or_else(|| self.server.to_string()),
            scopes: manager.select_initial_scopes(&[]).await,
        })
    }
}

/// Each request is checked, bounded in size and time, and follows no redirect.
impl OAuthHttpClient for Reachable {
    fn execute(&self, OAuthHttpRequest { request, .. }: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let url = match Url::parse(&head.uri.to_string())? {
                own if own.origin() == self.server.origin() => own,
                other => self.check(other.as_str()).await?,
            };
            let request = client(&url)?.request(head.method, url).headers(head.headers).body(body);
            let response = request.send().await.map_err(unreachable)?;
            let mut answer = hyper::Response::new(Vec::new());
            (*answer.status_mut(), *answer.headers_mut()) = (response.status(), response.headers().clone());
            *answer.body_mut() = read_body(response).await?.into_bytes();
            Ok(answer)
        })
    }
}

async fn is_private(url: &Url) -> Result<bool> {
    let place =
        format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
    let mut addresses =
        tokio::net::lookup_host(&place).await.map_err(|error| Error::unavailable(error).within(&place))?;
    Ok(addresses.any(|address| is_local(address.ip())))
}
