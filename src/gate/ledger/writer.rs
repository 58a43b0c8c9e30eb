//! Commits the audit records that have no transaction of their own, as many at once as are waiting.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use tokio::sync::oneshot;

use crate::base::error::{Error, Result};
use crate::store::{AuditRow, Durability, Store};

/// Bounds how long one group holds the write lock.
const LARGEST_GROUP: usize = 512;

pub struct AuditWriter {
    store: Store,
    /// The queue is no longer than the number of calls in flight, since each waits for its record.
    thread: OnceLock<Result<(Sender<Job>, JoinHandle<()>)>>,
    waiting: AtomicUsize,
}

struct Job {
    row: Arc<AuditRow>,
    durability: Durability,
    committed: oneshot::Sender<Result<i64>>,
}

impl AuditWriter {
    pub fn new(store: Store) -> Self {
        Self { store, thread: OnceLock::new(), waiting: AtomicUsize::new(0) }
    }

    pub fn waiting(&self) -> usize {
        self.waiting.load(Ordering::Relaxed)
    }

    /// Gives the record's sequence number once it is committed. A call that is `alone` in the
    /// gateway has nobody to share a commit with, so it saves two changes of thread and writes here.
    pub async fn write(&self, row: Arc<AuditRow>, durability: Durability, alone: bool) -> Result<i64> {
        if let Some(committed) = alone.then(|| self.store.try_commit_record(&row, durability)).flatten() {
            return committed;
        }
        let (queue, _) = self.thread.get_or_init(|| self.start()).as_ref().map_err(Clone::clone)?;
        let (committed, acknowledgement) = oneshot::channel();
        queue.send(Job { row, durability, committed }).map_err(|_| stopped())?;
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let acknowledged = acknowledgement.await;
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        acknowledged.map_err(|_| stopped())?
    }

    fn start(&self) -> Result<(Sender<Job>, JoinHandle<()>)> {
        let (queue, jobs) = channel();
        let store = self.store.clone();
        let thread = std::thread::Builder::new().name("audit".to_owned()).spawn(move || run(&store, &jobs));
        Ok((queue, thread.map_err(Error::internal)?))
    }
}

/// There is no timer: a group is whatever arrived while the one before it was being committed.
fn run(store: &Store, jobs: &Receiver<Job>) {
    while let Ok(first) = jobs.recv() {
        let group: Vec<Job> = std::iter::once(first).chain(jobs.try_iter()).take(LARGEST_GROUP).collect();
        let durability = group.iter().map(|job| job.durability).fold(Durability::Crash, Ord::max);
        let numbers =
            store.commit_records(&group.iter().map(|job| &*job.row).collect::<Vec<_>>(), durability);
        for (position, job) in group.into_iter().enumerate() {
            // Nobody is listening only if the whole process is ending.
            let _ =
                job.committed.send(numbers.as_ref().map(|numbers| numbers[position]).map_err(Clone::clone));
        }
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
            if thread.join().is_err() {
                tracing::error!("{}", stopped());
            }
        }
    }
}
