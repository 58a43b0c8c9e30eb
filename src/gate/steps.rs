//! Taking a call's steps. Each is tried where the call is, and moves to a handler thread only if it
//! turns out that it must wait.

use std::sync::Arc;

use parking_lot::Mutex;

use super::application;
use super::call::{Call, RunKind};
use super::ledger::Recorded;
use super::load;
use super::refusal::refuse;
use super::running::RunningCall;
use super::shared::Gate;
use super::stop::Stop;
use super::transaction::Thread;
use super::writing::WritingCall;
use crate::base::error::{Error, Result, Severity};
use crate::model::identity::{Caller, Party};
use crate::system::turns::LARGE_MESSAGES;
use crate::system::turns::Turn;

/// A call as its pipeline has it. No transaction is open between two steps.
pub struct Steps {
    pub gate: Gate,
    pub caller: Arc<Caller>,
    pub call: Arc<Call>,
    kind: RunKind,
    running: Arc<Mutex<WritingCall>>,
}

impl Steps {
    pub fn new(running: RunningCall) -> Self {
        Self {
            gate: running.gate.share(),
            caller: Arc::clone(&running.state.situation.caller),
            call: Arc::clone(&running.state.call),
            kind: running.state.kind,
            running: Arc::new(Mutex::new(WritingCall(running))),
        }
    }

    /// Takes a step that ends in an audit record, and waits until that is committed. If the step
    /// stops, the call is recorded as held, denied or failed. A stale step is taken again.
    pub async fn record<T: Send + 'static>(
        &self,
        step: impl FnMut(&mut WritingCall) -> Result<Recorded<T>, Stop> + Send + 'static,
    ) -> Result<T> {
        self.run(until_current(step)).await?.wait().await
    }

    /// As [`Self::record`], for a step that changes nothing itself. Counted calls must be decided one
    /// at a time, and where the store has one lock they then share one commit.
    pub async fn record_together<T: Send + 'static>(
        &self,
        step: impl FnMut(&mut WritingCall) -> Result<Recorded<T>, Stop> + Clone + Send + 'static,
    ) -> Result<T> {
        let audit = &self.gate.0.audit;
        let is_shared =
            self.kind == RunKind::Task && audit.shared.store.has_one_lock() && !audit.shared.has_one_call();
        if let Some(durability) =
            is_shared.then(|| self.peek(|call| load::lock_needed(&call.state, &call.ledger))).flatten()
        {
            let (running, mut step) = (Arc::clone(&self.running), until_current(step.clone()));
            let borrowing = move |transaction| {
                running.lock().state.transaction.borrow(transaction, durability);
                let recorded = take(&running, Thread::AsyncWorker, None, &mut step);
                (running.lock().state.transaction.give_back(), recorded)
            };
            match audit.in_group(durability, borrowing).await {
                Err(error) if error.severity() == Severity::WouldBlock => {}
                result => return result,
            }
        }
        self.record(step).await
    }

    /// Records the error as the call's outcome, and gives it back.
    pub async fn fail<T: Send + 'static>(&self, error: Error) -> Result<T> {
        self.record(move |_| Err(Stop::Failed(error.clone()))).await
    }

    /// A step may be begun twice, so it must change nothing before it fails with [`Error::would_block`].
    pub async fn run<T: Send + 'static>(
        &self,
        mut step: impl FnMut(&mut WritingCall) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let here = if self.kind == RunKind::Task { Thread::AsyncWorker } else { Thread::MayWait };
        match take(&self.running, here, None, &mut step) {
            Err(error) if error.severity() == Severity::WouldBlock => {}
            result => return result,
        }
        let running = Arc::clone(&self.running);
        let on_thread = move |turn| take(&running, Thread::MayWait, Some(turn), &mut step);
        let threads =
            if self.call.is_small() { &self.gate.0.executor.handler_threads } else { &*LARGE_MESSAGES };
        threads.on_a_thread(&Party::of(self.caller.account()), on_thread).await?
    }

    /// A look at the call between two steps.
    pub fn peek<T>(&self, look: impl FnOnce(&RunningCall) -> T) -> T {
        look(&self.running.lock())
    }

    /// For after a wait, so that the next step is decided by the files as they are now.
    pub async fn await_rules(&self) -> Result<()> {
        self.gate.await_rules(&self.call.tool, self.kind).await?;
        self.await_facts().await
    }

    /// Waits for the facts that the call may need, with no thread.
    pub async fn await_facts(&self) -> Result<()> {
        if self.kind != RunKind::Task || self.peek(|call| call.rules().config.facts.is_none()) {
            return Ok(());
        }
        self.run(|WritingCall(call)| application::load_tenant_rules(&call.view.gate, &mut call.view.state))
            .await?;
        if let Some((config, account)) =
            self.peek(|call| application::facts_to_ask_for(call.rules(), call.caller(), call.tool()))
        {
            self.gate.0.upstreams.fetch_facts(&config, &account).await;
        }
        Ok(())
    }
}

fn until_current<T>(
    mut step: impl FnMut(&mut WritingCall) -> Result<Recorded<T>, Stop>,
) -> impl FnMut(&mut WritingCall) -> Result<Recorded<T>> {
    move |call| loop {
        match step(call).or_else(|stop| refuse(call, stop)) {
            Err(error) if error.severity() == Severity::Stale => {}
            recorded => return recorded,
        }
    }
}

fn take<T>(
    running: &Mutex<WritingCall>,
    thread: Thread,
    turn: Option<Turn>,
    step: &mut impl FnMut(&mut WritingCall) -> Result<T>,
) -> Result<T> {
    let mut call = running.lock();
    call.state.transaction.thread = thread;
    call.state.transaction.turn.set(turn);
    let result = step(&mut call);
    call.state.roll_back();
    call.state.transaction.turn.set(None);
    result
}
