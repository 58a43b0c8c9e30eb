//! Reading what a workflow's phases produced. The owner is found, and decided on, first.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{page, workflow};
use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Lookup, Operation, ReadOnlyCall, Registry, RunningCall};
use crate::model::catalog::Declaration;
use crate::model::identity::WorkflowId;
use crate::model::records::run::{Event, EventKind, PhaseOutput};
use crate::model::records::workflow::Workflow;
use crate::model::records::{PhaseId, RunId};

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Transcript>()?;
    registry.add::<PhaseOutputs>()
}

struct Transcript;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TranscriptInput {
    /// The run to read.
    run_id: Option<RunId>,
    /// Instead of a run: the workflow whose latest run to read.
    workflow_id: Option<WorkflowId>,
    /// With `workflow_id`: the phase whose latest run to read.
    phase_id: Option<PhaseId>,
    /// Only events after this `seq`. Over MCP an answer has at most 2 MiB of them.
    #[serde(default)]
    after: u32,
    /// The most events to return.
    limit: Option<u32>,
}

impl Operation for Transcript {
    const DECLARATION: Declaration =
        Declaration::new("animus.output.run", "Read the transcript of one run of a phase of your workflow.")
            .commands(&["output read"])
            .flags(&[("phase", "phase_id")]);
    type Context = RunningCall;
    type Input = TranscriptInput;
    type Output = Vec<Event>;
    type Target = Workflow;

    fn locate(cx: &mut ReadOnlyCall, input: &TranscriptInput) -> Result<Lookup<Workflow>> {
        match (&input.run_id, &input.workflow_id) {
            (Some(run), named) => workflow_of(cx, run, named.as_ref()),
            (None, Some(id)) => workflow::lookup(cx, id),
            (None, None) => Err(Error::invalid("give a `run_id` or a `workflow_id`")),
        }
    }

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Vec<Event>> {
        let (input, target) = call.into_parts();
        check_phase(&target, input.phase_id.as_ref())?;
        let latest = cx.store()?.checkpoints(&target.id)?.into_iter().rfind(|checkpoint| {
            input.run_id.as_ref().is_none_or(|run| checkpoint.run_id == *run)
                && input.phase_id.as_ref().is_none_or(|phase| checkpoint.phase_id == *phase)
        });
        match (latest, &input.run_id) {
            (Some(checkpoint), _) => events(cx, &checkpoint.run_id, input.after, input.limit),
            (None, Some(run)) => Err(Error::not_found("run", run)),
            (None, None) => Ok(Vec::new()),
        }
    }

    fn text(events: &Vec<Event>) -> Option<String> {
        Some(as_text(events))
    }
}

/// A program gets a whole transcript, which has a limit of its own. An MCP client gets a page, and
/// goes on with `after`.
fn events(cx: &ReadOnlyCall, run: &RunId, after: u32, limit: Option<u32>) -> Result<Vec<Event>> {
    let mut room = cx.presentation().is_paged().then(|| page::Room::new(cx));
    cx.store()?
        .events_while(run, after, limit, |event| room.as_mut().map_or(Ok(true), |room| room.takes(event)))
}

/// A run is reached only through its own workflow, whatever other id is named with it.
pub fn workflow_of(cx: &ReadOnlyCall, run: &RunId, named: Option<&WorkflowId>) -> Result<Lookup<Workflow>> {
    let checkpoint =
        cx.store()?.checkpoint(run)?.filter(|found| named.is_none_or(|id| found.workflow_id == *id));
    let owner =
        checkpoint.map(|checkpoint| cx.store()?.workflow(cx.reach(), &checkpoint.workflow_id)).transpose()?;
    Ok(Lookup::named("run", run, owner.flatten()))
}

/// A transcript as the terminal would have shown it.
pub fn as_text(events: &[Event]) -> String {
    events.iter().fold(String::new(), |text, event| match event.kind {
        EventKind::Stdout | EventKind::Stderr => text + &event.text,
        kind => {
            let gap = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
            format!("{text}{gap}[{kind}] {}\n", event.text)
        }
    })
}

struct PhaseOutputs;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct OutputsInput {
    /// The workflow's id.
    workflow_id: WorkflowId,
    /// Only this phase's outputs.
    phase_id: Option<PhaseId>,
}

#[derive(Serialize, JsonSchema)]
struct Outputs {
    workflow_id: WorkflowId,
    phase_id: Option<PhaseId>,
    outputs: Vec<PhaseOutput>,
}

impl Operation for PhaseOutputs {
    const DECLARATION: Declaration = Declaration::new(
        "animus.output.phase-outputs",
        "Read what the finished phases of one of your workflows produced.",
    )
    .flags(&[("phase", "phase_id")])
    .columns(&["phase_id", "status", "output", "failure_reason"]);
    type Context = RunningCall;
    type Input = OutputsInput;
    type Output = Outputs;
    type Target = Workflow;

    fn locate(cx: &mut ReadOnlyCall, input: &OutputsInput) -> Result<Lookup<Workflow>> {
        workflow::lookup(cx, &input.workflow_id)
    }

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Outputs> {
        let (input, target) = call.into_parts();
        check_phase(&target, input.phase_id.as_ref())?;
        let mut outputs = cx.store()?.phase_outputs(&target.id)?;
        outputs.retain(|output| input.phase_id.as_ref().is_none_or(|phase| output.phase_id == *phase));
        Ok(Outputs { workflow_id: target.id, phase_id: input.phase_id, outputs })
    }
}

fn check_phase(workflow: &Workflow, id: Option<&PhaseId>) -> Result<()> {
    id.map_or(Ok(()), |id| workflow.phase(id).map(drop))
}
