//! Prints the records of a long result as they come, so that it is never held whole.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use super::output::{self, Format};
use crate::base::error::{Error, Result};
use crate::base::{json, visible};
use crate::gate::{RecordSink, Reply, ReplyData};

/// How the envelope of such a result begins.
const OPENING: &str = r#"{"schema":"animus.cli.v1","ok":true,"data":{"records":["#;
const FOLLOW: &str = "animus.audit.follow";

pub struct Stream {
    format: Format,
    columns: &'static [&'static str],
    /// Whether an envelope has been begun, which the reply must then complete.
    is_open: AtomicBool,
}

impl Stream {
    /// What a follower prints is for a program, and has no end unless it says `once`. So it is JSON
    /// lines, but for `--once --json`.
    pub fn new(
        tool: &str,
        arguments: &Result<Value>,
        asked: Format,
        columns: &'static [&'static str],
    ) -> Self {
        let has_envelope =
            asked == Format::Json && arguments.as_ref().is_ok_and(|given| given["once"] == true);
        let format = if tool == FOLLOW && !has_envelope { Format::JsonLines } else { asked };
        Self { format, columns, is_open: AtomicBool::new(false) }
    }

    /// Prints the reply, which holds whatever records were not sent ahead of it.
    pub fn finish(&self, reply: Reply) -> Result<()> {
        if !self.is_open.load(Ordering::Relaxed) {
            return output::reply(reply, self.format, self.columns);
        }
        let mut rest = json::object(reply.data.into_value()?, "the result")?;
        let records = rest.shift_remove("records").unwrap_or_default();
        let records = records.as_array().into_iter().flatten().map(|record| format!(",{record}"));
        let members = rest.into_iter().map(|(name, member)| format!(",{}:{member}", Value::from(name)));
        print_json(&format!("{}]{}}}}}", String::from_iter(records), String::from_iter(members)))?;
        output::print("\n")
    }
}

impl RecordSink for Stream {
    fn send(&self, records: &[String]) -> Result<()> {
        match self.format {
            Format::JsonLines => print_json(&(records.join("\n") + "\n")),
            Format::Json => {
                let start = if self.is_open.swap(true, Ordering::Relaxed) { "," } else { OPENING };
                print_json(&format!("{start}{}", records.join(",")))
            }
            Format::Text => {
                let records = records.iter().map(|record| serde_json::from_str::<Value>(record));
                let data = ReplyData::Builtin(records.collect::<Result<_, _>>().map_err(Error::internal)?);
                output::reply(Reply::new(data), Format::Text, self.columns)
            }
        }
    }
}

fn print_json(text: &str) -> Result<()> {
    output::print(&visible::escaped_json(text))
}
