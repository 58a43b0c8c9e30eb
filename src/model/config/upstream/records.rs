//! The records in an upstream's results.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::json::or_default;
use crate::base::newtypes::{clip, text_type};
use crate::model::config::shape::Shape;

pub type Records = BTreeMap<RecordName, RecordType>;

text_type!(pub RecordName, "a record type's name", check_name);
text_type!(
    /// A JSON pointer in which `*` stands for each item of a list. It is empty for the whole result.
    pub Pointer, "a place in a result", check_pointer
);

/// A type of record. Each one in a result is decided as `<upstream>.see.<Type>`.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RecordType {
    /// What policies read, as `context.record`.
    #[serde(default, deserialize_with = "or_default")]
    pub attributes: Shape,
    /// Members that are each decided by themselves, as `context.field`.
    #[serde(default, deserialize_with = "or_default")]
    pub fields: BTreeSet<String>,
    /// Where the records are in each tool's result, by the server's own name for the tool.
    #[serde(rename = "in")]
    pub places: BTreeMap<String, Place>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Place {
    /// Where the records are in the result, as a JSON pointer with `*` for each item of a list.
    pub at: Pointer,
    /// Members beside the records, and objects and lists inside one, that are passed on as they are.
    #[serde(default, deserialize_with = "or_default")]
    pub keep: BTreeSet<String>,
}

impl Pointer {
    pub fn steps(&self) -> Vec<String> {
        self.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
    }
}

fn check_name(what: &str, text: String) -> Result<String> {
    match (1..=64).contains(&text.len()) && text.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_') {
        true => Ok(text),
        false => Err(Error::invalid(format!(
            "`{}` cannot be {what}: use up to 64 letters, digits and `_`",
            clip(&text, 64)
        ))),
    }
}

fn check_pointer(what: &str, text: String) -> Result<String> {
    match text.is_empty() || (text.starts_with('/') && !text.ends_with('/')) {
        true => Ok(text),
        false => Err(Error::invalid(format!(
            "`{}` cannot be {what}: write it like /customers/*, or \"\" for the whole result",
            clip(&text, 64)
        ))),
    }
}
