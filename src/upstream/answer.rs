//! An upstream's results and errors as the gate's replies and errors, with nothing lost.

use serde_json::{Value, json};

use super::inbox::Response;
use super::instance::UpstreamInstance;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::json::{self, RawObject};
use crate::base::limits;
use crate::gate::{Presentation, Reply, ReplyData};
use crate::model::catalog::Offer;
use crate::system::rpc::{RpcCode, RpcError};

/// Where an error's details hold the upstream's own JSON-RPC error.
const OWN_ERROR: &str = "upstream_error";

pub fn reply(
    instance: &UpstreamInstance,
    offer: Offer,
    response: Response,
    presentation: Presentation,
) -> Result<Reply> {
    let result = match response {
        Response::Result(result) if is_result_of(offer, &result) => result,
        Response::Result(_) if offer == Offer::Tool => {
            return Err(instance.failure("answered with something other than a tool's result"));
        }
        Response::Result(_) => {
            return Err(instance
                .failure(format_args!("answered {} with something other than its result", offer.method())));
        }
        Response::Failed(error) => return Err(error),
        Response::Error(own) => return Err(refusal(instance, offer, own)),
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
fn refusal(instance: &UpstreamInstance, offer: Offer, own: Value) -> Error {
    let code = match own["code"].as_i64().map(RpcCode) {
        Some(RpcCode::INVALID_PARAMS) => ErrorCode::InvalidInput,
        Some(RpcCode::RESOURCE_NOT_FOUND) if offer.has_uri() => ErrorCode::NotFound,
        _ => ErrorCode::Unavailable,
    };
    instance
        .failure(format_args!("refused the call: {}", own["message"].as_str().unwrap_or_default()))
        .with_code(code)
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
