//! The audit trail.

use rusqlite::params;

use super::transaction::{ReadTx, WriteTx, decode, text};
use crate::error::Result;
use crate::json;
use crate::newtypes::ClosedSet;
use crate::records::Time;
use crate::records::audit::{AuditEntry, AuditRecord, Decided, Decision};

/// Which records a query is about. A part that is none matches every record.
#[derive(Debug, Clone, Copy, Default)]
pub struct AuditFilter<'a> {
    pub user: Option<&'a str>,
    /// The empty string is the tenant of actors without one.
    pub tenant: Option<&'a str>,
    pub action: Option<&'a str>,
    /// Any part of the resource's Cedar id.
    pub resource: Option<&'a str>,
    pub decision: Option<Decision>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub after_seq: Option<i64>,
    pub before_seq: Option<i64>,
}

/// A record made ready to store, so that whoever holds the write lock has little left to do.
pub struct AuditRow {
    seq: Option<i64>,
    time: Time,
    record: String,
    requests: String,
}

impl AuditRow {
    /// `seq` is the record's number, if its call has written it before.
    pub fn new(seq: Option<i64>, entry: &AuditEntry, requests: &[Decided]) -> Result<Self> {
        Ok(Self { seq, time: entry.time, record: json::text(entry)?, requests: json::text(&requests)? })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pruning {
    Records,
    /// Only what Cedar was asked.
    Requests,
}

/// The trail has no index but its order, so that writing to it stays cheap.
const MATCHES: &str = "seq > ?1 AND seq < ?2 AND time >= ?3 AND time < ?4
    AND (?5 IS NULL OR record ->> 'user_id' = ?5)
    AND (?6 IS NULL OR (coalesce(record ->> 'tenant_id', '') = ?6 AND record ->> 'user_id' IS NOT NULL))
    AND (?7 IS NULL OR record ->> 'action' = ?7)
    AND (?8 IS NULL OR instr(record ->> 'resource', ?8) > 0)
    AND (?9 IS NULL OR record ->> 'decision' = ?9)";

impl<'a> AuditFilter<'a> {
    fn params(self) -> impl rusqlite::Params + use<'a> {
        (
            self.after_seq.unwrap_or(0),
            self.before_seq.unwrap_or(i64::MAX),
            self.since.map_or(i64::MIN, Time::millis),
            self.until.map_or(i64::MAX, Time::millis),
            self.user,
            self.tenant,
            self.action,
            self.resource,
            self.decision.map(ClosedSet::as_str),
        )
    }
}

impl ReadTx {
    /// Up to `limit` matching records in the order written: the first ones, or the last.
    pub fn audit_records(
        &self,
        filter: AuditFilter<'_>,
        limit: Option<u32>,
        last: bool,
    ) -> Result<Vec<AuditRecord>> {
        let (order, limit) = (if last { "DESC" } else { "ASC" }, limit.map_or(-1, i64::from));
        let mut records = Vec::new();
        self.each(
            &format!("SELECT seq, record FROM audit WHERE {MATCHES} ORDER BY seq {order} LIMIT {limit}"),
            filter.params(),
            |row| {
                records.push(AuditRecord { seq: row.get(0)?, entry: decode(text(row, 1)?)? });
                Ok(())
            },
        )?;
        records.sort_by_key(|record| record.seq);
        Ok(records)
    }

    /// Streams the matching records with their requests, which are none if they were erased.
    pub fn each_audit(
        &self,
        filter: AuditFilter<'_>,
        mut visit: impl FnMut(AuditRecord, Option<Vec<Decided>>) -> Result<()>,
    ) -> Result<()> {
        self.each(
            &format!("SELECT seq, record, requests FROM audit WHERE {MATCHES} ORDER BY seq"),
            filter.params(),
            |row| {
                let requests =
                    row.get::<_, Option<String>>(2)?.map(|requests| decode(&requests)).transpose()?;
                visit(AuditRecord { seq: row.get(0)?, entry: decode(text(row, 1)?)? }, requests)
            },
        )
    }

    pub fn count_audit(&self, filter: AuditFilter<'_>) -> Result<u64> {
        let count =
            self.scalar::<i64>(&format!("SELECT count(*) FROM audit WHERE {MATCHES}"), filter.params())?;
        Ok(count.unwrap_or_default().unsigned_abs())
    }
}

impl WriteTx {
    /// Appends the record, or fills in the one that its call wrote before. Gives its sequence number.
    pub fn save_audit(&self, row: &AuditRow) -> Result<i64> {
        self.execute(
            "REPLACE INTO audit (seq, time, record, requests) VALUES (?1, ?2, ?3, ?4)",
            params![row.seq, row.time.millis(), row.record, row.requests],
        )?;
        Ok(self.sqlite()?.last_insert_rowid())
    }

    /// What is pruned is overwritten in the file, not only unlinked.
    pub fn prune_audit(&self, filter: AuditFilter<'_>, pruning: Pruning) -> Result<usize> {
        let sql = match pruning {
            Pruning::Records => format!("DELETE FROM audit WHERE {MATCHES}"),
            Pruning::Requests => {
                format!("UPDATE audit SET requests = NULL WHERE requests IS NOT NULL AND {MATCHES}")
            }
        };
        self.sqlite()?.execute_batch("PRAGMA secure_delete = ON")?;
        self.execute(&sql, filter.params())
    }
}
