//! The workflow operations.

pub mod control;
mod gates;
mod read;
pub mod start;
mod view;

use crate::error::Result;
use crate::gate::{Cx, Lookup, Registry};
use crate::identity::WorkflowId;
use crate::records::workflow::Workflow;
use crate::runner::detach;
use crate::runner::progress::Progress;

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<start::Run>()?;
    registry.add::<start::RunMultiple>()?;
    registry.add::<start::Execute>()?;
    registry.add::<read::List>()?;
    registry.add::<read::Get>()?;
    registry.add::<read::Decisions>()?;
    registry.add::<read::Checkpoints>()?;
    registry.add::<control::Pause>()?;
    registry.add::<control::Resume>()?;
    registry.add::<control::Cancel>()?;
    registry.add::<gates::Approve>()?;
    registry.add::<gates::Reject>()
}

pub fn lookup(cx: &Cx<'_>, id: &WorkflowId) -> Result<Lookup<Workflow>> {
    Ok(Lookup::named("workflow", id, cx.store.workflow(cx.reach(), id)?))
}

/// Saves the workflow as a new runner's, and starts that runner.
fn go_on(cx: &mut Cx<'_>, mut progress: Progress<'_>) -> Result<Workflow> {
    let (gate, lease) = (cx.gate, progress.hand_over()?);
    let workflow = progress.save()?;
    cx.outside(|| detach::spawn(gate, &lease))?;
    Ok(workflow)
}
