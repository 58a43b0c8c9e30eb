//! Text that must not be shown: a password, a token, a key.

use std::path::PathBuf;

use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::error::{Error, Result};
use super::files;

/// It has no `Serialize` and no `Display`. An operation's input can therefore hold one only under
/// `#[serde(skip_serializing)]`, which keeps it from Cedar, from holds and from the audit trail.
#[derive(Debug, Clone, JsonSchema)]
#[schemars(with = "String", inline, description = "", extend("format" = Self::FORMAT))]
pub struct Secret(SecretString);

impl Secret {
    /// The `format` of a secret in a JSON Schema.
    pub const FORMAT: &'static str = "password";

    /// The variable's value, or else the text of the file that `<name>_FILE` names.
    pub fn from_environment(name: &str) -> Result<Option<Self>> {
        if let Some(value) = std::env::var_os(name) {
            return Ok(Some(value.to_string_lossy().into_owned().into()));
        }
        let Some(path) = Self::file_of(name) else { return Ok(None) };
        let text =
            files::read(&path, &path)?.ok_or_else(|| Error::io("read", &path)("there is no such file"));
        Ok(Some(
            text.map_err(|error| error.within(format_args!("{name}_FILE")))?
                .trim_end_matches(['\r', '\n'])
                .to_owned()
                .into(),
        ))
    }

    pub fn file_of(name: &str) -> Option<PathBuf> {
        std::env::var_os(format!("{name}_FILE")).map(PathBuf::from)
    }

    /// As [`Self::from_environment`], for a `${NAME}` in the settings.
    pub fn required(name: &str) -> Result<Self> {
        let value = Self::from_environment(name)?.filter(|value| !value.expose().is_empty());
        value.ok_or_else(|| Error::unavailable(format!("the variable {name} is not set")))
    }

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
