//! The runtime contract: the MCP servers that an agent is handed, bound to the workflow's identity
//! whatever its config says.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use crate::base::error::Result;

use crate::model::identity::{Caller, IdentityFlags, PIN_VARIABLE};
use crate::model::records::plan::{McpServer, ServerName};

const FLAGS_WITH_VALUES: &[&str] = &[
    "--actor-json",
    "--agent-account",
    "--origin",
    "--grant-scope",
    "--hop",
    "--responder",
    "--agent-id",
    "--workflow-id",
    "--project-root",
    "--database-url-file",
];
/// `--` goes too: after it, the appended flags would not be flags.
const SWITCHES: &[&str] = &["--require-actor", "--management", "--"];

#[derive(Serialize)]
pub struct McpConfig {
    #[serde(rename = "mcpServers")]
    pub servers: BTreeMap<ServerName, McpServer>,
}

/// Who a phase is, and where.
pub struct Binding<'a> {
    /// The workflow's stored identity, with the phase as one more hop.
    pub caller: &'a Caller,
    pub project_root: &'a Path,
    /// The value of the variable that leads `animus` to the phase's socket.
    pub pin: &'a str,
    /// This binary.
    pub program: &'a Path,
}

impl Binding<'_> {
    pub fn assemble(&self, servers: &BTreeMap<ServerName, McpServer>) -> Result<McpConfig> {
        let servers = servers.iter().map(|(name, server)| Ok((name.clone(), self.bind(server.clone())?)));
        Ok(McpConfig { servers: servers.collect::<Result<_>>()? })
    }

    fn bind(&self, mut server: McpServer) -> Result<McpServer> {
        // Every entry gets the pin, because a wrapper such as `sh -c` may start this binary too,
        // and MCP clients pass on little of their own environment.
        server.env.retain(|name, _| !name.to_ascii_uppercase().starts_with(PIN_VARIABLE));
        server.env.insert(PIN_VARIABLE.to_owned(), self.pin.to_owned());
        if self.launches_us(&server.command) {
            server.command = self.program.display().to_string();
            server.args = without_identity(server.args);
            server.args.push(format!("--project-root={}", self.project_root.display()));
            server.args.extend(self.identity_arguments()?);
        }
        Ok(server)
    }

    /// A value that is not JSON has no other spelling for `$`. If one holds it, the identity is left
    /// to the pin, and `--require-actor` stops a server that was not given the pin.
    fn identity_arguments(&self) -> Result<Vec<String>> {
        let flags = IdentityFlags::of(self.caller);
        let escaped = |argument: String| {
            if argument.starts_with("--actor-json=") { without_dollars(&argument) } else { argument }
        };
        let arguments: Vec<_> = flags.arguments()?.into_iter().map(escaped).collect();
        if !arguments.iter().any(|argument| argument.contains('$')) {
            return Ok(arguments);
        }
        let IdentityFlags { require_actor, agent_id, workflow_id, .. } = flags;
        IdentityFlags { require_actor, agent_id, workflow_id, ..IdentityFlags::default() }.arguments()
    }

    fn launches_us(&self, command: &str) -> bool {
        let name = Path::new(command).file_name();
        let resolved = |path: &Path| self.project_root.join(path).canonicalize().ok();
        name == Some("animus".as_ref())
            || name == self.program.file_name()
            || resolved(command.as_ref()).is_some_and(|file| Some(file) == resolved(self.program))
    }
}

/// The same JSON with no `$` in its text. MCP clients expand `${NAME}` and `$NAME` in a config, which
/// would turn one user's id into another's, or into a secret of the client's environment.
fn without_dollars(json: &str) -> String {
    json.replace('$', r"\u0024")
}

fn without_identity(arguments: Vec<String>) -> Vec<String> {
    let mut kept = Vec::new();
    let mut arguments = arguments.into_iter().peekable();
    while let Some(argument) = arguments.next() {
        let flag = argument.split_once('=').map_or(argument.as_str(), |(flag, _)| flag);
        if FLAGS_WITH_VALUES.contains(&argument.as_str()) {
            arguments.next_if(|value| !value.starts_with("--"));
        } else if !FLAGS_WITH_VALUES.contains(&flag) && !SWITCHES.contains(&flag) {
            kept.push(argument);
        }
    }
    kept
}
