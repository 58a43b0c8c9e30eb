//! An upstream's results and errors as the gate's replies and errors, with nothing lost.

use serde_json::{Value, json};

use super::inbox::Response;
use super::instance::UpstreamInstance;
use crate::error::{Error, ErrorCode, Result};
use crate::gate::{Presentation, Reply, ReplyData};
use crate::json::{self, RawObject};
use crate::limits;
use crate::rpc::{RpcCode, RpcError};

/// Where an error's details hold the upstream's own JSON-RPC error.
const OWN_ERROR: &str = "upstream_error";

pub fn reply(instance: &UpstreamInstance, response: Response, presentation: Presentation) -> Result<Reply> {
    let result = match response {
        Response::Result(result) if is_tool_result(&result) => result,
        Response::Result(_) => {
            return Err(instance.failure("answered with something other than a tool's result"));
        }
        Response::Error(own) => return Err(refusal(instance, own)),
        Response::TooLong => {
            return Err(limits::MESSAGE.exceeded("the upstream's result").with_code(ErrorCode::Unavailable));
        }
        Response::Unreadable => {
            return Err(
                instance.failure("sent an answer that cannot be read; the call may have taken effect")
            );
        }
    };
    Ok(Reply {
        text: (presentation == Presentation::Text).then(|| text(&result.get("content")?)).flatten(),
        reported_failure: (result.get("isError") == Some(true))
            .then(|| Error::conflict("the tool reported an error")),
        data: ReplyData::Relayed(result),
    })
}

fn is_tool_result(result: &RawObject) -> bool {
    let is_complete = result.get::<String>("resultType").is_none_or(|kind| kind == "complete");
    let has_content = match result.0.get("content") {
        Some(content) => content.get().starts_with('['),
        None => ["structuredContent", "isError"].iter().any(|name| result.0.contains_key(*name)),
    };
    is_complete && has_content
}

/// The error for a JSON-RPC error object.
fn refusal(instance: &UpstreamInstance, own: Value) -> Error {
    let bad_input = own["code"] == RpcCode::INVALID_PARAMS.0;
    instance
        .failure(format_args!("refused the call: {}", own["message"].as_str().unwrap_or_default()))
        .with_code(if bad_input { ErrorCode::InvalidInput } else { ErrorCode::Unavailable })
        .with_details(json!({OWN_ERROR: own}))
}

/// The upstream's own JSON-RPC error, if that is what this is.
pub fn protocol_error(error: &Error) -> Option<RpcError> {
    json::typed(error.details()?.get(OWN_ERROR)?.clone()).ok()
}

fn text(content: &Value) -> Option<String> {
    let line = |block: &Value| match block["text"].as_str() {
        Some(text) => format!("{text}\n"),
        None => format!("[{}: see --json]\n", block["type"].as_str().unwrap_or("content")),
    };
    Some(content.as_array().filter(|blocks| !blocks.is_empty())?.iter().map(line).collect())
}
