//! Commits the audit records that have no transaction of their own, as many at once as are waiting.
//!
//! There is no timer. A call lets the others on its thread catch up, and then commits for all of them.
//! A group that must wait for the disk, the network or a lock goes to the writer's own thread.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::changes::Change;
use crate::base::error::{Error, Result};
use crate::store::{AuditRow, Durability, Store, WriteTx};

/// Bounds how long one group holds the write lock.
const LARGEST_GROUP: usize = 512;
/// How many groups in a row one call commits, before it leaves the rest to the thread.
const MOST_ROUNDS: usize = 2;

pub struct AuditWriter {
    store: Store,
    /// No more than the calls in flight, since each waits for its record.
    gathered: Mutex<Gathered>,
    thread: OnceLock<Result<(Sender<Job>, JoinHandle<()>)>>,
    waiting: AtomicUsize,
}

#[derive(Default)]
struct Gathered {
    jobs: Vec<Job>,
    /// A call is committing, and will see to these too.
    is_attended: bool,
}

pub enum Work {
    Record(Arc<AuditRow>),
    /// Decides a call within the group's transaction, so it sees the totals of the calls before it.
    /// It gives the transaction back, with any record and changes that it has come to.
    Step(Step),
}

type Step = Box<dyn FnOnce(WriteTx) -> (Option<WriteTx>, Option<Entry>) + Send>;
pub type Entry = (Arc<AuditRow>, Vec<Change>);

struct Job {
    work: Work,
    durability: Durability,
    committed: oneshot::Sender<Result<Option<i64>>>,
}

impl AuditWriter {
    pub fn new(store: Store) -> Self {
        Self { store, gathered: Mutex::default(), thread: OnceLock::new(), waiting: AtomicUsize::new(0) }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.load(Ordering::Relaxed)
    }

    /// Gives the record's sequence number once it is committed. A call that is `alone` in the
    /// gateway has nobody to wait for, and holds up nobody while it waits for the disk.
    pub async fn write(&self, work: Work, durability: Durability, alone: bool) -> Result<Option<i64>> {
        let (committed, acknowledgement) = oneshot::channel();
        self.gathered.lock().jobs.push(Job { work, durability, committed });
        self.waiting.fetch_add(1, Ordering::Relaxed);
        if !alone {
            tokio::task::yield_now().await;
        }
        if acknowledgement.is_empty() {
            self.commit_gathered(alone);
        }
        let acknowledged = acknowledgement.await;
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        acknowledged.map_err(|_| stopped())?
    }

    fn commit_gathered(&self, may_wait_for_disk: bool) {
        if std::mem::replace(&mut self.gathered.lock().is_attended, true) {
            return;
        }
        for round in 0.. {
            let mut gathered = self.gathered.lock();
            let jobs = std::mem::take(&mut gathered.jobs);
            gathered.is_attended = !jobs.is_empty();
            drop(gathered);
            let Some(durability) = jobs.iter().map(|job| job.durability).max() else { return };
            let is_quick = round < MOST_ROUNDS
                && jobs.len() <= LARGEST_GROUP
                && (durability == Durability::Crash || may_wait_for_disk);
            match is_quick.then(|| self.store.try_write(durability)).flatten() {
                Some(transaction) => commit(&self.store, jobs, Some(Ok(transaction))),
                None => self.hand_over(jobs),
            }
        }
    }

    /// A job that cannot be handed over is dropped, which its call hears.
    fn hand_over(&self, jobs: Vec<Job>) {
        let start = || {
            let ((queue, jobs), store) = (channel(), self.store.clone());
            let thread = std::thread::Builder::new().name("audit".to_owned()).stack_size(8 << 20);
            Ok((queue, thread.spawn(move || run(&store, &jobs)).map_err(Error::internal)?))
        };
        if let Ok((queue, _)) = self.thread.get_or_init(start) {
            jobs.into_iter().for_each(|job| drop(queue.send(job)));
        }
    }
}

/// A group is whatever arrived while the one before it was being committed.
fn run(store: &Store, jobs: &Receiver<Job>) {
    while let Ok(first) = jobs.recv() {
        let group: Vec<Job> = std::iter::once(first).chain(jobs.try_iter()).take(LARGEST_GROUP).collect();
        let durability = group.iter().map(|job| job.durability).fold(Durability::Crash, Ord::max);
        let has_steps = group.iter().any(|job| matches!(job.work, Work::Step(_)));
        commit(store, group, has_steps.then(|| store.write_for_all(durability)));
    }
}

/// Steps need a transaction. Records alone can do without, which saves PostgreSQL a round trip.
fn commit(store: &Store, jobs: Vec<Job>, transaction: Option<Result<WriteTx>>) {
    let durability = jobs.iter().map(|job| job.durability).fold(Durability::Crash, Ord::max);
    let (works, listeners): (Vec<_>, Vec<_>) = jobs.into_iter().map(|job| (job.work, job.committed)).unzip();
    let commit = || {
        let mut transaction = transaction.transpose()?;
        let rows =
            works.into_iter().map(|work| work.into_row(&mut transaction)).collect::<Result<Vec<_>>>()?;
        let written = Vec::from_iter(rows.iter().flatten().map(|row| &**row));
        let mut numbers = match transaction {
            Some(transaction) => store.commit_with(transaction, &written)?,
            None => store.commit_records(&written, durability)?,
        }
        .into_iter();
        Result::Ok(Vec::from_iter(rows.iter().map(|row| row.as_ref().and_then(|_| numbers.next()))))
    };
    let numbers = commit();
    for (position, listener) in listeners.into_iter().enumerate() {
        // Nobody is listening only if the whole process is ending.
        let _ = listener.send(numbers.as_ref().map(|numbers| numbers[position]).map_err(Clone::clone));
    }
}

impl Work {
    fn into_row(self, transaction: &mut Option<WriteTx>) -> Result<Option<Arc<AuditRow>>> {
        let lost = || Error::internal("a group has lost its transaction");
        let step = match self {
            Self::Record(row) => return Ok(Some(row)),
            Self::Step(step) => step,
        };
        let (given_back, entry) = step(transaction.take().ok_or_else(lost)?);
        let transaction = transaction.insert(given_back.ok_or_else(lost)?);
        let Some((row, changes)) = entry else { return Ok(None) };
        changes.iter().try_for_each(|change| change.apply(transaction)).map(|()| Some(row))
    }
}

fn stopped() -> Error {
    Error::internal("the audit trail's writer has stopped")
}

impl Drop for AuditWriter {
    /// Waits for the thread, so that the store's connections are closed before the process ends.
    fn drop(&mut self) {
        if let Some(Ok((queue, thread))) = self.thread.take() {
            drop(queue);
            if thread.thread().id() != std::thread::current().id() && thread.join().is_err() {
                tracing::error!("{}", stopped());
            }
        }
    }
}
