//! `.animus/upstreams.lock`: each upstream's tools as they were when the operator reviewed them.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::config::Project;
use crate::config::upstream::UpstreamName;
use crate::error::{Error, Result};
use crate::json::{self, Object};
use crate::limits;

const VERSION: u64 = 1;

/// A schema that is left as text until a call needs it.
pub type Unparsed = Box<RawValue>;

/// One upstream's tools, by the server's own names for them.
pub type Tools<Schema = Object> = BTreeMap<String, Definition<Schema>>;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock<Schema = Object> {
    version: u64,
    pub upstreams: BTreeMap<UpstreamName, Tools<Schema>>,
}

/// All that a server says of a tool and that a model or a policy could act on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Definition<Schema = Object> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub input_schema: Schema,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Schema>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<Object>,
}

impl<Schema: DeserializeOwned> Lock<Schema> {
    /// No file is a lock without upstreams.
    pub fn parse(text: Option<&str>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let Some(text) = text.filter(|text| !text.trim().is_empty()) else {
            return Ok(Self { version: VERSION, upstreams: BTreeMap::new() });
        };
        let unknown = |version| {
            Error::unavailable(format!("it has format {version}, and this release reads format {VERSION}"))
                .within(Project::UPSTREAM_LOCK)
        };
        match serde_json::from_str::<Self>(text) {
            Ok(lock) if lock.version == VERSION => Ok(lock),
            Ok(lock) => Err(unknown(lock.version)),
            Err(error) => Err(match serde_json::from_str(text) {
                Ok(Versioned { version }) if version != VERSION => unknown(version),
                _ => Error::unavailable(format!(
                    "{error}; restore it, or remove it and run `animus upstream pin`"
                ))
                .within(format_args!("{}:{}", Project::UPSTREAM_LOCK, error.line())),
            }),
        }
    }
}

impl Lock {
    pub fn text(&self) -> Result<String> {
        let text = serde_json::to_string_pretty(self).map_err(Error::internal)? + "\n";
        limits::FILE.check(Project::UPSTREAM_LOCK, text.len())?;
        Ok(text)
    }
}

impl Definition<Unparsed> {
    pub fn parsed(&self) -> Result<Definition> {
        let parse = |schema: &Unparsed| json::object(json::parse(schema.get())?, "a schema");
        Ok(Definition {
            title: self.title.clone(),
            description: self.description.clone(),
            input_schema: parse(&self.input_schema)?,
            output_schema: self.output_schema.as_ref().map(parse).transpose()?,
            annotations: self.annotations.clone(),
        })
    }

    pub fn hint(&self, name: &str) -> Option<bool> {
        self.annotations.as_ref()?.get(name).and_then(Value::as_bool)
    }

    #[cfg(any(test, fuzzing))]
    pub fn bare(input_schema: Unparsed) -> Self {
        Self { title: None, description: None, input_schema, output_schema: None, annotations: None }
    }
}
