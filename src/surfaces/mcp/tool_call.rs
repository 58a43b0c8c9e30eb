//! MCP's `tools/call`.

use std::sync::Arc;

use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::answer;
use super::incoming::Incoming;
use super::message::Request;
use super::tools;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::json::{self, Object, RawObject};
use crate::base::limits;
use crate::gate::{Call, Gate, Presentation, Reply, ReplyData, ToolNames};
use crate::model::identity::Party;
use crate::model::records::audit::AuditKind;
use crate::system::rpc::{Id, Revision, RpcError};
use crate::system::turns::LARGE_MESSAGES;
use crate::upstream;

/// What a name is served as, which settles the form of the answer.
#[derive(Clone, Copy)]
enum Served {
    Nothing,
    Builtin { repeated_fields: &'static [&'static str] },
    Upstream { has_output_schema: bool },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    content: [Text<'a>; 1],
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_content: Option<&'a RawValue>,
    is_error: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "text")]
struct Text<'a> {
    text: &'a str,
}

/// `is_cut_off` gives the error to send in place of a failure that the server's own end has caused.
pub async fn answer(
    gate: &Gate,
    names: ToolNames,
    mut incoming: Incoming,
    is_cut_off: impl FnOnce() -> Option<RpcError>,
) -> Result<Vec<u8>, RpcError> {
    let (name, arguments) = read_params(incoming.request.params.take());
    let meta = std::mem::take(&mut incoming.request.meta);
    let mut call = incoming.call(AuditKind::McpTool, &name, arguments, meta);
    call.presentation = Presentation::Mcp(names);
    let served = resolve(gate, names, &mut call);

    let Incoming { caller, request: Request { id, .. }, revision, .. } = incoming;
    let result = gate.submit_here(Arc::clone(&caller), call).await;
    let is_unavailable = result.as_ref().is_err_and(|error| error.code() == ErrorCode::Unavailable);
    if let Some(error) = is_unavailable.then(is_cut_off).flatten() {
        return Err(error);
    }
    let is_large = result.as_ref().is_ok_and(|reply| match &reply.data {
        ReplyData::Builtin(data) => json::is_large(data),
        ReplyData::Relayed(members) => members.bytes() > limits::SMALL_MESSAGE,
    });
    let write = move || response(&id, revision, &name, served, result);
    if is_large {
        LARGE_MESSAGES.on_a_thread(&Party::of(caller.account()), |_turn| write()).await?
    } else {
        write()
    }
}

/// Parameters that are malformed are still a call, so that it is refused and audited.
fn read_params(mut params: Value) -> (String, Result<Value>) {
    let has_meta = params.get("_meta").is_some();
    let mut take = |name| params.get_mut(name).map(Value::take).unwrap_or_default();
    match (take("name"), take("arguments")) {
        (Value::String(name), Value::Null) if !has_meta => (name, Ok(Object::new().into())),
        (Value::String(name), arguments @ Value::Object(_)) if !has_meta => (name, Ok(arguments)),
        (name, _) => (
            name.as_str().unwrap_or_default().to_owned(),
            Err(Error::invalid("tools/call takes a `name`, and `arguments` and `_meta` as JSON objects")),
        ),
    }
}

/// Puts the action's own name in the call. While the rules are broken no upstream's tools are known.
fn resolve(gate: &Gate, names: ToolNames, call: &mut Call) -> Served {
    let Ok(rules) = gate.rules() else {
        let is_builtin = gate.builtin_actions().iter().any(|action| names.spells(&action.name, &call.tool));
        return if is_builtin {
            Served::Builtin { repeated_fields: &[] }
        } else {
            Served::Upstream { has_output_schema: true }
        };
    };
    let Some(action) = tools::resolve(&rules.catalog, names, &call.tool) else {
        call.arguments = Err(Error::invalid("no tool is served under this name"));
        return Served::Nothing;
    };
    call.tool = action.name.to_string();
    match &action.declaration {
        Some(declaration) => Served::Builtin { repeated_fields: declaration.repeated_fields },
        None => Served::Upstream { has_output_schema: action.output_schema.is_some() },
    }
}

fn response(
    id: &Id,
    revision: Revision,
    tool: &str,
    served: Served,
    result: Result<Reply>,
) -> Result<Vec<u8>, RpcError> {
    let is_error = result.is_err();
    let message = result.as_ref().ok().and_then(|reply| reply.approver_message.clone());
    let mut content = match (result.map(|reply| reply.data), served) {
        (Ok(ReplyData::Relayed(members)), _) => {
            return Ok(answer::complete(id, revision, relayed(members, message, revision)?)?);
        }
        (Ok(ReplyData::Builtin(data)), Served::Builtin { repeated_fields }) => {
            success(tool, data, repeated_fields)
        }
        (Ok(ReplyData::Builtin(data)), _) => success(tool, data, &[]),
        (Err(error), Served::Nothing) => return Err(error.into()),
        (Err(error), _) => match upstream::protocol_error(&error) {
            Some(own) => return Err(own),
            None => json!({"tool": tool, "exit_code": error.code().exit_code(), "error": error}),
        },
    };
    if let Some(message) = message {
        content[Reply::APPROVER_MESSAGE] = message.into();
    }
    let content = to_raw_value(&content).map_err(Error::internal)?;
    // Clients check any structured content against the tool's output schema, so an upstream's tool
    // that has one is refused in text alone.
    let is_structured = !matches!(served, Served::Upstream { has_output_schema: true });
    let envelope = Envelope {
        content: [Text { text: content.get() }],
        structured_content: is_structured.then_some(&*content),
        is_error,
    };
    Ok(answer::complete(id, revision, envelope)?)
}

fn success(tool: &str, data: Value, repeated_fields: &[&str]) -> Value {
    let mut content = Object::from_iter([("tool".to_owned(), tool.into())]);
    content.extend(
        repeated_fields.iter().filter_map(|name| Some(((*name).to_owned(), data.get(name)?.clone()))),
    );
    content.insert("result".to_owned(), data);
    content.into()
}

/// An upstream's own result, in the form that the client's revision allows.
fn relayed(mut result: RawObject, approver_message: Option<String>, revision: Revision) -> Result<RawObject> {
    if let Some(message) = approver_message {
        let mut content: Vec<Value> = result.get("content").unwrap_or_default();
        content.push(json!({"type": "text", "text": Reply::introduce(&message)}));
        result.set("content", &content)?;
    }
    let RawObject(mut members) = result;
    members.remove("resultType");
    if revision.has_sessions() {
        members.retain(|name, value| name != "structuredContent" || value.get().starts_with('{'));
    }
    if !members.contains_key("content") {
        members.insert("content".to_owned(), to_raw_value(&json!([])).map_err(Error::internal)?);
    }
    Ok(RawObject(members))
}
