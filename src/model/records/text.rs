//! Users' text and free-form JSON, within their limits.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::base::limits;
use crate::base::newtypes::{check_not_blank, text_type};

text_type!(pub Title, "a title", check_title);
text_type!(pub Body, "the text", check_body);

fn check_title(what: &str, text: String) -> Result<String> {
    limits::TITLE.check(what, text.len())?;
    check_not_blank(what, text)
}

fn check_body(what: &str, text: String) -> Result<String> {
    limits::BODY.check(what, text.len())?;
    Ok(text)
}

/// A JSON object that the gateway carries and never reads. Policies cannot read it either.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Object")]
#[schemars(inline, description = "")]
pub struct Data(Object);

impl TryFrom<Object> for Data {
    type Error = Error;

    fn try_from(object: Object) -> Result<Self> {
        limits::BODY.check("the data", json::text(&object)?.len())?;
        Ok(Self(object))
    }
}

impl Data {
    /// Top-level keys of `newer` replace those here; the rest stay.
    pub fn merged(mut self, newer: Self) -> Result<Self> {
        self.0.extend(newer.0);
        self.0.try_into()
    }
}

impl std::ops::Deref for Data {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.0
    }
}
