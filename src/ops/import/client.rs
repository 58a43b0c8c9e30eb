//! An MCP client's own list of servers, as people save it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::base::{files, limits};
use crate::model::config::yaml::or_default;

/// What most clients call the list, and what VS Code does.
const LISTS: [&str; 2] = ["mcpServers", "servers"];

pub struct ClientFile {
    /// Which of [`LISTS`] it has.
    pub list: &'static str,
    /// In the file's order. One that cannot be read spoils no other.
    pub servers: Vec<(String, Result<Server>)>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Server {
    #[serde(rename = "type")]
    kind: Option<String>,
    pub command: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub args: Vec<Text>,
    #[serde(deserialize_with = "or_default")]
    pub env: BTreeMap<String, Text>,
    pub cwd: Option<PathBuf>,
    pub env_file: Option<String>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    pub url: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub headers: BTreeMap<String, Text>,
    disabled: bool,
}

/// People leave the quotes off a port or a switch.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub struct Text(pub String);

impl TryFrom<Value> for Text {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Number(_) | Value::Bool(_) => Ok(Self(value.to_string())),
            _ => Err("it must be text"),
        }
    }
}

impl ClientFile {
    pub fn read(path: &Path) -> Result<Self> {
        let invalid = |why: &dyn std::fmt::Display| Error::invalid(why).within(path.display());
        let text = files::read(path, path).map_err(|error| Error::invalid(error.message()))?;
        let text = text.ok_or_else(|| invalid(&"there is no such file"))?;
        let whole: Value = jsonc_parser::parse_to_serde_value(&text, &Default::default())
            .map_err(|error| invalid(&error))?;
        // VS Code's settings.json has its list under `mcp`.
        let places =
            [&whole, &whole["mcp"]].into_iter().flat_map(|within| LISTS.map(|list| (list, &within[list])));
        let mut lists = places
            .filter_map(|(list, servers)| Some((list, servers.as_object().filter(|it| !it.is_empty())?)));
        let (list, servers): (_, &Object) = match (lists.next(), lists.next()) {
            (Some(only), None) => only,
            (None, _) => return Err(invalid(&"it names no server under `mcpServers` or `servers`")),
            _ => return Err(invalid(&"it has two lists of servers; keep either `mcpServers` or `servers`")),
        };
        limits::BATCH.check(list, servers.len())?;
        let folders = Folders::around(path);
        let read = |(name, server): (&String, &Value)| (name.clone(), Server::read(folders.fill(server)));
        Ok(Self { list, servers: servers.iter().map(read).collect() })
    }
}

impl Server {
    fn read(written: Value) -> Result<Self> {
        let server: Self = json::typed(written)?;
        let is_gateway =
            server.command.as_deref().is_some_and(|command| Path::new(command).ends_with("animus"));
        let kind = server.kind.as_deref().map(|kind| kind.trim().to_lowercase().replace(['-', '_'], ""));
        Err(Error::invalid(match () {
            () if server.disabled => "it is disabled",
            () if is_gateway => "it is this gateway",
            () if kind.as_deref() == Some("sse") => {
                "it uses the older HTTP+SSE transport; give its Streamable HTTP address"
            }
            () if kind
                .is_some_and(|kind| !["stdio", "local", "http", "streamablehttp"].contains(&&*kind)) =>
            {
                "its `type` is neither `stdio` nor `http`"
            }
            () => return Ok(server),
        }))
    }
}

/// The folders that clients put in place of names of their own.
struct Folders(Vec<(&'static str, String)>);

impl Folders {
    fn around(file: &Path) -> Self {
        let file = std::path::absolute(file).unwrap_or_default();
        let workspace =
            file.ancestors().skip(1).find(|folder| !folder.file_name().is_some_and(files::is_hidden));
        let folders =
            [("${workspaceFolder}", workspace.map(Path::to_owned)), ("${userHome}", std::env::home_dir())];
        Self(
            folders
                .into_iter()
                .filter_map(|(name, folder)| Some((name, folder?.to_str()?.to_owned())))
                .collect(),
        )
    }

    fn fill(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => {
                self.0.iter().fold(text.clone(), |text, (name, folder)| text.replace(name, folder)).into()
            }
            Value::Array(items) => items.iter().map(|item| self.fill(item)).collect(),
            Value::Object(members) => {
                members.iter().map(|(name, member)| (name.clone(), self.fill(member))).collect()
            }
            _ => value.clone(),
        }
    }
}
