//! Starting workflows.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::view::{COLUMNS, View};
use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::base::limits;
use crate::gate::{
    Authorized, Lookup, Operation, ReadOnlyCall, Record, RunningCall, Scope, Step, Stop, WritingCall,
};
use crate::model::catalog::Declaration;
use crate::model::catalog::further::{Further, On, SUBJECT_GET};
use crate::model::identity::Caller;
use crate::model::identity::WorkflowId;
use crate::model::records::access::{Resource, ResourceType};
use crate::model::records::plan::Plan;
use crate::model::records::subject::{Subject, SubjectId};
use crate::model::records::workflow::{Workflow, WorkflowRef};
use crate::model::records::{Body, Title};
use crate::ops::batch::{self, Items, OnError, Report};
use crate::ops::runner::turns;
use crate::ops::{roster, subject};
use crate::store::{Awaited, Volume};

/// `execute` takes the arguments of `run`, and one more.
macro_rules! run_input {
    ($name:ident { $($more:tt)* }) => {
        #[derive(Clone, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            /// The subject to work on. Its status follows the workflow.
            subject_id: Option<SubjectId>,
            /// What to do, for a workflow without a subject.
            title: Option<Title>,
            /// More about the work, for the phases.
            description: Option<Body>,
            /// Which workflow to run. Without it, the first that is configured.
            workflow_ref: Option<WorkflowRef>,
            /// Input for the phases: JSON, or a string that holds JSON.
            input_json: Option<Value>,
            $($more)*
        }
    };
}

run_input!(RunInput {});
run_input!(ExecuteInput {
    /// The most seconds that any one phase may take.
    phase_timeout_secs: Option<NonZeroU32>,
});

const ALIASES: &[(&str, &str)] = &[("task_id", "subject_id")];

const SUBJECT_IS_VISIBLE: Further = Further::visible(SUBJECT_GET, On::Named("subject_id"));

/// A workflow as it would be.
pub struct Draft {
    pub workflow: Workflow,
    pub plan: Plan,
}

impl Record for Draft {
    const TYPES: &'static [ResourceType] = Workflow::TYPES;
    const READ: &'static str = Workflow::READ;

    fn resource(&self) -> Resource {
        self.workflow.resource()
    }

    fn read_input(&self) -> Value {
        self.workflow.read_input()
    }
}

pub struct Run;

impl Operation for Run {
    const DECLARATION: Declaration = Declaration::new(
        "animus.workflow.run",
        "Start a workflow for a subject or a title, and return at once.",
    )
    .open_world()
    .further(&[SUBJECT_IS_VISIBLE])
    .aliases(ALIASES)
    .columns(COLUMNS);
    type Context = WritingCall;
    type Input = RunInput;
    type Output = Option<View>;
    type Target = Draft;

    fn normalize(input: RunInput, _: &Caller) -> Result<RunInput> {
        if input.subject_id.is_none() && input.title.is_none() {
            return Err(Error::invalid("a workflow needs a `subject_id` or a `title`"));
        }
        let input_json = match input.input_json {
            Some(Value::String(text)) => {
                Some(json::parse(&text).map_err(|error| error.within("input_json"))?)
            }
            value => value,
        };
        limits::BODY.check("input_json", json::text(&input_json)?.len())?;
        Ok(RunInput { subject_id: input.subject_id.map(|id| id.full()).transpose()?, input_json, ..input })
    }

    fn complete(cx: &ReadOnlyCall, input: RunInput) -> Result<RunInput> {
        Ok(RunInput { workflow_ref: input.workflow_ref.or_else(|| roster::default_workflow(cx)), ..input })
    }

    fn fetch(cx: &mut RunningCall, input: &RunInput) -> Result<Option<Subject>> {
        subject::fetch_named(cx, input.subject_id.as_ref())
    }

    fn locate(cx: &mut ReadOnlyCall, input: &RunInput) -> Result<Lookup<Draft>> {
        let subject = input.subject_id.as_ref().map(|id| subject::visible(cx, id)).transpose()?;
        let config = roster::config(cx)?.merged;
        let definition = config.workflow(input.workflow_ref.as_ref())?;
        let (title, description) =
            subject.map_or((None, None), |subject| (Some(subject.title), subject.description));
        let plan = Plan {
            description: input.description.clone().or(description),
            input: input.input_json.clone(),
            phases: config.phases_of(definition)?,
        };
        let title =
            input.title.clone().or(title).ok_or_else(|| Error::internal("the input was not normalized"))?;
        let workflow = Workflow {
            subject_id: input.subject_id.clone(),
            ..Workflow::new(cx.caller(), definition.id.clone(), title, &plan, cx.now())?
        };
        Ok(Lookup::Given(Draft { workflow, plan }))
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Option<View>> {
        let (input, target) = call.into_parts();
        Ok(begin::<Self>(cx, &input, target)?.1)
    }
}

pub struct RunMultiple;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunsInput {
    /// From 1 to 100 runs, each with the arguments of `animus.workflow.run`.
    #[schemars(transform = advertise_alias)]
    runs: Items<RunInput>,
    /// Whether a failed run stops the batch. Runs before it stay started.
    #[serde(default)]
    on_error: OnError,
}

impl Operation for RunMultiple {
    const DECLARATION: Declaration =
        Declaration::new("animus.workflow.run-multiple", "Start up to 100 workflows.")
            .further(&[Further::each_item(Run::DECLARATION.name, "runs")])
            .open_world()
            .file("runs")
            .columns(batch::COLUMNS);
    type Context = WritingCall;
    type Input = RunsInput;
    type Output = Report<Option<View>>;
    type Target = Scope;

    fn prepare(arguments: &mut Object) -> Result<()> {
        let runs = arguments.get_mut("runs").and_then(Value::as_array_mut).into_iter().flatten();
        runs.filter_map(Value::as_object_mut).try_for_each(|run| Run::DECLARATION.resolve_aliases(run))
    }

    fn normalize(input: RunsInput, caller: &Caller) -> Result<RunsInput> {
        Ok(RunsInput { runs: input.runs.try_map(|run| Run::normalize(run, caller))?, ..input })
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Self::Output, Stop> {
        let input = call.into_input();
        cx.idempotent::<Self, (), Error>(&input, |_| Ok(()))?;
        let mut queued = Vec::new();
        let target = |run: &RunInput, view: Option<&Option<View>>| {
            run.subject_id.as_deref().or_else(|| Some(&*view?.as_ref()?.id)).map(str::to_owned)
        };
        let report = batch::run(cx, input.runs, input.on_error, target, |cx, run| {
            let (input, target) = cx.authorize::<Run>(run)?.into_parts();
            Ok(store_workflow::<Run>(cx, &input, target, &mut queued)?.1)
        })?;
        launch(cx, &queued)?;
        Ok(report)
    }

    fn reported_failure(report: &Self::Output) -> Option<Error> {
        report.reported_failure()
    }
}

fn advertise_alias(runs: &mut schemars::Schema) {
    if let Some(Value::Object(properties)) = runs.pointer_mut("/items/properties") {
        Run::DECLARATION.advertise_aliases(properties);
    }
}

pub struct Execute;

impl Operation for Execute {
    const DECLARATION: Declaration =
        Declaration::new("animus.workflow.execute", "Start a workflow, and wait until it ends or pauses.")
            .further(&[SUBJECT_IS_VISIBLE, Further::new(Run::DECLARATION.name, On::Same)])
            .open_world()
            .aliases(ALIASES)
            .columns(COLUMNS);
    type Context = WritingCall;
    type Input = ExecuteInput;
    type Output = Option<View>;
    type Target = Draft;

    fn normalize(input: ExecuteInput, caller: &Caller) -> Result<ExecuteInput> {
        Run::normalize(input.run(), caller).map(|run| input.with(run))
    }

    fn complete(cx: &ReadOnlyCall, input: ExecuteInput) -> Result<ExecuteInput> {
        Run::complete(cx, input.run()).map(|run| input.with(run))
    }

    fn fetch(cx: &mut RunningCall, input: &ExecuteInput) -> Result<Option<Subject>> {
        subject::fetch_named(cx, input.subject_id.as_ref())
    }

    fn locate(cx: &mut ReadOnlyCall, input: &ExecuteInput) -> Result<Lookup<Draft>> {
        Run::locate(cx, &input.run())
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Step<Option<View>>, Stop> {
        let (input, mut target) = call.into_parts();
        cx.authorize_also::<Run>(&input.run(), &target)?;
        for phase in &mut target.plan.phases {
            phase.timeout_secs =
                phase.timeout_secs.min(input.phase_timeout_secs.map_or(u32::MAX, Into::into));
        }
        let id = begin::<Self>(cx, &input, target)?.0.id;
        Ok(Step::wait(cx, Awaited::Standstill(id.clone()), None, move |cx| {
            cx.fail_if_cancelled()?;
            let workflow = cx.store()?.workflow(cx.reach(), &id)?;
            Ok(cx.visible(workflow)?.pop().map(View::from))
        }))
    }
}

impl ExecuteInput {
    fn run(&self) -> RunInput {
        let Self { subject_id, title, description, workflow_ref, input_json, .. } = self.clone();
        RunInput { subject_id, title, description, workflow_ref, input_json }
    }

    fn with(self, RunInput { subject_id, title, description, workflow_ref, input_json }: RunInput) -> Self {
        Self { subject_id, title, description, workflow_ref, input_json, ..self }
    }
}

/// Stores the workflow and starts its runner.
pub fn begin<O: Operation>(
    cx: &mut WritingCall,
    input: &O::Input,
    draft: Draft,
) -> Result<(Workflow, Option<View>)> {
    let mut queued = Vec::new();
    let stored = store_workflow::<O>(cx, input, draft, &mut queued)?;
    launch(cx, &queued).map(|()| stored)
}

/// Stores the workflow, once for each idempotency key. A repeat shows the first result only if
/// the workflow is visible as it is now.
fn store_workflow<O: Operation>(
    cx: &mut WritingCall,
    input: &O::Input,
    draft: Draft,
    queued: &mut Vec<WorkflowId>,
) -> Result<(Workflow, Option<View>)> {
    let first = cx.idempotent::<O, Workflow, Error>(input, |cx| {
        cx.require_room_for(&draft.plan)?;
        cx.check_volume(Volume::Settings)?;
        cx.use_volume(Volume::State)?;
        cx.store()?.add_workflow(&draft.workflow, &draft.plan)?;
        cx.hand_labels_to(&draft.workflow)?;
        let waits = O::DECLARATION.name == Execute::DECLARATION.name;
        cx.store()?.queue_workflow(&draft.workflow, cx.caller().workflow_id.as_ref().filter(|_| waits))?;
        queued.push(draft.workflow.id.clone());
        Ok(draft.workflow)
    })?;
    let view = cx.visible(cx.store()?.workflow(cx.reach(), &first.id)?)?.pop().map(|_| first.clone().into());
    Ok((first, view))
}

fn launch(cx: &mut WritingCall, queued: &[WorkflowId]) -> Result<()> {
    cx.commit_then_act(|gate| turns::start_waiting(gate, queued))
}
