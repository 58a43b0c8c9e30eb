//! A held call that stays open for a person's answer.

use std::time::Instant;

use futures::future::OptionFuture;

use super::builtin::wait_for;
use super::running::RunningCall;
use super::steps::Steps;
use crate::base::error::Result;
use crate::model::catalog::client_action::ClientAction;
use crate::model::records::Time;
use crate::model::records::audit::AuditKind;
use crate::model::records::interaction::InteractionId;
use crate::store::Awaited;

/// What a hold's reports add to the progress. The upstream's own follow, and must be higher.
const PROGRESS_STEP: f64 = 1e-6;

/// True if the call was held and has been answered, and its client is still there to get a result.
pub async fn is_answered_in_time(steps: &Steps, arrived: Instant) -> Result<bool> {
    let Some((hold, deadline)) = steps.peek(|call| hold_to_wait_on(call, arrived)) else { return Ok(false) };
    let (call, awaited) = (&steps.call, Awaited::Answer(hold));
    let has_happened = tokio::select! {
        biased;
        Some(()) = OptionFuture::from(call.left.as_ref().map(|left| left.cancelled())) => false,
        waited = wait_for(steps, &awaited, Some(deadline), PROGRESS_STEP) => waited?,
    };
    if has_happened {
        steps.await_rules().await?;
    }
    Ok(has_happened
        && !call.cancel.is_cancelled()
        && !call.left.as_ref().is_some_and(|left| left.is_cancelled()))
}

/// A phase does not wait: its workflow pauses instead. A run waits for its connections itself.
fn hold_to_wait_on(call: &RunningCall, arrived: Instant) -> Option<(InteractionId, Time)> {
    let hold = call.state.trail.held.as_ref().filter(|_| call.caller().workflow_id.is_none())?;
    let is_hook = call.state.action()?.of_client().is_some_and(|it| it != ClientAction::Connect);
    let is_mcp =
        matches!(call.state.call.kind, AuditKind::McpTool | AuditKind::McpResource | AuditKind::McpPrompt);
    let left = call.rules().config.approvals.wait?.0.checked_sub(arrived.elapsed())?;
    (is_hook || is_mcp).then(|| (hold.clone(), Time::now().after(left)))
}
