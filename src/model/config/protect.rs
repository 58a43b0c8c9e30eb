//! The `protect` setting.

use super::yaml::or_default;
use crate::base::error::{Error, Result};
use crate::base::newtypes::{clip, text_type};
use schemars::JsonSchema;
use serde::Deserialize;

/// Files that the kernel keeps from `animus run`, and from each local upstream that has `paths`.
#[derive(Debug, Default, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Protect {
    /// They cannot be read or changed. Without this key, `animus run` hides `.env*`.
    pub hide: Option<Vec<PathPattern>>,
    /// They cannot be changed.
    #[serde(deserialize_with = "or_default")]
    pub read_only: Vec<PathPattern>,
}

text_type!(
    /// A name at any depth, such as `.env*`, or a path from `~`, `/` or the program's folder.
    pub PathPattern,
    "a path or a pattern",
    check_pattern
);

/// What a shell or `.gitignore` would read in another way is refused, or it would protect nothing.
fn check_pattern(what: &str, text: String) -> Result<String> {
    let trimmed = text.trim().trim_end_matches('/');
    let fault = match glob::Pattern::new(trimmed) {
        Err(error) => error.msg,
        Ok(_) if trimmed.is_empty() => "it is empty",
        Ok(_) if trimmed.starts_with('!') => "exceptions are not supported",
        Ok(_) if trimmed.contains(['$', '{']) => "variables and braces are not expanded",
        Ok(_) if trimmed.starts_with('~') && !trimmed.starts_with("~/") => "`~` must be followed by a path",
        Ok(_) => return Ok(trimmed.to_owned()),
    };
    Err(Error::invalid(format!("`{}` cannot be {what}: {fault}", clip(&text, 128))))
}
