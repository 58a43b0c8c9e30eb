//! Taking a call's steps. Each is tried where the call is, and moves to a handler thread only if it
//! turns out that it must wait.

use std::sync::Arc;

use parking_lot::Mutex;

use super::call::{Call, RunKind};
use super::ledger::Recorded;
use super::refusal::refuse;
use super::running::RunningCall;
use super::shared::Gate;
use super::stop::Stop;
use super::transaction::Thread;
use super::writing::WritingCall;
use crate::base::error::{Error, Result, Severity};
use crate::model::identity::{Caller, Party};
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
        mut step: impl FnMut(&mut WritingCall) -> Result<Recorded<T>, Stop> + Send + 'static,
    ) -> Result<T> {
        let until_current = move |call: &mut WritingCall| loop {
            match step(call).or_else(|stop| refuse(call, stop)) {
                Err(error) if error.severity() == Severity::Stale => {}
                recorded => return recorded,
            }
        };
        self.run(until_current).await?.wait().await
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
        self.gate.0.executor.on_handler_thread(&Party::of(self.caller.account()), on_thread).await?
    }

    /// A look at the call between two steps.
    pub fn peek<T>(&self, look: impl FnOnce(&RunningCall) -> T) -> T {
        look(&self.running.lock())
    }

    /// For after a wait, so that the next step is decided by the files as they are now.
    pub async fn await_rules(&self) -> Result<()> {
        self.gate.await_rules(&self.call.tool, self.kind).await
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
    call.turn = turn;
    let result = step(&mut call);
    call.state.roll_back();
    call.turn = None;
    result
}
