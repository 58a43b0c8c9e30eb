//! What the server says of itself to one caller.

use std::sync::Arc;

use rmcp::model::{InitializeResult, ServerCapabilities};
use serde::Serialize;

use super::incoming::Incoming;
use super::server::Server;
use super::{answer, resources};
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::gate::Gate;
use crate::model::config::upstream::Served;
use crate::model::identity::Caller;
use crate::policy::Rulebook;
use crate::system::rpc::{self, Revision};

#[derive(Serialize)]
struct Greeting {
    capabilities: ServerCapabilities,
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions: Option<String>,
}

/// A client that asks for a revision that is not served is offered one that is.
pub async fn initialize(server: &Server, Incoming { caller, request, .. }: &Incoming) -> Result<Vec<u8>> {
    let wanted = request.params["protocolVersion"].as_str();
    let wanted = wanted.ok_or_else(|| Error::invalid("initialize takes a `protocolVersion`"))?;
    let agreed = server.served(wanted).ok().filter(|revision| revision.has_sessions());
    let Greeting { capabilities, instructions } = greeting(server, caller).await?;
    let mut result = InitializeResult::new(capabilities)
        .with_protocol_version(agreed.unwrap_or(Revision::NEWEST_WITH_SESSIONS).version()?)
        .with_server_info(rpc::implementation());
    result.instructions = instructions;
    rpc::success(&request.id, &result)
}

pub async fn discover(server: &Server, Incoming { caller, request, .. }: &Incoming) -> Result<Vec<u8>> {
    let mut result = json::value(&greeting(server, caller).await?)?;
    result["supportedVersions"] = json::value(&server.revisions)?;
    answer::uncached(&request.id, Revision::NEWEST, result)
}

/// Who gets instructions is for the policies to say, which may take a while.
async fn greeting(server: &Server, caller: &Arc<Caller>) -> Result<Greeting> {
    let has_instructions =
        |rules: Arc<Rulebook>| rules.catalog.servers().iter().any(|it| it.pin.instructions.is_some());
    if !server.gate.rules().is_ok_and(has_instructions) {
        return of(&server.gate, caller);
    }
    let (gate, reader) = (server.gate.share(), Arc::clone(caller));
    server.gate.on_handler_thread(caller, move || of(&gate, &reader)).await?
}

fn of(gate: &Gate, caller: &Caller) -> Result<Greeting> {
    let rules = gate.rules().ok();
    let serves = |part| rules.as_ref().is_some_and(|rules| rules.config.serves(part));
    let mut capabilities = ServerCapabilities::default();
    capabilities.tools.get_or_insert_default().list_changed = Some(true);
    capabilities.resources = resources::own_are_offered(gate, caller).then(Default::default);
    if serves(Served::Resources) {
        let resources = capabilities.resources.get_or_insert_default();
        (resources.subscribe, resources.list_changed) = (Some(true), Some(true));
    }
    if serves(Served::Prompts) {
        capabilities.prompts.get_or_insert_default().list_changed = Some(true);
    }
    capabilities.completions = (serves(Served::Resources) || serves(Served::Prompts)).then(Default::default);
    let parts = rules.as_ref().map(|rules| instructions(rules, caller)).transpose()?.unwrap_or_default();
    Ok(Greeting { capabilities, instructions: (!parts.is_empty()).then(|| parts.join("\n\n")) })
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
