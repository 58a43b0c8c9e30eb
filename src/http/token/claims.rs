//! A verified token's claims, read as a caller.

use std::str::FromStr;

use jsonwebtoken::Header;
use serde::Deserialize;
use serde_json::Value;

use super::kind;
use crate::config::http::{ClaimName, IdentityClaims};
use crate::error::{Error, Result};
use crate::identity::{Account, Actor, AgentName, Caller, ClientId, IdentityFlags, Surface};

/// Errors name a claim and never quote its value.
#[derive(Deserialize)]
pub struct Claims(Value);

impl Claims {
    /// A claim of the wrong shape refuses the token. Passing over it could widen what is allowed.
    pub fn caller(&self, names: &IdentityClaims) -> Result<(Caller, Account)> {
        let user = self.required(&names.user)?;
        let tenant = names.tenant.as_ref().map(|name| self.required(name)).transpose()?;
        let claims = self.optional(names.claims.as_ref(), words)?;
        let within = |error: Error| error.within("the token's identity is not valid");
        let actor = Actor::new(user, tenant, &claims).map_err(within)?;
        let account = actor.account().clone();
        let flags = IdentityFlags {
            actor: Some(actor),
            hops: self.optional(names.chain.as_ref(), chain)?,
            grant_scope: self
                .optional(names.grant_scope.as_ref(), |scope| Ok(Some(text(scope)?.to_owned())))?,
            responders: self.optional(names.responders.as_ref(), |users| {
                list(users)?.into_iter().map(FromStr::from_str).collect()
            })?,
            ..IdentityFlags::default()
        };
        let mut caller = flags.caller(Surface::Http, None).map_err(within)?;
        caller.client = self.client()?;
        Ok((caller, account))
    }

    pub fn require_access_token(&self, header: &Header) -> Result<()> {
        kind::require_access_token(header.typ.as_deref(), &self.0)
    }

    /// `scope` is the standard claim; some issuers write `scp`.
    pub fn has_scope(&self, scope: &str) -> bool {
        ["scope", "scp"].iter().any(|name| words(&self.0[name]).is_ok_and(|granted| granted.contains(&scope)))
    }

    /// In seconds since 1970.
    pub fn expiry(&self) -> u64 {
        self.0["exp"].as_f64().map_or(0, |seconds| seconds as u64)
    }

    /// `client_id` is the standard claim. The others are OpenID Connect's, Okta's and Entra's.
    fn client(&self) -> Result<Option<ClientId>> {
        let mut stated = ["client_id", "azp", "cid", "appid"].into_iter().map(|name| (name, &self.0[name]));
        let Some((name, id)) = stated.find(|(_, id)| !id.is_null() && *id != "") else { return Ok(None) };
        let id = id.as_str().map_or_else(|| id.to_string(), str::to_owned);
        id.parse().map(Some).map_err(|error: Error| error.within(format!("the token's `{name}` claim")))
    }

    /// An issuer that leaves a claim out for its size says so. To go on as if it were empty would
    /// let the caller past a policy that forbids a group.
    fn was_left_out(&self, name: &str) -> bool {
        let outermost = match name.strip_prefix('/') {
            Some(pointer) => {
                pointer.split('/').next().unwrap_or(pointer).replace("~1", "/").replace("~0", "~")
            }
            None => name.to_owned(),
        };
        let has_groups = self.0["hasgroups"] == true || self.0["hasgroups"] == "true";
        !self.0["_claim_names"][&outermost].is_null()
            || (outermost == "groups" && has_groups && self.0["groups"].is_null())
    }

    fn required(&self, name: &ClaimName) -> Result<&str> {
        self.optional(Some(name), |value| text(value).map(Some))?
            .ok_or_else(|| Error::invalid(format!("the token has no `{name}` claim")))
    }

    fn optional<'a, T: Default>(
        &'a self,
        name: Option<&ClaimName>,
        read: impl FnOnce(&'a Value) -> Result<T>,
    ) -> Result<T> {
        let Some(name) = name else { return Ok(T::default()) };
        if self.was_left_out(name) {
            return Err(Error::invalid(format!(
                "the issuer left the `{name}` claim out of the token, for its size"
            )));
        }
        match if name.starts_with('/') { self.0.pointer(name) } else { self.0.get(&**name) } {
            None | Some(Value::Null) => Ok(T::default()),
            Some(value) => read(value).map_err(|error| error.within(format!("the token's `{name}` claim"))),
        }
    }
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().ok_or_else(|| Error::invalid("expected a string"))
}

/// A list of strings, or one alone.
fn list(value: &Value) -> Result<Vec<&str>> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(text).collect()
}

/// A list of strings, or one string of words.
fn words(value: &Value) -> Result<Vec<&str>> {
    value.as_str().map_or_else(|| list(value), |words| Ok(words.split_ascii_whitespace().collect()))
}

/// RFC 8693 puts the latest agent outermost, and a chain runs from first to last.
fn chain(act: &Value) -> Result<Vec<AgentName>> {
    let levels = std::iter::successors(Some(act), |level| level.get("act").filter(|inner| !inner.is_null()));
    let name = |level: &Value| {
        level["sub"]
            .as_str()
            .ok_or_else(|| Error::invalid("each level must be an object with a `sub`"))?
            .parse()
    };
    let mut agents = levels.map(name).collect::<Result<Vec<_>>>()?;
    agents.reverse();
    Ok(agents)
}
