//! Text that must not be shown: a password, a token, a key.

use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// It has no `Serialize` and no `Display`. An operation's input can therefore hold one only under
/// `#[serde(skip_serializing)]`, which keeps it from Cedar, from holds and from the audit trail.
#[derive(Debug, Clone, JsonSchema)]
#[schemars(with = "String", inline, description = "", extend("format" = Self::FORMAT))]
pub struct Secret(SecretString);

impl Secret {
    /// The `format` of a secret in a JSON Schema.
    pub const FORMAT: &'static str = "password";

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        aws_lc_rs::constant_time::verify_slices_are_equal(self.expose().as_bytes(), other.expose().as_bytes())
            .is_ok()
    }
}

impl Eq for Secret {}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl<'de> Deserialize<'de> for Secret {
    /// The usual error for a value of another type would quote it.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(text.into()),
            _ => Err(serde::de::Error::custom("expected a string")),
        }
    }
}
