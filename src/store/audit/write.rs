//! A call's own write to the trail.

use std::sync::Arc;

use crate::base::error::{Error, Result};
use crate::store::audit_row::{AuditRow, DecidedBy};
use crate::store::pool::Connection;
use crate::store::values::{Row, params};
use crate::store::{Durability, Lock, ReadTx, Store, WriteTx};

/// The schema's function, which does for many records what [`WriteTx::save_on_sqlite`] does.
const SAVE_ON_POSTGRES: &str = "SELECT * FROM save_audit(?1, ?2, ?3, ?4, ?5, ?6, ?7)";

impl Store {
    /// Commits records that have no transaction of their own, and gives their sequence numbers.
    /// On PostgreSQL that is one round trip, unless the rules have changed.
    pub fn commit_records(&self, rows: &[&AuditRow], durability: Durability) -> Result<Vec<i64>> {
        if let Some(server) = self.pool.postgres()
            && let Connection::Postgres(postgres) = self.lend()?.get()?
        {
            let writer = server.writer_name()?;
            let params: Vec<_> =
                rows.iter().map(|row| row.for_postgres(writer, self.rules_to_keep(row))).collect();
            let saved = postgres.query_columns(SAVE_ON_POSTGRES, &params)?;
            if !saved.is_empty() {
                return numbers(&saved);
            }
        }
        self.commit_with(self.write_for_all(durability)?, rows)
    }

    /// Commits a call's changes together with its record, and gives the record's sequence number.
    pub fn commit_with_record(&self, transaction: WriteTx, row: &AuditRow) -> Result<i64> {
        let further = transaction.further_records.take();
        let rows: Vec<_> = further.iter().chain([row]).collect();
        self.commit_with(transaction, &rows)?.pop().ok_or_else(|| Error::internal("the record got no number"))
    }

    /// Fails if a call could not be put on record now. It writes a row, and takes it back in the
    /// same commit.
    pub fn check_writable(&self) -> Result<()> {
        self.change(Lock::Rows, |transaction| {
            if let Connection::Sqlite(sqlite) = transaction.connection()? {
                sqlite.files.check_not_corrupt()?;
            }
            transaction.newest_audit_seq()?;
            let unused = -i64::from(getrandom::u32().map_err(Error::internal)?) - 1;
            transaction
                .execute("INSERT INTO audit (seq, time, record) VALUES (?1, 0, '')", params![unused])?;
            transaction.execute("DELETE FROM audit WHERE seq = ?1", params![unused])
        })
    }

    /// Commits the transaction with these records, and gives their sequence numbers.
    pub fn commit_with(&self, transaction: WriteTx, rows: &[&AuditRow]) -> Result<Vec<i64>> {
        let (mut latest, mut new) = (None::<&DecidedBy>, None);
        for by in rows.iter().filter_map(|row| self.rules_to_keep(row)) {
            if !latest.is_some_and(|known| Arc::ptr_eq(&known.rules, &by.rules)) {
                latest = transaction.keep_rules(by)?.then_some(by);
                new = if latest.is_none() { Some(by) } else { new };
            }
        }
        let (Some(server), Connection::Postgres(postgres)) =
            (self.pool.postgres(), transaction.connection()?)
        else {
            let numbers = transaction.save_on_sqlite(rows)?;
            return transaction.commit().map(|()| numbers);
        };
        let writer = server.writer_name()?;
        let params: Vec<_> = rows.iter().map(|row| row.for_postgres(writer, None)).collect();
        let saved = postgres.query_columns_and_commit(SAVE_ON_POSTGRES, &params)?;
        new.inspect(|by| self.last_noted_rules.note(by));
        numbers(&saved)
    }

    fn rules_to_keep<'a>(&self, row: &'a AuditRow) -> Option<&'a DecidedBy> {
        row.decided_by.as_ref().filter(|by| !self.last_noted_rules.includes(by))
    }
}

impl ReadTx {
    /// The highest number given to a record, even if that record is gone.
    pub fn newest_audit_seq(&self) -> Result<i64> {
        let sql = "SELECT coalesce(max(seq), 0)
                   FROM (SELECT max(seq) AS seq FROM audit UNION ALL SELECT max(seq) FROM audit_chain) AS highest";
        Ok(self.scalar(sql, &[])?.unwrap_or_default())
    }
}

impl WriteTx {
    /// A record beside the call's own. It is written with that one, since the trail's lock must be
    /// the last that a transaction takes.
    pub fn add_record(&self, row: AuditRow) {
        self.further_records.borrow_mut().push(row);
    }

    /// Appends each record, or fills in the one that its call wrote before.
    fn save_on_sqlite(&self, rows: &[&AuditRow]) -> Result<Vec<i64>> {
        let mut newest = None;
        let mut save = |row: &AuditRow| {
            let writer = if row.is_final { None } else { Some(self.pool().sqlite.writer_name()?) };
            // A record that has been closed as cut off stays as it is, and the outcome gets a new one.
            if let Some(seq) = row.seq {
                let sql = "UPDATE audit SET record = ?2, requests = ?3, writer = ?4 WHERE seq = ?1 AND writer IS NOT NULL";
                if self.count_changed(sql, params![seq, row.record, row.requests, writer])? > 0 {
                    return Ok(seq);
                }
            }
            let seq = newest.map_or_else(|| self.newest_audit_seq(), Ok)?.checked_add(1);
            let seq = seq.ok_or_else(|| Error::unavailable("the audit trail has no number left"))?;
            self.execute(
                "INSERT INTO audit (seq, issued, time, record, requests, writer) VALUES (?1, ?1, ?2, ?3, ?4, ?5)",
                params![seq, row.time, row.record, row.requests, writer],
            )?;
            Ok(*newest.insert(seq))
        };
        rows.iter().map(|row| save(row)).collect()
    }
}

fn numbers(saved: &[tokio_postgres::Row]) -> Result<Vec<i64>> {
    saved.iter().map(|row| Row::Postgres(row).get(0)).collect()
}
