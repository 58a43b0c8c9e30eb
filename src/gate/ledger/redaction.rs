//! What the audit trail leaves out of a call's requests.

use crate::base::error::Result;
use crate::base::{json, limits};
use crate::model::records::access::HASH_KEY;
use crate::model::records::audit::Decided;
use crate::model::records::destination::Destination;
use crate::model::records::shell::SimpleCommand;
use serde_json::{Value, json};
use std::borrow::Cow;
use std::sync::Arc;

pub const LONGEST_KEPT_STRING: usize = 4096;

/// The requests as the audit trail may keep them. An input that several share is stored with the first.
pub fn redacted<'a>(requests: &'a [Decided], private: &[String]) -> Cow<'a, [Decided]> {
    // Most calls make one request, with nothing to leave out.
    if let [Decided { request, .. }] = requests
        && private.is_empty()
        && request.destination.is_none()
        && !has_long_string(&request.input)
    {
        return Cow::Borrowed(requests);
    }
    let mut requests = requests.to_vec();
    let mut previous = None;
    for Decided { request, .. } in &mut requests {
        if previous.as_ref().is_some_and(|previous| Arc::ptr_eq(previous, &request.input)) {
            request.input = Arc::default();
        } else {
            previous = Some(Arc::clone(&request.input));
            redact(Arc::make_mut(&mut request.input), private);
        }
        redact(&mut request.item, private);
        request.destination.iter_mut().for_each(|destination| redact_destination(destination, private));
        request.command.iter_mut().for_each(|command| redact_command(command, private));
    }
    Cow::Owned(requests)
}

fn has_long_string(value: &Value) -> bool {
    match value {
        Value::String(text) => text.len() > LONGEST_KEPT_STRING,
        Value::Array(items) => items.iter().any(has_long_string),
        Value::Object(members) => members.values().any(has_long_string),
        _ => false,
    }
}

fn redact_command(command: &mut SimpleCommand, private: &[String]) {
    if command.line.len() > LONGEST_KEPT_STRING || private.iter().any(|name| name == "command") {
        let line = json::fingerprint(command.line.as_str().into());
        *command =
            SimpleCommand { line, opaque: command.opaque, is_hashed: true, ..SimpleCommand::default() };
    }
}

fn redact_destination(
    Destination { address, argument, is_hashed, .. }: &mut Destination,
    private: &[String],
) {
    *is_hashed = address.value.len() > LONGEST_KEPT_STRING
        || argument.split('.').any(|step| private.iter().any(|name| name == step));
    if *is_hashed {
        address
            .host
            .iter_mut()
            .chain([&mut address.value])
            .for_each(|text| *text = json::fingerprint(text.as_str().into()));
    }
}

fn redact(value: &mut Value, private: &[String]) {
    let hash = |value: &mut Value| *value = json!({HASH_KEY: json::fingerprint(value.take())});
    match value {
        Value::String(text) if text.len() > LONGEST_KEPT_STRING => hash(value),
        Value::Array(items) => items.iter_mut().for_each(|item| redact(item, private)),
        Value::Object(members) => {
            for (name, member) in members {
                if private.contains(name) && !member.is_null() {
                    hash(member)
                } else {
                    redact(member, private)
                }
            }
        }
        _ => {}
    }
}

/// Of a refused call's requests, the first and the last within the limit. None if they all fit.
pub fn cut(requests: &[Decided], private: &[String]) -> Result<Option<Vec<Decided>>> {
    if json::text(&redacted(requests, private))?.len() <= limits::REFUSED_ARGUMENTS {
        return Ok(None);
    }
    let ends = requests.iter().take(1).chain(requests.iter().skip(1).next_back());
    let mut kept = redacted(&Vec::from_iter(ends.cloned()), private).into_owned();
    for Decided { request, .. } in &mut kept {
        shorten(Arc::make_mut(&mut request.input), limits::REFUSED_ARGUMENTS / 4);
        shorten(&mut request.item, limits::REFUSED_ARGUMENTS / 16);
    }
    Ok(Some(kept))
}

/// A member that does not fit is kept as its hash, for as long as that fits.
fn shorten(arguments: &mut Value, mut room: usize) {
    let Value::Object(members) = arguments else { return };
    members.retain(|name, member| {
        if member.to_string().len() > room / 2 {
            *member = json!({HASH_KEY: json::fingerprint(member.take())});
        }
        let left = room.checked_sub(name.len() + member.to_string().len() + 4);
        room = left.unwrap_or(room);
        left.is_some()
    });
}
