//! The rule sets that are and have been in force.

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::error::Result;
use crate::gate::{Authorized, Nothing, Operation, RunningCall, Whole};
use crate::model::catalog::Declaration;
use crate::review::history::History;

pub struct ShowHistory;

impl Operation for ShowHistory {
    const DECLARATION: Declaration = Declaration::new(
        "animus.policy.history",
        "List each rule set that has decided a call, with the time that it was in force.",
    )
    .operator_only();
    type Context = RunningCall;
    type Input = Nothing;
    type Output = History;
    type Target = Whole;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<History> {
        // This call goes on record first, so the rules that decided it are listed too.
        cx.commit_then_read_outside(|gate| History::read(&gate.read_store()?))
    }

    fn text(history: &History) -> Option<String> {
        Some(history.to_string())
    }
}

pub struct ShowHash;

#[derive(Serialize, JsonSchema)]
pub struct Hashed {
    rule_set_hash: String,
}

impl Operation for ShowHash {
    const DECLARATION: Declaration = Declaration::new(
        "animus.policy.hash",
        "Print the hash of the policies, settings and pins, as a server's /health will show it.",
    )
    .operator_only();
    type Context = RunningCall;
    type Input = Nothing;
    type Output = Hashed;
    type Target = Whole;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<Hashed> {
        Ok(Hashed { rule_set_hash: cx.rules().rule_set_hash.clone() })
    }

    fn text(hashed: &Hashed) -> Option<String> {
        Some(hashed.rule_set_hash.clone())
    }
}
