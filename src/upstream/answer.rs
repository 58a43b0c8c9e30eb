//! An upstream's results and errors as the gate's replies and errors, with nothing lost.

use rmcp::ErrorData;
use rmcp::model::ErrorCode as RpcCode;
use serde_json::{Value, json};

use super::place::Place;
use crate::error::{Error, ErrorCode};
use crate::gate::Reply;
use crate::json;

/// Where an error's details hold the upstream's own JSON-RPC error.
const OWN_ERROR: &str = "upstream_error";

pub fn reply(result: Value, wants_text: bool) -> Reply {
    let failed = result["isError"] == true;
    Reply {
        text: wants_text.then(|| text(&result)).flatten(),
        shortfall: failed.then(|| Error::conflict("the tool reported an error")),
        data: result,
    }
}

/// The error for a JSON-RPC error object.
pub fn refusal(place: &Place, own: Value) -> Error {
    let bad_input = own["code"] == RpcCode::INVALID_PARAMS.0;
    place
        .failure(format_args!("refused the call: {}", own["message"].as_str().unwrap_or_default()))
        .with_code(if bad_input { ErrorCode::InvalidInput } else { ErrorCode::Unavailable })
        .with_details(json!({OWN_ERROR: own}))
}

/// The upstream's own JSON-RPC error, if that is what this is.
pub fn protocol_error(error: &Error) -> Option<ErrorData> {
    json::typed(error.details()?.get(OWN_ERROR)?.clone()).ok()
}

fn text(result: &Value) -> Option<String> {
    let line = |block: &Value| match block["text"].as_str() {
        Some(text) => format!("{text}\n"),
        None => format!("[{}: see --json]\n", block["type"].as_str().unwrap_or("content")),
    };
    Some(result["content"].as_array().filter(|blocks| !blocks.is_empty())?.iter().map(line).collect())
}
