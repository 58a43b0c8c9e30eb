//! Approving and rejecting a manual phase.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::view::{COLUMNS, View};
use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Lookup, Operation, ReadOnlyCall, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::identity::WorkflowId;
use crate::model::records::run::DecisionKind;
use crate::model::records::subject::SubjectStatus;
use crate::model::records::workflow::{PhaseStatus, Workflow, WorkflowStatus};
use crate::model::records::{Body, PhaseId};
use crate::ops::runner::owner;
use crate::ops::runner::progress::{Ending, Progress};

pub struct Approve;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApproveInput {
    /// The workflow's id.
    workflow_id: WorkflowId,
    /// The manual phase that it waits at.
    phase_id: PhaseId,
    /// A note for the record and for later phases.
    feedback: Option<Body>,
}

impl Operation for Approve {
    const DECLARATION: Declaration = Declaration::new(
        "animus.workflow.phase.approve",
        "Approve the manual phase that one of your workflows waits at, so that it goes on.",
    )
    .further(&[super::MAY_MOVE_SUBJECT])
    .open_world()
    .aliases(&[("phase", "phase_id"), ("note", "feedback")])
    .flags(&[("id", "workflow_id")])
    .columns(COLUMNS);
    type Context = WritingCall;
    type Input = ApproveInput;
    type Output = Option<View>;
    type Target = Workflow;

    fn locate(cx: &mut ReadOnlyCall, input: &ApproveInput) -> Result<Lookup<Workflow>> {
        super::lookup(cx, &input.workflow_id)
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Option<View>> {
        let (input, target) = call.into_parts();
        let mut progress = at_gate(cx, target, &input.phase_id)?;
        progress.end_phase(
            Ending::completed(input.feedback.as_deref().unwrap_or_default().to_owned()),
            DecisionKind::Approve,
        )?;
        let approved = progress.workflow;
        let approved = super::start_runner(cx, approved)?;
        View::if_visible(cx, approved)
    }
}

pub struct Reject;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RejectInput {
    /// The workflow's id.
    workflow_id: WorkflowId,
    /// The manual phase that it waits at.
    phase_id: PhaseId,
    /// Why it is rejected.
    reason: Body,
}

impl Operation for Reject {
    const DECLARATION: Declaration = Declaration::new(
        "animus.workflow.phase.reject",
        "Reject the manual phase that one of your workflows waits at, which fails the workflow.",
    )
    .further(&[super::MOVES_SUBJECT.fixed(&[("status", "blocked")])])
    .destructive()
    .aliases(&[("phase", "phase_id"), ("note", "reason"), ("feedback", "reason")])
    .flags(&[("id", "workflow_id")])
    .columns(COLUMNS);
    type Context = WritingCall;
    type Input = RejectInput;
    type Output = Option<View>;
    type Target = Workflow;

    fn locate(cx: &mut ReadOnlyCall, input: &RejectInput) -> Result<Lookup<Workflow>> {
        super::lookup(cx, &input.workflow_id)
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Option<View>> {
        let (input, target) = call.into_parts();
        let mut progress = at_gate(cx, target, &input.phase_id)?;
        progress.end_phase(
            Ending::failed(PhaseStatus::Failed, format!("it was rejected: {}", input.reason)),
            DecisionKind::Reject,
        )?;
        progress.conclude(WorkflowStatus::Failed)?;
        let mut rejected = progress.save()?;
        super::decide_subject_status(cx, &mut rejected, SubjectStatus::Blocked)?;
        cx.commit_then_act(|gate| owner::move_subject(gate, &rejected, SubjectStatus::Blocked))?;
        View::if_visible(cx, rejected)
    }
}

fn at_gate<'a>(cx: &'a WritingCall, workflow: Workflow, id: &PhaseId) -> Result<Progress<'a>> {
    match workflow.phase(id)?.status {
        PhaseStatus::Waiting => super::progress(cx, workflow),
        status => Err(Error::conflict(format!("phase `{id}` is {status}, not waiting for approval"))),
    }
}
