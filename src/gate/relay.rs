//! A call of anything that an upstream offers, from end to end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::call::Reply;
use super::elicitation::{self, OwnClient};
use super::judge::Permit;
use super::ledger::{Ending, Recorded};
use super::running::RunningCall;
use super::spend::Spend;
use super::steps::Steps;
use super::stop::Stop;
use super::upstreams::{Cleared, Delivery, Outgoing, Reservation, UpstreamRequest};
use super::writing::WritingCall;
use super::{hiding, load};
use crate::base::error::{Error, ErrorCode, Result};
use crate::model::catalog::{Action, Offer, UpstreamTool};
use crate::model::records::Time;
use crate::model::records::access::AccessRequest;
use crate::policy::Rulebook;
use crate::store::Volume;

/// A commit that takes longer has waited for another writer, who may have blocked the caller.
const QUICK_COMMIT: Duration = Duration::from_millis(100);

pub async fn relay(steps: &Steps) -> Result<Reply> {
    let mut may_send_again = true;
    loop {
        // Wait. All the waiting comes first, and spends nothing.
        let (tool, reservation) = reserve(steps).await?;
        // Load, judge and commit. A call that is held or denied ends here.
        let reserved_for = Arc::clone(&tool);
        let Some(cleared) = steps.record_together(move |call| admit(call, &reserved_for)).await? else {
            continue;
        };
        if steps.run(is_outdated).await.unwrap_or(true) {
            refund_to_decide_again(steps).await?;
            continue;
        }
        // Act, and record.
        match send(steps, reservation, cleared).await {
            Delivery::SessionLost(_) if std::mem::take(&mut may_send_again) => {
                refund_to_decide_again(steps).await?
            }
            Delivery::SessionLost(error) | Delivery::NotSent(error) => return refund(steps, error).await,
            Delivery::Sent(result) => return settle(steps, tool, result).await,
        }
    }
}

/// None if the tool is no longer the one that a connection was reserved for.
fn admit(
    WritingCall(call): &mut WritingCall,
    reserved_for: &UpstreamTool,
) -> Result<Recorded<Option<Cleared>>, Stop> {
    let (permit, outgoing) = decide(call)?;
    if !outgoing.tool().is_same_as(reserved_for) {
        return Ok(Recorded::ready(None));
    }
    let spend = call.final_spend();
    let admitted = call.ledger.admit(&mut call.view.state, permit, &spend)?;
    Ok(admitted.map(|admission| Some(Cleared::new(admission, outgoing))))
}

/// Loads the situation, checks the arguments, and has the judge decide the call's paths, destinations
/// and items.
pub fn decide(call: &mut RunningCall) -> Result<(Permit, Outgoing), Stop> {
    // Paths are resolved on the disk, and many parts or large arguments take long to decide.
    let is_light = |(action, _): (&Action, _)| action.is_tool() && action.parts().next().is_none();
    if !(call.state.call.is_small() && upstream_tool(call.rules(), call.tool()).map_or(true, is_light)) {
        call.state.transaction.require_thread_that_may_wait()?;
    }
    let decided = call.start_over().and_then(|()| {
        let (outgoing, parts) = prepare(call)?;
        let permit = call.require(&parts)?;
        call.rules().check_can_filter(call.caller(), outgoing.tool())?;
        Ok((permit, outgoing))
    });
    decided.map_err(|stop| hiding::as_absent_if_not_offered(call.deny_if_never_allowed(stop), call))
}

fn prepare(call: &mut RunningCall) -> Result<(Outgoing, Vec<AccessRequest>), Stop> {
    let rules = Arc::clone(call.rules());
    let (action, tool) = upstream_tool(&rules, call.tool())?;
    let given = call.state.call.argument_object()?;
    let UpstreamRequest { arguments, input, paths } =
        call.gate.0.upstreams.request(&rules.catalog, tool, call.caller().account(), given)?;
    let arguments = Arc::new(arguments);
    call.state.arguments = Some(Arc::clone(&arguments));
    hiding::require_shown(call, tool, &arguments)?;

    let whole = call.state.situation.request(&action.name, action.scope_of(call.caller()), input)?;
    let parts =
        tool.requests(AccessRequest { direct: true, ..whole }, paths, || call.known_destinations())?;
    Ok((Outgoing::new(Arc::clone(tool), arguments, call.caller(), &call.state.call)?, parts))
}

/// Whether the rules have changed, or the caller was blocked, while the call waited for its record.
fn is_outdated(call: &mut WritingCall) -> Result<bool> {
    let was_slow = Time::now().since(call.now()) > QUICK_COMMIT;
    Ok(!Arc::ptr_eq(&call.gate.rules()?, call.rules())
        || (was_slow
            && load::restrictions(&call.gate, &call.state, &call.ledger)?.is_blocked
                != call.caller().is_blocked))
}

/// Gets a connection. If that means waiting, or starting a process, the call is decided first, so
/// that nothing is started for one that is denied or held.
async fn reserve(steps: &Steps) -> Result<(Arc<UpstreamTool>, Box<dyn Reservation>)> {
    let (upstreams, rules) = (&steps.gate.0.upstreams, steps.peek(|call| Arc::clone(call.rules())));
    if let Ok((_, tool)) = upstream_tool(&rules, &steps.call.tool)
        && let Some(reservation) = match tool.offer {
            Offer::Elicitation => Some(Box::new(OwnClient) as _),
            _ => upstreams.ready(tool, &steps.caller),
        }
    {
        return Ok((Arc::clone(tool), reservation));
    }
    let tool = steps.record(screen).await?;
    let asked = Instant::now();
    let reserved = steps.call.cancel.run_until_cancelled(upstreams.reserve(&tool, &steps.caller)).await;
    steps.call.observe(|observation| observation.note_wait(asked));
    let error = match steps.await_rules().await.and(reserved.unwrap_or_else(|| Err(Error::cancelled()))) {
        Ok(reservation) => return Ok((tool, reservation)),
        Err(error) => with_link_to_connect(&rules, with_cause_for_operator(steps, error)),
    };
    let fail = move |call: &mut WritingCall| {
        // A stale pin or a missing credential denies the call, whatever the policies said.
        call.state.trail.denied_outright = (error.code() == ErrorCode::Forbidden).then(Vec::new);
        Err(Stop::Failed(error.clone()))
    };
    steps.record(fail).await
}

/// Decides the call, and spends nothing on an allow.
fn screen(call: &mut WritingCall) -> Result<Recorded<Arc<UpstreamTool>>, Stop> {
    let (_, outgoing) = decide(call)?;
    call.state.situation.spend = Spend::default();
    call.state.roll_back();
    // A replica with a folder of its own would show the caller none of what the others keep.
    if outgoing.tool().upstream.uses_state_folder() {
        call.state.transaction.require_thread_that_may_wait()?;
        call.use_volume(Volume::State)?;
    }
    Ok(Recorded::ready(Arc::clone(outgoing.tool())))
}

async fn send(steps: &Steps, reservation: Box<dyn Reservation>, mut cleared: Cleared) -> Delivery {
    let (server, sent) = (cleared.tool().server.clone(), Instant::now());
    let delivery = match cleared.open_to_elicitations(&steps.call) {
        Some(elicitations) => {
            Box::pin(elicitation::attend(steps, &server, reservation.send(cleared), elicitations)).await
        }
        None => reservation.send(cleared).await,
    };
    steps.call.observe(|observation| observation.note_upstream(&server, sent));
    delivery
}

/// Records the outcome of a call that may have been sent. What it spent stays spent.
async fn settle(steps: &Steps, tool: Arc<UpstreamTool>, result: Result<Reply>) -> Result<Reply> {
    let shown = match result {
        result if tool.is_filtered() => Box::pin(super::filtering::filtered(steps, tool, result)).await,
        Ok(reply) => hiding::without_hidden(steps, tool, reply).await,
        failed => failed,
    };
    let reply = match shown {
        Ok(reply) => reply,
        Err(error) => return steps.fail(with_cause_for_operator(steps, error)).await,
    };
    let ending = Ending::Replied(reply.reported_failure.clone());
    let record = move |WritingCall(call): &mut WritingCall| {
        let spend = call.final_spend();
        Ok(call.ledger.spend(&mut call.view.state, &spend, &ending)?)
    };
    steps.record(record).await.map(|()| reply)
}

async fn refund(steps: &Steps, error: Error) -> Result<Reply> {
    let error = with_cause_for_operator(steps, error);
    let ending = Ending::Failed(error.clone());
    steps.record(move |WritingCall(call)| Ok(call.ledger.refund(&mut call.view.state, &ending)?)).await?;
    Err(error)
}

async fn refund_to_decide_again(steps: &Steps) -> Result<()> {
    steps.record(|WritingCall(call)| Ok(call.ledger.refund(&mut call.view.state, &Ending::UnderWay)?)).await
}

fn upstream_tool<'a>(rules: &'a Rulebook, name: &str) -> Result<(&'a Action, &'a Arc<UpstreamTool>)> {
    let found =
        rules.catalog.find(name).and_then(|action| Some((action, rules.catalog.upstream_tool(action)?)));
    found.ok_or_else(|| Error::no_such_tool(name))
}

fn with_link_to_connect(rules: &Rulebook, error: Error) -> Error {
    let is_for_a_person = |details: &&Value| {
        ["secret", "oauth"].iter().any(|kind| details["credential_needed"]["kind"] == *kind)
    };
    let Some((details, console)) = error.details().filter(is_for_a_person).zip(rules.config.console.as_ref())
    else {
        return error;
    };
    let (mut details, url) = (details.clone(), console.url.of_connections());
    let linked = Error::new(error.code(), format!("{error}. The page for that is {url}"));
    details["credential_needed"]["url"] = url.into();
    linked.with_details(details)
}

/// What a server printed, or where it is, is for the operator and the audit trail.
fn with_cause_for_operator(steps: &Steps, error: Error) -> Error {
    if steps.caller.is_operator() { error.with_cause_as_message() } else { error }
}
