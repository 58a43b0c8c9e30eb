//! YAML text to typed values, with errors that give the file and line.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// A file with nothing but comments is the default value.
pub fn parse<T: DeserializeOwned + Default>(text: &str, file: &Path) -> Result<T> {
    let parsed = serde_saphyr::from_str::<Option<T>>(text).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line());
        // Without the snippet: the lines around a mistake may hold secrets.
        Error::invalid(error.without_snippet()).within(format!("{}:{line}", file.display()))
    })?;
    Ok(parsed.unwrap_or_default())
}

/// For `deserialize_with`: a key with nothing under it means the same as no key.
pub fn or_default<'de, D: serde::Deserializer<'de>, T: serde::Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    <Option<T> as serde::Deserialize>::deserialize(deserializer).map(Option::unwrap_or_default)
}
