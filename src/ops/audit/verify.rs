//! Checking the audit trail against its hash chain, and taking the chain's head.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Nothing, Operation, RunningCall, Whole};
use crate::model::catalog::Declaration;
use crate::model::records::chain::{Erasure, Mark, Pruning, Verification};

pub struct Verify;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VerifyInput {
    /// A value that `audit head` printed earlier. With it, a trail that was cut short or rebuilt is found too.
    head: Option<Mark>,
}

impl Operation for Verify {
    const DECLARATION: Declaration = Declaration::new(
        "animus.audit.verify",
        "Check that no audit record was changed, removed, added or moved.",
    )
    .operator_only();
    type Context = RunningCall;
    type Input = VerifyInput;
    type Output = Verification;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Verification> {
        let head = call.into_input().head;
        cx.commit_then_read_outside(|gate| gate.verify_audit(head))
    }

    fn text(found: &Verification) -> Option<String> {
        let mut lines = vec![match found.fault_count {
            0 => format!("The audit trail is intact: {}, up to {}.", records(found.records), found.head),
            _ => "The audit trail was altered:".to_owned(),
        }];
        lines.extend(found.faults.iter().map(|fault| format!("  {}", fault.message)));
        let unlisted = found.fault_count - found.faults.len() as u64;
        lines.extend((unlisted > 0).then(|| format!("  and {unlisted} more")));
        lines.extend((found.sealed_by_migration > 0).then(|| {
            format!(
                "{} from before the chain were sealed by the migration, as they stood then.",
                records(found.sealed_by_migration)
            )
        }));
        lines.extend(found.erasures.iter().map(|Erasure { by, time, erased, records: count }| {
            let verb = if *erased == Pruning::Records { "pruned" } else { "erased the requests of" };
            format!("At {time} the call in record {by} {verb} {}.", records(*count))
        }));
        Some(lines.join("\n"))
    }

    fn reported_failure(found: &Verification) -> Option<Error> {
        found.faults.first().map(|first| Error::conflict(&first.message))
    }
}

fn records(count: u64) -> String {
    format!("{count} {}", if count == 1 { "record" } else { "records" })
}

pub struct Head;

#[derive(Serialize, JsonSchema)]
pub struct TakenHead {
    head: Mark,
}

impl Operation for Head {
    const DECLARATION: Declaration = Declaration::new(
        "animus.audit.head",
        "Give a short value that stands for the whole audit trail so far, to keep elsewhere.",
    )
    .operator_only();
    type Context = RunningCall;
    type Input = Nothing;
    type Output = TakenHead;
    type Target = Whole;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<TakenHead> {
        cx.commit_then_read_outside(|gate| {
            let head = gate.seal_audit()?;
            gate.sync_store().map(|()| TakenHead { head })
        })
    }

    fn text(taken: &TakenHead) -> Option<String> {
        Some(taken.head.to_string())
    }
}
