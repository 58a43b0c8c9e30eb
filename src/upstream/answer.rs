//! An upstream's results and errors as the gate's replies and errors, with nothing lost.

use serde_json::{Value, json};

use super::failure::Failed;
use super::instance::UpstreamInstance;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::json::{self, RawObject};
use crate::gate::OWN_ERROR;
use crate::gate::{Presentation, Reply, ReplyData};
use crate::model::catalog::Offer;
use crate::system::rpc::{RpcCode, RpcError};

/// The result of one request.
pub type Response = Result<RawObject, Failed>;

pub fn reply(
    instance: &UpstreamInstance,
    offer: Offer,
    result: RawObject,
    presentation: Presentation,
) -> Result<Reply> {
    if !is_result_of(offer, &result) {
        return Err(instance.failure(match offer {
            Offer::Tool => "answered with something other than a tool's result".to_owned(),
            _ => format!("answered {} with something other than its result", offer.method()),
        }));
    }
    Ok(Reply {
        text: (presentation == Presentation::Text).then(|| text(&result.get("content")?)).flatten(),
        reported_failure: (result.get("isError") == Some(true))
            .then(|| Error::conflict("the tool reported an error")),
        ..Reply::new(ReplyData::Relayed(result))
    })
}

fn is_result_of(offer: Offer, result: &RawObject) -> bool {
    let is_complete = result.get::<String>("resultType").is_none_or(|kind| kind == "complete");
    let has =
        |name: &str, start: char| result.0.get(name).is_some_and(|member| member.get().starts_with(start));
    let has_content = match offer {
        Offer::Tool if result.0.contains_key("content") => has("content", '['),
        Offer::Tool => ["structuredContent", "isError"].iter().any(|name| result.0.contains_key(*name)),
        Offer::Prompt => has("messages", '['),
        Offer::Resource => has("contents", '['),
        Offer::Completion => has("completion", '{'),
        Offer::ResourceList | Offer::TemplateList | Offer::Subscription | Offer::Elicitation => true,
    };
    is_complete && has_content
}

/// The error for a JSON-RPC error object.
pub fn refusal(instance: &UpstreamInstance, own: Value) -> Error {
    let is_invalid = own["code"] == RpcCode::INVALID_PARAMS.0;
    instance
        .failure(format_args!("refused the call: {}", own["message"].as_str().unwrap_or_default()))
        .with_code(if is_invalid { ErrorCode::InvalidInput } else { ErrorCode::Unavailable })
        .with_details(json!({OWN_ERROR: own}))
}

/// The upstream's own JSON-RPC error, if that is what this is.
pub fn own_error(error: &Error) -> Option<&Value> {
    error.details()?.get(OWN_ERROR)
}

pub fn has_own_code(error: &Error, code: RpcCode) -> bool {
    own_error(error).is_some_and(|own| own["code"] == code.0)
}

/// As [`own_error`], for passing on to a client.
pub fn protocol_error(error: &Error) -> Option<RpcError> {
    json::typed(own_error(error)?.clone()).ok()
}

fn text(content: &Value) -> Option<String> {
    let line = |block: &Value| match block["text"].as_str() {
        Some(text) => format!("{text}\n"),
        None => format!("[{}: see --json]\n", block["type"].as_str().unwrap_or("content")),
    };
    Some(content.as_array().filter(|blocks| !blocks.is_empty())?.iter().map(line).collect())
}
