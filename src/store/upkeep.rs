//! Work on the store's file as a whole: migrating it, copying it, and clearing it of erased text.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::handle::{Store, begin_on_sqlite};
use super::pool::{self, PooledConnection};
use super::sqlite::{Connection, Durability, WhenLocked, format};
use crate::base::error::{Error, Result};
use crate::model::config::Project;

/// How long to wait for readers to let go of the log.
const LOG_WAIT: Duration = Duration::from_secs(10);
const LONG_LOG_PAGES: i64 = 1000;

impl Store {
    /// Brings the store to this release's format, in one transaction.
    pub(super) fn migrate(&self, lent: PooledConnection) -> Result<()> {
        let transaction = begin_on_sqlite(lent, None, Durability::PowerCut, WhenLocked::Wait)?;
        let pool::Connection::Sqlite(connection) = transaction.connection()? else { return Ok(()) };
        let predates_chain = format::number(&connection.sqlite)? == 1;
        format::apply_pending(&connection.sqlite)?;
        if predates_chain {
            transaction.seal_earlier_records()?;
        }
        transaction.commit()?;
        // Format 1 left copies of rewritten and deleted rows in the file's free space.
        if predates_chain && let Err(error) = self.with_file(|connection| connection.compact()) {
            tracing::warn!("the store was migrated, but not compacted: {error}");
        }
        Ok(())
    }

    /// Fails if the store's files are no longer where this process opened them. Every write checks this.
    pub fn check_files(&self) -> Result<()> {
        self.with_file(|connection| connection.files.check())
    }

    /// Copies one snapshot into an empty file, row by row, so that nothing erased goes with it.
    /// Writers are not held up.
    pub fn copy_to(&self, path: &Path) -> Result<()> {
        self.with_file(|connection| {
            connection.sqlite.execute("VACUUM INTO CAST(?1 AS TEXT)", [path.as_os_str().as_bytes()])?;
            format::finish_new_file(rusqlite::Connection::open(path)?)
        })
    }

    /// Clears the files of what has been erased. SQLite overwrites what it deletes, but only in the
    /// log's newest version of each page: the file has an older one, and the log may have more.
    pub fn scrub(&self) -> Result<()> {
        let began = Instant::now();
        self.with_file(|connection| {
            while !connection.try_to_empty_log()? {
                if began.elapsed() > LOG_WAIT {
                    return Err(Error::unavailable(
                        "another process is in a long read of the store, so what was erased is still in its \
                         files; run this again when that has ended",
                    ));
                }
                std::thread::sleep(Duration::from_millis(100));
            }
            Ok(())
        })
    }

    /// Copies a long log into the file, so that no commit has to. Writers wait only for what they
    /// have added meanwhile, after which the log starts again.
    pub fn fold_long_log(&self) -> Result<()> {
        self.with_file(|connection| {
            if connection.checkpoint("NOOP")? >= LONG_LOG_PAGES {
                connection.files.check()?;
                connection.checkpoint("PASSIVE")?;
                let _turn = self.take_writers_turn();
                connection.checkpoint("PASSIVE")?;
            }
            Ok(())
        })
    }

    /// For a call of the operator's, who alone may use the last of the disk.
    pub fn adjust_reserve(&self) {
        if !self.is_postgres() {
            super::sqlite::reserve::adjust(&self.pool.project.path(Project::STATE));
        }
    }

    /// Waits until all that has been committed is on the disk.
    pub fn sync(&self) -> Result<()> {
        self.with_file(|connection| {
            let synced = File::open(connection.files.database.log()).and_then(|log| log.sync_data());
            synced.map_err(|error| Error::unavailable(format!("the store's log cannot be written: {error}")))
        })
    }

    /// PostgreSQL looks after its own files, so there this does nothing.
    fn with_file(&self, work: impl FnOnce(&mut Connection) -> Result<()>) -> Result<()> {
        match self.lend()?.get_mut()? {
            pool::Connection::Sqlite(connection) => work(connection),
            pool::Connection::Postgres(_) => Ok(()),
        }
    }
}
