//! Reads a request's body: one JSON-RPC message, of bounded size, that can be read only one way.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use futures::StreamExt;
use rmcp::model::ProtocolVersion;
use rmcp::transport::common::http_header::{
    HEADER_MCP_METHOD, HEADER_MCP_NAME, HEADER_MCP_PROTOCOL_VERSION, JSON_MIME_TYPE,
};
use serde_json::Value;
use tokio::time::timeout;

use super::quota::Share;
use super::refusal::{Refusal, single};
use crate::error::Error;
use crate::json;
use crate::limits::{self, Limit};
use crate::mcp::malformed;

const UPLOAD: Duration = Duration::from_secs(60);
/// A client that is still sending when its connection closes never sees why.
const DISCARD: Duration = Duration::from_secs(1);
/// A session keeps its `initialize` message for as long as it lasts.
const INITIALIZE: Limit = Limit::new(64 * 1024, "64 KiB");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Initialize,
    Call,
    /// Opens a stream of notifications, which has no end of its own.
    Listen,
    /// Needs no answer.
    Notify,
}

/// The body's bytes are added to `share` as they arrive.
pub async fn read(headers: &HeaderMap, body: Body, share: &mut Share) -> Result<(Purpose, Bytes), Refusal> {
    let media_type = single(headers, CONTENT_TYPE.as_str())?.and_then(|value| value.split(';').next());
    if !media_type.is_some_and(|name| name.trim().eq_ignore_ascii_case(JSON_MIME_TYPE)) {
        return Err(Refusal::NotJsonType);
    }
    let bytes = timeout(UPLOAD, collect(body, share)).await.map_err(|_| Refusal::TooSlow)??;
    let text = str::from_utf8(&bytes).map_err(|_| Error::invalid("the body is not UTF-8"));
    let mut message = text.and_then(json::parse).map_err(Refusal::Unparsable)?;
    if !message.is_object() {
        return Err(Refusal::Malformed(
            "the body must be one JSON-RPC message; a batch is not served".to_owned(),
        ));
    }
    check_routing_headers(headers, &message)?;
    let purpose = match (message["method"].as_str(), message.get("id")) {
        (None, _) | (_, None) => Purpose::Notify,
        (Some("initialize"), _) => Purpose::Initialize,
        (Some("subscriptions/listen"), _) => Purpose::Listen,
        _ => Purpose::Call,
    };
    if purpose == Purpose::Initialize && bytes.len() > INITIALIZE.max {
        return Err(Refusal::TooLarge("the initialize message", INITIALIZE));
    }
    Ok((purpose, if malformed::mend(&mut message) { message.to_string().into() } else { bytes.into() }))
}

async fn collect(body: Body, share: &mut Share) -> Result<Vec<u8>, Refusal> {
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| Refusal::Malformed("the body was cut short".to_owned()))?;
        let room = if bytes.len() + chunk.len() > limits::MESSAGE.max {
            Err(Refusal::TooLarge("the message", limits::MESSAGE))
        } else {
            share.grow(chunk.len())
        };
        if let Err(refusal) = room {
            let _ = timeout(DISCARD, chunks.all(|chunk| std::future::ready(chunk.is_ok()))).await;
            return Err(refusal);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// rmcp compares these headers with the body only under the versions that require them. A proxy
/// that routes by them would be misled by a client that claims an older one.
fn check_routing_headers(headers: &HeaderMap, message: &Value) -> Result<(), Refusal> {
    let version = single(headers, HEADER_MCP_PROTOCOL_VERSION)?;
    if version.is_some_and(|version| version >= ProtocolVersion::STANDARD_HEADERS.as_str()) {
        return Ok(());
    }
    let named_by = if message["method"] == "resources/read" { "uri" } else { "name" };
    for (header, stated) in
        [(HEADER_MCP_METHOD, &message["method"]), (HEADER_MCP_NAME, &message["params"][named_by])]
    {
        if single(headers, header)?.is_some_and(|value| stated != value) {
            return Err(Refusal::HeaderMismatch(header, json::typed(message["id"].clone()).ok()));
        }
    }
    Ok(())
}
