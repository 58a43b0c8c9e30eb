//! Following the audit trail: each record once it is final, with a cursor to go on from.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{PAGE, send};
use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Operation, Outside, RecordSink, RunningCall, Whole};
use crate::model::catalog::Declaration;
use crate::model::records::chain::{FollowedRecord, Mark};

/// SQLite cannot tell one process that another has written, or has died, so a follower looks.
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

pub struct Follow;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FollowInput {
    /// Go on after the record that came with this cursor. Without it, start with the oldest.
    cursor: Option<Mark>,
    /// Stop at the end of the trail, instead of waiting for more. Only the command line waits.
    #[serde(default)]
    once: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Followed {
    records: Vec<FollowedRecord>,
    /// The cursor to go on from.
    cursor: Mark,
    /// Whether more records are ready. The command line gives them all; a tool call gives a page.
    more: bool,
}

impl Operation for Follow {
    const DECLARATION: Declaration = Declaration::new(
        "animus.audit.follow",
        "Give each audit record with its final outcome, and the cursor to go on from.",
    )
    .operator_only();
    type Context = RunningCall;
    type Input = FollowInput;
    type Output = Followed;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Followed> {
        let FollowInput { cursor, once } = call.into_input();
        let mut cursor = cursor.unwrap_or_default();
        let sink = cx.record_sink();
        cx.commit_then_read_outside(|gate| {
            loop {
                let mut followed = read_to_end(gate, cursor, sink.as_deref())?;
                let Some(sink) = sink.as_deref().filter(|_| !once) else { return Ok(followed) };
                send(sink, &mut followed.records)?;
                cursor = followed.cursor;
                std::thread::sleep(BETWEEN_LOOKS);
            }
        })
    }
}

/// Reads to the chain's present end, and gives the last page. Without a sink that is the first.
fn read_to_end(gate: &Outside, mut cursor: Mark, sink: Option<&dyn RecordSink>) -> Result<Followed> {
    let end = gate.seal_audit()?;
    if !gate.read_store()?.chain_has(cursor)? {
        return Err(Error::conflict(
            "this cursor is not in the audit trail: the store was restored or replaced since, or the cursor is \
             another project's. Follow without a cursor to start again from the oldest record",
        ));
    }
    if cursor != end {
        gate.sync_store()?;
    }
    let mut records = Vec::new();
    while cursor.position < end.position && (sink.is_some() || records.is_empty()) {
        if let Some(sink) = sink {
            send(sink, &mut records)?;
        }
        records = gate.read_store()?.follow_audit(&mut cursor, end, PAGE)?;
    }
    Ok(Followed { records, cursor, more: cursor.position < end.position })
}
