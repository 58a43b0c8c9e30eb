//! A signed token, taken apart. `jsonwebtoken` reads no header whose `alg` is `Ed25519` or `ES512`.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

#[derive(Deserialize)]
pub struct Header {
    pub alg: String,
    pub kid: Option<String>,
    pub typ: Option<String>,
    /// Extensions that a reader must understand. The gateway knows none.
    crit: Option<IgnoredAny>,
}

/// Nothing in it can be believed until its signature is checked.
pub struct Unverified<'a, C> {
    pub header: Header,
    pub claims: C,
    pub message: &'a str,
    pub signature: &'a str,
}

impl<'a, C: DeserializeOwned> Unverified<'a, C> {
    pub fn parse(token: &'a str) -> Option<Self> {
        let (message, signature) = token.rsplit_once('.')?;
        let (header, claims) = message.split_once('.')?;
        let header =
            decode::<Header>(header).filter(|header| header.crit.is_none() && header.alg != "none")?;
        Some(Self { header, claims: decode(claims)?, message, signature })
    }
}

pub fn bytes(part: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(part).ok()
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&bytes(part)?).ok()
}
