//! An MCP client's own file of servers: reading it, and editing it without losing its comments.

use std::path::{Path, PathBuf};

use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::repository;
use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::base::{files, limits};

/// The name of the gateway's own entry.
pub const ENTRY: &str = "animus";

/// Claude Code's list of the servers that it does not start in a folder.
const SWITCHED_OFF: &str = "disabledMcpServers";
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
    pub kept: Kept,
}

/// Where a list's entries are written.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kept {
    InThisFile,
    /// In a `.mcp.json` that colleagues share. It is not edited: its servers are switched off for this user.
    InRepository,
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
            let off = [&beside[SWITCHED_OFF], &beside["mcp"]["excluded"]]
                .into_iter()
                .filter_map(Value::as_array)
                .flatten();
            let unlisted = servers.keys().filter(|name| {
                beside["mcp"]["allowed"].as_array().is_some_and(|only| !only.contains(&json!(name)))
            });
            let switched_off =
                off.filter_map(Value::as_str).map(str::to_owned).chain(unlisted.cloned()).collect();
            Some(ServerList {
                place: place.into_iter().map(str::to_owned).collect(),
                servers,
                switched_off,
                kept: Kept::InThisFile,
            })
        };
        let home = path.parent().unwrap_or(path);
        let shared = whole["projects"].as_object().into_iter().flatten();
        let shared = shared.filter_map(|(folder, about)| {
            let (servers, place) =
                (repository::approved_servers(home, folder, about)?, ["projects", folder, "mcpServers"]);
            Some(ServerList {
                place: place.map(str::to_owned).into(),
                servers,
                switched_off: Vec::new(),
                kept: Kept::InRepository,
            })
        });

        let lists = Vec::from_iter(places.filter_map(list).chain(shared));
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

    /// Puts the gateway's entry in place of the list's servers.
    pub fn guard(&mut self, list: &ServerList, entry: Value) -> Result<()> {
        let names = Vec::from_iter(list.servers.keys().map(String::as_str));
        let own = Object::from_iter([(ENTRY.to_owned(), entry)]);
        match list.kept {
            Kept::InThisFile => self.edit(&list.place, &names, &own),
            Kept::InRepository => self.switch(list, &names).and_then(|()| self.edit(&list.place, &[], &own)),
        }
    }

    pub fn give_back(&mut self, list: &ServerList) -> Result<()> {
        match list.kept {
            Kept::InThisFile => self.edit(&list.place, &[ENTRY], &list.servers),
            Kept::InRepository => {
                self.switch(list, &[]).and_then(|()| self.edit(&list.place, &[ENTRY], &Object::new()))
            }
        }
    }

    /// Of a repository's servers, switches these off and the others on.
    fn switch(&mut self, list: &ServerList, off: &[&str]) -> Result<()> {
        let root = CstRootNode::parse(&self.text, &Default::default()).map_err(Error::invalid)?;
        let project = root
            .object_value_or_set()
            .object_value_or_set("projects")
            .object_value_or_set(list.project().unwrap_or_default());
        project.object_value_or_set("mcpServers");
        let names = project.array_value_or_set(SWITCHED_OFF);
        for element in names.elements() {
            let name = element.as_string_lit().and_then(|name| name.decoded_value().ok());
            if name.is_some_and(|name| list.servers.contains_key(&name)) {
                element.remove();
            }
        }
        off.iter().for_each(|name| drop(names.append(CstInputValue::String((*name).to_owned()))));
        self.text = root.to_string();
        Ok(())
    }

    /// Takes servers out of a list in the text, and puts others in.
    fn edit(&mut self, place: &[String], removed: &[&str], added: &Object) -> Result<()> {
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
