//! A semaphore that serves its waiters in turn, tenant by tenant, so that a tenant with many
//! waiting calls delays another's call by one of them and not by all.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::LazyLock;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::base::error::{Error, Result};
use crate::model::identity::Party;

#[derive(Clone)]
pub struct Turns(Arc<Mutex<Queue>>);

/// One of the slots. Dropping it gives the slot to the next waiter.
pub struct Turn(Option<Turns>);

struct Queue {
    free: usize,
    /// The parties that have waiters, in the order in which they will be served.
    order: VecDeque<Party>,
    waiting: HashMap<Party, VecDeque<oneshot::Sender<Turn>>>,
}

/// For work in proportion to a large message. It gets half of the cores, so that small calls always find one free.
pub static LARGE_MESSAGES: LazyLock<Turns> =
    LazyLock::new(|| Turns::new(std::thread::available_parallelism().map_or(1, usize::from).div_ceil(2)));

impl Turns {
    pub fn new(slots: usize) -> Self {
        Self(Arc::new(Mutex::new(Queue { free: slots, order: VecDeque::new(), waiting: HashMap::new() })))
    }

    /// Whether anyone but the caller has a handle to it, or a turn.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub fn is_full(&self) -> bool {
        self.0.lock().free == 0
    }

    pub fn waiting(&self) -> usize {
        self.0.lock().waiting.values().flatten().filter(|waiter| !waiter.is_closed()).count()
    }

    /// A slot is free only while nobody waits, so this jumps no queue.
    pub fn try_take(&self) -> Option<Turn> {
        self.take_free(&mut self.0.lock())
    }

    pub async fn take(&self, party: &Party) -> Turn {
        loop {
            let (sender, receiver) = oneshot::channel();
            {
                let mut queue = self.0.lock();
                if let Some(turn) = self.take_free(&mut queue) {
                    return turn;
                }
                queue.push(party, sender);
            }
            if let Ok(turn) = receiver.await {
                return turn;
            }
        }
    }

    /// Waits for the party's turn, and does the work on a thread that may block.
    pub async fn on_a_thread<T: Send + 'static>(
        &self,
        party: &Party,
        work: impl FnOnce(Turn) -> T + Send + 'static,
    ) -> Result<T> {
        let turn = self.take(party).await;
        tokio::task::spawn_blocking(move || work(turn)).await.map_err(Error::internal)
    }

    fn take_free(&self, queue: &mut Queue) -> Option<Turn> {
        queue.free = queue.free.checked_sub(1)?;
        Some(Turn(Some(self.clone())))
    }
}

impl Queue {
    fn push(&mut self, party: &Party, waiter: oneshot::Sender<Turn>) {
        let waiters = self.waiting.entry(party.clone()).or_default();
        if waiters.is_empty() {
            self.order.push_back(party.clone());
        }
        // Callers that gave up would otherwise pile up behind a slot that is held for long.
        if waiters.len() == waiters.capacity() {
            waiters.retain(|waiter| !waiter.is_closed());
        }
        waiters.push_back(waiter);
    }

    fn pop(&mut self) -> Option<oneshot::Sender<Turn>> {
        let party = self.order.pop_front()?;
        let waiters = self.waiting.get_mut(&party)?;
        let first = waiters.pop_front();
        if waiters.is_empty() {
            self.waiting.remove(&party);
        } else {
            self.order.push_back(party);
        }
        first
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Some(turns) = self.0.take() else { return };
        loop {
            let mut queue = turns.0.lock();
            let Some(waiter) = queue.pop() else {
                queue.free += 1;
                return;
            };
            drop(queue);
            match waiter.send(Self(Some(turns.clone()))) {
                Ok(()) => return,
                Err(mut unwanted) => unwanted.0 = None,
            }
        }
    }
}

/// Blocks this thread until the future is ready. It needs no runtime, and may be used within one.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    // Within a task, tokio would otherwise ask the future to yield to a scheduler that is blocked.
    pollster::block_on(tokio::task::coop::unconstrained(future))
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn tenants_are_served_in_turn_and_a_waiter_that_left_is_passed_over() {
        let [busy, quiet] = ["busy", "quiet"].map(|tenant| Party::Tenant(tenant.parse().unwrap()));
        let turns = Turns::new(1);
        let mut held = turns.try_take();
        assert!(held.is_some() && turns.try_take().is_none());
        let mut waiters: Vec<_> = [&busy, &busy, &busy, &busy, &quiet]
            .into_iter()
            .map(|party| Box::pin(turns.take(party)))
            .enumerate()
            .collect();
        assert!(waiters.iter_mut().all(|(_, waiter)| waiter.now_or_never().is_none()));
        drop(waiters.remove(1));

        let mut served = Vec::new();
        while held.take().is_some() {
            waiters.retain_mut(|(number, waiter)| {
                let Some(turn) = waiter.now_or_never() else { return true };
                assert!(held.replace(turn).is_none());
                served.push(*number);
                false
            });
        }
        assert_eq!(served, [0, 4, 2, 3]);
        assert!(turns.try_take().is_some());
    }
}
