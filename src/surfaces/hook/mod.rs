//! `animus hook`: a client asks about a call of one of its own tools.
//!
//! Clients let the call run after any ending but exit code 2 with a message, so every failure is
//! made that one. An allowed call gets silence, which leaves the client's own prompts in force.

mod tools;

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::agents::{Client, ENTRY};
use crate::base::error::{Error, Result};
use crate::base::json::{self, RepeatedKeys};
use crate::base::{limits, visible};
use crate::gate::Call;
use crate::model::records::audit::AuditKind;
use crate::system::process::confine::real_path;

/// Clients add fields from one version to the next.
#[derive(Deserialize)]
pub struct Event {
    hook_event_name: Option<String>,
    tool_name: String,
    #[serde(default)]
    tool_input: Value,
    cwd: Option<PathBuf>,
    mcp_context: Option<McpContext>,
}

#[derive(Deserialize)]
struct McpContext {
    server_name: String,
}

/// From here on, a panic or the end of this time denies the call.
pub fn fail_closed(time: Duration) -> Result<()> {
    std::panic::set_hook(Box::new(|panic| deny(&Error::internal(panic))));
    let watch = move || {
        std::thread::sleep(time);
        deny(&Error::unavailable(format!("there was no decision within {} s", time.as_secs())))
    };
    std::thread::Builder::new().spawn(watch).map(drop).map_err(Error::internal)
}

pub fn deny(why: &Error) -> ! {
    // The exit code denies it, even if nobody reads this.
    let _ = writeln!(std::io::stderr(), "Animus Gate: {}", visible::escaped(why.message()));
    std::process::exit(2)
}

impl Event {
    pub fn from_stdin() -> Result<Self> {
        let mut bytes = Vec::new();
        let mut input = std::io::stdin().take(limits::MESSAGE.max as u64 + 1);
        input.read_to_end(&mut bytes).map_err(Error::io("read", "the event".as_ref()))?;
        limits::MESSAGE.check("the event", bytes.len())?;
        let event = json::parse_any_depth(&json::mended(&bytes), RepeatedKeys::Refused)
            .and_then(|event| json::typed::<Self>(json::object(event, "it")?.into()))
            .map_err(|error| error.within("the event"))?;
        match event.hook_event_name.as_deref() {
            None | Some("PreToolUse" | "BeforeTool") => Ok(event),
            Some(_) => Err(Error::invalid("this hook is only for PreToolUse, or Gemini CLI's BeforeTool")),
        }
    }

    /// The gateway decides those calls when they reach it.
    pub fn is_for_the_gateway(&self, client: Client) -> bool {
        let own_tool = self
            .tool_name
            .strip_prefix("mcp__")
            .and_then(|rest| rest.strip_prefix(ENTRY)?.strip_prefix("__"));
        match client {
            Client::Gemini => self.mcp_context.as_ref().is_some_and(|context| context.server_name == ENTRY),
            // Otherwise it may be of a server whose name only begins like ours.
            Client::ClaudeCode | Client::Codex => {
                own_tool.is_some_and(|tool| !tool.starts_with('_') && !tool.contains("__"))
            }
        }
    }

    /// `run_folder` is the working folder of the run that this process is in.
    pub fn into_call(self, client: Client, run_folder: Option<&Path>) -> Result<Call> {
        let here = std::env::current_dir().map_err(Error::io("find", "the current folder".as_ref()))?;
        let cwd = here.join(self.cwd.unwrap_or_default()).components().collect::<PathBuf>();
        let folder = match (run_folder, client) {
            (Some(folder), _) => folder.to_owned(),
            (None, Client::ClaudeCode) => {
                std::env::var_os("CLAUDE_PROJECT_DIR").map_or_else(|| cwd.clone(), Into::into)
            }
            // The model chooses the `cwd` of Codex's commands.
            (None, Client::Codex | Client::Gemini) => here,
        };
        let mut own = tools::translate(client, &self.tool_name, &self.tool_input)
            .map_err(|error| error.within(&self.tool_name))?;
        let cwd = own.cwd.map_or(cwd.clone(), |inner| cwd.join(inner));
        if let Some(Value::Array(paths)) = own.arguments.get_mut("paths").filter(|_| run_folder.is_some()) {
            // The gateway does not see the links in a run's private folders.
            let whole = paths.iter().filter_map(Value::as_str).map(|path| cwd.join(path));
            let linked =
                Vec::from_iter(whole.filter(|path| real_path(path) != *path).map(|path| real_path(&path)));
            paths.extend(linked.iter().map(|path| path.to_string_lossy().into()));
        }
        let common = json!({
            "client": client, "tool": self.tool_name, "in_run": run_folder.is_some(),
            "folder": folder.to_string_lossy(), "cwd": cwd.to_string_lossy(),
        });
        own.arguments.extend(json::object(common, "the call")?);
        Ok(Call::new(AuditKind::Cli, own.action.name(), Ok(own.arguments.into())))
    }
}
