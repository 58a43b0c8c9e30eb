//! `animus run` and `animus hook`: the commands for a coding agent on a person's own machine.

use std::ffi::OsString;
use std::time::Duration;

use clap::{ArgMatches, Args, FromArgMatches};

use super::globals::Globals;
use crate::base::error::{Error, Result};
use crate::model::identity::{Actor, AgentName, IdentityFlags, Origin, Surface};
use crate::ops::personal_agent_in;
use crate::ops::{PERSONAL_AGENT, PERSONAL_USER};
use crate::surfaces::agents::Client;
use crate::surfaces::{hook, run};

#[derive(Args)]
pub struct RunFlags {
    /// The agent's name: the last hop of the chain [default: assistant]
    #[arg(long, value_name = "AGENT")]
    agent_id: Option<AgentName>,
    /// The agent's program, such as claude, codex or gemini, and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Args)]
pub struct HookFlags {
    /// claude-code, codex or gemini
    client: Client,
    /// The agent's name: the last hop of the chain [default: assistant]
    #[arg(long, value_name = "AGENT")]
    agent_id: Option<AgentName>,
    /// Deny the call if it is not decided in this time. It must be less than the client's limit
    #[arg(long, value_name = "SECONDS", default_value_t = 55)]
    timeout: u64,
}

/// Gives the agent's exit code.
pub fn run(globals: &Globals, matches: &ArgMatches) -> Result<u8> {
    let RunFlags { agent_id, command } = RunFlags::from_arg_matches(matches).map_err(Error::invalid)?;
    let [program, arguments @ ..] = &command[..] else { return Err(Error::invalid("name a program")) };
    if Globals::is_pinned() {
        return Err(Error::invalid("a run cannot be started inside a phase or another run"));
    }
    let folder = std::env::current_dir().map_err(Error::io("find", "the current folder".as_ref()))?;
    globals.refuse_a_repositorys_project()?;
    let gate = globals.gate()?;
    let rules = gate.rules().map_err(Error::with_cause_as_message)?;
    let mut identity = with_personal_defaults(
        IdentityFlags { agent_id, ..globals.identity()? },
        &personal_agent_in(&folder, &rules),
    )?;
    identity.conversation.get_or_insert(run::conversation_of(&folder)?);
    let person = IdentityFlags { actor: identity.actor.clone(), ..IdentityFlags::default() };
    let (person, agent) = (person.caller(Surface::Cli, None)?, identity.caller(Surface::Cli, None)?);
    let (program, arguments) = (program.as_ref(), arguments.to_vec());
    run::run(&gate, run::Run { person, agent, folder: &folder, program, arguments })
}

/// Returns only if the call is allowed.
pub fn hook(matches: &ArgMatches, own: &ArgMatches) {
    let decide = || {
        let HookFlags { client, agent_id, timeout } =
            HookFlags::from_arg_matches(own).map_err(Error::invalid)?;
        hook::fail_closed(Duration::from_secs(timeout))?;
        let (mut globals, event) = (Globals::gather(matches)?, hook::Event::from_stdin()?);
        globals.default_to_personal_project(&["hook"])?;
        if event.is_for_the_gateway(client) {
            return Ok(());
        }
        globals.refuse_a_repositorys_project()?;
        let given = IdentityFlags { agent_id, ..globals.identity()? };
        let connection = globals.connect(if Globals::is_pinned() {
            given
        } else {
            with_personal_defaults(given, PERSONAL_AGENT)?
        })?;
        connection.invoke(event.into_call(client, connection.run_folder())?).map(drop)
    };
    decide().unwrap_or_else(|error| hook::deny(&error));
}

/// The identity of the entry that an import prints, so that all share one conversation.
fn with_personal_defaults(mut identity: IdentityFlags, agent: &str) -> Result<IdentityFlags> {
    if identity.actor.is_none() && !identity.require_actor {
        identity.actor = Some(Actor::new(PERSONAL_USER, None, &[])?);
    }
    if identity.hops.is_empty() && identity.agent_account.is_none() {
        identity.agent_id.get_or_insert(agent.parse()?);
    }
    identity.origin.get_or_insert(Origin::Chat);
    Ok(identity)
}
