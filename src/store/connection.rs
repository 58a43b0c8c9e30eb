//! One connection to the store's file: making, opening, migrating and closing it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::OpenFlags;
use rusqlite::backup::{Backup, StepResult};
use rusqlite::config::DbConfig;
use rusqlite::functions::FunctionFlags;

use crate::config::Project;
use crate::error::{Error, Result};

const FILE: &str = "animus.db";
/// "ANMS", in the file's header.
const APPLICATION_ID: i64 = 0x414E_4D53;
/// A store's format is the number of these that it has had. A released one is never edited.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql"), include_str!("migrations/2.sql")];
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
    path: PathBuf,
    /// How `synchronous` is now set.
    durability: Option<Durability>,
}

impl Connection {
    pub fn open(project: &Project) -> Result<Self> {
        let shown = Path::new(Project::STATE).join(FILE);
        let path = project.path(&shown);
        let open = || {
            if !path.exists() {
                create(&project.state_folder("")?)?;
            }
            let mut store = Self::connect(path.clone(), OpenFlags::empty())?;
            store.migrate()?;
            Ok(store)
        };
        open().map_err(|error: Error| error.within(shown.display()))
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
        self.sqlite.busy_handler((locked == WhenLocked::Wait).then_some(wait_for_lock))?;
        let begun = self.run("BEGIN IMMEDIATE");
        self.sqlite.busy_handler(Some(wait_for_lock))?;
        begun
    }

    pub fn commit(&self) -> Result<()> {
        self.run("COMMIT")
    }

    pub fn roll_back(&self) -> Result<()> {
        if self.sqlite.is_autocommit() { Ok(()) } else { self.run("ROLLBACK") }
    }

    fn run(&self, sql: &str) -> Result<()> {
        self.sqlite.prepare_cached(sql)?.execute([])?;
        Ok(())
    }

    /// Copies one snapshot of the store into an empty file. Writers are not held up.
    pub fn copy_to(&self, path: &Path) -> Result<()> {
        let mut copy = rusqlite::Connection::open(path)?;
        // In one step: between steps, each write by another process would start the copy again.
        match Backup::new(&self.sqlite, &mut copy)?.step(-1)? {
            StepResult::Done => Ok(()),
            _ => Err(Error::unavailable("the store is locked; try again")),
        }
    }

    fn connect(path: PathBuf, flags: OpenFlags) -> Result<Self> {
        let mut connection = rusqlite::Connection::open_with_flags(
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
        Ok(Self { sqlite: connection, path, durability: None })
    }

    fn migrate(&mut self) -> Result<()> {
        if self.pragma("application_id")? != APPLICATION_ID {
            return Err(Error::unavailable(
                "this file is empty or is not an Animus Gate store; restore it from a backup or move it away",
            ));
        }
        if self.pending()?.is_empty() {
            return Ok(());
        }
        self.begin_write(Durability::PowerCut, WhenLocked::Wait)?;
        for migration in self.pending()? {
            self.sqlite.execute_batch(migration)?;
        }
        self.sqlite.execute_batch(&format!("PRAGMA user_version = {}", MIGRATIONS.len()))?;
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
        Ok(self.sqlite.pragma_query_value(None, name, |row| row.get(0))?)
    }

    fn fold_log_on_close(&self) -> Result<()> {
        self.sqlite.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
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
    let mut store = Connection::connect(draft.path().join(FILE), OpenFlags::SQLITE_OPEN_CREATE)?;
    store.sqlite.execute_batch(&format!("PRAGMA application_id = {APPLICATION_ID}"))?;
    store.migrate()?;
    store.sqlite.execute_batch("PRAGMA journal_mode = WAL")?;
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

impl Drop for Connection {
    fn drop(&mut self) {
        let log = self.path.with_extension("db-wal");
        if log.metadata().is_ok_and(|log| log.len() > LONG_LOG_BYTES)
            && let Err(error) = self.fold_log_on_close()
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
