//! What a call has decided so far, and the audit record made from it.

use serde_json::{Value, json};

use super::approval::Approvers;
use super::context::Cx;
use crate::catalog::Access;
use crate::error::{Error, Result};
use crate::identity::Pin;
use crate::newtypes::clip;
use crate::policy::Verdict;
use crate::records::Time;
use crate::records::audit::{AuditEntry, Decided, Decision, HASH_KEY, Outcome, PolicyName};
use crate::records::question::Question;
use crate::{json, limits};

const LONGEST_KEPT_STRING: usize = 4096;

#[derive(Default)]
pub struct Trail {
    /// The called action's normalized input, once it has parsed.
    pub input: Option<Value>,
    pub decided: Vec<Decided>,
    /// The denial of a call that could not be allowed, whatever its arguments.
    pub ruled_out: Option<Verdict>,
    /// Whose approval would turn the last denial into an allow.
    pub approvers: Option<Approvers>,
    /// The interaction in which the call is held.
    pub held: Option<String>,
    /// Whether something was done that a rollback cannot undo.
    pub has_acted: bool,
    /// The audit record, once it is committed, and its time.
    pub record: Option<(i64, Time)>,
    /// The audit record, if the open transaction has written it.
    pub uncommitted: Option<(i64, Time)>,
}

impl Trail {
    /// Notes the input if it is the called action's own, and says whether it is.
    pub fn begin(&mut self, input: &Value) -> bool {
        let first = self.input.is_none();
        self.input.get_or_insert_with(|| input.clone());
        first
    }

    pub fn note(&mut self, question: Question, verdict: &Verdict) {
        self.decided.push(Decided { question, allowed: verdict.allowed, policies: verdict.names() });
    }

    /// The call's decision and the question that settled it: the denial that ended the call, or
    /// else the called action's own question.
    pub fn decision(&self, outcome: Outcome) -> (Decision, Option<&Decided>) {
        let refused = matches!(outcome, Outcome::Forbidden | Outcome::NotFound);
        let denial = self.decided.last().filter(|last| refused && !last.allowed);
        let own = self.decided.iter().find(|decided| decided.question.direct);
        match (denial, own) {
            (Some(_), _) if self.held.is_some() => (Decision::Held, denial),
            (Some(_), _) => (Decision::Deny, denial),
            (None, Some(own)) => (if own.allowed { Decision::Allow } else { Decision::Deny }, Some(own)),
            (None, None) if self.ruled_out.is_some() => (Decision::Deny, None),
            (None, None) => (Decision::None, None),
        }
    }

    pub fn policies(&self, settling: Option<&Decided>) -> Vec<PolicyName> {
        settling
            .map(|decided| decided.policies.clone())
            .or_else(|| self.ruled_out.as_ref().map(Verdict::names))
            .unwrap_or_default()
    }
}

impl Cx<'_> {
    /// Ends the transaction. A write commits with its audit record; a read's record follows it,
    /// so that reading never holds the write lock.
    pub(super) fn commit(&mut self, outcome: Outcome, error: Option<&Error>) -> Result<()> {
        if self.access == Access::Read {
            self.store.commit()?;
        }
        self.write_record(outcome, error)?;
        if self.access == Access::Write {
            self.store.commit()?;
        }
        self.trail.record = self.trail.uncommitted.take();
        Ok(())
    }

    /// Writes this call's audit record in the open transaction, and gives its sequence number.
    pub fn write_record(&mut self, outcome: Outcome, error: Option<&Error>) -> Result<i64> {
        let (decision, settling) = self.trail.decision(outcome);
        let written = self.trail.uncommitted.or(self.trail.record);
        let entry = AuditEntry {
            decision,
            resource: settling.map(|decided| decided.question.resource.to_string()),
            policies: self.trail.policies(settling),
            policy_set_hash: Some(self.rules.hash.clone()),
            approver: self.approval.as_ref().map(|given| given.approval.clone()),
            approval_id: self.approval.as_ref().map(|given| given.id.clone()).or(self.trail.held.clone()),
            ..undecided(self.caller, self.call, written.map_or(self.now, |(_, time)| time), outcome, error)
        };
        let mut requests = self.trail.decided.clone();
        for request in &mut requests {
            redact(&mut request.question.input, &self.rules.config.audit.redact);
        }
        let seq = self.store.save_audit(written.map(|(seq, _)| seq), &entry, &requests)?;
        self.trail.uncommitted = Some((seq, entry.time));
        Ok(seq)
    }
}

/// The audit entry of a call about which nothing was decided.
pub fn undecided(
    caller: &crate::identity::Caller,
    call: &super::Call,
    time: Time,
    outcome: Outcome,
    error: Option<&Error>,
) -> AuditEntry {
    AuditEntry {
        time,
        kind: call.kind,
        user_id: caller.account().map(|account| account.user_id.clone()),
        tenant_id: caller.account().and_then(|account| account.tenant_id.clone()),
        identity: Pin::of(caller),
        action: clip(&call.tool, limits::ID.max).to_owned(),
        resource: None,
        decision: Decision::None,
        policies: Vec::new(),
        policy_set_hash: None,
        approver: None,
        approval_id: None,
        outcome,
        cause: error.map(|error| clip(error.cause(), LONGEST_KEPT_STRING).to_owned()),
        ids: call.ids.clone(),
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
