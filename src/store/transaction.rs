//! Transactions as types: a [`ReadTx`] has no method that changes anything.

use std::cell::RefCell;
use std::ops::Deref;

use rusqlite::{OptionalExtension, Params, Row};
use serde::de::DeserializeOwned;

use super::audit::AuditCache;
pub use super::connection::{Durability, WhenLocked};
use super::pool::{Lent, Pool};
use crate::error::{Error, Result};
use crate::turns::Turn;

/// One snapshot of the store.
pub struct ReadTx(Lent);

/// Holds the write lock. Dropping it without [`Self::commit`] rolls back.
pub struct WriteTx {
    read: ReadTx,
    pub(super) audit_cache: RefCell<AuditCache>,
    // After `read`, so that the rollback comes before the next writer's turn.
    _turn: Option<Turn>,
}

impl ReadTx {
    pub(super) fn begin(lent: Lent) -> Result<Self> {
        lent.get()?.begin_read()?;
        Ok(Self(lent))
    }

    pub(super) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    pub(super) fn sqlite(&self) -> Result<&rusqlite::Connection> {
        Ok(&self.0.get()?.sqlite)
    }

    pub(super) fn scalar<T: rusqlite::types::FromSql>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> Result<Option<T>> {
        Ok(self.sqlite()?.prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?)
    }

    /// The record in the first column of the first row.
    pub(super) fn record<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        self.scalar::<String>(sql, params)?.map(|text| decode(&text)).transpose()
    }

    pub(super) fn records<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        let mut records = Vec::new();
        self.each(sql, params, |row| {
            records.push(decode(text(row, 0)?)?);
            Ok(())
        })?;
        Ok(records)
    }

    pub(super) fn each(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        self.each_while(sql, params, |row| visit(row).map(|()| true))
    }

    /// Visits rows until `visit` says that it wants no more.
    pub(super) fn each_while(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(&Row<'_>) -> Result<bool>,
    ) -> Result<()> {
        let mut statement = self.sqlite()?.prepare_cached(sql)?;
        let mut rows = statement.query(params)?;
        while let Some(row) = rows.next()?
            && visit(row)?
        {}
        Ok(())
    }
}

impl WriteTx {
    pub(super) fn begin(
        mut lent: Lent,
        turn: Option<Turn>,
        durability: Durability,
        locked: WhenLocked,
    ) -> Result<Self> {
        lent.get_mut()?.begin_write(durability, locked)?;
        Ok(Self { read: ReadTx(lent), audit_cache: RefCell::default(), _turn: turn })
    }

    pub fn commit(self) -> Result<()> {
        self.read.0.get()?.commit()
    }

    /// Gives the number of rows changed.
    pub(super) fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.sqlite()?.prepare_cached(sql)?.execute(params)?)
    }
}

impl Deref for WriteTx {
    type Target = ReadTx;

    fn deref(&self) -> &ReadTx {
        &self.read
    }
}

pub(super) fn text<'a>(row: &'a Row<'_>, column: usize) -> Result<&'a str> {
    row.get_ref(column)?.as_str().map_err(damaged)
}

pub(super) fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(damaged)
}

/// The cause may quote the record, so only the audit log gets it.
pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::unavailable("the store holds a damaged record").because(cause).fatal()
}
