//! Getting an audit record into the store, with the changes that go with it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::changes::Change;
use super::sealer::Sealer;
use super::writer::AuditWriter;
use super::writer::Work;
use crate::base::error::Error;
use crate::base::error::Result;
use crate::gate::transaction::{LockScope, SharedStore};
use crate::model::identity::Caller;
use crate::policy::Rulebook;
use crate::store::{AuditRow, Durability, Store, WriteTx};
use crate::system::telemetry::Observation;

/// What the ledgers of all of a gate's calls write through.
pub struct AuditLog {
    pub shared: Arc<SharedStore>,
    pub(super) writer: AuditWriter,
    pub(super) sealer: Sealer,
}

/// One call's audit record. It is written before the call acts, and again with its outcome.
pub struct Record {
    pub log: Arc<AuditLog>,
    pub observation: Option<Arc<Observation>>,
    pub written: Mutex<Option<Written>>,
}

#[derive(Clone)]
pub struct Written {
    pub seq: i64,
    /// The rules that it names, which the store has kept.
    pub rules: Arc<Rulebook>,
    pub is_final: bool,
}

/// A version of the record, and all that must commit with it.
pub struct Posting {
    pub row: Arc<AuditRow>,
    pub changes: Vec<Change>,
    pub rules: Arc<Rulebook>,
    pub caller: Arc<Caller>,
    pub scope: LockScope,
}

/// What to do when the store cannot be written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IfUnwritable {
    Fail,
    /// The call has acted, and its caller must not be told otherwise.
    WriteLater,
}

/// A result that nobody gets before its audit record is in the store.
#[must_use]
pub struct Recorded<T> {
    result: Result<T>,
    /// A record with no changes waits for a commit that it can share with others.
    queued: Option<Queued>,
}

struct Queued {
    record: Arc<Record>,
    posting: Posting,
    durability: Durability,
    if_unwritable: IfUnwritable,
}

impl AuditLog {
    pub fn new(shared: Arc<SharedStore>) -> Self {
        let store = &shared.store;
        Self { writer: AuditWriter::new(store.clone()), sealer: Sealer::new(store.clone()), shared }
    }

    /// How many records wait for their commit.
    pub fn waiting(&self) -> usize {
        self.writer.waiting()
    }

    /// Seals now whatever is waiting.
    pub fn flush(&self) {
        self.sealer.flush();
    }

    pub(super) async fn write(&self, row: Arc<AuditRow>, durability: Durability) -> Result<i64> {
        let seq = self.writer.write(Work::Record(row), durability, self.shared.has_one_call()).await?;
        seq.ok_or_else(|| Error::internal("the record got no number"))
    }

    /// Takes a step within a transaction that other calls share, and waits for their commit.
    pub async fn in_group<T: Send + 'static>(
        &self,
        durability: Durability,
        step: impl FnOnce(WriteTx) -> (Option<WriteTx>, Result<Recorded<T>>) + Send + 'static,
    ) -> Result<T> {
        let (taken, outcome) = oneshot::channel();
        let work = Work::Step(Box::new(move |transaction| {
            let (transaction, mut recorded) = step(transaction);
            let posting =
                recorded.iter_mut().flat_map(|it| &mut it.queued).next().map(|queued| &mut queued.posting);
            let entry =
                posting.map(|posting| (Arc::clone(&posting.row), std::mem::take(&mut posting.changes)));
            // The call is waiting for this.
            let _ = taken.send(recorded);
            (transaction, entry)
        }));
        let seq = self.writer.write(work, durability, false).await?;
        let Recorded { result, queued } = outcome.await.map_err(Error::internal)??;
        queued.zip(seq).inspect(|(queued, seq)| queued.record.note_committed(*seq, &queued.posting));
        result
    }
}

impl Posting {
    /// A read that only adds to a counter does not wait for the disk. One that turns out to do more must.
    pub fn must_reach_the_disk(&self) -> bool {
        self.changes.iter().any(|change| !matches!(change, Change::Charge { .. }))
    }

    pub fn commit(&self, store: &Store, transaction: WriteTx) -> Result<i64> {
        self.changes.iter().try_for_each(|change| change.apply(&transaction))?;
        store.commit_with_record(transaction, &self.row)
    }
}

impl Record {
    pub fn note_committed(&self, seq: i64, posting: &Posting) {
        self.observation.iter().for_each(|observation| observation.note_record(seq));
        let (rules, is_final) = (Arc::clone(&posting.rules), posting.row.is_final());
        *self.written.lock() = Some(Written { seq, rules, is_final });
        // Even a record that is not final may have been committed with others that are.
        self.log.sealer.wake();
    }

    /// The record stays `unknown` until then.
    pub fn write_later(&self, posting: Posting, why: &impl std::fmt::Display) {
        tracing::warn!("a call's outcome will be recorded once the store can be written: {why}");
        self.written.lock().iter_mut().for_each(|written| written.is_final = true);
        self.log.sealer.retry(Box::new(move |store| {
            posting.commit(store, store.write(posting.scope.lock(&posting.caller))?).map(drop)
        }));
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if let Some(Written { seq, is_final: false, .. }) = self.written.get_mut() {
            self.log.sealer.give_up_on(*seq);
        }
    }
}

impl Recorded<()> {
    pub(super) fn queued(
        record: Arc<Record>,
        posting: Posting,
        durability: Durability,
        if_unwritable: IfUnwritable,
    ) -> Self {
        Self { result: Ok(()), queued: Some(Queued { record, posting, durability, if_unwritable }) }
    }

    pub fn giving<T>(self, result: Result<T>) -> Recorded<T> {
        Recorded { result, queued: self.queued }
    }
}

impl<T> Recorded<T> {
    /// For a step whose record is committed already, or is not due yet.
    pub fn ready(value: T) -> Self {
        Self { result: Ok(value), queued: None }
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Recorded<U> {
        Recorded { result: self.result.map(change), queued: self.queued }
    }

    pub async fn wait(self) -> Result<T> {
        if let Some(Queued { record, posting, durability, if_unwritable }) = self.queued {
            match (record.log.write(Arc::clone(&posting.row), durability).await, if_unwritable) {
                (Ok(seq), _) => record.note_committed(seq, &posting),
                (Err(error), IfUnwritable::WriteLater) => record.write_later(posting, &error),
                (Err(error), IfUnwritable::Fail) => return Err(error),
            }
        }
        self.result
    }
}
