//! A run's output as it is kept: live, as JSON lines, and as files.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::json;
use crate::gate::{Authorized, Operation, ReadOnlyCall, Registry, RunningCall, Step, Whole};
use crate::model::catalog::further::{Further, On, SUBJECT_GET, WORKFLOW_GET};
use crate::model::catalog::{Declaration, Gap};
use crate::model::records::RunId;
use crate::model::records::run::{Checkpoint, Event};
use crate::model::records::workflow::PhaseStatus;
use crate::ops::output;
use crate::ops::runner::folders;
use crate::store::{Awaited, Volume};

/// What [`checkpoint`] decides.
const RUN_IS_VISIBLE: &[Further] = &[
    Further::visible(WORKFLOW_GET, On::Named("run_id")),
    Further::visible(SUBJECT_GET, On::SubjectBehindNamed("run_id")),
];

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Monitor>()?;
    registry.add::<JsonLines>()?;
    registry.add::<Artifacts>()
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MonitorInput {
    /// The run.
    run_id: RunId,
    /// Only events after this `seq`: the `next` of the call before.
    #[serde(default)]
    after: u32,
    /// How long to wait for a new event, up to 3600 seconds.
    #[serde(default)]
    wait_secs: u32,
}

#[derive(Serialize, JsonSchema)]
pub struct Progress {
    status: PhaseStatus,
    events: Vec<Event>,
    next: u32,
}

impl Progress {
    fn of(cx: &mut ReadOnlyCall, run: &RunId, after: u32) -> Result<Self> {
        let status = checkpoint(cx, run)?.status;
        let events = cx.store()?.events(run, after, Some(100))?;
        Ok(Self { status, next: events.last().map_or(after, |event| event.seq), events })
    }
}

pub struct Monitor;

impl Operation for Monitor {
    const DECLARATION: Declaration = Declaration::new(
        "animus.output.monitor",
        "Follow a run: its state, and its events since you last asked.",
    )
    .gap(Gap::OutputRaw)
    .further(RUN_IS_VISIBLE)
    .positional(&["run_id"]);
    type Context = RunningCall;
    type Input = MonitorInput;
    type Output = Progress;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Step<Progress>> {
        let MonitorInput { run_id, after, wait_secs } = call.into_input();
        let progress = Progress::of(cx, &run_id, after)?;
        if wait_secs == 0 || !progress.events.is_empty() || checkpoint(cx, &run_id)?.completed_at.is_some() {
            return Ok(Step::Done(progress));
        }
        let deadline = cx.now().after(Duration::from_secs(wait_secs.min(3600).into()));
        Ok(Step::wait(cx, Awaited::Event { run: run_id.clone(), after }, Some(deadline), move |cx| {
            cx.fail_if_cancelled()?;
            Progress::of(cx, &run_id, after)
        }))
    }

    fn text(progress: &Progress) -> Option<String> {
        Some(output::as_text(&progress.events))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunInput {
    /// The run.
    run_id: RunId,
}

#[derive(Serialize, JsonSchema)]
pub struct Lines {
    /// One JSON object for each event.
    lines: Vec<String>,
}

pub struct JsonLines;

impl Operation for JsonLines {
    const DECLARATION: Declaration =
        Declaration::new("animus.output.jsonl", "Read a run's whole transcript as JSON lines.")
            .gap(Gap::OutputRaw)
            .further(RUN_IS_VISIBLE)
            .positional(&["run_id"]);
    type Context = RunningCall;
    type Input = RunInput;
    type Output = Lines;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Lines> {
        let input = call.into_input();
        checkpoint(cx, &input.run_id)?;
        Ok(Lines {
            lines: cx
                .store()?
                .events(&input.run_id, 0, None)?
                .iter()
                .map(json::text)
                .collect::<Result<_>>()?,
        })
    }

    fn text(output: &Lines) -> Option<String> {
        Some(output.lines.join("\n"))
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Files {
    folder: PathBuf,
    artifacts: Vec<Artifact>,
}

#[derive(Serialize, JsonSchema)]
pub struct Artifact {
    /// Its path within the folder.
    name: String,
    bytes: u64,
}

pub struct Artifacts;

impl Operation for Artifacts {
    const DECLARATION: Declaration = Declaration::new(
        "animus.output.artifacts",
        "List the files that a run left in its artifacts folder. Links are not followed.",
    )
    .gap(Gap::OutputRaw)
    .further(RUN_IS_VISIBLE)
    .positional(&["run_id"]);
    type Context = RunningCall;
    type Input = RunInput;
    type Output = Files;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Files> {
        let input = call.into_input();
        let workflow = checkpoint(cx, &input.run_id)?.workflow_id;
        cx.check_volume(Volume::State)?;
        let folder = folders::artifacts(cx.project(), &workflow, &input.run_id);
        let mut artifacts = Vec::new();
        if folders::is_inside(cx.project(), &folder) {
            for entry in walkdir::WalkDir::new(&folder).sort_by_file_name() {
                let entry = entry.map_err(Error::io("read", &folder))?;
                if let (true, Ok(name)) = (entry.file_type().is_file(), entry.path().strip_prefix(&folder)) {
                    let bytes = entry.metadata().map_err(Error::io("read", entry.path()))?.len();
                    artifacts.push(Artifact { name: name.display().to_string(), bytes });
                }
            }
        }
        Ok(Files { folder, artifacts })
    }
}

fn checkpoint(cx: &mut ReadOnlyCall, run: &RunId) -> Result<Checkpoint> {
    let lookup = output::workflow_of(cx, run, None)?;
    cx.require_visible(lookup)?;
    cx.store()?.checkpoint(run)?.ok_or_else(|| Error::not_found("run", run))
}
