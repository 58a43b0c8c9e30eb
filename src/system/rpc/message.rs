//! Writing messages. Each is one line, so it suits stdio and an event stream alike.

use rmcp::model::Implementation;
use serde::{Deserialize, Serialize};
use serde_json::Number;

use super::error::RpcError;
use crate::base::error::{Error, Result};

/// The `_meta` keys with which each request describes its client, in the revisions without sessions.
pub const META_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const META_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const META_CLIENT: &str = "io.modelcontextprotocol/clientInfo";

/// The `_meta` key that names the `subscriptions/listen` request to which a notification belongs.
pub const META_SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

/// W3C trace context, which has the same names in `_meta` and among the headers.
pub const TRACE_KEYS: [&str; 2] = ["traceparent", "tracestate"];

/// The gateway's `clientInfo` and `serverInfo`.
pub fn implementation() -> Implementation {
    Implementation::new("animus-gate", env!("CARGO_PKG_VERSION"))
}

/// A request's id, or a progress token.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Id {
    Number(Number),
    Text(String),
}

#[derive(Serialize)]
struct Message<'a, Body> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    params: Option<&'a Body>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<&'a Body>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a Body>,
}

pub fn request(id: &Id, method: &str, params: &impl Serialize) -> Result<Vec<u8>> {
    Message { method: Some(method), params: Some(params), ..Message::new(Some(id)) }.line()
}

pub fn notification(method: &str, params: &impl Serialize) -> Result<Vec<u8>> {
    Message { method: Some(method), params: Some(params), ..Message::new(None) }.line()
}

pub fn success(id: &Id, result: &impl Serialize) -> Result<Vec<u8>> {
    Message { result: Some(result), ..Message::new(Some(id)) }.line()
}

pub fn failure(id: Option<&Id>, error: &RpcError) -> Result<Vec<u8>> {
    Message { error: Some(error), ..Message::new(id) }.line()
}

impl<'a, Body: Serialize> Message<'a, Body> {
    fn new(id: Option<&'a Id>) -> Self {
        Self { jsonrpc: "2.0", id, method: None, params: None, result: None, error: None }
    }

    fn line(&self) -> Result<Vec<u8>> {
        let mut line = Vec::with_capacity(1024);
        serde_json::to_writer(&mut line, self).map_err(Error::internal)?;
        // Text that is passed on may have been written over several lines. Within a string a line
        // break is always escaped, so these are all between tokens.
        for byte in &mut line {
            *byte = if matches!(*byte, b'\n' | b'\r') { b' ' } else { *byte };
        }
        line.push(b'\n');
        Ok(line)
    }
}
