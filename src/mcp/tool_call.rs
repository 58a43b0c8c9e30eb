//! MCP's `tools/call`.

use rmcp::ErrorData;
use rmcp::model::CallToolResult;
use serde_json::{Value, json};

use super::server::{Context, Server, protocol_error};
use super::tools;
use crate::error::{Error, Result};
use crate::gate::{Call, Reply};
use crate::json::Object;
use crate::records::audit::{AuditKind, RequestIds};

impl Server {
    pub async fn call(
        &self,
        served: String,
        arguments: Result<Value>,
        context: &Context,
    ) -> Result<CallToolResult, ErrorData> {
        let mut call = request(AuditKind::McpTool, &served, arguments, context);
        call.tool_names = self.names;
        // If this future is dropped, as when the client goes away, a waiting call ends too.
        let _ends_with_request = call.cancel.clone().drop_guard();
        self.with_caller(context, move |gate, caller| {
            let rules = gate.rules();
            let action = rules.as_ref().map(|rules| tools::resolve(&rules.catalog, call.tool_names, &served));
            match action {
                Ok(Some(action)) => call.tool = action.name.to_string(),
                Ok(None) => call.arguments = Err(Error::invalid("no tool is served under this name")),
                Err(_) => {}
            }
            match gate.invoke(caller, &call) {
                Err(error) if matches!(action, Ok(None)) => Err(protocol_error(error)),
                result => Ok(envelope(&served, result)),
            }
        })
        .await
    }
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

fn envelope(tool: &str, result: Result<Reply>) -> CallToolResult {
    match result {
        Ok(reply) => CallToolResult::structured(
            Object::from_iter([("tool".to_owned(), tool.into()), ("result".to_owned(), reply.data)]).into(),
        ),
        Err(error) => CallToolResult::structured_error(
            json!({"tool": tool, "exit_code": error.code().exit_code(), "error": error}),
        ),
    }
}
