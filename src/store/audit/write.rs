//! A call's own write to the trail.

use std::sync::Arc;

use rusqlite::params;

use super::chain::SEALED_THROUGH;
use crate::error::{Error, Result};
use crate::json;
use crate::records::Time;
use crate::records::audit::{AuditEntry, Decided, Outcome};
use crate::records::rule_set::{LiveRules, RuleScope};
use crate::store::{ReadTx, WriteTx};

/// A record made ready to store, so that whoever holds the write lock has little left to do.
pub struct AuditRow {
    seq: Option<i64>,
    time: Time,
    is_final: bool,
    record: String,
    requests: String,
    decided_by: Option<DecidedBy>,
}

struct DecidedBy {
    rules: Arc<dyn LiveRules>,
    scope: RuleScope,
    at: Time,
}

/// What a transaction has looked up for one record, and need not for the next.
#[derive(Default)]
pub struct AuditCache {
    newest: Option<i64>,
    in_force: Option<Arc<dyn LiveRules>>,
}

impl AuditRow {
    /// `seq` is the record's number, if its call has written it before.
    pub fn new(seq: Option<i64>, entry: &AuditEntry, requests: &[Decided]) -> Result<Self> {
        Ok(Self {
            seq,
            time: entry.time,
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
}

impl ReadTx {
    /// The highest number given to a record, even if that record is gone.
    pub fn newest_audit_seq(&self) -> Result<i64> {
        let sql = format!("SELECT max((SELECT coalesce(max(seq), 0) FROM audit), {SEALED_THROUGH})");
        Ok(self.scalar(&sql, [])?.unwrap_or_default())
    }
}

impl WriteTx {
    /// Appends the record, or fills in the one that its call wrote before. Gives its sequence number.
    pub fn save_audit(&self, row: &AuditRow) -> Result<i64> {
        let mut cache = self.audit_cache.borrow_mut();
        if let Some(DecidedBy { rules, scope, at }) = &row.decided_by
            && !cache.in_force.as_ref().is_some_and(|known| Arc::ptr_eq(known, rules))
        {
            cache.in_force = self.keep_rules(&**rules, *scope, *at)?.then(|| Arc::clone(rules));
        }
        let writer = if row.is_final { None } else { Some(self.pool().writer_name()?) };
        // A record that has been closed as cut off stays as it is, and the outcome gets a new one.
        if let Some(seq) = row.seq {
            let sql = "UPDATE audit SET record = ?2, requests = ?3, writer = ?4 WHERE seq = ?1 AND writer IS NOT NULL";
            if self.execute(sql, params![seq, row.record, row.requests, writer])? > 0 {
                return Ok(seq);
            }
        }
        let newest = cache.newest.map_or_else(|| self.newest_audit_seq(), Ok)?;
        let seq =
            newest.checked_add(1).ok_or_else(|| Error::unavailable("the audit trail has no number left"))?;
        self.execute(
            "INSERT INTO audit (seq, issued, time, record, requests, writer) VALUES (?1, ?1, ?2, ?3, ?4, ?5)",
            params![seq, row.time.millis(), row.record, row.requests, writer],
        )?;
        cache.newest = Some(seq);
        Ok(seq)
    }
}
