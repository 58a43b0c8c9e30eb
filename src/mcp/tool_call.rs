//! MCP's `tools/call`.

use rmcp::ErrorData;
use rmcp::model::CallToolResult;
use serde_json::{Value, json};

use super::server::{Context, Server, protocol_error};
use super::tools;
use crate::error::{Error, Result};
use crate::gate::{Call, Gate, Presentation, Progress, Reply};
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
        call.presentation = Presentation::Mcp(self.names);
        let _ends_with_request = call.cancel.clone().drop_guard();
        let progress = context
            .meta
            .get_progress_token()
            .map(|token| (token, call.progress.insert(Progress::default()).clone()));
        let mut answer = std::pin::pin!(answer(&self.gate, self.caller(context)?, &served, call, self.names));
        let Some((token, reports)) = progress else { return answer.await };
        let send = async |mut report: Object| {
            report.insert("progressToken".to_owned(), json!(token));
            if let Ok(report) = json::typed(report.into()) {
                let _ = context.peer.notify_progress(report).await;
            }
        };
        let result = loop {
            tokio::select! { result = &mut answer => break result, report = reports.next() => send(report).await }
        };
        while let Some(report) = reports.try_next() {
            send(report).await;
        }
        result
    }
}

async fn answer(
    gate: &Gate,
    caller: std::sync::Arc<Caller>,
    served: &str,
    mut call: Call,
    names: crate::gate::ToolNames,
) -> Result<CallToolResult, ErrorData> {
    let rules = gate.rules();
    let catalog = rules.as_ref().map(|rules| &rules.catalog);
    let action = catalog.map(|catalog| tools::resolve(catalog, names, served));
    match action {
        Ok(Some(action)) => call.tool = action.name.to_string(),
        Ok(None) => call.arguments = Err(Error::invalid("no tool is served under this name")),
        Err(_) => {}
    }
    let is_builtin = || gate.builtin_actions().iter().any(|action| names.spells(&action.name, served));
    match (action, gate.submit(caller, call).await) {
        (Ok(None), Err(error)) => Err(protocol_error(error)),
        (Ok(Some(action)), result) if action.declaration.is_none() => {
            relayed(served, result, action.output_schema.is_some())
        }
        (Err(_), result) if !is_builtin() => relayed(served, result, true),
        (action, result) => {
            let declaration = action.ok().flatten().and_then(|action| action.declaration.as_ref());
            Ok(envelope(served, result, declaration.map_or(&[], |declaration| declaration.repeated_fields)))
        }
    }
}

/// An upstream's own answer, or the gateway's refusal. Clients check any structured content
/// against the tool's output schema, so a tool that has one is refused in text alone.
fn relayed(tool: &str, result: Result<Reply>, has_schema: bool) -> Result<CallToolResult, ErrorData> {
    let error = match result {
        Ok(reply) => return reply.data.into_value().and_then(json::typed).map_err(protocol_error),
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

fn envelope(tool: &str, result: Result<Reply>, repeated_fields: &[&str]) -> CallToolResult {
    match result.and_then(|reply| reply.data.into_value()) {
        Ok(data) => {
            let mut content = Object::from_iter([("tool".to_owned(), tool.into())]);
            content.extend(
                repeated_fields.iter().filter_map(|name| Some(((*name).to_owned(), data.get(name)?.clone()))),
            );
            content.insert("result".to_owned(), data);
            CallToolResult::structured(content.into())
        }
        Err(error) => CallToolResult::structured_error(
            json!({"tool": tool, "exit_code": error.code().exit_code(), "error": error}),
        ),
    }
}
