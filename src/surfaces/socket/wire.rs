//! What a connection carries: the pin's key, one request and its answer, each on a line.
//! After the answer to [`Request::Mcp`] it carries MCP, as stdio would.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::base::error::{Error, ErrorCode, Result};
use crate::base::json::{self, RawObject, RepeatedKeys};
use crate::base::limits;
use crate::base::newtypes::clip;
use crate::gate::{Call, Presentation, Reply, ReplyData, ToolNames};
use crate::model::records::audit::{AuditKind, RequestIds};
use crate::system::rpc::TRACE_KEYS;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    Call(SentCall),
    Mcp(#[serde(with = "SentToolNames")] ToolNames),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ToolNames", rename_all = "snake_case")]
enum SentToolNames {
    Dotted,
    Underscore,
    Portable,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SentCall {
    tool: String,
    /// Or why the client could not read them.
    arguments: Result<Box<RawValue>, String>,
    ids: RequestIds,
    wants_text: bool,
    /// The values of [`TRACE_KEYS`].
    trace: [Option<String>; 2],
}

pub type Answer<T> = Result<T, SentError>;

#[derive(Serialize, Deserialize)]
pub struct SentReply {
    data: SentData,
    text: Option<String>,
    reported_failure: Option<SentError>,
    approver_message: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum SentData {
    Builtin(Value),
    Relayed(RawObject),
}

/// All that a caller sees of an error.
#[derive(Serialize, Deserialize)]
pub struct SentError {
    code: ErrorCode,
    message: String,
    details: Option<Value>,
}

pub fn line(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = json::text(message)?.into_bytes();
    // A relayed result keeps its upstream's layout. In JSON a line break can only be white space.
    line.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b' ');
    line.push(b'\n');
    Ok(line)
}

/// A call's record sink stays behind: only the operator's own commands send records ahead.
impl From<Call> for SentCall {
    fn from(Call { tool, arguments, ids, presentation, meta, .. }: Call) -> Self {
        let arguments = arguments.and_then(|arguments| to_raw_value(&arguments).map_err(Error::internal));
        Self {
            tool,
            arguments: arguments.map_err(|error| error.to_string()),
            ids,
            wants_text: presentation == Presentation::Text,
            trace: TRACE_KEYS.map(|key| Some(meta.get(key)?.as_str()?.to_owned())),
        }
    }
}

impl From<SentCall> for Call {
    fn from(SentCall { tool, arguments, ids, wants_text, trace }: SentCall) -> Self {
        let arguments = match arguments {
            Ok(text) => limits::MESSAGE
                .check("the JSON", text.get().len())
                .and_then(|()| json::parse_any_depth(text.get().as_bytes(), RepeatedKeys::Refused)),
            Err(why) => Err(Error::invalid(clip(&why, limits::NOTE.max))),
        };
        let trace = TRACE_KEYS.into_iter().zip(trace);
        Self {
            ids,
            presentation: if wants_text { Presentation::Text } else { Presentation::Json },
            meta: trace.filter_map(|(key, value)| Some((key.to_owned(), value?.into()))).collect(),
            ..Self::new(AuditKind::Cli, &tool, arguments)
        }
    }
}

impl From<Reply> for SentReply {
    fn from(Reply { data, text, reported_failure, approver_message }: Reply) -> Self {
        let data = match data {
            ReplyData::Builtin(value) => SentData::Builtin(value),
            ReplyData::Relayed(members) => SentData::Relayed(members),
        };
        Self { data, text, reported_failure: reported_failure.map(Into::into), approver_message }
    }
}

impl From<SentReply> for Reply {
    fn from(SentReply { data, text, reported_failure, approver_message }: SentReply) -> Self {
        let data = match data {
            SentData::Builtin(value) => ReplyData::Builtin(value),
            SentData::Relayed(members) => ReplyData::Relayed(members),
        };
        Self { data, text, reported_failure: reported_failure.map(SentError::into_error), approver_message }
    }
}

impl From<Error> for SentError {
    fn from(error: Error) -> Self {
        Self { code: error.code(), message: error.message().to_owned(), details: error.details().cloned() }
    }
}

impl SentError {
    pub fn into_error(self) -> Error {
        self.details.into_iter().fold(Error::new(self.code, self.message), Error::with_details)
    }
}
