//! MCP's HTTP headers, and those that repeat a request's body so that a proxy can route by them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{HeaderName, HeaderValue};
use serde_json::Value;

use crate::base::json::Object;

pub const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
pub const JSON: &str = "application/json";
pub const EVENT_STREAM: &str = "text/event-stream";

/// A header for an argument that a tool's schema marks with `x-mcp-header`.
pub struct Parameter<'a> {
    pub header: HeaderName,
    /// None if the argument is absent, or is not a string, a number or a boolean.
    pub value: Option<&'a Value>,
}

pub fn parameters<'a>(schema: &Object, arguments: &'a Value) -> Vec<Parameter<'a>> {
    let mut found = Vec::new();
    for (name, property) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
        let value = &arguments[name];
        let marked = property["x-mcp-header"].as_str().filter(|suffix| !suffix.is_empty());
        if let Some(Ok(header)) = marked.map(|suffix| format!("mcp-param-{suffix}").parse()) {
            let is_plain = value.is_string() || value.is_number() || value.is_boolean();
            found.push(Parameter { header, value: is_plain.then_some(value) });
        }
        found.extend(property.as_object().into_iter().flat_map(|inner| parameters(inner, value)));
    }
    found
}

/// Text that a header cannot carry as it is goes as `=?base64?…?=`.
pub fn encode(value: &Value) -> Option<HeaderValue> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && text.trim() == text
        && wrapped(&text).is_none();
    if is_plain { text } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) }.try_into().ok()
}

/// Whether a header says what the body says.
pub fn agrees(header: &str, value: &Value) -> bool {
    let decoded = wrapped(header)
        .map(|inner| BASE64_STANDARD.decode(inner).ok().and_then(|bytes| String::from_utf8(bytes).ok()));
    let Some(text) = decoded.unwrap_or_else(|| Some(header.to_owned())) else { return false };
    match value {
        Value::String(stated) => text == *stated,
        Value::Number(stated) => serde_json::from_str::<f64>(&text).ok() == stated.as_f64(),
        Value::Bool(stated) => text.parse() == Ok(*stated),
        _ => false,
    }
}

/// Whether a `Content-Type`, or one entry of an `Accept`, is of this media type.
pub fn is_media_type(header: &str, media_type: &str) -> bool {
    header.split(';').next().is_some_and(|name| name.trim().eq_ignore_ascii_case(media_type))
}

fn wrapped(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}
