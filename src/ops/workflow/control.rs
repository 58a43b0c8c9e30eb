//! Pausing, resuming and cancelling workflows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use super::read::IdInput;
use super::view::{COLUMNS, View};
use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Lookup, Operation, ReadOnlyCall, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::identity::WorkflowId;
use crate::model::records::interaction::InteractionStatus;
use crate::model::records::run::DecisionKind;
use crate::model::records::subject::SubjectStatus;
use crate::model::records::workflow::{PhaseStatus, Workflow, WorkflowStatus};
use crate::ops::runner::progress::Ending;
use crate::ops::runner::turns;
use crate::ops::runner::{folders, owner};
use crate::system::process::leftovers;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConfirmedInput {
    /// The workflow's id.
    pub id: WorkflowId,
    /// The workflow's id again, to confirm.
    pub confirm: Option<String>,
    /// Only say what would happen.
    #[serde(default)]
    pub dry_run: bool,
}

/// The workflow after the change, or for a dry run as it is.
#[derive(Serialize, JsonSchema)]
pub struct Changed {
    #[serde(flatten)]
    workflow: Option<View>,
    dry_run: bool,
    /// For a dry run, what would happen.
    #[serde(skip_serializing_if = "Option::is_none")]
    preview: Option<&'static str>,
}

pub struct Pause;

impl Operation for Pause {
    const DECLARATION: Declaration =
        Declaration::new("animus.workflow.pause", "Pause one of your workflows when its running phase ends.")
            .idempotent()
            .positional(&["id"])
            .columns(COLUMNS);
    type Context = WritingCall;
    type Input = ConfirmedInput;
    type Output = Changed;
    type Target = Workflow;

    fn locate(cx: &mut ReadOnlyCall, input: &ConfirmedInput) -> Result<Lookup<Workflow>> {
        super::lookup(cx, &input.id)
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Changed> {
        let (input, target) = call.into_parts();
        confirmed(cx, &input, target, "It would pause when its running phase ends.", |cx, workflow| {
            let mut progress = super::progress(cx, workflow)?;
            if !std::mem::replace(&mut progress.workflow.pause_requested, true) {
                progress.decide(DecisionKind::Pause, None)?;
            }
            progress.save()
        })
    }
}

pub struct Cancel;

impl Operation for Cancel {
    const DECLARATION: Declaration = Declaration::new(
        "animus.workflow.cancel",
        "Cancel one of your workflows: end its running phase and remove its work folder.",
    )
    .further(&[super::MOVES_SUBJECT.fixed(&[("status", "cancelled")])])
    .destructive()
    .idempotent()
    .positional(&["id"])
    .columns(COLUMNS);
    type Context = WritingCall;
    type Input = ConfirmedInput;
    type Output = Changed;
    type Target = Workflow;

    fn locate(cx: &mut ReadOnlyCall, input: &ConfirmedInput) -> Result<Lookup<Workflow>> {
        super::lookup(cx, &input.id)
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Changed> {
        let (input, target) = call.into_parts();
        confirmed(
            cx,
            &input,
            target,
            "Its running phase would be ended and its work folder removed.",
            |cx, before| {
                let mut progress = super::progress(cx, before.clone())?;
                match before.current_phase().map(|phase| phase.status) {
                    Some(PhaseStatus::Running | PhaseStatus::Waiting) => {
                        progress.end_phase(
                            Ending::failed(PhaseStatus::Cancelled, "the workflow was cancelled"),
                            DecisionKind::Cancel,
                        )?;
                    }
                    _ => progress.decide(DecisionKind::Cancel, None)?,
                }
                progress.conclude(WorkflowStatus::Cancelled)?;
                let mut cancelled = progress.save()?;
                super::decide_subject_status(cx, &mut cancelled, SubjectStatus::Cancelled)?;
                cx.commit_then_act(|gate| {
                    let moved = owner::move_subject(gate, &cancelled, SubjectStatus::Cancelled);
                    leftovers::end_phase(&before);
                    folders::tear_down(gate.project(), &cancelled.id)
                        .and(moved)
                        .and(turns::start_waiting(gate, &[]))
                })?;
                Ok(cancelled)
            },
        )
    }
}

pub struct Resume;

impl Operation for Resume {
    const DECLARATION: Declaration = Declaration::new(
        "animus.workflow.resume",
        "Resume one of your paused workflows, as whoever started it.",
    )
    .further(&[super::MAY_MOVE_SUBJECT])
    .open_world()
    .positional(&["id"])
    .columns(COLUMNS);
    type Context = WritingCall;
    type Input = IdInput;
    type Output = Option<View>;
    type Target = Workflow;

    fn locate(cx: &mut ReadOnlyCall, input: &IdInput) -> Result<Lookup<Workflow>> {
        super::lookup(cx, &input.id)
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Option<View>> {
        let target = call.into_target();
        if target.status != WorkflowStatus::Paused && !target.pause_requested {
            return Err(Error::conflict(format!("the workflow is {}, not paused", target.status)));
        }
        if target.is_at_gate() {
            return Err(Error::conflict(
                "the workflow waits at a manual phase; approve or reject that phase",
            ));
        }
        let asked = cx.store()?.interactions_of(&target.id)?;
        if asked.iter().any(|asked| asked.status == InteractionStatus::Pending && asked.belongs_to(&target)) {
            return Err(Error::conflict("the workflow waits for the answer to an interaction; answer it"));
        }
        let progress = super::progress(cx, Workflow { pause_requested: false, ..target })?;
        progress.decide(DecisionKind::Resume, None)?;
        let resumed = if progress.workflow.status.is_active() {
            // The pause has not taken effect and is only withdrawn. An ad-hoc agent was stopped by it.
            let running = progress.save()?;
            match leftovers::check_is_here(&running) {
                Err(elsewhere) if *running.workflow_ref == *Workflow::AD_HOC => Err(elsewhere),
                Err(_) => Ok(running),
                Ok(()) => cx
                    .commit_then_act(|_| leftovers::signal(&running, rustix::process::Signal::CONT))
                    .map(|()| running),
            }
        } else {
            let paused = progress.workflow;
            super::start_runner(cx, paused)
        }?;
        View::if_visible(cx, resumed)
    }
}

fn confirmed(
    cx: &mut WritingCall,
    input: &ConfirmedInput,
    workflow: Workflow,
    preview: &'static str,
    change: impl FnOnce(&mut WritingCall, Workflow) -> Result<Workflow>,
) -> Result<Changed> {
    if !input.dry_run && input.confirm.as_deref() != Some(&input.id) {
        return Err(Error::invalid(format!(
            "CONFIRMATION_REQUIRED: call again with `confirm` set to {}, or preview with `dry_run`",
            input.id
        )));
    }
    if workflow.status.is_over() {
        return Err(Error::conflict(format!("the workflow is already {}", workflow.status)));
    }
    let workflow = if input.dry_run { workflow } else { change(cx, workflow)? };
    Ok(Changed {
        workflow: View::if_visible(cx, workflow)?,
        dry_run: input.dry_run,
        preview: input.dry_run.then_some(preview),
    })
}
