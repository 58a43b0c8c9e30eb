//! What a call's audit record says.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use super::commit::Written;
use crate::base::error::{Error, Result};
use crate::base::newtypes::clip;
use crate::base::{json, limits};
use crate::gate::call::Call;
use crate::gate::spend::Spend;
use crate::gate::state::CallState;
use crate::model::identity::{Caller, StoredCaller};
use crate::model::records::Time;
use crate::model::records::access::HASH_KEY;
use crate::model::records::audit::{AuditEntry, AuditKind, Decided, Decision, Outcome};
use crate::model::records::destination::Destination;
use crate::model::records::shell::SimpleCommand;
use crate::store::AuditRow;

const LONGEST_KEPT_STRING: usize = 4096;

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
    call.observe(|observation| observation.note_decision(decision));
    let held = || trail.held.as_ref().map(ToString::to_string);
    let entry = AuditEntry {
        decision,
        resource: settling.map(|decided| decided.request.resource.to_string()),
        policies: trail.policies(settling),
        policy_set_hash: Some(rules.hash.clone()),
        rule_set_hash: Some(rules.rule_set_hash.clone()),
        duration_ms: (outcome != Outcome::Unknown).then(|| millis_since(state.began)),
        approver: spend.approval.as_ref().map(|used| used.approval.clone()),
        approval_id: spend.approval.as_ref().map(|used| used.id.clone()).or_else(held),
        ..undecided(&situation.caller, call, time, outcome, error)
    };
    let requests = redacted(&trail.decided, &rules.config.audit.redact);
    let row = AuditRow::new(written.map(|written| written.seq), &entry, &requests)?;
    Ok(match written {
        Some(written) if Arc::ptr_eq(&written.rules, rules) => row,
        _ => row.decided_by(rules.clone(), state.rule_scope, situation.now),
    })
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
        approver: None,
        approval_id: None,
        outcome,
        duration_ms: None,
        cause: error.map(|error| clip(error.cause(), LONGEST_KEPT_STRING).to_owned()),
        trace_id: call.observation.as_ref().and_then(|observation| observation.trace_id()),
        ids: call.ids.clone(),
    }
}

/// To the microsecond.
fn millis_since(began: Instant) -> f64 {
    began.elapsed().as_micros() as f64 / 1000.0
}

/// The requests as the audit trail may keep them. An input that several share is stored with the first.
fn redacted<'a>(requests: &'a [Decided], private: &[String]) -> Cow<'a, [Decided]> {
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
