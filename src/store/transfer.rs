//! Copies a SQLite store into an empty PostgreSQL database, and checks the copy.

use rusqlite::types::ValueRef;

use super::marker::PostgresMarker;
use super::postgres::{self, DatabaseUrl};
use super::values::{ColumnType, Param, Row, params};
use super::{Lock, Store, WriteTx};
use crate::base::error::{Error, Result};

/// The same for the same rows, in whatever order.
#[derive(Default, PartialEq, Eq)]
struct Fingerprint {
    rows: u64,
    sum: u128,
}

impl Store {
    /// Gives each table with its number of rows. Writers wait meanwhile, and are refused after, so
    /// nothing is left behind. This process goes on in PostgreSQL.
    pub fn move_to_postgres(&self, url: DatabaseUrl) -> Result<Vec<(String, u64)>> {
        if self.is_postgres() {
            return Err(Error::conflict(format!(
                "the store is PostgreSQL already; run this without {} and --database-url-file",
                DatabaseUrl::VARIABLE
            )));
        }
        let server = postgres::Server::new(url);
        let target = server.connect()?;
        self.seal_audit()?;
        let source = self.write(Lock::Project)?;
        let sql =
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY name";
        let tables = source.rows(sql, &[], |row| row.get::<String>(0))?;

        target.begin_migration()?;
        target.run(&format!("LOCK TABLE {}", tables.join(", ")))?;
        let copy = |table: String| copy_table(&source, &target, &table).map(|rows| (table, rows));
        let copied = tables.into_iter().map(copy).collect::<Result<_>>()?;
        target.commit()?;
        PostgresMarker::set(&self.pool.project)?;
        self.pool.move_to(server);
        Ok(copied)
    }
}

fn copy_table(source: &WriteTx, target: &postgres::Connection, table: &str) -> Result<u64> {
    if target.count(&format!("SELECT 1 FROM {table} LIMIT 1"), &[])? > 0 {
        return Err(Error::conflict(format!(
            "the database already holds a store, with rows in `{table}`, so nothing was copied; name an empty one"
        )));
    }
    let (names, types): (Vec<_>, Vec<_>) = target.columns(table)?.into_iter().unzip();
    let select = format!("SELECT {} FROM {table}", names.join(", "));
    let (mut sent, mut arrived) = (Fingerprint::default(), Fingerprint::default());
    target.copy_into(table, &types, |write| {
        source.each(&select, &[], |row| {
            let values = sent.add(row, names.len())?;
            // The column's own type counts, and not this one.
            write(
                &values.into_iter().map(|value| Param { kind: ColumnType::Blob, value }).collect::<Vec<_>>(),
            )
        })
    })?;
    target.stream(&select, &[], &mut |row| arrived.add(row, names.len()).map(|_| true))?;
    if sent != arrived {
        return Err(Error::internal(format!(
            "the copy of `{table}` differs from the original, and was not kept"
        )));
    }
    for column in &names {
        let sequence = "SELECT 1 WHERE pg_get_serial_sequence(?1, ?2) IS NOT NULL";
        if target.count(sequence, params![table, *column])? > 0 {
            target.run(&format!(
                "SELECT setval(pg_get_serial_sequence('{table}', '{column}'), greatest(max({column}), 1)) FROM {table}"
            ))?;
        }
    }
    Ok(sent.rows)
}

impl Fingerprint {
    /// Gives the row's values.
    fn add<'a>(&mut self, row: Row<'a>, columns: usize) -> Result<Vec<ValueRef<'a>>> {
        let values = (0..columns).map(|column| row.value(column)).collect::<Result<Vec<_>>>()?;
        let mut hasher = blake3::Hasher::new();
        for value in &values {
            match value {
                ValueRef::Null => hasher.update(b"n"),
                ValueRef::Integer(number) => hasher.update(b"i").update(&number.to_le_bytes()),
                ValueRef::Real(number) => hasher.update(b"r").update(&number.to_le_bytes()),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                    hasher.update(b"b").update(&bytes.len().to_le_bytes()).update(bytes)
                }
            };
        }
        let digest = hasher.finalize().as_bytes().first_chunk().copied().unwrap_or_default();
        self.sum = self.sum.wrapping_add(u128::from_le_bytes(digest));
        self.rows += 1;
        Ok(values)
    }
}
