//! A short-lived JWT in which the gateway says who is calling.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::base::error::Result;
use crate::base::secret::Secret;
use crate::model::config::credential::AssertionSource;
use crate::model::identity::{Account, AgentName, Caller};
use crate::store::vault::SigningKey;
use crate::upstream::credential::Credential;

#[derive(Serialize)]
struct Claims<'a> {
    iss: &'a str,
    aud: &'a str,
    iat: u64,
    exp: u64,
    jti: String,
    /// `<tenant>/<user>`, which no two accounts share, or `operator`.
    sub: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    user_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    act: Option<Box<Act<'a>>>,
}

/// RFC 8693 puts the latest agent outermost.
#[derive(Serialize)]
struct Act<'a> {
    sub: &'a AgentName,
    #[serde(skip_serializing_if = "Option::is_none")]
    act: Option<Box<Act<'a>>>,
}

/// All that an assertion depends on. No part holds a line break.
pub fn holder(caller: &Caller, key: &Secret) -> blake3::Hash {
    let subject = subject(caller);
    let mut hasher = blake3::Hasher::new();
    for part in [key.expose(), &subject].into_iter().chain(caller.via().chain.iter().map(|agent| &**agent)) {
        hasher.update(part.as_bytes()).update(b"\n");
    }
    hasher.finalize()
}

pub fn sign(source: &AssertionSource, caller: &Caller, key: &Secret) -> Result<Arc<Credential>> {
    let (now, life) = (jsonwebtoken::get_current_timestamp(), source.lifetime_secs.into());
    let claims = Claims {
        iss: &source.issuer,
        aud: &source.audience,
        iat: now,
        exp: now + life,
        jti: uuid::Uuid::now_v7().to_string(),
        sub: subject(caller),
        user_id: caller.account().map(Account::user_id),
        tenant_id: caller.account().and_then(Account::tenant_id),
        act: caller.via().chain.iter().fold(None, |act, sub| Some(Box::new(Act { sub, act }))),
    };
    let signed = SigningKey::parse(key)?.sign(&claims)?;
    Ok(Credential::expiring(signed, holder(caller, key), Instant::now(), Duration::from_secs(life)))
}

fn subject(caller: &Caller) -> String {
    caller.account().map_or_else(|| "operator".to_owned(), Account::key)
}
