//! Making, opening, migrating and closing the store's file.

use std::cell::Cell;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::backup::{Backup, StepResult};
use rusqlite::config::DbConfig;
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, OpenFlags};

use super::Store;
use crate::catalog::Access;
use crate::config::Project;
use crate::error::{Error, Result};

const FILE: &str = "animus.db";
/// "ANMS", in the file's header.
const APPLICATION_ID: i64 = 0x414E_4D53;
/// A store's format is the number of these that it has had. A released one is never edited.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql")];
/// The next process to open the store reads the whole log, so a long one is folded in on close.
const LONG_LOG_BYTES: u64 = 256 * 1024;

impl Store {
    pub fn open(project: &Project) -> Result<Self> {
        let shown = Path::new(Project::STATE).join(FILE);
        let path = project.path(&shown);
        let open = || {
            if !path.exists() {
                create(&project.state_folder("")?)?;
            }
            let store = Self::connect(path.clone(), OpenFlags::empty())?;
            store.migrate()?;
            Ok(store)
        };
        open().map_err(|error: Error| error.within(shown.display()))
    }

    /// Copies one snapshot of the store into an empty file. Writers are not held up.
    pub fn copy_to(&self, path: &Path) -> Result<()> {
        let mut copy = Connection::open(path)?;
        // In one step: between steps, each write by another process would start the copy again.
        match Backup::new(&self.connection, &mut copy)?.step(-1)? {
            StepResult::Done => Ok(()),
            _ => Err(Error::unavailable("the store is locked; try again")),
        }
    }

    fn connect(path: PathBuf, flags: OpenFlags) -> Result<Self> {
        let mut connection = Connection::open_with_flags(
            &path,
            flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )?;
        connection.busy_handler(Some(wait_for_lock))?;
        // The system caches the file anyway, and SQLite's own 2 MiB would fill with old audit records.
        connection.pragma_update(None, "cache_size", -512)?;
        connection.set_prepared_statement_cache_capacity(64);
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // SQLite's own `lower` and `LIKE` fold ASCII only.
        connection.create_scalar_function("fold", 1, FunctionFlags::SQLITE_DETERMINISTIC, |call| {
            Ok(call.get::<Option<String>>(0)?.unwrap_or_default().to_lowercase())
        })?;
        Ok(Self { connection, path, durable: Cell::new(None) })
    }

    fn migrate(&self) -> Result<()> {
        if self.pragma("application_id")? != APPLICATION_ID {
            return Err(Error::unavailable(
                "this file is empty or is not an Animus Gate store; restore it from a backup or move it away",
            ));
        }
        if self.pending()?.is_empty() {
            return Ok(());
        }
        self.begin(Access::Write)?;
        for migration in self.pending()? {
            self.connection.execute_batch(migration)?;
        }
        self.connection.execute_batch(&format!("PRAGMA user_version = {}", MIGRATIONS.len()))?;
        self.commit()
    }

    fn pending(&self) -> Result<&'static [&'static str]> {
        let format = self.pragma("user_version")?;
        usize::try_from(format).ok().and_then(|done| MIGRATIONS.get(done..)).ok_or_else(|| {
            Error::unavailable(format!(
                "the store has format {format}, and this release reads up to {}; use a newer one",
                MIGRATIONS.len()
            ))
        })
    }

    fn pragma(&self, name: &str) -> Result<i64> {
        Ok(self.connection.pragma_query_value(None, name, |row| row.get(0))?)
    }

    fn fold_log_on_close(&self) -> Result<()> {
        self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        Ok(())
    }
}

/// The file appears whole or not at all, so an empty one is known to be damaged, not new.
fn create(folder: &Path) -> Result<()> {
    let io = |error| Error::unavailable(format!("it cannot be created: {error}"));
    let turn = File::open(folder).map_err(io)?;
    turn.lock().map_err(io)?;
    let path = folder.join(FILE);
    if path.exists() {
        return Ok(());
    }
    let draft = tempfile::tempdir_in(folder).map_err(io)?;
    let store = Store::connect(draft.path().join(FILE), OpenFlags::SQLITE_OPEN_CREATE)?;
    store.connection.execute_batch(&format!("PRAGMA application_id = {APPLICATION_ID}"))?;
    store.migrate()?;
    store.connection.execute_batch("PRAGMA journal_mode = WAL")?;
    store.fold_log_on_close()?;
    drop(store);
    std::fs::rename(draft.path().join(FILE), path).map_err(io)?;
    turn.sync_all().map_err(io)
}

/// Locks are held for microseconds, and SQLite's own waits start at a millisecond and grow to a
/// hundred. This gives up after about ten seconds.
fn wait_for_lock(attempts: i32) -> bool {
    std::thread::sleep(Duration::from_micros(50) * attempts.unsigned_abs().saturating_add(1).min(40));
    attempts < 5000
}

impl Drop for Store {
    fn drop(&mut self) {
        let log = self.path.with_extension("db-wal");
        if log.metadata().is_ok_and(|log| log.len() > LONG_LOG_BYTES)
            && let Err(error) = self.fold_log_on_close()
        {
            tracing::warn!("the store's log was left as it is: {error}");
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        super::failed(&error)
    }
}
