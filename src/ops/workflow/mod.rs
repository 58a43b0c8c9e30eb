//! The workflow operations.

pub mod control;
mod gates;
mod read;
pub mod start;
mod view;

use serde_json::json;

use super::runner::turns;
use crate::base::error::Result;
use crate::gate::{Consequence, Lookup, ReadOnlyCall, Registry, WritingCall};
use crate::model::catalog::further::{Further, IfDenied, On, When};
use crate::model::identity::{StoredCaller, WorkflowId};
use crate::model::records::run::DecisionKind;
use crate::model::records::subject::SubjectStatus;
use crate::model::records::workflow::Workflow;
use crate::ops::runner::progress::Progress;
use crate::store::Volume;

const SUBJECT_STATUS: &str = "animus.subject.status";

/// What [`decide_subject_status`] decides, for a control that ends a workflow.
const MOVES_SUBJECT: Further = Further::new(SUBJECT_STATUS, On::SubjectBehind)
    .when(When::Stored("another identity started the workflow"))
    .if_denied(IfDenied::SubjectStays);

/// What [`start_runner`] decides.
const MAY_MOVE_SUBJECT: Further =
    MOVES_SUBJECT.when(When::Stored("another identity started the workflow, which now begins or ends"));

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

pub fn lookup(cx: &ReadOnlyCall, id: &WorkflowId) -> Result<Lookup<Workflow>> {
    Ok(Lookup::named("workflow", id, cx.store()?.workflow(cx.reach(), id)?))
}

fn progress(cx: &WritingCall, workflow: Workflow) -> Result<Progress<'_>> {
    Ok(Progress::new(cx.store()?, workflow, cx.caller().account()))
}

/// Saves the workflow as a new runner's, and starts that runner.
fn start_runner(cx: &mut WritingCall, mut workflow: Workflow) -> Result<Workflow> {
    cx.use_volume(Volume::State)?;
    if let Some(status) = workflow.imminent_subject_status() {
        decide_subject_status(cx, &mut workflow, status)?;
    }
    let mut progress = progress(cx, workflow)?;
    progress.hand_over()?;
    let workflow = progress.save()?;
    cx.commit_then_act(|gate| turns::start_waiting(gate, std::slice::from_ref(&workflow.id)))?;
    Ok(workflow)
}

/// A workflow's subject is moved as the workflow's stored identity. A move that this call causes at
/// once must be allowed to this caller too, or else the subject stays as it is.
fn decide_subject_status(cx: &mut WritingCall, workflow: &mut Workflow, status: SubjectStatus) -> Result<()> {
    workflow.withheld_status = None;
    let Some(id) =
        workflow.subject_id.as_ref().filter(|_| StoredCaller::of(cx.caller()) != workflow.identity)
    else {
        return Ok(());
    };
    let facts = cx.store()?.last_known_subject(workflow.owner().as_ref(), id)?;
    let input = json!({"kind": facts.kind, "id": id, "status": status});
    if let Consequence::Denied(denial) =
        cx.authorize_consequence(SUBJECT_STATUS, facts.resource(id), input)?
    {
        workflow.withheld_status = Some(status);
        let note = format!("the subject was not set to {status}: {denial}");
        progress(cx, workflow.clone())?.decide(DecisionKind::Refused, Some(note))?;
    }
    Ok(())
}
