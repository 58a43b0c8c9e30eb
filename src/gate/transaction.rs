//! A call's transaction. Nothing guesses whether a step will wait: on a thread that must not, the
//! store is tried, and the step fails with [`Error::would_block`] if it would have had to.

use std::cell::Cell;
use std::cell::OnceCell;
use std::sync::Arc;

use tokio_util::task::TaskTracker;

use super::watcher::Watcher;
use crate::base::error::{Error, Result};
use crate::model::catalog::Access;
use crate::model::identity::Caller;
use crate::store::{Durability, Lock, ReadTx, Store, WriteTx};
use crate::system::turns::Turn;

/// The store, and who else in this process is using it.
pub struct SharedStore {
    pub store: Store,
    pub calls: TaskTracker,
    pub watcher: Watcher,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Thread {
    /// It serves other calls too, so it must not wait.
    AsyncWorker,
    MayWait,
}

/// Whose records a call's write lock covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LockScope {
    Account,
    Tenant,
}

pub struct Transaction {
    shared: Arc<SharedStore>,
    caller: Arc<Caller>,
    /// What is opened on first use.
    access: Access,
    pub scope: LockScope,
    pub thread: Thread,
    /// The call's place among the handler threads, while it has one.
    pub turn: Cell<Option<Turn>>,
    open: OnceCell<Open>,
    /// It is a group's, in which the call only reads. The group commits what the call comes to.
    is_borrowed: bool,
}

enum Open {
    Read(ReadTx),
    Write(WriteTx, Durability),
}

impl SharedStore {
    /// Beside those that wait for a person.
    pub fn has_one_call(&self) -> bool {
        self.calls.len() <= self.watcher.waiting() + 1
    }
}

impl LockScope {
    pub fn lock(self, caller: &Caller) -> Lock<'_> {
        match (self, caller.account()) {
            (Self::Tenant, Some(account)) => Lock::TenantOf(account),
            (_, owner) => Lock::of(owner),
        }
    }
}

impl Transaction {
    pub fn new(shared: Arc<SharedStore>, caller: Arc<Caller>, access: Access) -> Self {
        Self {
            shared,
            caller,
            access,
            scope: LockScope::Account,
            thread: Thread::MayWait,
            turn: Cell::new(None),
            open: OnceCell::new(),
            is_borrowed: false,
        }
    }

    /// For work that is slow whatever the store does.
    pub fn require_thread_that_may_wait(&self) -> Result<()> {
        if self.thread == Thread::MayWait { Ok(()) } else { Err(Error::would_block()) }
    }

    /// A wait for the disk holds up no other call if there is none.
    pub fn may_wait_for_disk(&self) -> bool {
        self.thread == Thread::MayWait || self.shared.has_one_call()
    }

    pub fn read(&self) -> Result<&ReadTx> {
        Ok(match self.get()? {
            Open::Read(transaction) => transaction,
            Open::Write(transaction, _) => transaction,
        })
    }

    /// A snapshot beside the transaction, for a read that should not take its lock.
    pub fn snapshot(&self) -> Result<ReadTx> {
        match self.thread {
            Thread::MayWait => self.shared.store.read(),
            Thread::AsyncWorker => self.shared.store.try_read().ok_or_else(Error::would_block)?,
        }
    }

    pub fn write(&self) -> Result<&WriteTx> {
        match self.get()? {
            Open::Write(transaction, _) => Ok(transaction),
            Open::Read(_) => Err(Error::internal("a call that only reads has tried to write")),
        }
    }

    /// Makes it a write, if it is not one.
    pub fn take_write_lock(&mut self, durability: Durability) -> Result<()> {
        if !self.has_write_lock() {
            self.roll_back();
            self.open = self.open_write(durability)?.into();
        }
        Ok(())
    }

    pub fn has_write_lock(&self) -> bool {
        matches!(self.open.get(), Some(Open::Write(..)))
    }

    pub fn roll_back(&mut self) {
        if !self.is_borrowed {
            self.open.take();
        }
    }

    pub fn borrow(&mut self, transaction: WriteTx, durability: Durability) {
        (self.open, self.is_borrowed) = (Open::Write(transaction, durability).into(), true);
    }

    pub fn give_back(&mut self) -> Option<WriteTx> {
        self.is_borrowed = false;
        self.end().map(|(transaction, _)| transaction)
    }

    pub fn is_borrowed(&self) -> bool {
        self.is_borrowed
    }

    pub fn is_borrowed_for(&self, durability: Durability) -> bool {
        self.is_borrowed && matches!(self.open.get(), Some(Open::Write(_, own)) if *own == durability)
    }

    /// Ends it. If it is a write, the ledger gets it to commit.
    pub fn end(&mut self) -> Option<(WriteTx, Durability)> {
        match self.open.take()? {
            Open::Write(transaction, durability) => Some((transaction, durability)),
            Open::Read(_) => None,
        }
    }

    fn get(&self) -> Result<&Open> {
        if let Some(open) = self.open.get() {
            return Ok(open);
        }
        let opened = match self.access {
            Access::Read => Open::Read(self.snapshot()?),
            Access::Write => self.open_write(Durability::PowerCut)?,
        };
        Ok(self.open.get_or_init(|| opened))
    }

    fn open_write(&self, durability: Durability) -> Result<Open> {
        let store = &self.shared.store;
        let transaction = match self.thread {
            Thread::MayWait => {
                // Other tenants must not wait for a thread while this one waits for its own lock.
                self.turn.set(self.turn.take().filter(|_| store.has_one_lock()));
                store.write_with(self.scope.lock(&self.caller), durability)?
            }
            _ if durability == Durability::PowerCut && !self.may_wait_for_disk() => {
                return Err(Error::would_block());
            }
            Thread::AsyncWorker => store.try_write(durability).ok_or_else(Error::would_block)?,
        };
        Ok(Open::Write(transaction, durability))
    }
}
