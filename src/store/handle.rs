//! The open store, and how its transactions begin.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::audit_row::LastNotedRules;
use super::cache::RowCache;
use super::pool::{Connection, Pool, PooledConnection};
use super::postgres::{AdvisoryLock, DatabaseUrl};
use super::reach::Lock;
use super::sqlite::{Durability, WhenLocked};
use super::transaction::{ReadTx, WriteTx};
use crate::base::error::{Error, Result};
use crate::model::config::Project;
use crate::model::identity::Party;
use crate::system::turns::{Turn, Turns, block_on};

const WRITERS_OF_A_TENANT: usize = 8;

/// A project's store, which many processes may have open. It is made on first use.
#[derive(Clone)]
pub struct Store {
    pub(super) pool: Arc<Pool>,
    /// SQLite has one write lock. This process's writers queue for it here, so that they are served
    /// fairly and only one of them at a time contends with other processes.
    writer: Turns,
    /// On PostgreSQL, so that a tenant whose lock is stuck does not use up the connections.
    writers_of_tenants: Arc<Mutex<HashMap<Party, Turns>>>,
    gave_up: Arc<Mutex<Option<Instant>>>,
    pub(super) last_noted_rules: Arc<LastNotedRules>,
    pub(super) cache: Arc<RowCache>,
}

impl Store {
    /// Without a URL, it is the project's SQLite file.
    pub fn new(project: &Project, database: Option<DatabaseUrl>) -> Self {
        Self {
            pool: Arc::new(Pool::new(project.clone(), database)),
            writer: Turns::new(1),
            writers_of_tenants: Arc::default(),
            gave_up: Arc::default(),
            last_noted_rules: Arc::default(),
            cache: Arc::default(),
        }
    }

    pub fn database_url(&self) -> Option<&DatabaseUrl> {
        self.pool.postgres().map(|server| &server.url)
    }

    /// If so, even the smallest query waits for the network.
    pub fn is_postgres(&self) -> bool {
        self.pool.postgres().is_some()
    }

    /// How many connections are in use, and how many are idle.
    pub fn connections(&self) -> (usize, usize) {
        self.pool.usage()
    }

    pub fn waiting_writers(&self) -> usize {
        self.writer.waiting()
    }

    /// One snapshot of the store. It holds up no writer.
    pub fn read(&self) -> Result<ReadTx> {
        ReadTx::begin(self.lend()?)
    }

    /// As [`Self::read`]. None if its queries would wait for the network.
    pub fn try_read(&self) -> Option<Result<ReadTx>> {
        (!self.is_postgres()).then(|| self.read())
    }

    /// Waits for the lock. The transaction's commit waits for the disk.
    pub fn write(&self, lock: Lock<'_>) -> Result<WriteTx> {
        // A client whose session is lost opens another.
        let durability =
            if matches!(lock, Lock::Sessions) { Durability::Crash } else { Durability::PowerCut };
        self.write_with(lock, durability)
    }

    pub fn write_with(&self, lock: Lock<'_>, durability: Durability) -> Result<WriteTx> {
        self.begin_write(&lock.party(), durability, || AdvisoryLock::for_scope(lock))
    }

    /// If so, any write transaction keeps out all others.
    pub fn has_one_lock(&self) -> bool {
        !self.is_postgres()
    }

    /// For the records of many calls. It locks everything only if the store [has one lock](Self::has_one_lock).
    pub fn write_for_all(&self, durability: Durability) -> Result<WriteTx> {
        self.begin_write(&Party::Operator, durability, Vec::new)
    }

    /// Keeps this process's writers waiting.
    pub(super) fn take_writers_turn(&self) -> Turn {
        block_on(self.writer.take(&Party::Operator))
    }

    /// A transaction with the lock on everything, if that needs no waiting for it or for the network.
    pub fn try_write(&self, durability: Durability) -> Option<WriteTx> {
        let turn = self.writer.try_take().filter(|_| !self.is_postgres())?;
        begin_on_sqlite(self.lend().ok()?, Some(turn), durability, WhenLocked::Fail).ok()
    }

    /// Does the work in one write transaction, and commits it unless the work fails.
    pub fn change<T>(&self, lock: Lock<'_>, work: impl FnOnce(&WriteTx) -> Result<T>) -> Result<T> {
        let transaction = self.write(lock)?;
        let result = work(&transaction)?;
        transaction.commit().map(|()| result)
    }

    /// A transaction that may add links to the audit chain.
    pub(super) fn write_chain(&self) -> Result<WriteTx> {
        self.begin_write(&Party::Operator, Durability::Crash, || vec![AdvisoryLock::CHAIN])
    }

    /// A connection to a store of this release's format.
    pub(super) fn lend(&self) -> Result<PooledConnection> {
        loop {
            let mut lent = self.pool.lend()?;
            let is_outdated = match lent.get_mut()? {
                Connection::Sqlite(sqlite) => sqlite.needs_migration()?,
                Connection::Postgres(_) => false,
            };
            if !is_outdated {
                return Ok(lent);
            }
            self.migrate(lent)?;
        }
    }

    fn writers_of(&self, party: &Party) -> Option<Turns> {
        if !self.is_postgres() {
            return Some(self.writer.clone());
        }
        let mut all = self.writers_of_tenants.lock();
        all.retain(|_, writers| writers.is_in_use());
        (*party != Party::Operator)
            .then(|| all.entry(party.clone()).or_insert_with(|| Turns::new(WRITERS_OF_A_TENANT)).clone())
    }

    /// Every commit in PostgreSQL waits for the disk: a crash of the server would lose any other.
    pub(super) fn begin_write(
        &self,
        party: &Party,
        durability: Durability,
        locks: impl FnOnce() -> Vec<AdvisoryLock>,
    ) -> Result<WriteTx> {
        let turn = self.writers_of(party).map(|writers| block_on(writers.take(party)));
        let lent = self.lend()?;
        if let Connection::Postgres(postgres) = lent.get()? {
            postgres.begin_write(&locks())?;
            return Ok(WriteTx::begun(lent, turn));
        }
        // Once one writer has waited in vain for another process, those queued behind it fail at
        // once. Otherwise each would wait its full time, one after the other.
        let mut gave_up = self.gave_up.lock();
        if gave_up.is_some_and(|then| then.elapsed() < Duration::from_secs(1)) {
            return begin_on_sqlite(lent, turn, durability, WhenLocked::Fail);
        }
        let begun = begin_on_sqlite(lent, turn, durability, WhenLocked::Wait);
        *gave_up = begun.is_err().then(Instant::now);
        begun
    }
}

pub(super) fn begin_on_sqlite(
    mut lent: PooledConnection,
    turn: Option<Turn>,
    durability: Durability,
    locked: WhenLocked,
) -> Result<WriteTx> {
    let Connection::Sqlite(sqlite) = lent.get_mut()? else {
        return Err(Error::internal("the store is not SQLite"));
    };
    sqlite.begin_write(durability, locked)?;
    Ok(WriteTx::begun(lent, turn))
}
