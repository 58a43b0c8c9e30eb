//! `animus run`: a coding agent in a sandbox, whose only ways out lead to the gate.

mod connections;
mod control_files;
pub mod inside;
mod proxy;
mod sandbox;
mod session;
mod terminal;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use tokio::runtime::Builder;
use tokio_util::sync::CancellationToken;

use super::console::LocalConsole;
use super::socket::GateSocket;
use crate::base::error::{Error, Result};
use crate::gate::Gate;
use crate::model::identity::{Caller, ConversationId};
use connections::{CONNECT, Connections};
use sandbox::Sandbox;

pub struct Run<'a> {
    /// Who answers at the console.
    pub person: Caller,
    /// The same account with a hop, in the run's conversation.
    pub agent: Caller,
    pub folder: &'a Path,
    pub program: &'a Path,
    pub arguments: Vec<OsString>,
}

/// A resumed agent sheds no label, since it comes back to the same folder.
pub fn conversation_of(folder: &Path) -> Result<ConversationId> {
    let named = folder.to_str().and_then(|path| path.parse().ok());
    named.map_or_else(|| blake3::hash(folder.as_os_str().as_encoded_bytes()).to_hex().parse(), Ok)
}

/// Runs the program to its end, and gives its exit code.
pub fn run(gate: &Gate, run: Run<'_>) -> Result<u8> {
    let rules = gate.rules().map_err(Error::with_cause_as_message)?;
    let console = LocalConsole::open(gate, run.person.clone(), Ok(json!({})))?;
    let runtime = gate.server_runtime(Builder::new_multi_thread())?;
    let ended = runtime.block_on(async {
        let socket = GateSocket::open(gate, run.agent.clone(), Some(run.folder.to_owned()))?;
        let sandbox = Sandbox::prepare(gate, &rules.config, &run, &socket)?;
        let (link, _) = console.serve(CancellationToken::new())?;
        tell(&format!("Calls wait for you at this link, which works once:\n{link}"));
        if rules.certain_denial(&run.agent, rules.action(CONNECT)?)?.is_some() {
            tell("No policy lets the agent connect anywhere. `animus init` writes a starting policy.");
        }
        let connections = Connections::new(gate, Arc::new(run.agent), rules.config.run.local.clone());
        session::supervise(sandbox, connections).await
    });
    runtime.block_on(gate.close());
    runtime.shutdown_background();
    ended
}

fn tell(person: &str) {
    // The agent matters more than a note that cannot be written.
    let _ = writeln!(std::io::stderr(), "{person}");
}
