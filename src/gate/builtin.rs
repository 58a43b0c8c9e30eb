//! A call of a built-in tool, from end to end.

use std::time::{Duration, Instant};

use serde_json::json;

use super::call::Reply;
use super::ledger::{Ending, Recorded};
use super::operation::{Step, Wait};
use super::steps::Steps;
use super::stop::Stop;
use super::watcher::Woken;
use super::writing::WritingCall;
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::model::catalog::Action;
use crate::model::records::Time;
use crate::store::Awaited;

/// Well within the minute after which common clients give up on a silent call.
const BETWEEN_PROGRESS: Duration = Duration::from_secs(10);

/// Takes a call from its raw arguments, through its decision, to its reply.
pub type Handler = fn(&mut WritingCall) -> Result<Step<Reply>, Stop>;

pub async fn call_builtin(steps: &Steps, action: &'static Action, handler: Handler) -> Result<Reply> {
    // Load, judge, run and record, all in one transaction.
    let mut step = steps
        .record(move |call| {
            let step = decide_and_run(call, action, handler)?;
            commit(call, step)
        })
        .await?;
    loop {
        let Wait { awaited, deadline, then } = match step {
            Step::Done(reply) => return Ok(reply),
            Step::Wait(wait) => wait,
        };
        let (woken, mut then) = (wait_for(steps, &awaited, deadline, 1.0).await, Some(then));
        step = steps
            .record(move |call| {
                woken.clone().and_then(|_| call.decide_again())?;
                let then = then.take().ok_or_else(|| Error::internal("a call went on twice"))?;
                let reply = then(call)?;
                commit(call, Step::Done(reply))
            })
            .await?;
    }
}

/// The handler parses its input, locates its record, asks the judge and runs.
pub fn decide_and_run(
    call: &mut WritingCall,
    action: &Action,
    handler: Handler,
) -> Result<Step<Reply>, Stop> {
    let is_switched_off =
        action.declaration.is_some_and(|it| it.needs.is_some()) && call.state.action().is_none();
    if is_switched_off || (call.presentation().is_mcp() && !action.is_tool()) {
        return Err(Error::no_such_tool(&action.name).into());
    }
    if !(action.declaration.is_some_and(|it| it.reads_one_record) && call.state.call.is_small()) {
        call.state.transaction.require_thread_that_may_wait()?;
    }
    call.start_over().and_then(|()| handler(call)).map_err(|stop| call.deny_if_never_allowed(stop))
}

/// The handler's changes commit with the call's record and with all that it spends.
fn commit(WritingCall(call): &mut WritingCall, step: Step<Reply>) -> Result<Recorded<Step<Reply>>, Stop> {
    let ending = match &step {
        Step::Done(reply) => Ending::Replied(reply.reported_failure.clone()),
        Step::Wait(_) => Ending::UnderWay,
    };
    let spend = call.final_spend();
    Ok(call.ledger.spend(&mut call.view.state, &spend, &ending)?.giving(Ok(step)))
}

/// Waits with no thread and no connection, and tells the client meanwhile that it still does.
/// Says whether it happened.
pub async fn wait_for(steps: &Steps, awaited: &Awaited, deadline: Option<Time>, step: f64) -> Result<bool> {
    let mut has_happened = false;
    let (call, watcher, began) = (&steps.call, &steps.gate.0.audit.shared.watcher, Instant::now());
    for round in 1.. {
        let left = deadline.map_or(Duration::MAX, |deadline| deadline.since(Time::now()));
        if let Some(progress) = &call.progress {
            progress.report(json::object(
                json!({"progress": f64::from(round) * step, "message": "Waiting."}),
                "a report",
            )?);
        }
        let woken = watcher.wait(awaited.clone(), Instant::now() + left.min(BETWEEN_PROGRESS));
        match call.cancel.run_until_cancelled(woken).await.transpose()? {
            Some(Woken::TimeIsUp) if left > BETWEEN_PROGRESS => {}
            woken => {
                has_happened = woken == Some(Woken::Happened);
                break;
            }
        }
    }
    call.observe(|observation| observation.note_wait(began));
    Ok(has_happened)
}
