//! `animus mcp serve`.

use std::net::SocketAddr;

use clap::{ArgMatches, Args, FromArgMatches};

use super::connection::Connection;
use super::globals::Globals;
use super::output;
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::gate::{Call, Reply, ReplyData, ToolNames};
use crate::model::identity::{AgentName, IdentityFlags, Surface, WorkflowId};
use crate::model::records::audit::AuditKind;
use crate::surfaces::http::Hosted;
use crate::surfaces::{api, console, mcp};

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
    /// Serve many actors over HTTP at this address, such as 127.0.0.1:8080. Port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    http: Option<SocketAddr>,
    /// Serve Prometheus metrics at this address, under /metrics
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    metrics: Option<SocketAddr>,
    /// Let --http and --metrics listen beyond loopback. They speak plain HTTP, so put TLS in front
    #[arg(long)]
    allow_remote: bool,
}

pub fn run(globals: &Globals, matches: &ArgMatches) -> Result<()> {
    let (ServeFlags { tool_names, http, metrics, allow_remote, .. }, identity) = flags(globals, matches)?;
    check_addresses([http, metrics].into_iter().flatten().collect(), allow_remote)?;
    if let Some(address) = http {
        check_http(identity)?;
        let beside = |hosted: &Hosted| Ok(api::routes(hosted).merge(console::hosted(hosted)?));
        return mcp::http::serve(globals.gate()?, address, metrics, tool_names, beside, |listening| {
            let metrics = listening.metrics.map(|address| format!(", with metrics on {address}"));
            let text = Some(format!(
                "Listening on {} for {}{}",
                listening.address,
                listening.url,
                metrics.unwrap_or_default()
            ));
            output::reply(
                Reply { text, ..Reply::new(ReplyData::Builtin(json::value(&listening)?)) },
                globals.format(),
                &[],
            )
        });
    }
    match globals.connect_on(identity, Surface::Mcp)? {
        Connection::Direct(gate, caller) => mcp::stdio::serve(gate, *caller, metrics, tool_names),
        Connection::Socket(_) if metrics.is_some() => Err(Error::invalid(
            "--metrics is refused inside a phase or a run, whose calls another process makes",
        )),
        Connection::Socket(client) => client.serve_mcp(tool_names),
    }
}

/// `animus console`.
pub fn console(globals: &Globals, arguments: Result<serde_json::Value>) -> Result<()> {
    let (gate, caller) = match globals.connect(globals.identity()?)? {
        Connection::Direct(gate, caller) => (gate, *caller),
        Connection::Socket(client) => {
            // The guardrails deny it to a caller with a hop, and the attempt is audited.
            client.invoke(Call::new(AuditKind::Cli, "animus.console", arguments))?;
            return Err(Error::invalid("the console is not served inside a phase or a run"));
        }
    };
    console::serve_locally(gate, caller, arguments, |url| {
        let text = Some(format!("Open this link. It works once.\n{url}"));
        let data = ReplyData::Builtin(serde_json::json!({"url": url}));
        output::reply(Reply { text, ..Reply::new(data) }, globals.format(), &[])
    })
}

pub fn flags(globals: &Globals, matches: &ArgMatches) -> Result<(ServeFlags, IdentityFlags)> {
    let own = ServeFlags::from_arg_matches(matches).map_err(Error::invalid)?;
    let (agent_id, workflow_id) = (own.agent_id.clone(), own.workflow_id.clone());
    let identity = IdentityFlags { agent_id, workflow_id, management: own.management, ..globals.identity()? };
    Ok((own, identity))
}

fn check_addresses(addresses: Vec<SocketAddr>, allow_remote: bool) -> Result<()> {
    match addresses.iter().find(|address| !address.ip().is_loopback()) {
        None if allow_remote && addresses.is_empty() => {
            Err(Error::invalid("--allow-remote needs --http or --metrics"))
        }
        Some(address) if !allow_remote => Err(Error::invalid(format!(
            "{address} can be reached from other machines; add --allow-remote if that is meant"
        ))),
        _ => Ok(()),
    }
}

fn check_http(identity: IdentityFlags) -> Result<()> {
    // --require-actor only says what is so anyway.
    let refusal = if (IdentityFlags { require_actor: false, ..identity }) != IdentityFlags::default() {
        "--http takes each caller from a token, so it is refused with identity flags and --management"
    } else if Globals::is_pinned() {
        "--http is refused inside a phase or a run, which acts with one inherited identity"
    } else {
        return Ok(());
    };
    Err(Error::invalid(refusal))
}

/// No other name is looked up: what it stands for could change.
fn address(text: &str) -> Result<SocketAddr> {
    let numeric =
        text.strip_prefix("localhost:").map_or_else(|| text.to_owned(), |port| format!("127.0.0.1:{port}"));
    numeric.parse().map_err(|_| Error::invalid("expected an IP address and a port, such as 127.0.0.1:8080"))
}
