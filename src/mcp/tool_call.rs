//! MCP's `tools/call`.

use rmcp::ErrorData;
use rmcp::model::CallToolResult;
use serde_json::{Value, json};
use tokio::sync::mpsc::unbounded_channel;

use super::server::{Context, Server, protocol_error};
use super::tools;
use crate::error::{Error, Result};
use crate::gate::{Call, Gate, Reply};
use crate::identity::Caller;
use crate::json::{self, Object};
use crate::records::audit::{AuditKind, RequestIds};
use crate::upstream;

impl Server {
    pub async fn call(
        &self,
        served: String,
        arguments: Result<Value>,
        context: &Context,
    ) -> Result<CallToolResult, ErrorData> {
        let mut call = request(AuditKind::McpTool, &served, arguments, context);
        call.tool_names = self.names;
        if let Some(caller) = self.brief_caller(&served) {
            return answer(&self.gate, caller, &served, call);
        }
        // If this future is dropped, as when the client goes away, a waiting call ends too.
        let _ends_with_request = call.cancel.clone().drop_guard();
        let progress = context.meta.get_progress_token().map(|token| {
            let (sender, reports) = unbounded_channel();
            call.progress = Some(sender);
            (token, reports)
        });
        let answer = self.with_caller(context, move |gate, caller| answer(gate, caller, &served, call));
        let Some((token, mut reports)) = progress else { return answer.await };
        // The reports end when the call does, so each is sent before the result.
        let relay = async {
            while let Some(mut report) = reports.recv().await {
                report.insert("progressToken".to_owned(), json!(token));
                if let Ok(report) = json::typed(report.into()) {
                    // A client that has gone away, or cancelled, wants no more.
                    let _ = context.peer.notify_progress(report).await;
                }
            }
        };
        tokio::join!(answer, relay).0
    }
}

fn answer(gate: &Gate, caller: &Caller, served: &str, mut call: Call) -> Result<CallToolResult, ErrorData> {
    let rules = gate.rules();
    let catalog = rules.as_ref().map(|rules| &rules.catalog);
    let action = catalog.map(|catalog| tools::resolve(catalog, call.tool_names, served));
    match action {
        Ok(Some(action)) => call.tool = action.name.to_string(),
        Ok(None) => call.arguments = Err(Error::invalid("no tool is served under this name")),
        Err(_) => {}
    }
    let is_builtin =
        || gate.registry.actions().iter().any(|action| call.tool_names.spells(&action.name, served));
    match (action, gate.invoke(caller, &call)) {
        (Ok(None), Err(error)) => Err(protocol_error(error)),
        (Ok(Some(action)), result) if action.declaration.is_none() => {
            relayed(served, result, action.output_schema.is_some())
        }
        // While a file is broken, an upstream tool's schema is not known.
        (Err(_), result) if !is_builtin() => relayed(served, result, true),
        (action, result) => {
            let declaration = action.ok().flatten().and_then(|action| action.declaration.as_ref());
            Ok(envelope(served, result, declaration.map_or(&[], |declaration| declaration.lifted)))
        }
    }
}

/// An upstream's own answer, or the gateway's refusal. Clients check any structured content
/// against the tool's output schema, so a tool that has one is refused in text alone.
fn relayed(tool: &str, result: Result<Reply>, has_schema: bool) -> Result<CallToolResult, ErrorData> {
    let error = match result {
        Ok(reply) => return json::typed(reply.data).map_err(protocol_error),
        Err(error) => error,
    };
    if let Some(own) = upstream::protocol_error(&error) {
        return Err(own);
    }
    let mut refusal = envelope(tool, Err(error), &[]);
    refusal.structured_content.take_if(|_| has_schema);
    Ok(refusal)
}

/// A call with the request's ids and cancellation.
pub fn request(kind: AuditKind, tool: &str, arguments: Result<Value>, context: &Context) -> Call {
    let meta: Object = context.meta.iter().map(|(key, value)| (key.clone(), value.clone())).collect();
    let ids = RequestIds::read(|name| match meta.get(&format!("animus/{name}")) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(id)) => Ok(Some(id.clone())),
        Some(_) => Err(Error::invalid(format!("_meta `animus/{name}` must be a string"))),
    });
    let arguments = ids.clone().and(arguments);
    Call {
        ids: ids.unwrap_or_default(),
        cancel: context.ct.child_token(),
        meta,
        ..Call::new(kind, tool, arguments)
    }
}

fn envelope(tool: &str, result: Result<Reply>, lifted: &[&str]) -> CallToolResult {
    match result {
        Ok(Reply { data, .. }) => {
            let mut content = Object::from_iter([("tool".to_owned(), tool.into())]);
            content
                .extend(lifted.iter().filter_map(|name| Some(((*name).to_owned(), data.get(name)?.clone()))));
            content.insert("result".to_owned(), data);
            CallToolResult::structured(content.into())
        }
        Err(error) => CallToolResult::structured_error(
            json!({"tool": tool, "exit_code": error.code().exit_code(), "error": error}),
        ),
    }
}
