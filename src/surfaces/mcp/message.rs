//! What a client sends, read from its JSON.

use serde_json::Value;

use crate::base::error::Error;
use crate::base::json::{self, Object, RepeatedKeys};
use crate::base::limits::SMALL_MESSAGE;
use crate::system::rpc::{Envelope, Id, RpcCode, RpcError};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub enum Message {
    Request(Request),
    /// The client no longer wants the answer to this request.
    Cancel(Id),
    /// The client's result for an elicitation, or none if it gave an error.
    Response {
        id: String,
        result: Option<Object>,
    },
    /// Any other notification or response.
    Other,
}

pub struct Request {
    pub id: Id,
    pub method: Method,
    /// As the client wrote it.
    pub method_name: Value,
    /// Without `_meta`. Null if there are none.
    pub params: Value,
    pub meta: Object,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Initialize,
    Discover,
    Ping,
    Listen,
    ListTools,
    CallTool,
    ListResources,
    ListResourceTemplates,
    ReadResource,
    Subscribe,
    Unsubscribe,
    ListPrompts,
    GetPrompt,
    Complete,
    Unknown,
}

/// A message that cannot be served, and its id if it is a request that has one.
pub struct Rejected {
    pub id: Option<Id>,
    pub error: RpcError,
}

/// Also gives about how many bytes a large message takes once it is parsed, beside its text.
pub fn parse(bytes: &[u8], repeated: RepeatedKeys) -> Result<(Message, usize), Rejected> {
    let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
    let value = json::parse_any_depth(bytes, repeated)
        .map_err(|error| Rejected::new(Envelope::of(bytes).request_id(), RpcCode::PARSE_ERROR, &error))?;
    // Where another program may read the text too, it must be within what any parser can read.
    if repeated == RepeatedKeys::Refused {
        json::check_depth(&value)
            .map_err(|error| Rejected::new(id_of(&value), RpcCode::PARSE_ERROR, &error))?;
    }
    let weight = if bytes.len() > SMALL_MESSAGE { json::count_values(&value) * 64 } else { 0 };
    Ok((Message::read(value)?, weight))
}

fn id_of(message: &Value) -> Option<Id> {
    match message.get("id")? {
        Value::Number(number) => Some(Id::Number(number.clone())),
        Value::String(text) => Some(Id::Text(text.clone())),
        _ => None,
    }
}

impl Message {
    fn read(mut message: Value) -> Result<Self, Rejected> {
        let id = id_of(&message);
        let invalid = |why: &str| Rejected::new(id.clone(), RpcCode::INVALID_REQUEST, &Error::invalid(why));
        if !message.is_object() {
            return Err(invalid("a message must be one JSON object; a batch is not served"));
        }
        if message.get("method").is_none()
            && ["result", "error"].iter().any(|name| message.get(name).is_some())
        {
            let result = json::typed(message["result"].take()).ok();
            return Ok(if let Some(Id::Text(id)) = id { Self::Response { id, result } } else { Self::Other });
        }
        let mut params = message.get_mut("params").map(Value::take).unwrap_or_default();
        let (Some(method), Some("2.0")) = (message["method"].as_str(), message["jsonrpc"].as_str()) else {
            return Err(invalid("a message needs a `method`, and `jsonrpc` as \"2.0\""));
        };
        if message.get("id").is_none() {
            let cancelled = params.get_mut("requestId").filter(|_| method == "notifications/cancelled");
            return Ok(cancelled
                .and_then(|id| json::typed(id.take()).ok())
                .map_or(Self::Other, Self::Cancel));
        }
        let id = id.clone().ok_or_else(|| invalid("a request's `id` must be a string or a number"))?;
        let meta = match params.as_object_mut().and_then(|params| params.remove("_meta")) {
            Some(Value::Object(meta)) => meta,
            None | Some(Value::Null) => Object::new(),
            // Left where it was, it makes a call's parameters malformed, which is audited.
            Some(other) => {
                params["_meta"] = other;
                Object::new()
            }
        };
        let method = Method::named(method);
        Ok(Self::Request(Request { id, method, method_name: message["method"].take(), params, meta }))
    }
}

impl Method {
    pub fn may_elicit(self) -> bool {
        matches!(self, Self::CallTool | Self::GetPrompt | Self::ReadResource)
    }

    fn named(name: &str) -> Self {
        match name {
            "tools/call" => Self::CallTool,
            "tools/list" => Self::ListTools,
            "initialize" => Self::Initialize,
            "server/discover" => Self::Discover,
            "ping" => Self::Ping,
            "subscriptions/listen" => Self::Listen,
            "resources/list" => Self::ListResources,
            "resources/templates/list" => Self::ListResourceTemplates,
            "resources/read" => Self::ReadResource,
            "resources/subscribe" => Self::Subscribe,
            "resources/unsubscribe" => Self::Unsubscribe,
            "prompts/list" => Self::ListPrompts,
            "prompts/get" => Self::GetPrompt,
            "completion/complete" => Self::Complete,
            _ => Self::Unknown,
        }
    }
}

impl Rejected {
    pub fn new(id: Option<Id>, code: RpcCode, error: &Error) -> Self {
        Self { id, error: RpcError::with_code(code, error) }
    }
}
