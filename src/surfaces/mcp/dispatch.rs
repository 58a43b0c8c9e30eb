//! Sends each request to the code for its method.

use std::sync::Arc;

use serde_json::{Value, json};

use super::incoming::Incoming;
use super::message::Method;
use super::server::{Server, stopped};
use super::{answer, greeting, prompts, resources, subscriptions, tool_call, tools};
use crate::base::error::Result;
use crate::gate::{Gate, ToolNames};
use crate::model::catalog::{Catalog, Offer};
use crate::model::config::upstream::Served;
use crate::model::identity::Caller;
use crate::system::rpc::{self, Id, Revision, RpcCode, RpcError};

/// Writes the whole response to a request for a list.
type WriteList = fn(&Gate, &Caller, ToolNames, &Id, Revision) -> Result<Vec<u8>>;
/// Gives the action that a request's parameters name, and its arguments.
type FindTarget = fn(&Catalog, ToolNames, &Value) -> Result<(String, Value)>;

pub async fn dispatch(server: &Server, incoming: Incoming) -> Result<Vec<u8>, RpcError> {
    if incoming.request.method != Method::CallTool {
        return Box::pin(dispatch_other(server, incoming)).await;
    }
    tool_call::answer(&server.gate, server.names, incoming, || server.is_stopping().then(stopped)).await
}

async fn dispatch_other(server: &Server, mut incoming: Incoming) -> Result<Vec<u8>, RpcError> {
    let Incoming { request, revision, .. } = &incoming;
    let serves = |part| server.gate.rules().is_ok_and(|rules| rules.config.serves(part));
    let line = match request.method {
        Method::ListTools => list(server, &incoming, tools::list).await,
        Method::ListResources | Method::ListResourceTemplates => {
            resources::list(&server.gate, &mut incoming).await
        }
        Method::ReadResource => resources::read(&server.gate, &incoming).await,
        Method::Subscribe | Method::Unsubscribe if revision.has_sessions() && serves(Served::Resources) => {
            subscriptions::change(server, &incoming).await
        }
        Method::ListPrompts if serves(Served::Prompts) => list(server, &incoming, prompts::list).await,
        Method::GetPrompt if serves(Served::Prompts) => {
            relay(server, &incoming, Offer::Prompt, prompts::prompt).await
        }
        Method::Complete if serves(Served::Prompts) || serves(Served::Resources) => {
            relay(server, &incoming, Offer::Completion, prompts::completion).await
        }
        Method::Initialize => greeting::initialize(server, &incoming).await,
        Method::Discover => greeting::discover(server, &incoming).await,
        Method::Ping if revision.has_sessions() => rpc::success(&request.id, &json!({})),
        _ => return Err(RpcError::new(RpcCode::METHOD_NOT_FOUND, "the server has no such method")),
    };
    line.map_err(|error| incoming.rpc_error(error))
}

async fn list(server: &Server, incoming: &Incoming, list: WriteList) -> Result<Vec<u8>> {
    let (gate, names) = (server.gate.share(), server.names);
    let (caller, id, revision) =
        (Arc::clone(&incoming.caller), incoming.request.id.clone(), incoming.revision);
    server
        .gate
        .on_handler_thread(&incoming.caller, move || list(&gate, &caller, names, &id, revision))
        .await?
}

async fn relay(server: &Server, incoming: &Incoming, offer: Offer, find: FindTarget) -> Result<Vec<u8>> {
    let target =
        server.gate.rules().and_then(|rules| find(&rules.catalog, server.names, &incoming.request.params));
    let result = incoming.submit(&server.gate, offer, target, None).await?;
    answer::complete(&incoming.request.id, incoming.revision, result)
}
