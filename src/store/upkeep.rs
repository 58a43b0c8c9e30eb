//! Work on the store's file as a whole: migrating it, copying it, and clearing it of erased text.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::connection::{Connection, Durability, WhenLocked, wait_for_lock};
use super::pool::Lent;
use super::transaction::WriteTx;
use super::{Store, format};
use crate::error::{Error, Result};

/// How long to wait for readers to let go of the log.
const LOG_WAIT: Duration = Duration::from_secs(10);

impl Store {
    /// Brings the store to this release's format, in one transaction.
    pub(super) fn migrate(&self, lent: Lent) -> Result<()> {
        let transaction = WriteTx::begin(lent, None, Durability::PowerCut, WhenLocked::Wait)?;
        let predates_chain = format::number(transaction.sqlite()?)? == 1;
        format::apply_pending(transaction.sqlite()?)?;
        if predates_chain {
            transaction.seal_earlier_records()?;
        }
        transaction.commit()?;
        // Format 1 left copies of rewritten and deleted rows in the file's free space.
        if predates_chain && let Err(error) = self.pool.lend()?.get()?.compact() {
            tracing::warn!("the store was migrated, but not compacted: {error}");
        }
        Ok(())
    }

    /// Copies one snapshot into an empty file, row by row, so that nothing erased goes with it.
    /// Writers are not held up.
    pub fn copy_to(&self, path: &Path) -> Result<()> {
        let lent = self.lend()?;
        lent.get()?.sqlite.execute("VACUUM INTO CAST(?1 AS TEXT)", [path.as_os_str().as_bytes()])?;
        format::finish_new_file(rusqlite::Connection::open(path)?)
    }

    /// Clears the files of what has been erased. SQLite overwrites what it deletes, but only in the
    /// log's newest version of each page: the file has an older one, and the log may have more.
    pub fn scrub(&self) -> Result<()> {
        let mut lent = self.lend()?;
        let connection = lent.get_mut()?;
        let began = Instant::now();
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
    }

    /// Waits until all that has been committed is on the disk.
    pub fn sync(&self) -> Result<()> {
        let log = self.lend()?.get()?.files.database.log();
        let synced = File::open(log).and_then(|log| log.sync_data());
        synced.map_err(|error| Error::unavailable(format!("the store's log cannot be written: {error}")))
    }
}

impl Connection {
    fn compact(&self) -> Result<()> {
        self.files.check()?;
        Ok(self.sqlite.execute_batch("VACUUM")?)
    }

    /// The last step holds up writers while it waits for readers, so it waits for 20 ms at most.
    fn try_to_empty_log(&mut self) -> Result<bool> {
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
}
