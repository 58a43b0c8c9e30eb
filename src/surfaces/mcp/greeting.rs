//! What the server says of itself to one caller.

use std::sync::Arc;

use serde_json::{Value, json};

use super::incoming::Incoming;
use super::server::Server;
use super::{answer, resources};
use crate::base::error::{Error, Result};
use crate::gate::Gate;
use crate::model::config::upstream::Served;
use crate::model::identity::Caller;
use crate::policy::Rulebook;
use crate::system::rpc::{self, Revision};

/// A client that asks for a revision that is not served is offered one that is.
pub async fn initialize(server: &Server, Incoming { caller, request, .. }: &Incoming) -> Result<Vec<u8>> {
    let wanted = request.params["protocolVersion"].as_str();
    let wanted = wanted.ok_or_else(|| Error::invalid("initialize takes a `protocolVersion`"))?;
    let agreed = server.served(wanted).ok().filter(|revision| revision.has_sessions());
    let mut greeting = greeting(server, caller).await?;
    greeting["protocolVersion"] = json!(agreed.unwrap_or(Revision::NEWEST_WITH_SESSIONS));
    greeting["serverInfo"] = rpc::implementation();
    rpc::success(&request.id, &greeting)
}

pub async fn discover(server: &Server, Incoming { caller, request, .. }: &Incoming) -> Result<Vec<u8>> {
    let mut greeting = greeting(server, caller).await?;
    greeting["supportedVersions"] = json!(server.revisions);

    answer::uncached(&request.id, Revision::NEWEST, greeting)
}

/// Who gets instructions is for the policies to say, which may take a while.
async fn greeting(server: &Server, caller: &Arc<Caller>) -> Result<Value> {
    let has_instructions =
        |rules: Arc<Rulebook>| rules.catalog.servers().iter().any(|it| it.pin.instructions.is_some());
    if !server.gate.rules().is_ok_and(has_instructions) {
        return of(&server.gate, caller);
    }
    let (gate, reader) = (server.gate.share(), Arc::clone(caller));
    server.gate.on_handler_thread(caller, move || of(&gate, &reader)).await?
}

/// Its `capabilities`, and its `instructions` if there are any.
fn of(gate: &Gate, caller: &Caller) -> Result<Value> {
    let mut capabilities = json!({"tools": {"listChanged": true}});
    if resources::own_are_offered(gate, caller) {
        capabilities["resources"] = json!({});
    }
    let Ok(rules) = gate.rules() else { return Ok(json!({"capabilities": capabilities})) };
    if rules.config.serves(Served::Resources) {
        capabilities["resources"] = json!({"subscribe": true, "listChanged": true});
        capabilities["completions"] = json!({});
    }
    if rules.config.serves(Served::Prompts) {
        capabilities["prompts"] = json!({"listChanged": true});
        capabilities["completions"] = json!({});
    }
    Ok(match instructions(&rules, caller)?.as_slice() {
        [] => json!({"capabilities": capabilities}),
        parts => json!({"capabilities": capabilities, "instructions": parts.join("\n\n")}),
    })
}

/// Those of each upstream of which the caller may use a tool, under its name.
fn instructions(rules: &Rulebook, caller: &Caller) -> Result<Vec<String>> {
    let mut parts = Vec::new();
    for server in rules.catalog.servers() {
        let Some(text) = &server.pin.instructions else { continue };
        for tool in
            rules.catalog.actions().filter(|action| action.is_tool() && action.family() == &*server.name)
        {
            if rules.certain_denial(caller, tool)?.is_none() {
                parts.push(format!("# {}\n\n{text}", server.name));
                break;
            }
        }
    }
    Ok(parts)
}
