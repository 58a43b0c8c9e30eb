//! A verified token's claims, read as a caller.

use std::str::FromStr;

use serde::Deserialize;
use serde_json::Value;

use super::kind;
use super::signed::Header;
use crate::base::error::{Error, Result};
use crate::model::config::claims::{ClaimMapping, ClaimName, IdentityClaims};
use crate::model::config::issuer::{ANY_DIRECTORY, DIRECTORY_CLAIM, IssuerConfig};
use crate::model::identity::{Account, Actor, AgentName, Caller, ClientId, IdentityFlags, Surface};

/// Errors name a claim and never quote its value.
#[derive(Deserialize)]
pub struct Claims(Value);

impl Claims {
    /// A claim of the wrong shape refuses the token. Passing over it could widen what is allowed.
    pub fn caller(&self, issuer: &IssuerConfig, surface: Surface) -> Result<(Caller, Account)> {
        let mut names = issuer.identity.clone();
        if surface == Surface::Api {
            if !self.0["act"].is_null() || !self.optional(names.chain.as_ref(), chain)?.is_empty() {
                return Err(Error::invalid(
                    "the token names an agent that acts for its user, and this is for people",
                ));
            }
            (names.agent, names.grant_scope) = (None, None);
            names.conversation.take_if(|name| !self.optional(Some(&*name), |_| Ok(true)).unwrap_or(true));
        }
        let names = &names;
        let user = self.required(&names.user, text)?;
        let tenant = self.tenant(issuer)?;
        let claims = self.mapped(&names.claims.0, tenant.as_deref())?;
        let claims: Vec<_> = claims.iter().map(String::as_str).collect();
        let within = |error: Error| error.within("the token's identity is not valid");
        let actor = Actor::new(user, tenant.as_deref(), &claims).map_err(within)?;
        let account = actor.account().clone();
        let flags = IdentityFlags {
            actor: Some(actor),
            hops: self.hops(names)?,
            grant_scope: self
                .optional(names.grant_scope.as_ref(), |scope| Ok(Some(text(scope)?.to_owned())))?,
            responders: self.optional(names.responders.as_ref(), |users| {
                list(users)?.into_iter().map(FromStr::from_str).collect()
            })?,
            conversation: names
                .conversation
                .as_ref()
                .map(|name| self.required(name, |id| text(id)?.parse()))
                .transpose()?,
            ..IdentityFlags::default()
        };
        let mut caller = flags.caller(surface, None).map_err(within)?;
        caller.client = self.client()?;
        Ok((caller, account))
    }

    pub fn issuer(&self) -> Result<&str> {
        self.0["iss"].as_str().ok_or_else(|| Error::invalid("the token has no valid `iss` claim"))
    }

    /// Whether `iss` is this, with the token's own directory in place of any `{tenantid}`.
    pub fn is_from(&self, issuer: &str) -> bool {
        match self.0[DIRECTORY_CLAIM].as_str() {
            _ if !issuer.contains(ANY_DIRECTORY) => self.0["iss"] == issuer,
            Some(directory) => self.0["iss"] == issuer.replace(ANY_DIRECTORY, directory),
            None => false,
        }
    }

    /// Whether the claim is this text, or a list with it.
    pub fn holds(&self, name: &ClaimName, wanted: &str) -> bool {
        self.optional(Some(name), list).is_ok_and(|values| values.contains(&wanted))
    }

    /// To show, and nothing else.
    pub fn name(&self) -> Option<&str> {
        ["name", "preferred_username", "email"].into_iter().find_map(|claim| self.0[claim].as_str())
    }

    pub fn nonce(&self) -> Option<&str> {
        self.0["nonce"].as_str()
    }

    pub fn require_access_token(&self, header: &Header) -> Result<()> {
        kind::require_access_token(header.typ.as_deref(), &self.0)
    }

    /// `scope` is the standard claim; some issuers write `scp`.
    pub fn has_scope(&self, scope: &str) -> bool {
        ["scope", "scp"].iter().any(|name| words(&self.0[name]).is_ok_and(|granted| granted.contains(&scope)))
    }

    /// In seconds since 1970.
    /// Fails outside the time for which the token was issued.
    pub fn require_current(&self, now: u64, leeway: u64) -> Result<()> {
        let time = |name| {
            let seconds = self.0[name].as_f64().filter(|seconds| *seconds >= 0.0);
            seconds
                .map(|it| it as u64)
                .ok_or_else(|| Error::invalid(format!("the token has no valid `{name}` claim")))
        };
        if time("exp")?.saturating_add(leeway) < now {
            return Err(Error::invalid("the token has expired"));
        }
        if self.0.get("nbf").is_some() && time("nbf")? > now + leeway {
            return Err(Error::invalid("the token is not valid yet"));
        }
        Ok(())
    }

    /// None if it has no `aud`.
    pub fn has_audience(&self, wanted: &[&str]) -> Option<bool> {
        let stated = self.0.get("aud").filter(|stated| !stated.is_null())?;
        let all = stated.as_array().map_or(std::slice::from_ref(stated), Vec::as_slice);
        Some(all.iter().any(|audience| wanted.iter().any(|wanted| audience == wanted)))
    }

    pub fn expiry(&self) -> u64 {
        self.0["exp"].as_f64().map_or(0, |seconds| seconds as u64)
    }

    fn tenant(&self, issuer: &IssuerConfig) -> Result<Option<String>> {
        let Some(name) = &issuer.identity.tenant else {
            return Ok(issuer.implied_tenant().map(ToString::to_string));
        };
        let tenant = self.required(name, one_tenant)?;
        match &issuer.tenants {
            Some(allowed) if !allowed.iter().any(|allowed| **allowed == *tenant) => {
                Err(Error::invalid("the token names a tenant that its issuer may not speak for"))
            }
            _ => Ok(Some(tenant)),
        }
    }

    /// A group that someone named `plan:unlimited` must not pass for a value of the claim that has
    /// the prefix `plan:`.
    fn mapped(&self, mappings: &[ClaimMapping], tenant: Option<&str>) -> Result<Vec<String>> {
        let mut claims = Vec::new();
        for mapping in mappings {
            for value in self.optional(Some(&mapping.claim), |value| values(mapping, value, tenant))? {
                let claim = format!("{}{value}", mapping.prefix);
                let is_narrower = |other: &&ClaimMapping| other.prefix.len() > mapping.prefix.len();
                if let Some(other) =
                    mappings.iter().filter(is_narrower).find(|other| claim.starts_with(&other.prefix))
                {
                    return Err(Error::invalid(format!(
                        "a value of the token's `{}` claim would pass for one of `{}`",
                        mapping.claim, other.claim
                    )));
                }
                claims.push(claim);
            }
        }
        Ok(claims)
    }

    fn hops(&self, names: &IdentityClaims) -> Result<Vec<AgentName>> {
        match (self.optional(names.chain.as_ref(), chain)?, &names.agent) {
            (hops, Some(name)) if hops.is_empty() => {
                Ok(vec![self.required(name, |value| agent(text(value)?))?])
            }
            (hops, _) => Ok(hops),
        }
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

    fn required<'a, T>(&'a self, name: &ClaimName, read: impl FnOnce(&'a Value) -> Result<T>) -> Result<T> {
        self.optional(Some(name), |value| read(value).map(Some))?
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

/// A string or a whole number; or a list, or an object's keys, with just one of those.
fn one_tenant(value: &Value) -> Result<String> {
    let mut named = match value {
        Value::Array(items) => items.iter().map(id).collect::<Result<_>>()?,
        Value::Object(members) => members.keys().cloned().collect(),
        one => vec![id(one)?],
    };
    match (named.pop(), named.is_empty()) {
        (Some(tenant), true) => Ok(tenant),
        (Some(_), false) => Err(Error::invalid("it names several tenants, which is ambiguous")),
        (None, _) => Err(Error::invalid("it names no tenant")),
    }
}

fn id(value: &Value) -> Result<String> {
    if value.is_i64() || value.is_u64() { Ok(value.to_string()) } else { text(value).map(str::to_owned) }
}

fn values(mapping: &ClaimMapping, value: &Value, tenant: Option<&str>) -> Result<Vec<String>> {
    let counts = |member: &Value| match mapping.in_tenant {
        true => tenant.is_some_and(|tenant| member.get(tenant).is_some()),
        false => !matches!(member, Value::Null | Value::Bool(false)),
    };
    Ok(match value {
        Value::Object(members) => {
            members.iter().filter(|(_, member)| counts(member)).map(|(key, _)| key.clone()).collect()
        }
        _ if mapping.in_tenant && value.as_array().is_none_or(|items| !items.is_empty()) => {
            return Err(Error::invalid("expected an object"));
        }
        Value::String(text) if mapping.whole => {
            Vec::from_iter(Some(text.clone()).filter(|text| !text.is_empty()))
        }
        Value::Number(_) | Value::Bool(_) if mapping.whole => vec![value.to_string()],
        _ => words(value)?.into_iter().map(str::to_owned).collect(),
    })
}

/// An agent's name has no `:`, so one that is a URL or a URN is written with `%3A`.
fn agent(name: &str) -> Result<AgentName> {
    let escaped = name.replace(':', "%3A");
    let is_uri = |name: &str| name.contains("%3A//") || name.starts_with("urn%3A");
    match is_uri(&escaped) {
        true if name.contains("%3A") => {
            Err(Error::invalid("a URL with `%3A` could be taken for another agent's"))
        }
        true => escaped.parse(),
        false => name.parse(),
    }
}

/// RFC 8693 puts the latest agent outermost, and a chain runs from first to last.
fn chain(act: &Value) -> Result<Vec<AgentName>> {
    let levels = std::iter::successors(Some(act), |level| level.get("act").filter(|inner| !inner.is_null()));
    let name = |level: &Value| {
        agent(
            level["sub"]
                .as_str()
                .ok_or_else(|| Error::invalid("each level must be an object with a `sub`"))?,
        )
    };
    let mut agents = levels.map(name).collect::<Result<Vec<_>>>()?;
    agents.reverse();
    Ok(agents)
}
