//! Ending a call that does not run: it is recorded as denied or failed, or is put before a person.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::ledger::Recorded;
use super::running::RunningCall;
use super::spend::Holds;
use super::stop::{Approvable, Stop};
use super::storage;
use super::writing::pause_input;
use crate::base::error::{Error, ErrorCode, Result, Severity};
use crate::model::catalog::further::WORKFLOW_PAUSE;
use crate::model::config::people::ConsoleUrl;
use crate::model::identity::UserId;
use crate::model::records::audit::AuditKind;
use crate::model::records::interaction::HoldState;
use crate::model::records::interaction::{ANSWER_STANDS, Consent, Content, Interaction};
use crate::policy::Approvers;
use crate::store::Durability;

/// How long a hold waits for its answer outside a workflow.
const HOLD_WAITS: Duration = Duration::from_secs(24 * 60 * 60);

/// Rolls back whatever the call has not committed, and records why it stopped. It fails, with
/// nothing recorded, only if the step is to be taken again or the store cannot be written.
pub fn refuse<T>(call: &mut RunningCall, stop: Stop) -> Result<Recorded<T>> {
    call.view.state.roll_back();
    let error = match stop {
        Stop::Failed(error) | Stop::Denied(error) => error,
        Stop::NeedsApproval(approvable) => match hold(call, *approvable) {
            Ok(held) => return Ok(held),
            Err(error) => {
                call.view.state.trail.held = None;
                error
            }
        },
    };
    match error.severity() {
        Severity::WouldBlock => Err(error),
        Severity::Stale if call.ledger.spent().is_none() => Err(error),
        // The store has failed under a call that got as far as acting.
        Severity::Fatal if call.ledger.spent().is_some() && error.code() == ErrorCode::Unavailable => {
            fail(call, error.followed_by("The call may have taken effect."))
        }
        _ => fail(call, error),
    }
}

fn fail<T>(call: &mut RunningCall, error: Error) -> Result<Recorded<T>> {
    Ok(call.ledger.fail(&mut call.view.state, &error)?.giving(Err(error)))
}

/// Puts the call before the people who could approve it, unless it is before them already or one of
/// them has only just denied it.
fn hold<T>(call: &mut RunningCall, approvable: Approvable) -> Result<Recorded<T>> {
    let responders = match &approvable.approvers {
        // A runner cannot retry, so what it may not do is only refused.
        _ if call.state.call.kind == AuditKind::Runner => return fail(call, approvable.denial),
        Approvers::Nobody | Approvers::OnlyStanding => return fail(call, approvable.denial),
        Approvers::Operator => Vec::new(),
        Approvers::Users(users) => users.clone(),
    };
    let answers = call.state.situation.answers.as_ref();
    let holds =
        Arc::clone(&answers.ok_or_else(|| Error::internal("the call's holds were not loaded"))?.holds);
    let is_recent = |denied: &&Interaction| {
        denied.suspends || denied.answered_at.is_some_and(|time| call.now() < time.after(ANSWER_STANDS))
    };
    if let Some(denied) = holds.refusal(call.now()).filter(is_recent) {
        let next = format!("A person refused it. {}", denied.message().unwrap_or_default());
        let error = error_about(call, &approvable.denial, denied, &next);
        return fail(call, error);
    }
    if let Some(used) = used_by_another_call(call)? {
        let next = "An identical call has used the approval, and has run. This one has not.";
        let error = error_about(call, &approvable.denial, &used, next);
        return fail(call, error);
    }
    let hold = match holds.waiting() {
        Some(waiting) => waiting.clone(),
        None => {
            let hold = new_hold(call, &approvable, responders, &holds)?;
            call.view.state.transaction.take_write_lock(Durability::PowerCut)?;
            match storage::require_room_for(&call.state, &hold) {
                Err(full) if !full.is_fatal() => {
                    return fail(
                        call,
                        approvable.denial.followed_by(&format!("The call cannot be held: {full}.")),
                    );
                }
                room => room.map(|()| hold)?,
            }
        }
    };
    call.view.state.trail.held = Some(hold.id.clone());
    let error = error_about(call, &approvable.denial, &hold, &what_to_do_next(call, &hold, &holds));
    if holds.waiting().is_some() {
        return fail(call, error);
    }
    Ok(call.ledger.hold(&mut call.view.state, hold, holds, &error)?.giving(Err(error)))
}

fn used_by_another_call(call: &RunningCall) -> Result<Option<Interaction>> {
    let Some(id) = &call.state.waited_on else { return Ok(None) };
    Ok(call.store()?.interaction(call.reach(), id)?.filter(|hold| hold.state == Some(HoldState::Used)))
}

fn new_hold(
    call: &mut RunningCall,
    approvable: &Approvable,
    responders: Vec<UserId>,
    earlier: &Holds,
) -> Result<Interaction> {
    let just_made =
        call.store()?.last_made(&earlier.fingerprint)?.filter(|time| call.now() < time.after(ANSWER_STANDS));
    let suspends = may_suspend_workflow(call)?;
    let (caller, now) = (call.caller(), call.now());
    let via = caller.via().clone();
    let content = Content::HeldCall {
        tool: call.tool().parse()?,
        arguments: call.state.arguments.as_deref().cloned().unwrap_or_default(),
        chain: via.chain,
        origin: via.origin,
        grant_scope: via.grant_scope,
        conversation: caller.conversation.clone(),
        policies: approvable.policies.clone(),
        history: call.state.situation.conversation.clone().map(Box::new),
        reasons: approvable.reasons.clone(),
        unknown_destinations: approvable.unknown_destinations.clone(),
        choices: Some(approvable.choices.clone()),
        just_made,
    };
    Ok(Interaction {
        suspends,
        eligible_responder_user_ids: responders,
        expires_at: (!suspends).then(|| now.after(HOLD_WAITS)),
        ..Interaction::new(caller, content, now)
    })
}

/// A phase that may not pause its workflow is held all the same.
fn may_suspend_workflow(call: &mut RunningCall) -> Result<bool> {
    let Some(workflow) = call.suspendable(call.caller().workflow_id.as_ref())? else { return Ok(false) };
    let state = &mut call.view.state;
    let pause =
        state.situation.uncounted_request(WORKFLOW_PAUSE, workflow.resource(), pause_input(&workflow))?;
    let verdict = state.situation.rules.decide(&state.situation.caller, &pause)?;
    // The trail still ends with the denial, which is what the audit record is about.
    let denial = state.trail.decided.pop();
    state.trail.note(pause, &verdict);
    state.trail.decided.extend(denial);
    Ok(verdict.allowed)
}

/// The agent may not have been told what a person wrote with an earlier answer.
fn what_to_do_next(call: &RunningCall, hold: &Interaction, holds: &Holds) -> String {
    let mut next = String::new();
    if let Some((earlier, message)) = holds.last_answered().and_then(|it| Some((it, it.message()?))) {
        let answer = if earlier.consent() == Some(Consent::Deny) { "denied" } else { "allowed" };
        next = format!("A person {answer} the same call before, and wrote: {message:?}. ");
    }
    next +=
        &format!("The call is held as {}: make the same call again once a person has approved it.", hold.id);
    next + &match link_to(call, hold) {
        Some(link) => format!(" It has not run. Tell them that they can approve it at {link}"),
        None if call.caller().account().is_some_and(|account| account.tenant_id().is_none()) => {
            " It has not run. Tell them that they can approve it with `animus console`.".to_owned()
        }
        None => " It has not run.".to_owned(),
    }
}

/// To the site's console, or to one that the caller's account has open on this machine.
fn link_to(call: &RunningCall, hold: &Interaction) -> Option<String> {
    let hosted = call.rules().config.console.as_ref().map(|console| console.url.clone());
    let url = hosted.or_else(|| ConsoleUrl::on_this_machine(call.project(), call.caller().account()))?;
    Some(url.of_interaction(&hold.id))
}

fn error_about(call: &RunningCall, denial: &Error, hold: &Interaction, next: &str) -> Error {
    let mut details = denial.details().cloned().unwrap_or_else(|| json!({}));
    details["interaction_id"] = json!(hold.id);
    if let Some(link) = link_to(call, hold) {
        details["approval_url"] = link.into();
    }
    Error::new(ErrorCode::Forbidden, format!("{denial} {next}").trim_end())
        .with_details(details)
        .because(format!("{} {next}", denial.cause()).trim_end())
}
