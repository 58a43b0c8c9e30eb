//! Seals the audit records that this process writes: soon after each, and before the process ends.
//! It also writes the outcomes that the store could not take when their calls ended.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use crate::base::error::Result;
use crate::store::Store;

/// How long records gather. Sealing many at once costs far less for each.
const DELAY: Duration = Duration::from_millis(250);

pub type Retry = Box<dyn Fn(&Store) -> Result<()> + Send>;

pub struct Sealer {
    work: Arc<Work>,
    /// None if it could not be started. Records are then sealed at the end, or by another process.
    thread: OnceLock<Option<(Sender<()>, JoinHandle<()>)>>,
}

struct Work {
    store: Store,
    /// Whether a record has been written since the last round began.
    due: AtomicBool,
    /// Whether the last round failed. It is held during a round, so that one runs at a time.
    failed: Mutex<bool>,
    /// Records whose calls ended without writing an outcome.
    abandoned: Mutex<Vec<i64>>,
    /// No more than the calls that were under way when the store failed: it admits no others meanwhile.
    retries: Mutex<Vec<Retry>>,
    has_retries: AtomicBool,
}

impl Sealer {
    pub fn new(store: Store) -> Self {
        let work = Work {
            store,
            due: AtomicBool::new(false),
            failed: Mutex::default(),
            abandoned: Mutex::default(),
            retries: Mutex::default(),
            has_retries: AtomicBool::new(false),
        };
        Self { work: Arc::new(work), thread: OnceLock::new() }
    }

    /// A final record has been committed.
    pub fn wake(&self) {
        if !self.work.due.swap(true, Ordering::SeqCst)
            && let Some((alarm, _)) = self.thread.get_or_init(|| self.start())
        {
            // If the thread has gone, the last round does its work.
            let _ = alarm.send(());
        }
    }

    /// This record will get no outcome, so it is final as `unknown`.
    pub fn give_up_on(&self, seq: i64) {
        self.work.abandoned.lock().push(seq);
        self.wake();
    }

    /// Tries the write in each round, until it succeeds.
    pub fn retry(&self, write: Retry) {
        let mut retries = self.work.retries.lock();
        retries.push(write);
        self.work.has_retries.store(true, Ordering::SeqCst);
        self.wake();
    }

    pub fn has_retries(&self) -> bool {
        self.work.has_retries.load(Ordering::SeqCst)
    }

    pub fn retry_now(&self) -> Result<()> {
        self.work.retry()
    }

    /// Seals now whatever is waiting.
    pub fn flush(&self) {
        self.work.round();
    }

    fn start(&self) -> Option<(Sender<()>, JoinHandle<()>)> {
        let (alarm, alarms) = channel();
        let work = Arc::clone(&self.work);
        let thread = std::thread::Builder::new().name("sealer".to_owned()).spawn(move || work.run(&alarms));
        thread
            .inspect_err(|error| tracing::warn!("the audit trail's sealer did not start: {error}"))
            .ok()
            .map(|thread| (alarm, thread))
    }
}

impl Work {
    /// It sleeps for as long as nothing is written.
    fn run(&self, alarms: &Receiver<()>) {
        let is_woken = || self.has_retries.load(Ordering::SeqCst) || alarms.recv().is_ok();
        while is_woken() && alarms.recv_timeout(DELAY) != Err(RecvTimeoutError::Disconnected) {
            self.round();
        }
    }

    fn round(&self) {
        let mut failed = self.failed.lock();
        if self.due.swap(false, Ordering::SeqCst) || *failed {
            let sealed = self
                .retry()
                .and_then(|()| self.close_abandoned())
                .and_then(|()| self.store.seal_audit())
                .and_then(|()| self.store.fold_long_log());
            if let (Err(error), false) = (&sealed, *failed) {
                tracing::warn!("audit records were left unsealed: {error}");
            }
            *failed = sealed.is_err();
        }
    }

    fn retry(&self) -> Result<()> {
        let mut retries = self.retries.lock();
        while let Some(write) = retries.last() {
            write(&self.store)?;
            retries.pop();
        }
        self.has_retries.store(false, Ordering::SeqCst);
        Ok(())
    }

    fn close_abandoned(&self) -> Result<()> {
        let abandoned = std::mem::take(&mut *self.abandoned.lock());
        if abandoned.is_empty() {
            return Ok(());
        }
        self.store.close_audit_records(&abandoned).inspect_err(|_| self.abandoned.lock().extend(&abandoned))
    }
}

impl Drop for Sealer {
    fn drop(&mut self) {
        let thread = self.thread.take().flatten().map(|(_alarm, thread)| thread);
        self.flush();
        if thread.is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the audit trail's sealer failed");
        }
    }
}
