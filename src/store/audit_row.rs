//! An audit record on its way into the store, with the rules that decided its call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::values::Param;
use crate::base::error::Result;
use crate::base::json;
use crate::base::newtypes::ClosedSet;
use crate::model::records::Time;
use crate::model::records::audit::{AuditEntry, Decided, Outcome};
use crate::model::records::rule_set::{LiveRules, RuleScope};

/// A record made ready to store, so that whoever holds the write lock has little left to do.
pub struct AuditRow {
    pub(super) seq: Option<i64>,
    pub(super) time: i64,
    pub(super) is_final: bool,
    pub(super) record: String,
    pub(super) requests: String,
    pub(super) decided_by: Option<DecidedBy>,
}

impl AuditRow {
    /// `seq` is the record's number, if its call has written it before.
    pub fn new(seq: Option<i64>, entry: &AuditEntry, requests: &[Decided]) -> Result<Self> {
        Ok(Self {
            seq,
            time: entry.time.millis(),
            is_final: entry.outcome != Outcome::Unknown,
            record: json::text(entry)?,
            requests: json::text(&requests)?,
            decided_by: None,
        })
    }

    /// The rules are then kept in the same commit as the record.
    pub fn decided_by(self, rules: Arc<dyn LiveRules>, scope: RuleScope, at: Time) -> Self {
        Self { decided_by: Some(DecidedBy { rules, scope, at }), ..self }
    }

    pub fn is_final(&self) -> bool {
        self.is_final
    }

    /// `unchecked` are its rules, if they may not be the latest that the store knows of.
    pub(super) fn for_postgres<'a>(
        &'a self,
        writer: &'a str,
        unchecked: Option<&'a DecidedBy>,
    ) -> [Param<'a>; 7] {
        [
            Param::of(&self.seq),
            Param::of(&self.time),
            Param::of(&self.record),
            Param::of(&self.requests),
            Param::optional((!self.is_final).then_some(writer)),
            Param::optional(unchecked.map(|by| by.scope.as_str())),
            Param::optional(unchecked.map(|by| by.rules.rule_set_hash())),
        ]
    }
}

/// While a rollout lasts, replicas decide by different rules. Each notes its own again only this often.
const BETWEEN_NOTES: Duration = Duration::from_secs(10);

pub struct DecidedBy {
    pub rules: Arc<dyn LiveRules>,
    pub scope: RuleScope,
    pub at: Time,
}

/// The rules that this replica last noted as having come into force, and when.
#[derive(Default)]
pub struct LastNotedRules(Mutex<Option<(Arc<dyn LiveRules>, Instant)>>);

impl LastNotedRules {
    pub fn note(&self, by: &DecidedBy) {
        *self.0.lock() = Some((Arc::clone(&by.rules), Instant::now()));
    }

    pub fn includes(&self, by: &DecidedBy) -> bool {
        let kept = self.0.lock();
        kept.as_ref()
            .is_some_and(|(rules, when)| Arc::ptr_eq(rules, &by.rules) && when.elapsed() < BETWEEN_NOTES)
    }
}
