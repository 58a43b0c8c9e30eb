//! Writing the workflow config. Writes go to a file of their own, validated first and whole.

use std::fs::File;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::{files, json, limits};
use crate::gate::{Authorized, Operation, Registry, Whole, WritingCall};
use crate::model::catalog::{Declaration, Gap};
use crate::model::config::workflows::file::WorkflowFile;
use crate::model::config::workflows::{Finding, MANAGED, WorkflowConfig};
use crate::model::config::{Project, yaml};
use crate::model::identity::AgentName;
use crate::model::records::Data;
use crate::model::records::workflow::WorkflowRef;
use crate::store::Volume;

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Set>()?;
    registry.add::<SetAgent>()?;
    registry.add::<RemoveAgent>()?;
    registry.add::<SetWorkflow>()?;
    registry.add::<RemoveWorkflow>()
}

const HEADER: &str = "# Written by `animus workflow config`. Comments added here are not kept.\n";

#[derive(Serialize, JsonSchema)]
pub struct Written {
    file: &'static str,
    /// For example, that a definition here replaces a hand-written one.
    warnings: Vec<Finding>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetInput {
    /// A whole config, as in workflows.yaml. It is merged over the hand-written files.
    config: Data,
}

pub struct Set;

impl Operation for Set {
    const DECLARATION: Declaration =
        Declaration::new("animus.workflow.config.set", "Replace the managed workflow config.")
            .gap(Gap::ConfigWrite)
            .destructive()
            .idempotent()
            .file("config");
    type Context = WritingCall;
    type Input = SetInput;
    type Output = Written;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Written> {
        let input = call.into_input();
        let config = parse(&input.config)?;
        edit(cx, |managed| {
            *managed = config;
            Ok(())
        })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetAgentInput {
    /// The agent's name.
    id: AgentName,
    /// Its profile, as under `agents` in workflows.yaml.
    profile: Data,
}

pub struct SetAgent;

impl Operation for SetAgent {
    const DECLARATION: Declaration =
        Declaration::new("animus.workflow.config.agent-set", "Add or replace an agent profile.")
            .gap(Gap::ConfigWrite)
            .destructive()
            .idempotent()
            .positional(&["id"]);
    type Context = WritingCall;
    type Input = SetAgentInput;
    type Output = Written;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Written> {
        let input = call.into_input();
        add(cx, &serde_json::json!({"agents": {&*input.id: input.profile}}))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentInput {
    /// The agent's name.
    id: AgentName,
}

pub struct RemoveAgent;

impl Operation for RemoveAgent {
    const DECLARATION: Declaration = Declaration::new(
        "animus.workflow.config.agent-remove",
        "Remove an agent profile from the managed config.",
    )
    .gap(Gap::ConfigWrite)
    .destructive()
    .idempotent()
    .positional(&["id"]);
    type Context = WritingCall;
    type Input = AgentInput;
    type Output = Written;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Written> {
        let input = call.into_input();
        remove(cx, "agents", &input.id, |managed| managed.agents.remove(&input.id).is_some())
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetWorkflowInput {
    /// The workflow, as an item of `workflows` in workflows.yaml.
    workflow: Data,
    /// Phases to add or replace along with it, by name.
    phases: Option<Data>,
}

pub struct SetWorkflow;

impl Operation for SetWorkflow {
    const DECLARATION: Declaration =
        Declaration::new("animus.workflow.config.workflow-set", "Add or replace a workflow.")
            .gap(Gap::ConfigWrite)
            .destructive()
            .idempotent();
    type Context = WritingCall;
    type Input = SetWorkflowInput;
    type Output = Written;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Written> {
        let input = call.into_input();
        add(cx, &serde_json::json!({"workflows": [input.workflow], "phases": input.phases}))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkflowInput {
    /// The workflow's name.
    id: WorkflowRef,
}

pub struct RemoveWorkflow;

impl Operation for RemoveWorkflow {
    const DECLARATION: Declaration = Declaration::new(
        "animus.workflow.config.workflow-remove",
        "Remove a workflow from the managed config.",
    )
    .gap(Gap::ConfigWrite)
    .destructive()
    .idempotent()
    .positional(&["id"]);
    type Context = WritingCall;
    type Input = WorkflowInput;
    type Output = Written;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Written> {
        let input = call.into_input();
        remove(cx, "workflows", &input.id, |managed| {
            managed.workflows.extract_if(.., |workflow| workflow.id == input.id).count() > 0
        })
    }
}

/// A key that is not implemented would be lost on writing, so it is refused.
fn parse(config: &impl Serialize) -> Result<WorkflowFile> {
    let (file, unknown) =
        yaml::parse_leniently(&json::text(config)?).map_err(|(_, message)| Error::invalid(message))?;
    unknown
        .first()
        .map_or(Ok(file), |keys| Err(Error::invalid(format!("`{}` is not implemented", keys.join(".")))))
}

fn add(cx: &mut WritingCall, config: &impl Serialize) -> Result<Written> {
    let addition = parse(config)?;
    edit(cx, |managed| {
        managed.merge(addition);
        Ok(())
    })
}

fn remove(
    cx: &mut WritingCall,
    section: &'static str,
    id: &str,
    take: impl FnOnce(&mut WorkflowFile) -> bool,
) -> Result<Written> {
    let project = cx.project().clone();
    edit(cx, |managed| {
        if take(managed) {
            return Ok(());
        }
        Err(match WorkflowConfig::load(&project, None)?.places.get(&(section, id.to_owned())) {
            Some((file, line)) => {
                Error::conflict(format!("`{id}` is written by hand at {file}:{line}; remove it there"))
            }
            None => Error::not_found(section.trim_end_matches('s'), id),
        })
    })
}

fn edit(cx: &mut WritingCall, change: impl FnOnce(&mut WorkflowFile) -> Result<()>) -> Result<Written> {
    cx.use_volume(Volume::Settings)?;
    cx.commit_then_act(|gate| {
        let project = gate.project();
        // Two writers at once would each drop the other's change.
        let folder = project.path(Project::FOLDER);
        let _turn = File::open(&folder)
            .and_then(|folder| folder.lock().map(|()| folder))
            .map_err(Error::io("lock", &folder))?;
        let mut managed = yaml::parse(&project.read(MANAGED)?.unwrap_or_default(), MANAGED.as_ref())?;
        change(&mut managed)?;
        let text = HEADER.to_owned() + &serde_saphyr::to_string(&managed).map_err(Error::internal)?;
        limits::FILE.check(MANAGED, text.len())?;
        let config = WorkflowConfig::with_managed(project, &text)?.valid();
        let config = config.map_err(|error| {
            Error::invalid(error).within("nothing was written, because the config would not be valid")
        })?;
        files::replace(&project.path(MANAGED), text.as_bytes())?;
        Ok(Written { file: MANAGED, warnings: config.warnings })
    })
}
