//! Transactions as types: a [`ReadTx`] has no method that changes anything.
//!
//! A statement has one text for both databases, with parameters written `?1`. The few that cannot
//! have are chosen by [`ReadTx::dialect`].

use std::cell::RefCell;
use std::ops::Deref;

use rusqlite::types::FromSql;
use serde::de::DeserializeOwned;

use super::audit_row::AuditRow;
use super::pool::{Connection, Pool, PooledConnection};
use super::values::{Param, Row, damaged};
use crate::base::error::{Error, Result};
use crate::system::turns::Turn;

/// One snapshot of the store.
pub struct ReadTx(PooledConnection);

/// Holds its lock. Dropping it without [`Self::commit`] rolls back.
pub struct WriteTx {
    read: ReadTx,
    /// Audit records that are written with the commit.
    pub(super) further_records: RefCell<Vec<AuditRow>>,
    // After `read`, so that the rollback comes before the next writer's turn.
    _turn: Option<Turn>,
}

impl ReadTx {
    pub(super) fn begin(lent: PooledConnection) -> Result<Self> {
        match lent.get()? {
            Connection::Sqlite(sqlite) => sqlite.begin_read()?,
            Connection::Postgres(postgres) => postgres.begin_read(),
        }
        Ok(Self(lent))
    }

    pub(super) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    pub(super) fn connection(&self) -> Result<&Connection> {
        self.0.get()
    }

    pub(super) fn dialect<T>(&self, sqlite: T, postgres: T) -> T {
        if matches!(self.connection(), Ok(Connection::Postgres(_))) { postgres } else { sqlite }
    }

    /// For a statement that gives one row at most.
    pub(super) fn row<T>(
        &self,
        sql: &str,
        params: &[Param<'_>],
        read: impl Fn(Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut found = None;
        self.each(sql, params, |row| read(row).map(|value| found = Some(value)))?;
        Ok(found)
    }

    pub(super) fn rows<T>(
        &self,
        sql: &str,
        params: &[Param<'_>],
        read: impl Fn(Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.each(sql, params, |row| read(row).map(|value| found.push(value)))?;
        Ok(found)
    }

    /// The first column of a statement that gives one row at most.
    pub(super) fn scalar<T: FromSql>(&self, sql: &str, params: &[Param<'_>]) -> Result<Option<T>> {
        self.row(sql, params, |row| row.get(0))
    }

    pub(super) fn exists(&self, sql: &str, params: &[Param<'_>]) -> Result<bool> {
        Ok(self.scalar::<bool>(sql, params)?.is_some())
    }

    /// As [`Self::scalar`], for a column that holds a record.
    pub(super) fn record<T: DeserializeOwned>(&self, sql: &str, params: &[Param<'_>]) -> Result<Option<T>> {
        self.row(sql, params, |row| decode(row.text(0)?))
    }

    pub(super) fn records<T: DeserializeOwned>(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<T>> {
        self.rows(sql, params, |row| decode(row.text(0)?))
    }

    /// For a result that fits in memory.
    pub(super) fn each(
        &self,
        sql: &str,
        params: &[Param<'_>],
        mut visit: impl FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        match self.connection()? {
            Connection::Sqlite(sqlite) => sqlite.stream(sql, params, &mut |row| visit(row).map(|()| true)),
            Connection::Postgres(postgres) => {
                postgres.query(sql, params)?.iter().map(Row::Postgres).try_for_each(visit)
            }
        }
    }

    /// For a result of any size. It visits rows until `visit` says that it wants no more.
    pub(super) fn each_while(
        &self,
        sql: &str,
        params: &[Param<'_>],
        mut visit: impl FnMut(Row<'_>) -> Result<bool>,
    ) -> Result<()> {
        match self.connection()? {
            Connection::Sqlite(sqlite) => sqlite.stream(sql, params, &mut visit),
            Connection::Postgres(postgres) => postgres.stream(sql, params, &mut visit),
        }
    }

    /// Runs a statement once for each set of parameters, in one round trip, and gives how many rows
    /// each found or changed.
    pub(super) fn count_each<const N: usize>(
        &self,
        sql: &str,
        sets: &[[Param<'_>; N]],
    ) -> Result<Vec<usize>> {
        match self.connection()? {
            Connection::Sqlite(sqlite) => sets.iter().map(|params| sqlite.count(sql, params)).collect(),
            Connection::Postgres(postgres) => postgres.count_each(sql, sets),
        }
    }
}

impl WriteTx {
    /// The connection has begun a transaction, and holds its lock.
    pub(super) fn begun(lent: PooledConnection, turn: Option<Turn>) -> Self {
        Self { read: ReadTx(lent), further_records: RefCell::default(), _turn: turn }
    }

    pub fn commit(self) -> Result<()> {
        match self.connection()? {
            Connection::Sqlite(sqlite) => sqlite.commit(),
            Connection::Postgres(postgres) => postgres.commit(),
        }
    }

    pub(super) fn execute(&self, sql: &str, params: &[Param<'_>]) -> Result<()> {
        self.count_changed(sql, params).map(drop)
    }

    /// As [`Self::execute`], and gives the number of rows changed.
    pub(super) fn count_changed(&self, sql: &str, params: &[Param<'_>]) -> Result<usize> {
        match self.connection()? {
            Connection::Sqlite(sqlite) => sqlite.count(sql, params),
            Connection::Postgres(postgres) => postgres.count(sql, params),
        }
    }

    /// For a change that may be made only once. The lock should already see to that; this is the
    /// second wall.
    pub(super) fn execute_once(&self, what: &str, sql: &str, params: &[Param<'_>]) -> Result<()> {
        match self.count_changed(sql, params)? {
            1 => Ok(()),
            _ => Err(Error::conflict(format!("another call has just {what}")).fatal()),
        }
    }

    /// `INSERT INTO <target> … <ending>`, for many rows.
    pub(super) fn insert_all<const N: usize>(
        &self,
        target: &str,
        rows: &[[Param<'_>; N]],
        ending: &str,
    ) -> Result<()> {
        let places = (1..=N).map(|place| format!("?{place}")).collect::<Vec<_>>().join(", ");
        match self.connection()? {
            _ if rows.is_empty() => Ok(()),
            Connection::Sqlite(_) => {
                self.count_each(&format!("INSERT INTO {target} VALUES ({places}) {ending}"), rows).map(drop)
            }
            Connection::Postgres(postgres) => postgres
                .query_columns(&format!("INSERT INTO {target} SELECT * FROM unnest({places}) {ending}"), rows)
                .map(drop),
        }
    }
}

impl Deref for WriteTx {
    type Target = ReadTx;

    fn deref(&self) -> &ReadTx {
        &self.read
    }
}

pub(super) fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(damaged)
}
