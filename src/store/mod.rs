//! The SQLite store: all SQL is here, and the rest of the gateway sees only records.
//!
//! Each file for a family of tables adds its queries to [`ReadTx`] and its changes to [`WriteTx`].
#![expect(clippy::disallowed_types, reason = "this module is SQLite's user")]

mod audit;
mod changes;
mod connection;
mod dispatch;
mod files;
mod format;
mod grants;
mod idempotency;
mod interactions;
mod journals;
mod leases;
mod logs;
mod pool;
mod presence;
mod reach;
mod rule_sets;
mod runs;
mod subjects;
mod transaction;
mod upkeep;
mod workflows;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use audit::{AuditFilter, AuditPage, AuditRow};
pub use changes::{Awaited, Changes};
pub use idempotency::Remembered;
pub use journals::Journal;
pub use leases::Lease;
pub use reach::{Lock, Reach};
pub use subjects::SubjectFilter;
pub use transaction::{Durability, ReadTx, WriteTx};

use crate::config::Project;
use crate::error::Result;
use crate::identity::Party;
use crate::turns::{Turns, block_on};
use pool::{Lent, Pool};
use transaction::WhenLocked;

/// A project's store, which many processes may have open. It is made on first use.
#[derive(Clone)]
pub struct Store {
    pool: Arc<Pool>,
    /// SQLite has one write lock. This process's writers queue for it here, so that they are served
    /// fairly and only one of them at a time contends with other processes.
    writer: Turns,
    gave_up: Arc<Mutex<Option<Instant>>>,
}

impl Store {
    pub fn new(project: &Project) -> Self {
        Self { pool: Arc::new(Pool::new(project.clone())), writer: Turns::new(1), gave_up: Arc::default() }
    }

    /// One snapshot of the store. It holds up no writer.
    pub fn read(&self) -> Result<ReadTx> {
        ReadTx::begin(self.lend()?)
    }

    /// Waits for the lock. The transaction's commit waits for the disk.
    pub fn write(&self, lock: Lock<'_>) -> Result<WriteTx> {
        self.wait_to_write(&lock.party(), Durability::PowerCut)
    }

    /// Does the work in one write transaction, and commits it unless the work fails.
    pub fn change<T>(&self, lock: Lock<'_>, work: impl FnOnce(&WriteTx) -> Result<T>) -> Result<T> {
        let transaction = self.write(lock)?;
        let result = work(&transaction)?;
        transaction.commit().map(|()| result)
    }

    /// A transaction for audit records alone, which need no account's lock.
    pub fn write_audit(&self, durability: Durability) -> Result<WriteTx> {
        self.wait_to_write(&Party::Operator, durability)
    }

    /// As [`Self::write_audit`], if it can begin at once.
    pub fn try_write_audit(&self, durability: Durability) -> Option<WriteTx> {
        let turn = self.writer.try_take()?;
        WriteTx::begin(self.lend().ok()?, Some(turn), durability, WhenLocked::Fail).ok()
    }

    pub fn changes(&self) -> Result<Changes> {
        self.lend().map(Changes::new)
    }

    /// Fails if the store's files are no longer where this process opened them. Every write checks this.
    pub fn check_files(&self) -> Result<()> {
        self.lend()?.get()?.files.check()
    }

    /// A connection to a store of this release's format.
    fn lend(&self) -> Result<Lent> {
        loop {
            let mut lent = self.pool.lend()?;
            if !lent.get_mut()?.needs_migration()? {
                return Ok(lent);
            }
            self.migrate(lent)?;
        }
    }

    /// Once one writer has waited in vain for another process, those queued behind it fail at
    /// once. Otherwise each would wait its full time, one after the other.
    fn wait_to_write(&self, party: &Party, durability: Durability) -> Result<WriteTx> {
        let turn = Some(block_on(self.writer.take(party)));
        let lent = self.lend()?;
        let mut gave_up = self.gave_up.lock();
        if gave_up.is_some_and(|then| then.elapsed() < Duration::from_secs(1)) {
            return WriteTx::begin(lent, turn, durability, WhenLocked::Fail);
        }
        let begun = WriteTx::begin(lent, turn, durability, WhenLocked::Wait);
        *gave_up = begun.is_err().then(Instant::now);
        begun
    }
}
