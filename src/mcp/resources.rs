//! MCP's resources, each request decided as an action like any other.

use serde_json::json;

use super::answer::Listed;
use super::message::Method;
use super::tool_call::Asking;
use crate::error::ErrorCode;
use crate::gate::Gate;
use crate::identity::Caller;
use crate::records::audit::AuditKind;
use crate::rpc::{self, RpcCode, RpcError};

const LIST: &str = "animus.resources.list";
const READ: &str = "animus.resources.read";

pub fn are_offered(gate: &Gate, caller: &Caller) -> bool {
    let denial = gate.rules().and_then(|rules| rules.certain_denial(caller, rules.action(LIST)?));
    matches!(denial, Ok(None))
}

/// A denied list is empty. Its audit record says why.
pub async fn answer(gate: &Gate, mut asking: Asking) -> Result<Vec<u8>, RpcError> {
    let method = asking.request.method;
    let (action, arguments) = match method {
        Method::ReadResource => (READ, json!({"uri": asking.request.params["uri"]})),
        _ => (LIST, json!({})),
    };
    let call = asking.call(AuditKind::McpResource, action, Ok(arguments));
    let result = match gate.submit(asking.caller, call).await.and_then(|reply| reply.data.into_value()) {
        Ok(result) => result,
        Err(error) if error.code() == ErrorCode::Forbidden && action == LIST => json!({"resources": []}),
        Err(error) if error.code() == ErrorCode::NotFound && !asking.revision.has_sessions() => {
            return Err(RpcError::with_code(RpcCode::INVALID_PARAMS, &error));
        }
        Err(error) => return Err(error.into()),
    };
    let result =
        if method == Method::ListResourceTemplates { json!({"resourceTemplates": []}) } else { result };
    Ok(rpc::success(&asking.request.id, &Listed::new(result, asking.revision))?)
}
