//! What `${credential}` stands for in an upstream's settings.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use super::issuer::{Audience, Issuer, OAuthScope};
use super::web::{SecureUrl, secure_url};
use super::yaml::or_default;
use crate::base::error::{Error, Result};
use crate::base::newtypes::closed_set;
use crate::model::identity::ClientId;

pub const CREDENTIAL: &str = "${credential}";

closed_set! {
    pub CredentialKind { Secret = "secret", Exchange = "exchange", Client = "client", Assertion = "assertion", Oauth = "oauth" }
}

#[derive(Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "CredentialEntry")]
#[schemars(with = "CredentialEntry")]
pub enum CredentialSource {
    /// What the account or the tenant has stored.
    Secret,
    /// A token that the issuer gives for the caller's own.
    Exchange(TokenSource),
    /// The gateway's own token.
    Client(TokenSource),
    /// A grant that the user gave in the console.
    /// Without a source, the issuer is the one that the server named when it was pinned.
    Oauth(Option<TokenSource>),
    /// A JWT that the gateway signs.
    Assertion(AssertionSource),
}

#[derive(Debug, PartialEq, Eq)]
pub struct TokenSource {
    pub issuer: Issuer,
    pub token_url: Option<SecureUrl>,
    pub authorize_url: Option<SecureUrl>,
    pub client_id: ClientId,
    pub client_secret: Option<String>,
    pub audience: Option<Audience>,
    pub resource: Option<String>,
    pub scopes: Vec<OAuthScope>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct AssertionSource {
    pub issuer: Issuer,
    pub audience: Audience,
    pub lifetime_secs: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CredentialEntry {
    /// Where it comes from.
    kind: CredentialKind,
    /// The authorization server to ask. For an assertion, its own `iss`, by default `animus-gate`.
    issuer: Option<Issuer>,
    /// The issuer's token endpoint. By default, the one that its discovery document names.
    token_url: Option<SecureUrl>,
    /// The same for its authorization endpoint.
    authorize_url: Option<SecureUrl>,
    /// The gateway's client id at the issuer.
    client_id: Option<ClientId>,
    /// That client's secret, as `${NAME}`.
    client_secret: Option<String>,
    /// Who the token or the assertion is for.
    audience: Option<Audience>,
    /// The same as a URL, for an issuer that takes resource indicators (RFC 8707).
    resource: Option<String>,
    /// The scopes to ask for.
    #[serde(default, deserialize_with = "or_default")]
    scopes: Vec<OAuthScope>,
    /// How long an assertion is valid, from 10 to 3600. The default is 300.
    lifetime_secs: Option<NonZeroU32>,
}

impl CredentialSource {
    /// Whether the upstream can tell from it whose call this is.
    pub fn names_the_owner(&self) -> bool {
        !matches!(self, Self::Client(_))
    }
}

impl TryFrom<CredentialEntry> for CredentialSource {
    type Error = Error;

    fn try_from(entry: CredentialEntry) -> Result<Self> {
        entry.check_keys()?;
        let kind = entry.kind;
        let needs = |what: &str| Error::invalid(format!("a credential of the kind `{kind}` needs {what}"));
        let token = |entry: CredentialEntry| {
            let names_no_use =
                entry.audience.is_none() && entry.resource.is_none() && entry.scopes.is_empty();
            if kind != CredentialKind::Oauth && names_no_use {
                return Err(needs("`audience`, `resource` or `scopes`, to say what the token is for"));
            }
            let issuer = entry.issuer.ok_or_else(|| needs("`issuer`"))?;
            if entry.token_url.is_none() {
                secure_url("without `token_url`, `issuer`", &issuer)?;
            }
            Ok(TokenSource {
                issuer,
                token_url: entry.token_url,
                authorize_url: entry.authorize_url,
                client_id: entry.client_id.ok_or_else(|| needs("`client_id`"))?,
                client_secret: entry.client_secret,
                audience: entry.audience,
                resource: entry.resource,
                scopes: entry.scopes,
            })
        };
        Ok(match kind {
            CredentialKind::Secret => Self::Secret,
            CredentialKind::Exchange => Self::Exchange(token(entry)?),
            CredentialKind::Oauth
                if entry.issuer.is_none() && entry.client_id.is_none() && entry.scopes.is_empty() =>
            {
                Self::Oauth(None)
            }
            CredentialKind::Oauth => Self::Oauth(Some(token(entry)?)),
            CredentialKind::Client => Self::Client(token(entry)?),
            CredentialKind::Assertion => Self::Assertion(AssertionSource {
                issuer: entry.issuer.map_or_else(|| "animus-gate".parse(), Ok)?,
                audience: entry.audience.ok_or_else(|| needs("`audience`"))?,
                lifetime_secs: Some(entry.lifetime_secs.map_or(300, NonZeroU32::get))
                    .filter(|seconds| (10..=3600).contains(seconds))
                    .ok_or_else(|| needs("a `lifetime_secs` from 10 to 3600"))?,
            }),
        })
    }
}

impl CredentialEntry {
    fn check_keys(&self) -> Result<()> {
        let is_token =
            matches!(self.kind, CredentialKind::Exchange | CredentialKind::Client | CredentialKind::Oauth);
        let is_assertion = self.kind == CredentialKind::Assertion;
        let keys = [
            ("issuer", self.issuer.is_some(), is_token || is_assertion),
            ("audience", self.audience.is_some(), is_token || is_assertion),
            ("token_url", self.token_url.is_some(), is_token),
            ("authorize_url", self.authorize_url.is_some(), self.kind == CredentialKind::Oauth),
            ("client_id", self.client_id.is_some(), is_token),
            ("client_secret", self.client_secret.is_some(), is_token),
            ("resource", self.resource.is_some(), is_token),
            ("scopes", !self.scopes.is_empty(), is_token),
            ("lifetime_secs", self.lifetime_secs.is_some(), is_assertion),
        ];
        match keys.iter().find(|(_, is_given, applies)| *is_given && !applies) {
            Some((key, ..)) => {
                Err(Error::invalid(format!("a credential of the kind `{}` has no `{key}`", self.kind)))
            }
            None => Ok(()),
        }
    }
}
