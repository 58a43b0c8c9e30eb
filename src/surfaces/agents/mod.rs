//! The coding agents that we know: where each keeps its sign-in, and how it is given the gateway.

mod claude;
mod codex;
mod gemini;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::json::{self, Object};
use crate::base::newtypes::closed_set;

/// The name of the gateway's entry among a client's MCP servers.
pub const ENTRY: &str = "animus";
/// How long a client lets its hook take.
const HOOK_SECONDS: u32 = 60;

closed_set! {
    pub Client { ClaudeCode = "claude-code", Codex = "codex", Gemini = "gemini" }
}

pub struct Setup<'a> {
    /// The person's, from which the sign-in and the preferences are copied.
    pub home: &'a Path,
    /// The private copy, which lasts from one run to the next.
    pub state: &'a Path,
    /// The path of that in the run.
    pub state_inside: &'a Path,
    pub folder: &'a Path,
    pub animus: &'a Path,
}

#[derive(Default)]
pub struct Prepared {
    /// These go before the person's own.
    pub arguments: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    pub read_only: Vec<PathBuf>,
}

impl Client {
    pub fn of_program(program: &Path) -> Option<Self> {
        match program.file_stem()?.to_str()? {
            "claude" => Some(Self::ClaudeCode),
            "codex" => Some(Self::Codex),
            "gemini" => Some(Self::Gemini),
            _ => None,
        }
    }

    pub fn prepare(self, setup: &Setup<'_>) -> Result<Prepared> {
        let mut prepared = Prepared::default();
        match self {
            Self::ClaudeCode => claude::prepare(setup, &mut prepared),
            Self::Codex => codex::prepare(setup, &mut prepared),
            Self::Gemini => gemini::prepare(setup, &mut prepared),
        }?;
        Ok(prepared)
    }
}

impl Setup<'_> {
    /// A client lets a call run if its hook fails in any way but this: exit code 2, and a message.
    fn hook_command(&self, client: Client) -> String {
        let animus = self.animus.to_string_lossy().replace('\'', r"'\''");
        format!("'{animus}' hook {client} || {{ echo 'The call did not run.' >&2; exit 2; }}")
    }

    /// Not every client takes dots in a tool's name.
    fn mcp_entry(&self) -> Value {
        json!({"command": self.animus.to_string_lossy(), "args": ["mcp", "serve", "--tool-names", "underscore"]})
    }

    /// The client's own folder: the one that this variable names, or else the usual one.
    fn persons(&self, variable: &str, usual: &str) -> PathBuf {
        std::env::var_os(variable)
            .filter(|it| !it.is_empty())
            .map_or_else(|| self.home.join(usual), Into::into)
    }
}

impl Prepared {
    fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.push((name.into(), value.into()));
    }

    fn inherit(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.variables.extend(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(&is_wanted)));
    }

    /// Writes a file that the agent cannot change. Replacing it would stop another run in this folder.
    fn fix(&mut self, path: &Path, text: &str) -> Result<()> {
        if !is_plain_file(path) || std::fs::read(path).is_ok_and(|old| old != text.as_bytes()) {
            files::replace(path, text.as_bytes())?;
        }
        self.read_only.push(path.to_owned());
        Ok(())
    }
}

/// The agent may have left a link, or a pipe, in its copy.
fn is_plain_file(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_file())
}

/// The copy is kept if it is newer, since the client renews its tokens there.
fn copy_if_newer(from: &Path, to: &Path, names: &[&str]) -> Result<()> {
    let modified = |path: &Path| path.metadata().and_then(|found| found.modified()).ok();
    for (original, copy) in names.iter().map(|name| (from.join(name), to.join(name))) {
        if original.is_file() && (!is_plain_file(&copy) || modified(&original) > modified(&copy)) {
            files::replace(&copy, &std::fs::read(&original).map_err(Error::io("read", &original))?)?;
        }
    }
    Ok(())
}

/// A file of the person's, which may have comments. An absent one is empty.
fn read_json(path: &Path) -> Result<Object> {
    let text = files::read(path, path)?.unwrap_or_default();
    let parsed: Option<Value> =
        jsonc_parser::parse_to_serde_value(&text, &Default::default()).map_err(Error::io("read", path))?;
    json::object(parsed.unwrap_or_else(|| json!({})), &path.display().to_string())
}
