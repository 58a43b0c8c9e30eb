//! `.animus/upstreams.lock`: each upstream's tools, prompts and instructions as they were when the operator reviewed them.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::base::limits;
use crate::model::config::Project;
use crate::model::config::upstream::UpstreamName;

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
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub servers: BTreeMap<UpstreamName, ServerPin>,
}

/// What is pinned of a server beside its tools.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServerPin {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub prompts: BTreeMap<String, Prompt>,
    /// Those of its resources' URIs, which say whose a URI is.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub schemes: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Prompt {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Vec<PromptArgument>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icons: Option<Value>,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    pub meta: Option<Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PromptArgument {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required: Option<bool>,
}

/// All that a server says of a tool and that a model or a policy could act on.
#[derive(Debug, Default, Clone, PartialEq, Serialize, Deserialize)]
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icons: Option<Value>,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    pub meta: Option<Value>,
}

impl<Schema: DeserializeOwned> Lock<Schema> {
    /// No file is a lock without upstreams.
    pub fn parse(text: Option<&str>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let Some(text) = text.filter(|text| !text.trim().is_empty()) else {
            return Ok(Self { version: VERSION, upstreams: BTreeMap::new(), servers: BTreeMap::new() });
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
                    "{}; restore it, or remove it and run `animus upstream pin`",
                    json::without_rust_names(&error.to_string())
                ))
                .within(format_args!("{}:{}", Project::UPSTREAM_LOCK, error.line())),
            }),
        }
    }
}

impl Lock {
    pub fn insert(&mut self, name: &UpstreamName, (tools, server): (Tools, ServerPin)) {
        self.upstreams.insert(name.clone(), tools);
        if server != ServerPin::default() {
            self.servers.insert(name.clone(), server);
        }
    }

    pub fn text(&self) -> Result<String> {
        let text = serde_json::to_string_pretty(self).map_err(Error::internal)? + "\n";
        limits::FILE.check(Project::UPSTREAM_LOCK, text.len())?;
        Ok(text)
    }
}

impl<Schema> Definition<Schema> {
    pub fn hint(&self, name: &str) -> Option<bool> {
        self.annotations.as_ref()?.get(name).and_then(Value::as_bool)
    }

    /// The URI of the page that a client may show for its results.
    pub fn view(&self) -> Option<&str> {
        let meta = self.meta.as_ref()?;
        [&meta["ui"]["resourceUri"], &meta["ui/resourceUri"], &meta["openai/outputTemplate"]]
            .into_iter()
            .find_map(Value::as_str)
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
            icons: self.icons.clone(),
            meta: self.meta.clone(),
        })
    }

    pub fn bare(description: Option<&str>, input_schema: &Value) -> Result<Self> {
        let input_schema = to_raw_value(input_schema).map_err(Error::internal)?;
        Ok(Self { description: description.map(str::to_owned), input_schema, ..Self::default() })
    }
}

impl Definition {
    /// Whether the pin would hold but for arguments that the tool has gained, and does not require.
    pub fn covers_but_for_new_arguments(&self, live: &Self) -> bool {
        let mut older = live.clone();
        if let Some(Value::Object(properties)) = older.input_schema.get_mut("properties") {
            properties.retain(|name, _| self.names_argument(name));
        }
        if !self.input_schema.contains_key("properties") {
            older.input_schema.remove("properties");
        }
        self.covers(&older)
    }

    pub fn names_argument(&self, name: &str) -> bool {
        self.input_schema.get("properties").is_some_and(|properties| properties.get(name).is_some())
    }

    /// Whether this pin still holds. Icons and `_meta` that it does not have are not served, so
    /// they do not count.
    pub fn covers(&self, live: &Self) -> bool {
        let Self { title, description, input_schema, output_schema, annotations, icons, meta } = self;
        (title, description, annotations) == (&live.title, &live.description, &live.annotations)
            && (input_schema, output_schema) == (&live.input_schema, &live.output_schema)
            && (icons.is_none() || *icons == live.icons)
            && (meta.is_none() || *meta == live.meta)
    }
}

impl Prompt {
    /// The prompt as if it were a tool whose arguments are all text.
    pub fn definition(&self) -> Result<Definition<Unparsed>> {
        let arguments = || self.arguments.iter().flatten();
        let properties: Object = arguments().map(|it| (it.name.clone(), json!({"type": "string"}))).collect();
        let required: BTreeSet<_> =
            arguments().filter(|it| it.required == Some(true)).map(|it| &it.name).collect();
        let schema = json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
        Definition::bare(self.description.as_deref(), &schema)
    }
}
