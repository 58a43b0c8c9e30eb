//! Wakes the calls that wait for something in the store. One thread does that, however many calls
//! wait, and only while some do. PostgreSQL tells it what has changed, and SQLite has to be asked.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::base::error::{Error, Result};
use crate::store::{Awaited, Changes, Store};

const TICK: Duration = Duration::from_millis(30);
/// How often to look for what can happen without a write.
const RECHECK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Watcher(Arc<Shared>);

struct Shared {
    store: Store,
    /// Waiters that the thread has yet to take over. None while there is no thread.
    arrivals: Mutex<Option<Vec<Waiter>>>,
    waiting: AtomicUsize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Woken {
    Happened,
    TimeIsUp,
}

struct Waiter {
    awaited: Awaited,
    until: Instant,
    checked: Option<Instant>,
    wake: oneshot::Sender<Result<Woken>>,
}

impl Watcher {
    pub fn new(store: Store) -> Self {
        Self(Arc::new(Shared { store, arrivals: Mutex::default(), waiting: AtomicUsize::new(0) }))
    }

    /// About how many calls are waiting.
    pub fn waiting(&self) -> usize {
        self.0.waiting.load(Ordering::Relaxed)
    }

    pub async fn wait(&self, awaited: Awaited, until: Instant) -> Result<Woken> {
        let (wake, woken) = oneshot::channel();
        self.add(Waiter { awaited, until, checked: None, wake })?;
        woken.await.map_err(|_| Error::internal("the store's watcher has stopped"))?
    }

    fn add(&self, waiter: Waiter) -> Result<()> {
        let mut arrivals = self.0.arrivals.lock();
        if arrivals.is_none() {
            let shared = Arc::clone(&self.0);
            let thread = std::thread::Builder::new().name("watcher".to_owned());
            thread.spawn(move || shared.run()).map_err(Error::internal)?;
        }
        arrivals.get_or_insert_default().push(waiter);
        Ok(())
    }
}

impl Shared {
    fn run(&self) {
        let mut waiters = Vec::new();
        let mut changes = None;
        while self.take_arrivals(&mut waiters) {
            if let Err(error) = self.check(&mut changes, &mut waiters) {
                changes = None;
                waiters.drain(..).for_each(|waiter| drop(waiter.wake.send(Err(error.clone()))));
            }
            let calls =
                waiters.iter().filter(|waiter| !matches!(waiter.awaited, Awaited::SessionSignal { .. }));
            self.waiting.store(calls.count(), Ordering::Relaxed);
            std::thread::sleep(TICK);
        }
    }

    /// Says whether anybody still waits. If not, the next waiter starts a new thread.
    fn take_arrivals(&self, waiters: &mut Vec<Waiter>) -> bool {
        let mut arrivals = self.arrivals.lock();
        waiters.append(arrivals.get_or_insert_default());
        if waiters.is_empty() {
            *arrivals = None;
        }
        arrivals.is_some()
    }

    fn check(&self, changes: &mut Option<Changes>, waiters: &mut Vec<Waiter>) -> Result<()> {
        let changed = match changes {
            Some(changes) => changes.take()?,
            None => changes.insert(self.store.changes()?).take()?,
        };
        let now = Instant::now();
        let mut snapshot = None;
        let mut position = 0;
        while let Some(waiter) = waiters.get_mut(position) {
            let is_due = |checked| waiter.awaited.can_happen_without_a_write() && now - checked >= RECHECK;
            let looks = changed.may_include(&waiter.awaited) || waiter.checked.is_none_or(is_due);
            if looks {
                waiter.checked = Some(now);
                snapshot = Some(snapshot.map_or_else(|| self.store.read(), Ok)?);
            }
            let seen =
                snapshot.as_ref().filter(|_| looks).map(|snapshot| snapshot.has_happened(&waiter.awaited));
            let woken = match seen.transpose()? == Some(true) {
                true => Woken::Happened,
                false if waiter.until <= now || waiter.wake.is_closed() => Woken::TimeIsUp,
                false => {
                    position += 1;
                    continue;
                }
            };
            let _ = waiters.swap_remove(position).wake.send(Ok(woken));
        }
        Ok(())
    }
}
