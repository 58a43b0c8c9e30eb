//! Writes a result to stdout, or a failure to stderr.

use std::io::Write;

use serde_json::{Value, json};

use super::render;
use crate::base::error::{Error, Result};
use crate::base::visible;
use crate::gate::{ENVELOPE_SCHEMA as SCHEMA, Reply};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    JsonLines,
}

pub fn reply(reply: Reply, format: Format, columns: &[&str]) -> Result<()> {
    if let Some(message) = reply.approver_message.as_ref().filter(|_| format != Format::Json) {
        // The result matters more than a note that cannot be written.
        let _ = writeln!(std::io::stderr(), "note: {}", visible::escaped(&Reply::introduce(message)));
    }
    match format {
        Format::Text => {
            let data = reply.data.into_value()?;
            let text = reply.text.unwrap_or_else(|| render::value(&data, columns));
            print(&format!("{}\n", visible::escaped(text.trim_end())))?;
            reply.reported_failure.map_or(Ok(()), Err)
        }
        Format::Json => print(&json_line(&reply.into_envelope()?)),
        Format::JsonLines => {
            let data = reply.into_data()?;
            print(
                &records(&data)
                    .unwrap_or(std::slice::from_ref(&data))
                    .iter()
                    .map(json_line)
                    .collect::<String>(),
            )
        }
    }
}

/// People read JSON on a terminal too.
fn json_line(value: &Value) -> String {
    visible::escaped_json(&value.to_string()) + "\n"
}

/// The list that a result is about: itself, or its first list.
fn records(data: &Value) -> Option<&[Value]> {
    match data {
        Value::Array(items) => Some(items),
        Value::Object(members) if !members.contains_key("id") => members.values().find_map(records),
        _ => None,
    }
}

pub fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    written.map_err(|error| {
        Error::unavailable(format!("the call succeeded, but its result cannot be written to stdout: {error}"))
    })
}

pub fn failure(error: &Error, format: Format) {
    let line = match format {
        Format::Text => format!("error: {}\n", visible::escaped(error.message())),
        Format::Json | Format::JsonLines => {
            json_line(&json!({"schema": SCHEMA, "ok": false, "error": error}))
        }
    };
    // With stderr gone too, the exit code is all that is left to say it.
    let _ = std::io::stderr().write_all(line.as_bytes());
}
