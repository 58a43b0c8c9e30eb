//! A verified token's claims, read as a caller.

use std::str::FromStr;

use serde::Deserialize;
use serde_json::Value;

use crate::config::http::{ClaimName, IdentityClaims};
use crate::error::{Error, Result};
use crate::identity::{Account, Actor, AgentName, Caller, IdentityFlags, Surface};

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
        Ok((flags.caller(Surface::Http, None).map_err(within)?, account))
    }

    /// `scope` is the standard claim; some issuers write `scp`.
    pub fn has_scope(&self, scope: &str) -> bool {
        ["scope", "scp"].iter().any(|name| words(&self.0[name]).is_ok_and(|granted| granted.contains(&scope)))
    }

    /// In seconds since 1970.
    pub fn expiry(&self) -> u64 {
        self.0["exp"].as_f64().map_or(0, |seconds| seconds as u64)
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
