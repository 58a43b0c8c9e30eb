//! Reading the parts of a situation from the store: a counter's total, and what people have said.

use std::sync::Arc;

use serde_json::{Value, json};

use super::situation::Answers;
use super::spend::Holds;
use super::state::CallState;
use crate::base::error::Result;
use crate::base::json;
use crate::model::catalog::Counter;
use crate::model::identity::{Caller, StoredCaller, Surface, WorkflowId};
use crate::model::records::Time;
use crate::model::records::conversation::ConversationKey;
use crate::model::records::usage::{Amount, Spender, Tally};
use crate::model::records::workflow::Workflow;
use crate::store::{Reach, ReadTx};

/// The total that a call in this conversation would add to. None for the operator.
pub fn tally(
    store: &ReadTx,
    Counter { name, rule, .. }: &Counter,
    key: &ConversationKey,
    now: Time,
) -> Result<Option<(Spender, Tally)>> {
    let Some(spender) = rule.spender(key) else { return Ok(None) };
    let fresh = Tally { total: Amount::default(), until: rule.window_end(now) };
    // A total from before the counter had a window would never end.
    let stored =
        store.tally(&spender, name, now)?.filter(|tally| tally.until.is_some() || fresh.until.is_none());
    Ok(Some((spender, stored.unwrap_or(fresh))))
}

/// `input` is the call's arguments as policies see them, with defaults that an upstream is not sent.
pub fn answers(state: &CallState, input: &Value) -> Result<Answers> {
    let (store, caller) = (state.transaction.read()?, &state.situation.caller);
    let arguments = state.arguments.as_deref().unwrap_or(input);
    let workflow = suspendable(state, caller.workflow_id.as_ref())?;
    let fingerprint = fingerprint(state, arguments, workflow.as_ref())?;
    let holds = Holds { all: store.interactions_tied_to(&fingerprint)?, fingerprint };

    let grantor = caller.account().filter(|_| caller.via().grant_scope.is_some());
    let grants = grantor.map(|owner| store.grants_of_tool(owner, &state.call.tool)).transpose()?;
    let grant = grants.into_iter().flatten().find(|grant| {
        [arguments, input].iter().any(|given| grant.covers(caller, &grant.tool, given, state.situation.now))
    });
    Ok(Answers { holds: Arc::new(holds), grant })
}

/// Identifies "the same call": identity, tool and input, on any surface. In a workflow it is the
/// same only while the same phase is current.
pub fn fingerprint(state: &CallState, input: &Value, workflow: Option<&Workflow>) -> Result<String> {
    let mut caller = Caller::clone(&state.situation.caller);
    caller.surface = Surface::Cli;
    let phase = workflow.map(|workflow| (&workflow.id, workflow.current_phase_index));
    Ok(json::fingerprint(json::value(&(StoredCaller::of(&caller), &state.call.tool, input, phase))?))
}

/// The workflow, if it has not ended and the caller can see it. A phase can always wait in its own
/// workflow, even one whose subject is hidden from it.
pub fn suspendable(state: &CallState, id: Option<&WorkflowId>) -> Result<Option<Workflow>> {
    let (Some(id), situation) = (id, &state.situation) else { return Ok(None) };
    let found = state.transaction.read()?.workflow(Reach::of(&situation.caller), id)?;
    let Some(workflow) = found.filter(|workflow| !workflow.status.is_over()) else { return Ok(None) };
    let read = situation.uncounted_request("animus.workflow.get", workflow.resource(), json!({"id": id}))?;
    Ok(situation.rules.decide(&situation.caller, &read)?.allowed.then_some(workflow))
}
