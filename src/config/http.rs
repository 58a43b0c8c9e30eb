//! The `http` section of the gateway's settings.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;

use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use super::yaml::or_default;
use crate::error::{Error, Result};
use crate::newtypes::{check_id, text_type};

text_type!(pub Issuer, "the issuer");
text_type!(pub Audience, "the audience");
text_type!(pub ClaimName, "a claim's name");
text_type!(pub OAuthScope, "a scope", check_scope);

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpConfig {
    /// The MCP endpoint's URL as clients see it. By default, `/mcp` at the address listened on.
    pub resource: Option<ResourceUrl>,
    /// The authorization server: what a token's `iss` must be.
    pub issuer: Issuer,
    /// What a token's `aud` must hold. By default, `resource`.
    pub audience: Option<Audience>,
    /// The issuer's public keys: an https URL, or a file's path from the project root.
    pub jwks: KeySource,
    /// Seconds between readings of the keys. By default 300 for a URL and 1 for a file.
    pub jwks_refresh_secs: Option<NonZeroU32>,
    /// Scopes that every token must have.
    #[serde(default, deserialize_with = "or_default")]
    pub scopes: Vec<OAuthScope>,
    /// Which of a token's claims say who is calling.
    #[serde(default, deserialize_with = "or_default")]
    pub identity: IdentityClaims,
    /// Origins of web pages that may call the server, besides its own.
    #[serde(default, deserialize_with = "or_default")]
    pub allowed_origins: Vec<WebOrigin>,
    #[serde(default, deserialize_with = "or_default")]
    pub limits: HttpLimits,
}

/// Each is a claim's name or, if it starts with `/`, a JSON pointer to a nested claim.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct IdentityClaims {
    /// The user id. By default, `sub`.
    pub user: ClaimName,
    /// The tenant id. If this is set, a token without it is refused.
    #[serde(deserialize_with = "named")]
    pub tenant: Option<ClaimName>,
    /// The actor's claims: a list, or words separated by spaces.
    #[serde(deserialize_with = "named")]
    pub claims: Option<ClaimName>,
    /// The chain of agents, in the nested form of RFC 8693's `act`.
    #[serde(deserialize_with = "named")]
    pub chain: Option<ClaimName>,
    /// The scope that standing approvals must match.
    #[serde(deserialize_with = "named")]
    pub grant_scope: Option<ClaimName>,
    /// The users who may answer this caller's interactions.
    #[serde(deserialize_with = "named")]
    pub responders: Option<ClaimName>,
}

impl Default for IdentityClaims {
    fn default() -> Self {
        let user = ClaimName("sub".to_owned());
        Self { user, tenant: None, claims: None, chain: None, grant_scope: None, responders: None }
    }
}

/// A `tenant:` left empty, as by a template's unset variable, must not merge all tenants into one.
fn named<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<ClaimName>, D::Error> {
    let name = Option::deserialize(deserializer)?;
    name.map(Some).ok_or_else(|| serde::de::Error::custom("name a claim, or leave the key out"))
}

#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HttpLimits {
    /// Requests in flight for one account.
    pub calls_per_actor: NonZeroU32,
    /// Requests in flight for one tenant. By default a tenant may have all of `calls`.
    pub calls_per_tenant: Option<NonZeroU32>,
    /// Requests in flight in all. A quarter as many again are kept for tenants that have few.
    pub calls: NonZeroU32,
    /// Sessions of one account, and likewise its notification streams.
    pub sessions_per_actor: NonZeroU32,
    /// Sessions of one tenant, and likewise its streams. By default it may have all of `sessions`.
    pub sessions_per_tenant: Option<NonZeroU32>,
    /// Sessions in all, and likewise streams. A quarter as many again are kept for tenants that have few.
    pub sessions: NonZeroU32,
    /// Open connections. A silent one gives way to a new one; else the new one waits.
    pub connections: NonZeroU32,
    /// Seconds that calls in flight have to finish when the server is told to stop.
    pub shutdown_secs: u32,
}

impl Default for HttpLimits {
    fn default() -> Self {
        let count = |count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        Self {
            calls_per_actor: count(32),
            calls_per_tenant: None,
            calls: count(512),
            sessions_per_actor: count(32),
            sessions_per_tenant: None,
            sessions: count(2048),
            connections: count(4096),
            shutdown_secs: 10,
        }
    }
}

/// The URL as it was written, since an audience is compared as text, and as it parses.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct ResourceUrl {
    pub text: String,
    pub url: Url,
}

impl TryFrom<String> for ResourceUrl {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let url = secure_url("`resource`", &text)?;
        if url.query().is_some() || url.fragment().is_some() {
            return Err(Error::invalid("`resource` cannot have a query or a fragment"));
        }
        Ok(Self { text, url })
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub enum KeySource {
    File(PathBuf),
    Url(Url),
}

impl TryFrom<String> for KeySource {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        if text.contains("://") {
            secure_url("`jwks`", &text).map(Self::Url)
        } else {
            Ok(Self::File(text.into()))
        }
    }
}

/// An origin as a browser writes it: lower case, with no path and no default port.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct WebOrigin(pub String);

impl TryFrom<String> for WebOrigin {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let url = Url::parse(&text).ok().filter(|url| url.path() == "/" && !text.contains('*'));
        let origin = url.map(|url| url.origin()).filter(|origin| origin.is_tuple());
        origin.map(|origin| Self(origin.ascii_serialization())).ok_or_else(|| {
            Error::invalid(format!("`{text}` is not an origin such as https://app.example.com"))
        })
    }
}

/// Whether a URL's host can only be this machine.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

/// Tokens travel to one of these URLs and keys from the other, so neither crosses a network bare.
fn secure_url(what: &str, text: &str) -> Result<Url> {
    let url = Url::parse(text).map_err(|error| Error::invalid(format!("{what} is not a URL: {error}")))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(Error::invalid(format!("{what} cannot hold a user name or password")));
    }
    match url.scheme() {
        "https" => Ok(url),
        "http" if url.host_str().is_some_and(is_loopback) => Ok(url),
        _ => Err(Error::invalid(format!("{what} must be an https URL, or an http URL on loopback"))),
    }
}

/// RFC 6749's scope token, which can stand between a header's quotes as it is.
fn check_scope(what: &str, scope: String) -> Result<String> {
    if !scope.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte)) {
        return Err(Error::invalid(format!("{what} is one ASCII word without quotes or backslashes")));
    }
    check_id(what, scope)
}
