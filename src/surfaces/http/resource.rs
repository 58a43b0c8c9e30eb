//! The server as an OAuth protected resource (RFC 9728): its names, and who may address it.

use std::net::SocketAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use serde::Serialize;

use super::refusal::{Refusal, single};
use crate::base::error::Result;
use crate::base::newtypes::clip;
use crate::model::config::http::HttpConfig;
use crate::model::config::issuer::OAuthScope;
use crate::model::config::web::{ResourceUrl, WebOrigin, is_loopback};

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

pub struct ProtectedResource {
    own: ResourceUrl,
    authorization_servers: Vec<String>,
    scopes: Vec<OAuthScope>,
    origins: Vec<WebOrigin>,
    pub(super) conversation_header: Option<HeaderName>,
}

#[derive(Serialize)]
pub struct Metadata<'a> {
    resource: &'a str,
    authorization_servers: &'a [String],
    bearer_methods_supported: [&'static str; 1],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    scopes_supported: &'a [OAuthScope],
}

impl ProtectedResource {
    pub fn new(config: &HttpConfig, address: SocketAddr) -> Result<Self> {
        let own = config.resource.clone().map_or_else(|| format!("http://{address}/mcp").try_into(), Ok)?;
        let mut origins = config.allowed_origins.clone();
        origins.push(WebOrigin(own.url.origin().ascii_serialization()));
        let authorization_servers =
            config.issuers.iter().map(|issuer| issuer.advertised().to_owned()).collect();
        Ok(Self {
            own,
            authorization_servers,
            scopes: config.advertised_scopes.clone(),
            origins,
            conversation_header: config.conversation_header.clone(),
        })
    }

    pub fn url(&self) -> &str {
        &self.own.text
    }

    pub fn is_endpoint(&self, path: &str) -> bool {
        path.trim_end_matches('/') == self.path()
    }

    /// Clients try the well-known path with the endpoint's after it, and then without.
    pub fn is_metadata(&self, path: &str) -> bool {
        path.strip_prefix(WELL_KNOWN).is_some_and(|rest| rest.is_empty() || self.is_endpoint(rest))
    }

    pub fn metadata(&self) -> Metadata<'_> {
        Metadata {
            resource: self.url(),
            authorization_servers: &self.authorization_servers,
            bearer_methods_supported: ["header"],
            scopes_supported: &self.scopes,
        }
    }

    /// A `WWW-Authenticate` value: where to learn how to get a token, and what was wrong with this one.
    pub(super) fn challenge(&self, refusal: &Refusal) -> Option<String> {
        let code = match refusal {
            Refusal::NoToken => None,
            Refusal::InvalidToken(_) => Some("invalid_token"),
            Refusal::MissingScope(_) => Some("insufficient_scope"),
            _ => return None,
        };
        let metadata = format!("{}{WELL_KNOWN}{}", self.own.url.origin().ascii_serialization(), self.path());
        let mut parameters = vec![parameter("resource_metadata", &metadata)];
        if !self.scopes.is_empty() {
            let scopes: Vec<&str> = self.scopes.iter().map(|scope| &**scope).collect();
            parameters.push(parameter("scope", &scopes.join(" ")));
        }
        if let Some(code) = code {
            let (_, error) = refusal.describe();
            let description = clip(error.message(), 256);
            parameters.extend([parameter("error", code), parameter("error_description", description)]);
        }
        Some(format!("Bearer {}", parameters.join(", ")))
    }

    /// Keeps out other sites' pages, and those that point a name of their own at this address.
    /// Gives the origin of an allowed page.
    pub(super) fn check_host_and_origin(&self, headers: &HeaderMap) -> Result<Option<HeaderValue>, Refusal> {
        let host = single(headers, &HOST)?.unwrap_or_default();
        let is_own = |name: &str| self.own.url.host_str().is_some_and(|own| own.eq_ignore_ascii_case(name));
        let name = host.parse::<Authority>().map_err(|_| Refusal::ForeignHost)?;
        let is_local = is_loopback(name.host());
        if !is_local && !is_own(name.host()) {
            return Err(Refusal::ForeignHost);
        }
        let Some(origin) = single(headers, &ORIGIN)? else { return Ok(None) };
        let is_same = is_local && origin.strip_prefix("http://") == Some(host);
        if !is_same && !self.origins.iter().any(|allowed| allowed.0 == origin) {
            return Err(Refusal::ForeignOrigin);
        }
        Ok(headers.get(ORIGIN).cloned())
    }

    fn path(&self) -> &str {
        self.own.url.path().trim_end_matches('/')
    }
}

/// RFC 6750 has no escapes in these values, so whatever could end one is replaced.
fn parameter(name: &str, value: &str) -> String {
    let is_unsafe = |character| !matches!(character, ' '..='~') || matches!(character, '"' | '\\');
    format!("{name}=\"{}\"", value.replace(is_unsafe, "?"))
}
