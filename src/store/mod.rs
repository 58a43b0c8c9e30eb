//! The SQLite store: all SQL is here, and the rest of the gateway sees only records.
#![expect(clippy::disallowed_types, reason = "this module is SQLite's user")]

mod audit;
mod dispatch;
mod grants;
mod idempotency;
mod interactions;
mod journals;
mod leases;
mod logs;
mod open;
mod runs;
mod subjects;
mod workflows;

use std::cell::Cell;
use std::path::PathBuf;

use rusqlite::{Connection, OptionalExtension, Params, Row};
use serde::de::DeserializeOwned;

pub use audit::{AuditFilter, Pruning};
pub use idempotency::Remembered;
pub use journals::Journal;
pub use leases::Lease;
pub use subjects::SubjectFilter;

use crate::catalog::Access;
use crate::error::{Error, Result};
use crate::identity::{Account, Caller};

/// One connection. Many processes may each have some.
pub struct Store {
    connection: Connection,
    path: PathBuf,
    /// Whether commits now wait for the disk.
    durable: Cell<Option<bool>>,
}

/// The records that a query may return. This is a second wall: it narrows, and never allows.
#[derive(Debug, Clone, Copy)]
pub enum Reach<'a> {
    Everything,
    /// One account's records, or those without an owner.
    Partition(Option<&'a Account>),
}

impl<'a> Reach<'a> {
    pub fn of(caller: &'a Caller) -> Self {
        if caller.is_operator() { Self::Everything } else { Self::Partition(caller.account()) }
    }

    /// A condition on `owner` and the value of its `?1`. One query with an `OR` would use no index.
    fn condition(self) -> (&'static str, Option<String>) {
        match self {
            Self::Everything => ("?1 IS NULL", None),
            Self::Partition(owner) => ("owner = ?1", Some(partition(owner))),
        }
    }
}

fn partition(owner: Option<&Account>) -> String {
    owner.map(Account::key).unwrap_or_default()
}

impl Store {
    /// A write holds the store's one write lock, and its commit waits for the disk. A read sees
    /// one snapshot; the audit record written after it survives a crash but not a power cut.
    pub fn begin(&self, access: Access) -> Result<()> {
        let durable = access == Access::Write;
        if self.durable.get() != Some(durable) {
            self.connection.execute_batch(if durable {
                "PRAGMA synchronous = FULL"
            } else {
                "PRAGMA synchronous = NORMAL"
            })?;
            self.durable.set(Some(durable));
        }
        self.execute(if durable { "BEGIN IMMEDIATE" } else { "BEGIN" }, []).map(drop)
    }

    /// Does the work in one write transaction.
    pub fn write<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.begin(Access::Write)?;
        work()
            .and_then(|result| self.commit().map(|()| result))
            .or_else(|error| self.rollback().and(Err(error)))
    }

    pub fn commit(&self) -> Result<()> {
        self.execute("COMMIT", []).map(drop)
    }

    pub fn rollback(&self) -> Result<()> {
        if self.in_transaction() {
            self.execute("ROLLBACK", [])?;
        }
        Ok(())
    }

    pub fn in_transaction(&self) -> bool {
        !self.connection.is_autocommit()
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)?)
    }

    fn scalar<T: rusqlite::types::FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?)
    }

    /// The record in the first column of the first row.
    fn record<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        self.scalar::<String>(sql, params)?.map(|text| decode(&text)).transpose()
    }

    fn records<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        let mut records = Vec::new();
        self.each(sql, params, |row| {
            records.push(decode(text(row, 0)?)?);
            Ok(())
        })?;
        Ok(records)
    }

    fn each(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query(params)?;
        while let Some(row) = rows.next()? {
            visit(row)?;
        }
        Ok(())
    }
}

fn text<'a>(row: &'a Row<'_>, column: usize) -> Result<&'a str> {
    row.get_ref(column)?.as_str().map_err(damaged)
}

fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(damaged)
}

/// The cause may quote the record, so only the audit log gets it.
fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::unavailable("the store holds a damaged record").because(cause).fatal()
}

/// Fatal, because SQLite may have rolled the transaction back by itself.
fn failed(error: &rusqlite::Error) -> Error {
    let why = error.sqlite_error().map_or_else(|| error.to_string(), |error| error.to_string());
    Error::unavailable(format!("the store cannot be used: {why}")).because(error).fatal()
}
