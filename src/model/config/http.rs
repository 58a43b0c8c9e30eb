//! The `http` section of the gateway's settings.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use axum::http::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;

use super::claims::{ClaimName, IdentityClaims};
use super::issuer::{Audience, Issuer, IssuerConfig, KeySource, OAuthScope, listed};
use super::web::{ResourceUrl, SecureUrl, WebOrigin};
use super::yaml::or_default;
use crate::base::error::{Error, Result};
use crate::model::identity::TenantId;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "HttpEntry")]
#[schemars(with = "HttpEntry")]
pub struct HttpConfig {
    pub resource: Option<ResourceUrl>,
    /// At least one, and no two that may name the same account.
    pub issuers: Vec<IssuerConfig>,
    pub advertised_scopes: Vec<OAuthScope>,
    pub allowed_origins: Vec<WebOrigin>,
    pub conversation_header: Option<HeaderName>,
    pub limits: HttpLimits,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct HttpEntry {
    /// The MCP endpoint's URL as clients see it. By default, `/mcp` at the address listened on.
    resource: Option<ResourceUrl>,
    /// The one authorization server: what a token's `iss` must be. `{tenantid}` stands for its `tid`.
    issuer: Option<Issuer>,
    /// Several authorization servers, each with settings of its own.
    #[serde(deserialize_with = "or_default")]
    issuers: Vec<IssuerConfig>,
    /// Where clients sign in and the discovery document is, if that is not `issuer`.
    authorization_server: Option<SecureUrl>,
    /// The only tenants that tokens may name. With one, tokens need not name it.
    #[serde(deserialize_with = "listed")]
    tenants: Option<BTreeSet<TenantId>>,
    /// What a token's `aud` must hold. By default, `resource`.
    audience: Option<Audience>,
    /// The claim that holds the audience, if that is not `aud`.
    audience_claim: Option<ClaimName>,
    /// The issuer's public keys: an https URL, or a file's path from the project root. By default,
    /// those that its discovery document names.
    jwks: Option<KeySource>,
    /// Seconds between readings of the keys. By default 300 for a URL and 1 for a file.
    jwks_refresh_secs: Option<NonZeroU32>,
    /// Scopes that every token must have.
    #[serde(deserialize_with = "or_default")]
    scopes: Vec<OAuthScope>,
    /// The scopes that clients are told to ask for. By default, `scopes`.
    advertised_scopes: Option<Vec<OAuthScope>>,
    /// Which of a token's claims say who is calling.
    identity: Option<IdentityClaims>,
    /// Origins of web pages that may call the server, besides its own.
    #[serde(deserialize_with = "or_default")]
    allowed_origins: Vec<WebOrigin>,
    /// The header in which the host names the conversation. Every request must then have it.
    conversation_header: Option<String>,
    /// Bounds on calls, bytes, sessions and connections.
    #[serde(deserialize_with = "or_default")]
    limits: HttpLimits,
}

impl TryFrom<HttpEntry> for HttpConfig {
    type Error = Error;

    fn try_from(mut entry: HttpEntry) -> Result<Self> {
        let mut issuers = entry.take_issuers()?;
        for issuer in &mut issuers {
            issuer.audience = issuer.audience.take().or_else(|| entry.audience.clone());
            issuer.jwks_refresh_secs = issuer.jwks_refresh_secs.or(entry.jwks_refresh_secs);
            issuer.scopes.extend_from_slice(&entry.scopes);
            issuer.check().map_err(|error| error.within(format_args!("the issuer {}", issuer.issuer)))?;
        }
        for (position, issuer) in issuers.iter().enumerate() {
            issuers[..position].iter().try_for_each(|earlier| earlier.check_apart_from(issuer))?;
        }
        let conversation_header = entry.conversation_header.as_deref().map(HeaderName::try_from).transpose();
        let conversation_header = conversation_header
            .map_err(|_| Error::invalid("`conversation_header` is not a header's name"))?;
        if conversation_header.is_some()
            && issuers.iter().any(|issuer| issuer.identity.conversation.is_some())
        {
            return Err(Error::invalid("give either `conversation_header` or `identity.conversation`"));
        }
        let HttpEntry { resource, scopes, advertised_scopes, allowed_origins, limits, .. } = entry;
        Ok(Self {
            resource,
            issuers,
            advertised_scopes: advertised_scopes.unwrap_or(scopes),
            allowed_origins,
            conversation_header,
            limits,
        })
    }
}

impl HttpEntry {
    fn take_issuers(&mut self) -> Result<Vec<IssuerConfig>> {
        let of_one_issuer = [
            ("issuer", self.issuer.is_some()),
            ("authorization_server", self.authorization_server.is_some()),
            ("tenants", self.tenants.is_some()),
            ("audience_claim", self.audience_claim.is_some()),
            ("jwks", self.jwks.is_some()),
            ("identity", self.identity.is_some()),
        ];
        if !self.issuers.is_empty() {
            return match of_one_issuer.iter().find(|(_, is_set)| *is_set) {
                Some((key, _)) => {
                    Err(Error::invalid(format!("with `issuers`, `{key}` belongs in each of them")))
                }
                None => Ok(std::mem::take(&mut self.issuers)),
            };
        }
        Ok(vec![IssuerConfig {
            issuer: self.issuer.take().ok_or_else(|| Error::invalid("`http` needs `issuer` or `issuers`"))?,
            authorization_server: self.authorization_server.take(),
            tenants: self.tenants.take(),
            audience: None,
            audience_claim: self.audience_claim.take(),
            jwks: self.jwks.take(),
            jwks_refresh_secs: None,
            scopes: Vec::new(),
            identity: self.identity.take().unwrap_or_default(),
        }])
    }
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
