//! A call's audit record, and committing it with whatever the call has changed.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use super::call::{Call, Reply};
use super::state::{Gate, OnRecord, ReadCx, Transaction};
use crate::base::error::{Error, Result};
use crate::base::newtypes::clip;
use crate::base::{json, limits};
use crate::model::catalog::Access;
use crate::model::identity::{Caller, StoredCaller};
use crate::model::records::Time;
use crate::model::records::access::HASH_KEY;
use crate::model::records::audit::{AuditEntry, Decided, Decision, Outcome};
use crate::model::records::conversation::ConversationKey;
use crate::model::records::destination::Destination;
use crate::store::{AuditRow, Durability};

const LONGEST_KEPT_STRING: usize = 4096;

/// How a call stands, for its record.
#[derive(Clone, Copy)]
pub enum Standing<'a> {
    /// It is about to act outside the store, or to wait.
    UnderWay,
    Replied(&'a Reply),
    Failed(&'a Error),
}

/// Whether a call's record is still to be written.
#[must_use]
pub enum Recording {
    /// It went into the call's own transaction.
    Committed,
    /// The call goes on, and has done nothing that needs a record yet.
    NotDue,
    Pending(AuditRow),
}

impl<'a> Standing<'a> {
    pub fn of(result: &'a Result<Reply>) -> Self {
        result.as_ref().map_or_else(Self::Failed, Self::Replied)
    }

    fn outcome(self) -> Outcome {
        match self {
            Self::UnderWay => Outcome::Unknown,
            Self::Replied(_) => Outcome::Ok,
            Self::Failed(error) => error.code().into(),
        }
    }
}

impl ReadCx {
    /// Ends the transaction. A change commits with the call's record, or not at all. A call that
    /// changed nothing leaves its record to the audit writer, so that reading holds no write lock.
    pub(super) fn commit(&mut self, standing: Standing<'_>) -> Result<Recording> {
        let is_allowed = self.log.decision(standing.outcome()).0 == Decision::Allow;
        let (addition, settlements) =
            (self.addition(standing, is_allowed), self.settlements(standing, is_allowed));
        if addition.is_some() || !settlements.is_empty() {
            self.take_write_lock()?;
        }
        let transaction = self.transaction.take();
        let row = self.audit_row(standing)?;
        let committed = std::mem::replace(&mut self.log.committed, self.log.decided.len());
        let decided = self.log.decided.get(committed..).unwrap_or_default();
        let Some(Transaction::Write(transaction)) = transaction else {
            drop(transaction);
            return self.note_changed_subjects(decided).map(|()| Recording::Pending(row));
        };
        self.note_backends_subjects(&transaction, decided)?;
        settlements.iter().try_for_each(|settlement| self.store_settlement(&transaction, settlement))?;
        if let Some(more) = &addition {
            transaction.add_to_conversation(&ConversationKey::of(&self.caller), more.clone(), Time::now())?;
        }
        let seq = self.gate.store().commit_with_record(transaction, &row)?;
        self.memory.others.clear();
        self.memory.stored_labels.extend(addition.into_iter().flat_map(|more| more.labels.into_keys()));
        self.memory.charged.extend(settlements.into_iter().map(|it| (it.counter, (it.spender, it.own))));
        self.note_committed(seq, row.is_final());
        Ok(Recording::Committed)
    }

    pub(super) fn roll_back(&mut self) {
        self.transaction.take();
        self.memory.others.clear();
    }

    /// Returns once the record is committed. That of a call which may change something waits for the disk.
    pub(super) async fn finish_recording(&mut self, recording: Recording) -> Result<()> {
        let Recording::Pending(row) = recording else { return Ok(()) };
        let writes =
            self.rules.catalog.find(&self.call.tool).is_some_and(|action| action.access == Access::Write);
        let durability = if writes { Durability::PowerCut } else { Durability::Crash };
        let is_final = row.is_final();
        let seq = self.gate.write_audit(row, durability).await?;
        self.note_committed(seq, is_final);
        Ok(())
    }

    fn note_committed(&mut self, seq: i64, is_final: bool) {
        self.call.observe(|observation| observation.note_record(seq));
        let rules = Arc::clone(&self.rules);
        match &mut self.record {
            Some(record) => (record.seq, record.rules, record.is_final) = (seq, rules, is_final),
            None => {
                self.record = Some(OnRecord { gate: self.gate.share(), seq, time: self.now, rules, is_final })
            }
        }
        // Even a record that is not final may have been committed with others that are.
        self.gate.0.sealer.wake();
    }

    fn audit_row(&self, standing: Standing<'_>) -> Result<AuditRow> {
        let outcome = standing.outcome();
        let error = match standing {
            Standing::UnderWay => None,
            Standing::Replied(reply) => reply.reported_failure.as_ref(),
            Standing::Failed(error) => Some(error),
        };
        let (decision, settling) = self.log.decision(outcome);
        self.call.observe(|observation| observation.note_decision(decision));
        let time = self.record.as_ref().map_or(self.now, |record| record.time);
        let held = self.log.held.as_ref().map(ToString::to_string);
        let entry = AuditEntry {
            decision,
            resource: settling.map(|decided| decided.request.resource.to_string()),
            policies: self.log.policies(settling),
            policy_set_hash: Some(self.rules.hash.clone()),
            rule_set_hash: Some(self.rules.rule_set_hash.clone()),
            duration_ms: (outcome != Outcome::Unknown).then(|| millis_since(self.began)),
            approver: self.approval.as_ref().map(|given| given.approval.clone()),
            approval_id: self.approval.as_ref().map(|given| given.id.clone()).or(held),
            ..undecided(&self.caller, &self.call, time, outcome, error)
        };
        let seq = self.record.as_ref().map(|record| record.seq);
        let row = AuditRow::new(seq, &entry, &self.redacted(&self.log.decided))?;
        Ok(match &self.record {
            Some(record) if Arc::ptr_eq(&record.rules, &self.rules) => row,
            _ => row.decided_by(self.rules.clone(), self.rule_scope, self.now),
        })
    }

    /// The requests as the audit trail may keep them.
    pub(super) fn redacted(&self, requests: &[Decided]) -> Vec<Decided> {
        let mut requests = requests.to_vec();
        let private = &self.rules.config.audit.redact;
        for Decided { request, .. } in &mut requests {
            redact(&mut request.input, private);
            redact(&mut request.item, private);
            request.destination.iter_mut().for_each(|destination| redact_destination(destination, private));
        }
        requests
    }
}

impl Drop for OnRecord {
    fn drop(&mut self) {
        if !self.is_final {
            self.gate.0.sealer.give_up_on(self.seq);
        }
    }
}

impl Gate {
    /// Records a call that failed because there are no rules to decide it by.
    pub(super) async fn record_undecided(
        &self,
        caller: &Caller,
        call: &Call,
        began: Instant,
        error: &Error,
    ) -> Result<()> {
        let entry = AuditEntry {
            duration_ms: Some(millis_since(began)),
            ..undecided(caller, call, Time::now(), error.code().into(), Some(error))
        };
        self.write_audit(AuditRow::new(None, &entry, &[])?, Durability::Crash).await?;
        self.0.sealer.wake();
        Ok(())
    }

    async fn write_audit(&self, row: AuditRow, durability: Durability) -> Result<i64> {
        self.0.audit.write(row, durability, self.has_one_call()).await
    }

    /// Beside those that wait for a person.
    pub(super) fn has_one_call(&self) -> bool {
        self.0.executor.calls_in_flight() <= self.0.watcher.waiting() + 1
    }
}

/// The audit entry of a call about which nothing was decided.
pub fn undecided(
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
pub fn millis_since(began: Instant) -> f64 {
    began.elapsed().as_micros() as f64 / 1000.0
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
