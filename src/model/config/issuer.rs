//! The issuers whose tokens are accepted, and the tenants that each may speak for.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::path::PathBuf;

use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use super::claims::{ClaimName, IdentityClaims};
use super::web::{SecureUrl, secure_url};
use super::yaml::or_default;
use crate::base::error::{Error, Result};
use crate::base::newtypes::{check_id, text_type};
use crate::model::identity::TenantId;

/// In an issuer's name, this stands for the token's `tid`, as in Entra's own documents.
pub const ANY_DIRECTORY: &str = "{tenantid}";
pub const DIRECTORY_CLAIM: &str = "tid";

text_type!(pub Issuer, "the issuer");
text_type!(pub Audience, "the audience");
text_type!(pub OAuthScope, "a scope", check_scope);

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IssuerConfig {
    /// What a token's `iss` must be. `{tenantid}` stands for its `tid`.
    pub issuer: Issuer,
    /// Where clients sign in and the discovery document is, if that is not `issuer`.
    pub authorization_server: Option<SecureUrl>,
    /// The only tenants that its tokens may name. With one, tokens need not name it.
    #[serde(default, deserialize_with = "listed")]
    pub tenants: Option<BTreeSet<TenantId>>,
    /// What a token's `aud` must hold. By default, `http.audience` or `http.resource`.
    pub audience: Option<Audience>,
    /// The claim that holds the audience, if that is not `aud`.
    pub audience_claim: Option<ClaimName>,
    /// Its public keys: an https URL, or a file's path from the project root. By default, those
    /// that its discovery document names.
    pub jwks: Option<KeySource>,
    /// Seconds between readings of the keys. By default 300 for a URL and 1 for a file.
    pub jwks_refresh_secs: Option<NonZeroU32>,
    /// Scopes that its tokens must have, beside those of `http.scopes`.
    #[serde(default, deserialize_with = "or_default")]
    pub scopes: Vec<OAuthScope>,
    /// Which of a token's claims say who is calling.
    #[serde(default, deserialize_with = "or_default")]
    pub identity: IdentityClaims,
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

impl IssuerConfig {
    pub fn has_many_directories(&self) -> bool {
        self.issuer.contains(ANY_DIRECTORY)
    }

    /// What clients are told to sign in at.
    pub fn advertised(&self) -> &str {
        self.authorization_server.as_ref().map_or(&self.issuer, |SecureUrl(url)| url.as_str())
    }

    pub fn discovery_url(&self) -> Result<Url> {
        secure_url("without `jwks`, `issuer`", self.advertised())
    }

    /// The tenant of every token, if they do not name one.
    pub fn implied_tenant(&self) -> Option<&TenantId> {
        self.tenants.as_ref()?.first().filter(|_| self.identity.tenant.is_none())
    }

    pub(super) fn check(&self) -> Result<()> {
        let tenant = self.identity.tenant.as_deref();
        let fault = if self.has_many_directories() && tenant != Some(DIRECTORY_CLAIM) {
            "anyone can make a directory, so with {tenantid} `identity.tenant` must be `tid`"
        } else if self.has_many_directories() && self.authorization_server.is_none() {
            "clients cannot sign in at an address with {tenantid}, so set `authorization_server`"
        } else if tenant.is_none() && self.tenants.as_ref().is_some_and(|tenants| tenants.len() > 1) {
            "with several `tenants`, `identity.tenant` must name the claim that says which"
        } else if self.audience_claim.is_some() && self.audience.is_none() {
            "`audience_claim` needs the `audience` that it must hold"
        } else {
            return self.jwks.as_ref().map_or_else(|| self.discovery_url().map(drop), |_| Ok(()));
        };
        Err(Error::invalid(fault))
    }

    /// An account is a user in a tenant, whoever vouches for it. So if two issuers may name one
    /// tenant, each can name the other's accounts.
    pub(super) fn check_apart_from(&self, other: &Self) -> Result<()> {
        let names_none = |issuer: &Self| issuer.tenants.is_none() && issuer.identity.tenant.is_none();
        let shared = match (&self.tenants, &other.tenants) {
            _ if self.issuer == other.issuer => {
                return Err(Error::invalid(format!("the issuer {} is listed twice", self.issuer)));
            }
            (Some(own), Some(others)) => {
                own.intersection(others).next().map(|both| format!("the tenant `{both}`"))
            }
            _ if names_none(self) && names_none(other) => Some("the accounts that have no tenant".to_owned()),
            _ if names_none(self) || names_none(other) => None,
            _ => Some("the same tenant".to_owned()),
        };
        shared.map_or(Ok(()), |shared| {
            Err(Error::invalid(format!(
                "the issuers {} and {} may both name {shared}; give each `tenants` of its own",
                self.issuer, other.issuer
            )))
        })
    }
}

/// A `tenants:` left empty, as by a template's unset variable, must not mean every tenant.
pub(super) fn listed<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<BTreeSet<TenantId>>, D::Error> {
    let tenants = Option::<BTreeSet<_>>::deserialize(deserializer)?.filter(|tenants| !tenants.is_empty());
    tenants.map(Some).ok_or_else(|| serde::de::Error::custom("list some tenants, or leave the key out"))
}

/// RFC 6749's scope token, which can stand between a header's quotes as it is.
fn check_scope(what: &str, scope: String) -> Result<String> {
    if !scope.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte)) {
        return Err(Error::invalid(format!("{what} is one ASCII word without quotes or backslashes")));
    }
    check_id(what, scope)
}
