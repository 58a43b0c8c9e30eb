//! The `facts` setting.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::shape::{Scalar, Shape, ValueType};
use crate::base::error::{Error, Result};
use crate::model::records::Period;

/// The fact that says who may approve an account's held calls.
pub const RESPONDERS: &str = "responders";

#[derive(Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "FactsEntry")]
#[schemars(with = "FactsEntry")]
pub struct FactsConfig {
    pub schema: Shape,
    pub source: FactsSource,
    pub ttl: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum FactsSource {
    Url(Url),
    File(PathBuf),
}

/// What the application says about each account, as `context.facts`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FactsEntry {
    /// Each fact's type: `string`, `integer`, `boolean`, or a list such as `[string]`.
    schema: Shape,
    /// Asked with `GET`, with `tenant_id` and `user_id` in the query.
    url: Option<String>,
    /// In place of `url`: a YAML file of `{tenant: {user: {...}}}`, from the project root.
    file: Option<PathBuf>,
    /// How long an answer is used. The default is 60s. A file is read again after a second.
    ttl: Option<Period>,
}

impl TryFrom<FactsEntry> for FactsConfig {
    type Error = Error;

    fn try_from(FactsEntry { schema, url, file, ttl }: FactsEntry) -> Result<Self> {
        if schema.0.get(RESPONDERS).is_some_and(|it| *it != ValueType::List([Scalar::String])) {
            return Err(Error::invalid("the fact `responders` must be of the type [string]"));
        }
        let (source, ttl) = match (url, file) {
            (Some(url), None) => {
                let is_plain =
                    |url: &Url| ["http", "https"].contains(&url.scheme()) && url.password().is_none();
                let url = Url::parse(&url).ok().filter(is_plain);
                let url =
                    url.ok_or_else(|| Error::invalid("`url` must be an http or https URL with no password"))?;
                (FactsSource::Url(url), ttl.map_or(Duration::from_secs(60), |ttl| ttl.0))
            }
            (None, Some(file)) => (FactsSource::File(file), Duration::from_secs(1)),
            _ => return Err(Error::invalid("facts need either a `url` or a `file`")),
        };
        Ok(Self { schema, source, ttl })
    }
}

impl FactsConfig {
    pub fn names_responders(&self) -> bool {
        self.schema.0.contains_key(RESPONDERS)
    }
}
