//! Loading a call's situation. Totals and people's answers are loaded only when a request needs them.

use std::sync::Arc;

use serde_json::{Value, json};

use super::call::RunKind;
use super::conversation::Stored;
use super::ledger::Ledger;
use super::shared::Gate;
use super::situation::{Answers, Total};
use super::spend::Holds;
use super::state::CallState;
use super::transaction::{LockScope, Thread};
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::model::catalog::{Access, Action, Counter};
use crate::model::identity::{Caller, StoredCaller, Surface, WorkflowId};
use crate::model::records::Time;
use crate::model::records::access::AccessRequest;
use crate::model::records::conversation::ConversationKey;
use crate::model::records::usage::{Amount, Spender, Tally};
use crate::model::records::workflow::Workflow;
use crate::store::{Durability, Reach, ReadTx, Restrictions};

/// A call that needs the write lock waits for it first, so that it is decided by the rules of the
/// moment at which it acts.
pub fn situation(gate: &Gate, state: &mut CallState, ledger: &Ledger) -> Result<()> {
    state.roll_back();
    ledger.write_late_outcomes(state)?;
    // A server asks once for all of its calls.
    if state.kind == RunKind::Task && state.transaction.thread == Thread::MayWait {
        gate.store().cache_restrictions()?;
    }
    super::application::load(gate, state)?;
    conversation(state, ledger)?;
    take_lock_if_needed(state, ledger)?;

    if state.kind != RunKind::Dry {
        let (rules, scope) = gate.rules_for_call(&state.situation.caller, &state.call.tool)?;
        let must_load_again =
            rules.config.has_application_data() && !Arc::ptr_eq(&rules, &state.situation.rules);
        (state.situation.rules, state.rule_scope) = (rules, scope);
        if must_load_again {
            return situation(gate, state, ledger);
        }
    }
    state.situation.now = Time::now();
    let Restrictions { is_blocked, tool_has_holds } = restrictions(gate, state, ledger)?;
    state.tool_has_holds = tool_has_holds;
    let situation = &mut state.situation;
    if is_blocked != situation.caller.is_blocked {
        Arc::make_mut(&mut situation.caller).is_blocked = is_blocked;
    }
    // A call that has ended its holds may still use their approval.
    situation.answers.take_if(|_| ledger.spent().is_none());
    // These rules may be the first that keep history.
    if situation.conversation.is_none() && situation.rules.keeps_history() {
        let stored =
            Stored::load(state.transaction.read()?, situation, &ConversationKey::of(&situation.caller))?;
        situation.conversation = Some(stored.into_conversation());
    }
    Ok(())
}

/// After a wait the store itself is asked, since word of a change may still be on its way.
pub fn restrictions(gate: &Gate, state: &CallState, ledger: &Ledger) -> Result<Restrictions> {
    let (account, tool) = (state.situation.caller.account(), &state.call.tool);
    match gate.store().cached_restrictions(account, tool).filter(|_| ledger.seq().is_none()) {
        Some(cached) => Ok(cached),
        None => state.transaction.read()?.restrictions(account, tool),
    }
}

/// Loads the conversation on the call's arrival, and keeps it alive.
fn conversation(state: &mut CallState, ledger: &Ledger) -> Result<()> {
    if state.situation.conversation.is_some() || !state.situation.rules.keeps_history() {
        return Ok(());
    }
    let key = ConversationKey::of(&state.situation.caller);
    let joins = state.kind != RunKind::Dry && state.joins_conversation();
    let stored = Stored::load(&state.transaction.snapshot()?, &state.situation, &key)?;
    state.situation.conversation = Some(match stored {
        Stored::Idle(_) | Stored::Lapsed if joins => ledger.renew_conversation(state, &key)?,
        stored => stored.into_conversation(),
    });
    Ok(())
}

fn take_lock_if_needed(state: &mut CallState, ledger: &Ledger) -> Result<()> {
    let (Some(action), caller) = (state.action(), &state.situation.caller) else { return Ok(()) };
    let has_tenant = caller.account().is_some_and(|account| account.tenant_id().is_some());
    let is_tenant_wide = action.declaration.is_some_and(|it| it.changes_colleagues_records)
        || (has_tenant && action.memory.counts_for_tenant);
    state.transaction.scope = if is_tenant_wide { LockScope::Tenant } else { LockScope::Account };
    lock_needed(state, ledger).map_or(Ok(()), |durability| state.transaction.take_write_lock(durability))
}

/// How durable a write lock the call must have before it is decided, if any.
pub fn lock_needed(state: &CallState, ledger: &Ledger) -> Option<Durability> {
    let action = state.action()?;
    let is_to_count = action.is_counted_for(&state.situation.caller) && ledger.spent().is_none();
    match action.access {
        Access::Write => (is_to_count || action.declaration.is_some()).then_some(Durability::PowerCut),
        // A read that only adds to a counter does not wait for the disk.
        Access::Read => is_to_count.then_some(Durability::Crash),
    }
}

/// A total is read, decided on and added to under one lock.
pub fn totals(state: &mut CallState, ledger: &Ledger, request: &AccessRequest) -> Result<()> {
    let situation = &mut state.situation;
    if situation.rules.config.counters.is_empty()
        || !request.usage.is_empty()
        || situation.caller.account().is_none()
    {
        return Ok(());
    }
    for counter in situation.rules.action(&request.action)?.counters() {
        if situation.totals.contains_key(&counter.name) {
            continue;
        }
        state.transaction.take_write_lock(Durability::PowerCut)?;
        let found = tally(
            state.transaction.read()?,
            counter,
            &ConversationKey::of(&situation.caller),
            situation.now,
        )?;
        let (spender, stored) = found.ok_or_else(|| Error::internal("the operator is not counted"))?;
        let own = ledger.spent().map(|spent| spent.total(&counter.name)).unwrap_or_default();
        let of_other_calls = stored.total.minus(own).max(Amount::default());
        situation.totals.insert(counter.name.clone(), Total { spender, stored, of_other_calls });
    }
    Ok(())
}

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
    // Another replica may be in the next window already. One beyond that is a wrong clock's.
    let next_end = fresh.until.and_then(|end| rule.window_end(end));
    let stored = stored.map(|it| {
        if next_end.is_some() && it.until > next_end { Tally { until: fresh.until, ..it } } else { it }
    });
    Ok(Some((spender, stored.unwrap_or(fresh))))
}

/// The call's holds, and a standing approval that covers it.
pub fn answers(state: &mut CallState, ledger: &Ledger, parts: &[AccessRequest]) -> Result<()> {
    let Some(request) = parts.first().filter(|_| state.situation.answers.is_none()) else { return Ok(()) };
    let (store, caller) = (state.transaction.read()?, &state.situation.caller);
    // Policies see defaults in the input that an upstream is not sent in the arguments.
    let own = state.trail.decided.iter().map(|decided| &decided.request).find(|request| request.direct);
    let input = &*own.unwrap_or(request).input;
    let arguments = state.arguments.as_deref().unwrap_or(input);
    let fingerprint =
        fingerprint(state, arguments, suspendable(state, caller.workflow_id.as_ref())?.as_ref())?;
    // Holds that were raised after this call was admitted are another call's.
    let all = if ledger.spent().is_none() { store.interactions_tied_to(&fingerprint)? } else { Vec::new() };

    let grantor = caller.account().filter(|_| caller.via().grant_scope.is_some());
    let written =
        state.action().filter(|action| action.declaration.is_none() && action.access == Access::Write);
    let names = [&*state.call.tool, written.map_or(&*state.call.tool, Action::family)];
    let grants = grantor.map(|owner| store.grants_of_tools(owner, names)).transpose()?;
    let grant = grants.into_iter().flatten().find(|grant| {
        [arguments, input].iter().any(|given| grant.covers(caller, parts, given, state.situation.now))
    });
    state.situation.answers = Some(Answers { holds: Arc::new(Holds { fingerprint, all }), grant });
    Ok(())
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
