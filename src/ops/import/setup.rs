//! `animus setup`: puts the servers of every client on this machine behind the gateway, and back.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::client::{ClientFile, ENTRY, ServerList};
use super::entry::Server;
use super::list::{ImportedList, gateway_entry};
use super::policy::AGENT;
use super::policy::agent_of;
use super::servers::{ImportedServers, Wanted};
use crate::base::error::{Error, Result};
use crate::base::{files, json};
use crate::gate::{Authorized, Gate, Operation, Whole, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::config::Project;
use crate::ops::init;

/// Each client's own file, from the home folder.
const CLIENT_FILES: [&str; 9] = [
    ".claude.json",
    ".config/Claude/claude_desktop_config.json",
    ".cursor/mcp.json",
    ".config/Code/User/mcp.json",
    ".codex/config.toml",
    ".gemini/settings.json",
    ".config/zed/settings.json",
    ".config/opencode/opencode.json",
    ".config/opencode/opencode.jsonc",
];
const BACKUPS: &str = "backups";
const BOM: &str = "\u{feff}";

pub struct Setup;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// Do it. Without this, the command only shows what it would do.
    #[serde(default)]
    yes: bool,
    /// Give each client its own servers back.
    #[serde(default)]
    undo: bool,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Done {
    /// Without `yes`: the servers that would be moved, by file.
    planned: BTreeMap<PathBuf, Vec<String>>,
    imported: BTreeMap<PathBuf, Vec<ImportedList>>,
    restored: Vec<PathBuf>,
    /// The files that were left as they are, each with the reason.
    failed: BTreeMap<PathBuf, String>,
}

/// What is needed to undo the changes to one file.
#[derive(Serialize, Deserialize)]
struct Backup {
    path: PathBuf,
    original: String,
    /// As setup left it. None if the client had changed it between two setups.
    edited: Option<String>,
    moved: Vec<ServerList>,
}

impl Operation for Setup {
    const DECLARATION: Declaration = Declaration::new(
        "animus.setup",
        "Put the servers of the MCP clients on this machine behind the gateway.",
    )
    .operator_only()
    .not_a_tool()
    .open_world()
    .builtin_policies_only();
    type Context = WritingCall;
    type Input = Input;
    type Output = Done;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Done> {
        let input = call.into_input();
        cx.commit_then_act(|gate| {
            let mut done = Done::default();
            for path in client_files() {
                let outcome = match (input.undo, input.yes) {
                    (true, _) => restore(gate, &path)
                        .map(|had_backup| done.restored.extend(had_backup.then(|| path.clone()))),
                    (_, true) => {
                        guard(gate, &path).map(|lists| drop(done.imported.insert(path.clone(), lists)))
                    }
                    _ => unguarded_servers(&path).map(|names| drop(done.planned.insert(path.clone(), names))),
                };
                done.failed.extend(outcome.err().map(|error| (path, error.to_string())));
            }
            if input.yes && !input.undo && gate.project().path(Project::GATE_CONFIG).exists() {
                init::write_missing(gate.project(), init::FOR_AN_AGENT)?;
            }
            Ok(done)
        })
    }

    fn text(Done { planned, imported, restored, failed }: &Done) -> Option<String> {
        let planned = Vec::from_iter(planned.iter().filter(|(_, names)| !names.is_empty()));
        let mut text = String::from_iter(
            planned.iter().map(|(path, names)| format!("{}: {}\n", path.display(), names.join(", "))),
        );
        for (path, lists) in imported.iter().filter(|(_, lists)| !lists.is_empty()) {
            text +=
                &format!("{}\n{}", path.display(), String::from_iter(lists.iter().map(ToString::to_string)));
        }
        text.extend(restored.iter().map(|path| format!("Restored {}\n", path.display())));
        text.extend(failed.iter().map(|(path, why)| format!("Not changed, {}: {why}\n", path.display())));
        text += match () {
            () if text.is_empty() => "No client on this machine has a server to move.",
            () if !planned.is_empty() => {
                "\nEach would be started once, and replaced in its file by the gateway. To go on: animus setup --yes"
            }
            () if !imported.is_empty() => {
                "\nRestart your clients. Calls then wait for you in `animus console`. To go back: animus setup --undo"
            }
            () => "",
        };
        Some(text)
    }

    fn reported_failure(done: &Done) -> Option<Error> {
        (!done.failed.is_empty()).then(|| Error::conflict("some files were not changed"))
    }
}

pub fn client_files() -> impl Iterator<Item = PathBuf> {
    std::env::home_dir()
        .into_iter()
        .flat_map(|home| CLIENT_FILES.map(|file| home.join(file)))
        .filter(|path| path.is_file())
}

pub fn unguarded_servers(path: &Path) -> Result<Vec<String>> {
    let servers = ClientFile::read(path)?.lists.into_iter().flat_map(|list| list.servers);
    Ok(servers.filter(|(_, written)| !Server::is_gateway(written)).map(|(name, _)| name).collect())
}

fn guard(gate: &Gate, path: &Path) -> Result<Vec<ImportedList>> {
    let (before, mut file) = (exact_text(path)?, ClientFile::read(path)?);
    let (mut site, mut done, mut moved) = (ImportedServers::new(gate)?, Vec::new(), Vec::new());
    for mut list in file.lists.clone() {
        if list.servers.get(ENTRY).is_some_and(|written| !Server::is_gateway(written)) {
            return Err(Error::conflict(format!("another server is named `{ENTRY}`")));
        }
        // A project's own servers are permitted only to the agent of that project's entry.
        let only_agent = list.project().map(agent_of);
        let imported = ImportedList::import(
            &mut site,
            &file,
            &list,
            Wanted { only_agent: only_agent.as_deref(), ..Wanted::default() },
        );
        if !imported.taken.is_empty() {
            let entry = gateway_entry(gate, &list, only_agent.as_deref().unwrap_or(AGENT));
            list.servers.retain(|name, _| imported.taken.contains(name));
            file.guard(&list, entry)?;
            moved.push(list);
        }
        done.push(imported);
    }
    if !moved.is_empty() {
        let edited = with_mark_of(&before, &file.text);
        let backup = match read_backup(gate, path)? {
            None => Backup {
                path: path.to_owned(),
                original: before.clone(),
                edited: Some(edited.clone()),
                moved,
            },
            Some(earlier) => Backup { edited: None, moved: [earlier.moved, moved].concat(), ..earlier },
        };
        files::replace(&backup_file(gate, path)?, json::text(&backup)?.as_bytes())?;
        replace_unless_changed(path, &before, &edited)?;
    }
    Ok(done)
}

/// A file that has changed since keeps those changes, and gets its servers back.
fn restore(gate: &Gate, path: &Path) -> Result<bool> {
    let Some(backup) = read_backup(gate, path)? else { return Ok(false) };
    let (now, mut file) = (exact_text(path)?, ClientFile::read(path)?);
    let restored = if backup.edited.as_ref() == Some(&now) {
        backup.original
    } else {
        backup.moved.iter().try_for_each(|list| file.give_back(list))?;
        with_mark_of(&now, &file.text)
    };
    replace_unless_changed(path, &now, &restored)?;
    std::fs::remove_file(backup_file(gate, path)?)
        .map_err(Error::io("remove the backup of", path))
        .map(|()| true)
}

fn backup_file(gate: &Gate, path: &Path) -> Result<PathBuf> {
    Ok(gate
        .project()
        .state_folder(BACKUPS)?
        .join(format!("{}.json", &json::fingerprint(path.to_string_lossy().into())[..16])))
}

fn read_backup(gate: &Gate, path: &Path) -> Result<Option<Backup>> {
    let file = Some(backup_file(gate, path)?).filter(|file| file.exists());
    file.map(|file| serde_json::from_str(&exact_text(&file)?).map_err(Error::io("read", &file))).transpose()
}

fn exact_text(path: &Path) -> Result<String> {
    std::fs::read_to_string(path).map_err(Error::io("read", path))
}

fn with_mark_of(before: &str, text: &str) -> String {
    format!("{}{text}", if before.starts_with(BOM) { BOM } else { "" })
}

/// In one step, through any link, and with the file's own permissions.
fn replace_unless_changed(path: &Path, expected: &str, text: &str) -> Result<()> {
    let replace = || -> std::io::Result<bool> {
        let real = path.canonicalize()?;
        let mut draft = tempfile::NamedTempFile::new_in(real.parent().unwrap_or(&real))?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().set_permissions(real.metadata()?.permissions())?;
        draft.as_file().sync_all()?;
        Ok(std::fs::read_to_string(&real)? == expected && draft.persist(&real).map(|_| true)?)
    };
    let is_replaced = replace().map_err(Error::io("write", path))?;
    is_replaced
        .then_some(())
        .ok_or_else(|| Error::conflict("it changed meanwhile; close the client, and run this again"))
}
