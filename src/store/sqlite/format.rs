//! The store's format: making a new store, and telling what an existing one still needs.

use std::fs::File;
use std::path::Path;

use rusqlite::Connection;

use super::files::Database;
use crate::base::error::{Error, Result};

pub const FILE: &str = "animus.db";
/// "ANMS", in the file's header.
const APPLICATION_ID: i64 = 0x414E_4D53;
/// A store's format is the number of these that it has had. A released one is never edited.
const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/1.sql"),
    include_str!("../migrations/2.sql"),
    include_str!("../migrations/3.sql"),
];

/// The file appears whole or not at all, so an empty one is known to be damaged, not new.
pub fn create(folder: &Path) -> Result<()> {
    let io = |error| Error::unavailable(format!("it cannot be created: {error}"));
    let turn = File::open(folder).map_err(io)?;
    turn.lock().map_err(io)?;
    let path = folder.join(FILE);
    if path.exists() {
        return Ok(());
    }
    Database::check_vacant(&path)?;
    let draft = tempfile::tempdir_in(folder).map_err(io)?;
    let sqlite = Connection::open(draft.path().join(FILE))?;
    sqlite.execute_batch(&format!("BEGIN; PRAGMA application_id = {APPLICATION_ID}"))?;
    apply_pending(&sqlite)?;
    sqlite.execute_batch("COMMIT")?;
    finish_new_file(sqlite)?;
    std::fs::rename(draft.path().join(FILE), path).map_err(io)?;
    super::reserve::adjust(folder);
    turn.sync_all().map_err(io)
}

/// The last step in making a new store or a backup. A schema counter of its own is what tells it
/// from any other, and so keeps another's log from being applied to it.
pub fn finish_new_file(sqlite: Connection) -> Result<()> {
    let random = getrandom::u32().map_err(Error::internal)?;
    sqlite.pragma_update(None, "schema_version", (1 << 20) + (random >> 2))?;
    use_log(&sqlite)?;
    sqlite.close().map_err(|(_, error)| error.into())
}

/// Puts the database in write-ahead mode, and opens its log.
pub fn use_log(sqlite: &Connection) -> Result<()> {
    sqlite.execute_batch("PRAGMA journal_mode = WAL")?;
    number(sqlite).map(drop)
}

/// The migrations that the store has yet to have.
pub fn pending(sqlite: &Connection) -> Result<&'static [&'static str]> {
    if pragma(sqlite, "application_id")? != APPLICATION_ID {
        return Err(Error::unavailable(
            "this file is empty or is not an Animus Gate store. Stop every process of the project and move \
             it away, with any animus.db-wal and animus.db-shm; then put a backup in its place, or start anew",
        ));
    }
    let format = number(sqlite)?;
    usize::try_from(format).ok().and_then(|done| MIGRATIONS.get(done..)).ok_or_else(|| {
        Error::unavailable(format!(
            "the store has format {format}, and this release reads up to {}; use a newer one",
            MIGRATIONS.len()
        ))
    })
}

/// Runs within a write transaction.
pub fn apply_pending(sqlite: &Connection) -> Result<()> {
    for migration in pending(sqlite)? {
        sqlite.execute_batch(migration)?;
    }
    Ok(sqlite.execute_batch(&format!("PRAGMA user_version = {}", MIGRATIONS.len()))?)
}

pub fn number(sqlite: &Connection) -> Result<i64> {
    pragma(sqlite, "user_version")
}

fn pragma(sqlite: &Connection, name: &str) -> Result<i64> {
    Ok(sqlite.pragma_query_value(None, name, |row| row.get(0))?)
}
