//! What a call's audit record says.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use super::commit::Written;
use super::redaction::{LONGEST_KEPT_STRING, cut, redacted};
use crate::base::error::ErrorCode;
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::newtypes::clip;
use crate::gate::call::Call;
use crate::gate::spend::Spend;
use crate::gate::state::CallState;
use crate::model::identity::Surface;
use crate::model::identity::{Actor, IdentityFlags};
use crate::model::identity::{Caller, StoredCaller};
use crate::model::records::Time;
use crate::model::records::audit::{AuditEntry, AuditKind, Decision, Outcome};
use crate::store::AuditRow;

/// How far a call has got.
pub enum Ending {
    /// It is about to act outside the store, or to wait.
    UnderWay,
    /// With the failure that its reply reports, if any.
    Replied(Option<Error>),
    Failed(Error),
}

impl Ending {
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::UnderWay => Outcome::Unknown,
            Self::Replied(_) => Outcome::Ok,
            Self::Failed(error) => error.code().into(),
        }
    }
}

/// `written` is the version of the record that the store has, if it has one.
pub fn of_call(
    state: &CallState,
    spend: &Spend,
    ending: &Ending,
    time: Time,
    written: Option<&Written>,
) -> Result<AuditRow> {
    let CallState { call, situation, trail, .. } = state;
    let (rules, outcome) = (&situation.rules, ending.outcome());
    let error = match ending {
        Ending::UnderWay | Ending::Replied(None) => None,
        Ending::Replied(Some(error)) | Ending::Failed(error) => Some(error),
    };
    let (decision, settling) = trail.decision(outcome);
    let policies = trail.policies(settling);
    call.observe(|observation| observation.note_decision(decision, &policies));
    let of_erased = erased_callers_stand_in(state)?;
    let is_erasing = matches!(&*call.tool, "animus.account.erase" | "animus.tenant.erase");
    let private =
        if is_erasing { &["user", "tenant"].map(str::to_owned)[..] } else { &rules.config.audit.redact };
    let decided = if of_erased.is_some() { &[] } else { &trail.decided[..] };
    let cut = if decision == Decision::Allow { None } else { cut(decided, private)? };
    let held = || trail.held.as_ref().map(ToString::to_string);
    let entry = AuditEntry {
        decision,
        arguments_cut: cut.is_some(),
        withheld: trail.withheld.clone(),
        resource: settling
            .filter(|_| of_erased.is_none())
            .map(|decided| decided.request.resource.to_string()),
        policies,
        policy_set_hash: Some(rules.hash.clone()),
        rule_set_hash: Some(rules.rule_set_hash.clone()),
        duration_ms: (outcome != Outcome::Unknown).then(|| millis_since(state.began)),
        approver: spend.approval.as_ref().map(|used| used.approval.clone()),
        approval_id: spend.approval.as_ref().map(|used| used.id.clone()).or_else(held),
        ..undecided(of_erased.as_ref().unwrap_or(&situation.caller), call, time, outcome, error)
    };
    let requests = cut.map_or_else(|| redacted(decided, private), Cow::Owned);
    let row = AuditRow::new(written.map(|written| written.seq), &entry, &requests)?;
    Ok(match written {
        Some(written) if Arc::ptr_eq(&written.rules, rules) => row,
        _ => row.decided_by(rules.clone(), state.rule_scope, situation.now),
    })
}

/// An erased account that calls again must not put its ids back in the store.
fn erased_callers_stand_in(state: &CallState) -> Result<Option<Caller>> {
    let caller = &state.situation.caller;
    if !caller.is_blocked || !state.transaction.snapshot()?.is_erased(caller.account())? {
        return Ok(None);
    }
    let flags = IdentityFlags { actor: Some(Actor::new("(erased)", None, &[])?), ..IdentityFlags::default() };
    flags.caller(Surface::Cli, None).map(Some)
}

/// For the request that was decided last, which is then carried out under another identity.
pub fn of_consequence(state: &CallState, denial: Option<&Error>) -> Result<AuditRow> {
    let CallState { call, situation, trail, .. } = state;
    let decided = trail.decided.last().ok_or_else(|| Error::internal("nothing was decided"))?;
    let (decision, outcome) =
        if denial.is_none() { (Decision::Allow, Outcome::Ok) } else { (Decision::Deny, Outcome::Forbidden) };
    let entry = AuditEntry {
        kind: AuditKind::Runner,
        action: decided.request.action.to_string(),
        resource: Some(decided.request.resource.to_string()),
        decision,
        policies: decided.policies.clone(),
        policy_set_hash: Some(situation.rules.hash.clone()),
        rule_set_hash: Some(situation.rules.rule_set_hash.clone()),
        duration_ms: Some(millis_since(state.began)),
        approver: decided.request.approval.clone(),
        ..undecided(&situation.caller, call, situation.now, outcome, denial)
    };
    AuditRow::new(
        None,
        &entry,
        &redacted(std::slice::from_ref(decided), &situation.rules.config.audit.redact),
    )
}

pub fn without_rules(caller: &Caller, call: &Call, began: Instant, error: &Error) -> Result<AuditRow> {
    let entry = AuditEntry {
        duration_ms: Some(millis_since(began)),
        ..undecided(caller, call, Time::now(), error.code().into(), Some(error))
    };
    AuditRow::new(None, &entry, &[])
}

/// The audit entry of a call about which nothing was decided.
fn undecided(
    caller: &Caller,
    call: &Call,
    time: Time,
    outcome: Outcome,
    error: Option<&Error>,
) -> AuditEntry {
    AuditEntry {
        time,
        kind: call.kind,
        user_id: caller.account().map(|account| account.user_id.clone()),
        tenant_id: caller.account().and_then(|account| account.tenant_id.clone()),
        identity: StoredCaller::of(caller),
        client: caller.client.clone(),
        conversation: caller.conversation.clone(),
        action: clip(&call.tool, limits::ID.max).to_owned(),
        resource: None,
        decision: Decision::None,
        policies: Vec::new(),
        policy_set_hash: None,
        rule_set_hash: None,
        facts_hash: caller.application.known_facts().map(|facts| facts.hash.clone()),
        tenant_rules_hash: caller.application.rules.as_ref().map(|rules| rules.hash.clone()),
        withheld: None,
        approver: None,
        approval_id: None,
        outcome,
        duration_ms: None,
        arguments_cut: false,
        reason: error.and_then(reasons_given),
        cause: error.map(|error| clip(error.cause(), LONGEST_KEPT_STRING).to_owned()),
        trace_id: call.observation.as_ref().and_then(|observation| observation.trace_id()),
        ids: call.ids.clone(),
    }
}

fn reasons_given(error: &Error) -> Option<String> {
    let policies =
        error.details().filter(|_| error.code() == ErrorCode::Forbidden)?["policies"].as_array()?;
    let reasons = Vec::from_iter(policies.iter().filter_map(|policy| policy["reason"].as_str())).join(" ");
    (!reasons.is_empty()).then(|| clip(&reasons, limits::TITLE.max).to_owned())
}

/// To the microsecond.
fn millis_since(began: Instant) -> f64 {
    began.elapsed().as_micros() as f64 / 1000.0
}
