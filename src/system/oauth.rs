//! Asking an authorization server: for its description, its keys or a token.

pub mod code;
pub mod discovery;
pub mod registration;

use std::path::Path;
use std::time::Duration;

use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde::Deserialize;

use super::http_client;
use crate::base::error::{Error, Result};
use crate::base::{files, json, limits};
use crate::model::config::web::SecureUrl;

const TIMEOUT: Duration = Duration::from_secs(5);

/// What the gateway needs of a discovery document.
#[derive(Deserialize)]
pub struct Discovered {
    issuer: String,
    pub jwks_uri: Option<SecureUrl>,
    /// It is checked where it is used, so that a server which only gives keys may say anything here.
    pub token_endpoint: Option<String>,
    pub authorization_endpoint: Option<String>,

    pub revocation_endpoint: Option<String>,
    #[serde(default)]
    pub authorization_response_iss_parameter_supported: bool,
}

pub fn client(url: &Url) -> Result<Client> {
    http_client::builder(url).timeout(TIMEOUT).build().map_err(unreachable)
}

/// Reads the document of OpenID Connect, or else that of RFC 8414. It must name this issuer, or
/// one server could pass off another's keys.
pub async fn discover(client: &Client, server: &Url, issuer: &str) -> Result<Discovered> {
    let path = server.path().trim_end_matches('/');
    let at = |path: String| {
        let mut url = server.clone();
        url.set_path(&path);
        client.get(url)
    };
    let text = match send(at(format!("{path}/.well-known/openid-configuration"))).await? {
        (status, text) if status.is_success() => text,
        _ => fetch(at(format!("/.well-known/oauth-authorization-server{path}"))).await?,
    };
    let discovered: Discovered = json::parse(&text).and_then(json::typed)?;
    if discovered.issuer != issuer {
        return Err(Error::invalid(format!(
            "it calls the issuer {:?}, and the settings {issuer:?}",
            discovered.issuer
        )));
    }
    Ok(discovered)
}

pub async fn fetch(request: RequestBuilder) -> Result<String> {
    match send(request).await? {
        (status, text) if status.is_success() => Ok(text),
        (status, _) => Err(Error::unavailable(format!("the URL answered {status}"))),
    }
}

pub async fn send(request: RequestBuilder) -> Result<(StatusCode, String)> {
    let response = request.send().await.map_err(unreachable)?;
    Ok((response.status(), read_body(response).await?))
}

async fn read_body(mut response: reqwest::Response) -> Result<String> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        limits::FILE.check("the answer", bytes.len() + chunk.len())?;
        bytes.extend_from_slice(&chunk);
    }
    files::read_from(bytes.as_slice(), 0, Path::new("the answer"), limits::FILE)
}

/// The innermost cause, without the URL, whose query may be a secret.
pub fn unreachable(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    Error::unavailable(format!("the URL cannot be fetched: {}", causes.last().unwrap_or(&error)))
}
