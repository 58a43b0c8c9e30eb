//! Ad-hoc agent runs. Each is a workflow of one agent phase, and is decided as one too.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::json;
use crate::base::newtypes::closed_set;
use crate::gate::{
    Authorized, Operation, ReadOnlyCall, Registry, RunningCall, Stop, Whole, WritingCall, perform,
};
use crate::model::catalog::further::{Further, On, SUBJECT_GET, WORKFLOW_GET, When};
use crate::model::catalog::{Declaration, Gap};
use crate::model::identity::{AgentName, WorkflowId};
use crate::model::records::Body;
use crate::model::records::RunId;
use crate::model::records::plan::Plan;
use crate::model::records::run::PhaseOutput;
use crate::model::records::workflow::{PhaseStatus, Workflow, WorkflowStatus};
use crate::ops::roster;
use crate::ops::workflow::{self, control, start};
use crate::system::process::leftovers;

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Run>()?;
    registry.add::<Status>()?;
    registry.add::<Control>()
}

const WORKFLOW_REF: &str = Workflow::AD_HOC;

const RUN_IS_VISIBLE: Further = Further::visible(WORKFLOW_GET, On::Named("id"));
const SUBJECT_IS_VISIBLE: Further = Further::visible(SUBJECT_GET, On::SubjectBehindNamed("id"));

closed_set! {
    pub AgentControl { Pause = "pause", Resume = "resume", Terminate = "terminate" }
}

#[derive(Serialize, JsonSchema)]
pub struct AgentRun {
    /// The id of the run, which is also that of its workflow.
    id: WorkflowId,
    agent: Option<AgentName>,
    status: WorkflowStatus,
    /// For the output tools, once the agent has started.
    run_id: Option<RunId>,
    result: Option<PhaseOutput>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunInput {
    /// The agent profile to run.
    agent: AgentName,
    /// What to tell it.
    prompt: Body,
}

pub struct Run;

impl Operation for Run {
    const DECLARATION: Declaration =
        Declaration::new("animus.agent.run", "Run an agent once with a prompt, and return at once.")
            .further(&[
                Further::new(start::Run::DECLARATION.name, On::Other("the new workflow"))
                    .fixed(&[("workflow_ref", WORKFLOW_REF)]),
                Further::visible(WORKFLOW_GET, On::Other("the new workflow")),
            ])
            .gap(Gap::AgentRuntime)
            .open_world()
            .positional(&["agent"]);
    type Context = WritingCall;
    type Input = RunInput;
    type Output = AgentRun;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<AgentRun, Stop> {
        let input = call.into_input();
        let phase = roster::config(cx)?.merged.agent_phase(&input.agent, Some(input.prompt.to_string()))?;
        let plan = Plan { description: None, input: None, phases: vec![phase] };
        let title = format!("Ad-hoc run of {}", input.agent);
        let workflow = Workflow::new(cx.caller(), WORKFLOW_REF.parse()?, title.parse()?, &plan, cx.now())?;
        let as_run = json::typed(serde_json::json!({"title": title, "workflow_ref": WORKFLOW_REF}))?;
        let draft = start::Draft { workflow, plan };
        cx.authorize_also::<start::Run>(&as_run, &draft)?;
        let id = start::begin::<Self>(cx, &input, draft)?.0.id;
        Ok(describe(cx, &id)?)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StatusInput {
    /// The id that `animus.agent.run` gave.
    id: WorkflowId,
}

pub struct Status;

impl Operation for Status {
    const DECLARATION: Declaration =
        Declaration::new("animus.agent.status", "Show an ad-hoc agent run, with its result once it has one.")
            .further(&[RUN_IS_VISIBLE, SUBJECT_IS_VISIBLE])
            .gap(Gap::AgentRuntime)
            .positional(&["id"]);
    type Context = RunningCall;
    type Input = StatusInput;
    type Output = AgentRun;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<AgentRun> {
        let input = call.into_input();
        describe(cx, &input.id)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ControlInput {
    /// The id that `animus.agent.run` gave.
    id: WorkflowId,
    /// `pause` stops the agent's processes where they are. Its time limit keeps running.
    action: AgentControl,
}

pub struct Control;

impl Operation for Control {
    const DECLARATION: Declaration =
        Declaration::new("animus.agent.control", "Pause, resume or terminate an ad-hoc agent run.")
            .further(&[
                RUN_IS_VISIBLE,
                SUBJECT_IS_VISIBLE,
                Further::new(control::Pause::DECLARATION.name, On::Named("id"))
                    .when(When::Is("action", "pause")),
                Further::new(control::Resume::DECLARATION.name, On::Named("id"))
                    .when(When::Is("action", "resume")),
                Further::new(control::Cancel::DECLARATION.name, On::Named("id"))
                    .when(When::Is("action", "terminate")),
            ])
            .gap(Gap::AgentRuntime)
            .open_world()
            .positional(&["id"]);
    type Context = WritingCall;
    type Input = ControlInput;
    type Output = AgentRun;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<AgentRun, Stop> {
        let input = call.into_input();
        let run = find(cx, &input.id)?;
        let confirmed =
            control::ConfirmedInput { id: run.id.clone(), confirm: Some(run.id.to_string()), dry_run: false };
        match input.action {
            AgentControl::Pause
                if run.processes.is_none()
                    && run.phases.iter().any(|phase| phase.status == PhaseStatus::Running) =>
            {
                return Err(Error::conflict("the agent is just starting; try again").into());
            }
            AgentControl::Pause => {
                leftovers::check_is_here(&run)?;
                perform::<control::Pause>(cx, confirmed)?;
                cx.commit_then_act(|_| leftovers::signal(&run, rustix::process::Signal::STOP))?;
            }
            AgentControl::Resume => drop(perform::<control::Resume>(cx, control::IdInput { id: run.id })?),
            AgentControl::Terminate => drop(perform::<control::Cancel>(cx, confirmed)?),
        }
        Ok(describe(cx, &input.id)?)
    }
}

fn find(cx: &mut ReadOnlyCall, id: &WorkflowId) -> Result<Workflow> {
    let lookup = workflow::lookup(cx, id)?;
    let workflow = cx.require_visible(lookup)?;
    if *workflow.workflow_ref != *WORKFLOW_REF {
        return Err(Error::invalid(format!("{id} is a workflow, not an ad-hoc run; use the workflow tools")));
    }
    Ok(workflow)
}

fn describe(cx: &mut ReadOnlyCall, id: &WorkflowId) -> Result<AgentRun> {
    let mut run = find(cx, id)?;
    let (agent, run_id) = run.phases.pop().map_or((None, None), |phase| (phase.agent_id, phase.run_id));
    let status = if run.pause_requested { WorkflowStatus::Paused } else { run.status };
    Ok(AgentRun { result: cx.store()?.phase_outputs(id)?.pop(), id: run.id, agent, status, run_id })
}
