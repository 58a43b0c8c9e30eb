//! One connection to the store's file: opening it, its transactions, and closing it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::functions::FunctionFlags;
use rusqlite::{ErrorCode, OpenFlags, params_from_iter};

use super::files::{Database, Files};
use super::format;
use crate::base::error::{Error, Result};
use crate::model::config::Project;
use crate::model::records::Time;
use crate::store::marker::PostgresMarker;
use crate::store::values::{Param, Row};

/// The next process to open the store reads the whole log, so a long one is folded in on close.
const LONG_LOG_BYTES: u64 = 256 * 1024;

/// What a commit survives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    /// The death of the process. The system has the data, and writes it when it likes.
    Crash,
    /// The commit waits for the disk.
    PowerCut,
}

/// What to do if another process holds the write lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WhenLocked {
    Wait,
    Fail,
}

pub struct Connection {
    pub sqlite: rusqlite::Connection,
    // After `sqlite`, which must be closed first.
    pub files: Arc<Files>,
    /// Whether the store is known to have this release's format.
    is_current: bool,
    /// How `synchronous` is now set.
    durability: Option<Durability>,
}

impl Connection {
    /// The process's first connection. It makes the store if there is none.
    pub fn open(project: &Project) -> Result<Self> {
        let marker = PostgresMarker::of(project);
        marker.refuse_sqlite()?;
        let shown = Path::new(Project::STATE).join(format::FILE);
        let open = || {
            let path = project.path(&shown);
            if !path.exists() {
                format::create(&project.state_folder("")?)?;
            }
            let database = Database::open(path)?;
            let sqlite = connect(&database.path)?;
            let is_current = format::pending(&sqlite)?.is_empty();
            if !database.log().exists() {
                format::use_log(&sqlite)?;
            }
            Ok(Self {
                sqlite,
                files: Arc::new(Files::opened(database, marker)),
                is_current,
                durability: None,
            })
        };
        open().map_err(|error: Error| error.within(shown.display()))
    }

    /// One more connection to the files that the process has open.
    pub fn join(files: Arc<Files>) -> Result<Self> {
        files.check()?;
        Ok(Self { sqlite: connect(&files.database.path)?, files, is_current: false, durability: None })
    }

    pub fn needs_migration(&mut self) -> Result<bool> {
        self.is_current = self.is_current || format::pending(&self.sqlite)?.is_empty();
        Ok(!self.is_current)
    }

    pub fn begin_read(&self) -> Result<()> {
        self.run("BEGIN")
    }

    pub fn begin_write(&mut self, durability: Durability, locked: WhenLocked) -> Result<()> {
        if self.durability != Some(durability) {
            self.sqlite.execute_batch(match durability {
                Durability::Crash => "PRAGMA synchronous = NORMAL",
                Durability::PowerCut => "PRAGMA synchronous = FULL",
            })?;
            self.durability = Some(durability);
        }
        let begun = self.waiting((locked == WhenLocked::Wait).then_some(wait_for_lock), |connection| {
            connection.run("BEGIN IMMEDIATE")
        });
        self.files.check().and(begun)
    }

    pub fn commit(&self) -> Result<()> {
        self.run("COMMIT")
    }

    pub fn roll_back(&self) -> Result<()> {
        if self.sqlite.is_autocommit() { Ok(()) } else { self.run("ROLLBACK") }
    }

    /// Visits rows until `visit` says that it wants no more.
    pub fn stream(
        &self,
        sql: &str,
        params: &[Param<'_>],
        visit: &mut dyn FnMut(Row<'_>) -> Result<bool>,
    ) -> Result<()> {
        let mut statement = self.sqlite.prepare_cached(sql).map_err(|error| self.failure(error))?;
        let mut rows = statement.query(params_from_iter(params))?;
        while let Some(row) = rows.next().map_err(|error| self.failure(error))?
            && visit(Row::Sqlite(row))?
        {}
        Ok(())
    }

    /// How many rows the statement changed. For a query, whether it found any.
    pub fn count(&self, sql: &str, params: &[Param<'_>]) -> Result<usize> {
        let count = || {
            let mut statement = self.sqlite.prepare_cached(sql)?;
            match statement.column_count() {
                0 => statement.execute(params_from_iter(params)),
                _ => statement.exists(params_from_iter(params)).map(usize::from),
            }
        };
        count().map_err(|error| self.failure(error))
    }

    pub fn commits_of_others(&self) -> Result<i64> {
        Ok(self.sqlite.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?)
    }

    pub fn compact(&self) -> Result<()> {
        self.files.check()?;
        Ok(self.sqlite.execute_batch("VACUUM")?)
    }

    /// Gives the number of pages in the log.
    pub fn checkpoint(&self, mode: &str) -> Result<i64> {
        Ok(self.sqlite.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| row.get(1))?)
    }

    /// The last step holds up writers while it waits for readers, so it waits for 20 ms at most.
    pub fn try_to_empty_log(&mut self) -> Result<bool> {
        self.files.check()?;
        let is_blocked = |connection: &Self, mode: &str| -> Result<bool> {
            Ok(connection
                .sqlite
                .query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| row.get(0))?)
        };
        is_blocked(self, "PASSIVE")?;
        let briefly: fn(i32) -> bool = |attempts| wait_for_lock(attempts) && attempts < 28;
        Ok(!self.waiting(Some(briefly), |connection| is_blocked(connection, "TRUNCATE"))?)
    }

    fn failure(&self, error: rusqlite::Error) -> Error {
        if error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) {
            self.files.note_corruption();
        }
        error.into()
    }

    /// Does the work with another way of waiting for locks.
    fn waiting<T>(
        &mut self,
        wait: Option<fn(i32) -> bool>,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        self.sqlite.busy_handler(wait)?;
        let result = work(self);
        self.sqlite.busy_handler(Some(wait_for_lock))?;
        result
    }

    fn run(&self, sql: &str) -> Result<()> {
        self.sqlite.prepare_cached(sql)?.execute([])?;
        Ok(())
    }
}

fn connect(path: &Path) -> Result<rusqlite::Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = rusqlite::Connection::open_with_flags(path, flags)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.busy_handler(Some(wait_for_lock))?;
    // The system caches the file anyway, and SQLite's own 2 MiB would fill with old audit records.
    connection.pragma_update(None, "cache_size", -512)?;
    // For every write: a row that was only rewritten would leave a copy that no later erasure reaches.
    connection.pragma_update(None, "secure_delete", true)?;
    // The sealer folds the log in long before this, unless a reader keeps it from that.
    connection.pragma_update(None, "wal_autocheckpoint", 16_000)?;
    connection.set_prepared_statement_cache_capacity(96);
    // Deterministic, so that it is worked out once for a statement, and an index can be used.
    connection.create_scalar_function("now_millis", 0, FunctionFlags::SQLITE_DETERMINISTIC, |_| {
        Ok(Time::now().millis())
    })?;
    Ok(connection)
}

/// Locks are held for microseconds, and SQLite's own waits start at a millisecond and grow to a
/// hundred. This gives up after about ten seconds.
fn wait_for_lock(attempts: i32) -> bool {
    std::thread::sleep(Duration::from_micros(50) * attempts.unsigned_abs().saturating_add(1).min(40));
    attempts < 5000
}

impl Drop for Connection {
    /// The log is never folded into a file that has taken the store's place.
    fn drop(&mut self) {
        if self.files.database.log().metadata().is_ok_and(|log| log.len() > LONG_LOG_BYTES)
            && self.files.check().is_ok()
            && let Err(error) = self.sqlite.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)
        {
            tracing::warn!("the store's log was left as it is: {error}");
        }
    }
}

/// Fatal, because SQLite may have rolled the transaction back by itself.
impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let why = error.sqlite_error().map_or_else(|| error.to_string(), |error| error.to_string());
        Self::unavailable(format!("the store cannot be used: {why}")).because(error).fatal()
    }
}
