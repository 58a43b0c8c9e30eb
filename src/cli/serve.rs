//! `animus mcp serve`.

use clap::{ArgMatches, Args, FromArgMatches};

use super::globals::Globals;
use crate::error::{Error, Result};
use crate::gate::ToolNames;
use crate::identity::{AgentName, IdentityFlags, Surface, WorkflowId};
use crate::mcp;

#[derive(Args)]
pub struct ServeFlags {
    /// The agent that this server is for: the last hop of the chain
    #[arg(long, value_name = "AGENT")]
    agent_id: Option<AgentName>,
    /// The workflow that the agent is a phase of
    #[arg(long, value_name = "ID")]
    workflow_id: Option<WorkflowId>,
    /// A person, not a model, drives this client, so it may answer approvals
    #[arg(long)]
    management: bool,
    /// How to spell the tools' names
    #[arg(long, value_enum, default_value_t, value_name = "STYLE")]
    tool_names: ToolNames,
}

pub fn run(globals: &Globals, matches: &ArgMatches) -> Result<()> {
    let ServeFlags { agent_id, workflow_id, management, tool_names } =
        ServeFlags::from_arg_matches(matches).map_err(Error::invalid)?;
    let identity = IdentityFlags { agent_id, workflow_id, management, ..globals.identity()? };
    let (gate, caller) = globals.open(identity, Surface::Mcp)?;
    mcp::serve_stdio(gate, caller, tool_names)
}
