//! Starts the workflows that wait, as far as the limits allow, tenant by tenant.

use std::time::Duration;

use super::detach;
use crate::base::error::Result;
use crate::gate::Gate;
use crate::model::config::limits::SiteLimits;
use crate::model::identity::WorkflowId;
use crate::store::{Lock, Volume, WorkflowTurn};

const BETWEEN_LOOKS: Duration = Duration::from_secs(2);

/// It fails only if a runner did not start for one of `own`. Another's reads as paused.
pub fn start_waiting(gate: &Gate, own: &[WorkflowId]) -> Result<()> {
    let store = gate.store();
    if !store.read()?.any_workflow_waits()? || store.check_volume(Volume::State).is_err() {
        return Ok(());
    }
    let limits = gate.rules().map(|rules| rules.config.limits).unwrap_or_default();
    let leases = store.change(Lock::WorkflowTurns, |store| {
        let (mut turns, mut leases) = (store.workflow_turns()?, Vec::new());
        while let Some(turn) = next(&turns, &limits).and_then(|place| turns.get_mut(place)) {
            turn.is_waiting = false;
            if store.begin_turn(&turn.id)? {
                leases.push(store.grant_lease(&turn.id)?);
            }
        }
        Ok(leases)
    })?;
    let started =
        leases.iter().map(|lease| (own.iter().any(|id| **id == lease.name), detach::spawn(gate, lease)));
    Vec::from_iter(started).into_iter().filter(|(is_own, _)| *is_own).try_for_each(|(_, started)| started)
}

/// For a server: fills the places of runners that were killed.
pub async fn keep_starting(gate: Gate) {
    loop {
        tokio::time::sleep(BETWEEN_LOOKS).await;
        let gate = gate.share();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || start_waiting(&gate, &[])).await {
            tracing::debug!("waiting workflows were not started: {error}");
        }
    }
}

/// The oldest of the tenant that runs the fewest. A child first takes the place of its waiting parent.
fn next(turns: &[WorkflowTurn], limits: &SiteLimits) -> Option<usize> {
    let started = Vec::from_iter(turns.iter().filter(|turn| !turn.is_waiting));
    let is_parent_of = |parent: &WorkflowTurn, child: &WorkflowTurn| {
        child.parent.as_deref() == Some(&*parent.id) && child.owner == parent.owner
    };
    let running = started.iter().filter(|turn| !started.iter().any(|child| is_parent_of(turn, child)));
    let running = Vec::from_iter(running);
    let sharing = |turn: &WorkflowTurn, key: fn(&WorkflowTurn) -> &str| {
        running.iter().filter(|other| key(other) == key(turn)).count()
    };
    let has_room = |turn: &WorkflowTurn| {
        running.len() < limits.workflows.get() as usize
            && (turn.owner.is_empty()
                || (sharing(turn, |turn| &turn.owner) < limits.workflows_per_account.get() as usize
                    && sharing(turn, tenant) < limits.workflows_per_tenant.get() as usize))
    };
    let waiting = || turns.iter().enumerate().filter(|(_, turn)| turn.is_waiting);
    let child = waiting().find(|(_, turn)| running.iter().any(|parent| is_parent_of(parent, turn)));
    let in_turn =
        || waiting().filter(|(_, turn)| has_room(turn)).min_by_key(|(_, turn)| sharing(turn, tenant));
    child.or_else(in_turn).map(|(place, _)| place)
}

/// An account without one counts alone.
fn tenant(turn: &WorkflowTurn) -> &str {
    turn.owner.split('/').next().filter(|tenant| !tenant.is_empty()).unwrap_or(&turn.owner)
}
