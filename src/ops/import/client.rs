//! An MCP client's own file of servers: reading it, and editing it without losing its comments.

use std::path::{Path, PathBuf};

use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::base::{files, limits};

/// The name of the gateway's own entry.
pub const ENTRY: &str = "animus";
/// Where clients keep their servers: most, VS Code in two files, Zed, Codex and OpenCode.
const LISTS: [&[&str]; 6] =
    [&["mcpServers"], &["servers"], &["mcp", "servers"], &["context_servers"], &["mcp_servers"], &["mcp"]];

pub struct ClientFile {
    pub path: PathBuf,
    pub text: String,
    pub lists: Vec<ServerList>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ServerList {
    /// The keys that lead to it.
    pub place: Vec<String>,
    pub servers: Object,
    /// Those that the file switches off outside their entries.
    pub switched_off: Vec<String>,
}

impl ClientFile {
    pub fn read(path: &Path) -> Result<Self> {
        let invalid = |why: &dyn std::fmt::Display| Error::invalid(why).within(path.display());
        let text = files::read(path, path).map_err(|error| Error::invalid(error.message()))?;
        let text = text.ok_or_else(|| invalid(&"there is no such file"))?;
        let whole: Value = match files::has_extension(path, &["toml"]) {
            true => toml_edit::de::from_str(&text).map_err(|error| invalid(&error.message()))?,
            false => jsonc_parser::parse_to_serde_value(&text, &Default::default())
                .map_err(|error| invalid(&error))?,
        };
        let of_projects = whole["projects"].as_object().into_iter().flat_map(Object::keys);
        let places = LISTS
            .map(Vec::from)
            .into_iter()
            .chain(of_projects.map(|folder| vec!["projects", folder, "mcpServers"]));
        let list = |place: Vec<&str>| {
            let at = |place: &[&str]| place.iter().fold(&whole, |value, key| &value[key]);
            let is_server = |entry: &Value| place != ["mcp"] || entry["type"].is_string();
            let servers = at(&place).as_object().filter(|servers| servers.values().any(is_server))?.clone();
            let beside = at(&place[..place.len() - 1]);
            let off = [&beside["disabledMcpServers"], &beside["mcp"]["excluded"]]
                .into_iter()
                .filter_map(Value::as_array)
                .flatten();
            let unlisted = servers.keys().filter(|name| {
                beside["mcp"]["allowed"].as_array().is_some_and(|only| !only.contains(&json!(name)))
            });
            let switched_off =
                off.filter_map(Value::as_str).map(str::to_owned).chain(unlisted.cloned()).collect();
            Some(ServerList { place: place.into_iter().map(str::to_owned).collect(), servers, switched_off })
        };
        let lists = Vec::from_iter(places.filter_map(list));
        lists.iter().try_for_each(|list| limits::BATCH.check("a list of servers", list.servers.len()))?;
        Ok(Self { path: std::path::absolute(path).map_err(|error| invalid(&error))?, text, lists })
    }

    /// Where the client starts the list's servers.
    pub fn folder_of(&self, list: &ServerList) -> PathBuf {
        let above =
            self.path.ancestors().skip(1).find(|folder| !folder.file_name().is_some_and(files::is_hidden));
        let is_users = |folder: &&Path| {
            std::env::home_dir()
                .is_some_and(|home| *folder == home || folder.starts_with(home.join(".config")))
        };
        let own = list.project().map(Path::new).or(above.filter(|folder| !is_users(folder)));
        own.map_or_else(|| std::env::current_dir().unwrap_or_default(), Path::to_owned)
    }

    /// Takes servers out of a list in the text, and puts others in.
    pub fn edit(&mut self, place: &[String], removed: &[&str], added: &Object) -> Result<()> {
        let gone = || Error::conflict("its list of servers is gone").within(self.path.display());
        if files::has_extension(&self.path, &["toml"]) {
            let mut document: toml_edit::DocumentMut = self.text.parse().map_err(Error::invalid)?;
            let list = place.iter().try_fold(document.as_item_mut(), |item, key| item.get_mut(key));
            let list = list.and_then(toml_edit::Item::as_table_like_mut).ok_or_else(gone)?;
            removed.iter().for_each(|name| drop(list.remove(name)));
            for (name, entry) in added {
                list.insert(name, toml_edit::ser::to_document(entry).map_err(Error::internal)?.into_item());
            }
            self.text = document.to_string();
            return Ok(());
        }
        let root = CstRootNode::parse(&self.text, &Default::default()).map_err(Error::invalid)?;
        let list = root
            .object_value()
            .and_then(|root| place.iter().try_fold(root, |object, key| object.object_value(key)));
        let list = list.ok_or_else(gone)?;
        let old = removed.iter().copied().chain(added.keys().map(String::as_str));
        old.filter_map(|name| list.get(name)).for_each(|property| property.remove());
        added.iter().for_each(|(name, entry)| drop(list.append(name, as_input(entry))));
        self.text = root.to_string();
        Ok(())
    }
}

impl ServerList {
    /// The folder that it is for, if it is not for all.
    pub fn project(&self) -> Option<&str> {
        self.place.get(1).filter(|_| self.place[0] == "projects").map(String::as_str)
    }

    /// An entry that starts this command, as this client writes one.
    pub fn entry(&self, command: &str, args: &[&str]) -> Value {
        match self.place.last().map(String::as_str) {
            Some("mcp") => json!({"type": "local", "command": ([&[command], args].concat())}),
            Some("servers") => json!({"type": "stdio", "command": command, "args": args}),
            _ => json!({"command": command, "args": args}),
        }
    }
}

fn as_input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => CstInputValue::Bool(*value),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(as_input).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.iter().map(|(name, it)| (name.clone(), as_input(it))).collect())
        }
    }
}
