//! A call of a built-in tool, from end to end.

use std::time::{Duration, Instant};

use serde_json::json;

use super::audit::{Recording, Standing};
use super::call::Reply;
use super::ruling::{Approvable, Ruling};
use super::state::{Continuation, Handler, Step, WriteCx};
use super::watcher::Woken;
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::model::catalog::Action;
use crate::model::records::Time;
use crate::model::records::access::AccessRequest;
use crate::store::Awaited;

/// Well within the minute after which common clients give up on a silent call.
const BETWEEN_PROGRESS: Duration = Duration::from_secs(10);

/// What one transaction came to, and the record of it.
pub struct Committed<T> {
    pub result: Result<T>,
    pub recording: Recording,
}

impl<T> Committed<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Committed<U> {
        Committed { result: self.result.map(change), recording: self.recording }
    }
}

impl WriteCx {
    pub(super) async fn call_builtin(mut self, action: &'static Action, handler: Handler) -> Result<Reply> {
        let quick = self.runs_inline(action) && self.try_prepare_memory();
        let (mut cx, mut committed) =
            self.blocking(quick, move |cx| cx.decide_and_run(action, handler)).await?;
        loop {
            let Committed { result, recording } = committed?;
            cx.finish_recording(recording).await?;
            let wait = match result? {
                Step::Done(reply) => return Ok(reply),
                Step::Wait(wait) => wait,
            };
            let parked = Instant::now();
            let woken = cx.park(&wait.awaited, wait.deadline).await;
            cx.call.observe(|observation| observation.note_wait(parked));
            (cx, committed) = cx.blocking(false, |cx| cx.decide_and_resume(woken, wait.then)).await?;
        }
    }

    /// The handler parses, loads, decides and runs, all in one transaction.
    fn decide_and_run(&mut self, action: &Action, handler: Handler) -> Result<Committed<Step<Reply>>> {
        let ruling = self.check_served(action).and_then(|()| self.attempt_with_approvals(handler));
        self.conclude(ruling, standing)
    }

    fn decide_and_resume(
        &mut self,
        woken: Result<()>,
        then: Continuation<Reply>,
    ) -> Result<Committed<Step<Reply>>> {
        let ruling = woken.and_then(|()| self.decide_again()).and_then(|ruling| match ruling {
            Ruling::Allow(()) => then(self).map(|reply| Ruling::Allow(Step::Done(reply))),
            Ruling::Deny(denial) | Ruling::NeedsApproval(Approvable { denial, .. }) => {
                Ok(Ruling::Deny(denial))
            }
        });
        self.conclude(ruling, standing)
    }

    /// Commits an allowed call's changes, or a hold, with the audit record. Anything else is rolled
    /// back and recorded alone.
    pub(super) fn conclude<T>(
        &mut self,
        ruling: Result<Ruling<T>>,
        standing: fn(&T) -> Standing<'_>,
    ) -> Result<Committed<T>> {
        let committed = ruling.and_then(|ruling| match ruling {
            Ruling::Allow(allowed) => {
                Ok(Committed { recording: self.commit(standing(&allowed))?, result: Ok(allowed) })
            }
            Ruling::NeedsApproval(approvable) => {
                let held = self.hold(approvable)?;
                Ok(Committed { recording: self.commit(Standing::Failed(&held))?, result: Err(held) })
            }
            Ruling::Deny(denial) => self.conclude_failed(denial),
        });
        committed.or_else(|error| self.conclude_failed(error))
    }

    /// Takes back an allow that the call is not yet ready to use.
    pub(super) fn conclude_unrecorded<T>(&mut self, result: T) -> Committed<T> {
        self.roll_back();
        self.approval = None;
        self.memory.forget_attempt();
        Committed { result: Ok(result), recording: Recording::NotDue }
    }

    pub(super) fn conclude_failed<T>(&mut self, error: Error) -> Result<Committed<T>> {
        self.roll_back();
        Ok(Committed { recording: self.commit(Standing::Failed(&error))?, result: Err(error) })
    }

    /// Whether the call takes less time than handing it to another thread would: it reads one
    /// record from a local store, and cannot come to need the write lock for a hold.
    fn runs_inline(&self, action: &Action) -> bool {
        action.declaration.is_some_and(|declaration| declaration.runs_inline)
            && !self.gate.store().is_postgres()
            && self.rules.config.subject_backends.is_empty()
            && self.call.is_small()
            // The site's groups are in its own catalog.
&& self.called_action().is_some_and(|action| !self.rules.may_hold(&self.caller, action))
    }

    pub(super) fn check_served(&self, action: &Action) -> Result<()> {
        let is_switched_off =
            action.declaration.is_some_and(|it| it.needs_tenant_audit) && self.called_action().is_none();
        if is_switched_off || (self.presentation().is_mcp() && !action.is_tool()) {
            return Err(Error::no_such_tool(&action.name));
        }
        Ok(())
    }

    /// Waits with no thread and no connection, and tells the client meanwhile that it still does.
    async fn park(&mut self, awaited: &Awaited, deadline: Option<Time>) -> Result<()> {
        self.has_acted = true;
        let (call, watcher) = (&self.0.call, &self.0.gate.0.watcher);
        for round in 1.. {
            let left = deadline.map_or(Duration::MAX, |deadline| deadline.since(Time::now()));
            if let Some(progress) = &call.progress {
                progress.report(json::object(json!({"progress": round, "message": "Waiting."}), "a report")?);
            }
            let woken = watcher.wait(awaited.clone(), Instant::now() + left.min(BETWEEN_PROGRESS));
            match call.cancel.run_until_cancelled(woken).await.transpose()? {
                Some(Woken::TimeIsUp) if left > BETWEEN_PROGRESS => {}
                _ => break,
            }
        }
        self.0.gate.await_rules(&call.tool, self.0.run).await
    }

    /// Asks for the call's own action once more, under the rules and at the time of this moment.
    fn decide_again(&mut self) -> Result<Ruling<()>> {
        self.transaction()?;
        self.catch_up()?;
        let own = self.log.own().ok_or_else(|| Error::internal("the call was never decided"))?;
        let request = AccessRequest { now: self.now, history: self.history(), ..own.request.clone() };
        Ruling::of(self.decide(request)?.or_stop().map(drop))
    }
}

fn standing(step: &Step<Reply>) -> Standing<'_> {
    match step {
        Step::Done(reply) => Standing::Replied(reply),
        Step::Wait(_) => Standing::UnderWay,
    }
}
