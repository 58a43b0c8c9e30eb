//! Reading the workflow config and its agents. Only the operator is shown the programs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::json;
use crate::gate::{Authorized, Nothing, Operation, ReadOnlyCall, Registry, RunningCall, Scope, Whole};
use crate::model::catalog::Declaration;
use crate::model::config::Project;
use crate::model::config::workflows::file::{Mode, Profile, WorkflowDefinition, WorkflowFile};
use crate::model::config::workflows::{Finding, WorkflowConfig, partition_folder};
use crate::model::identity::{Actor, AgentName};
use crate::model::records::workflow::WorkflowRef;
use crate::model::records::{Data, PhaseId};

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<GetConfig>()?;
    registry.add::<Validate>()?;
    registry.add::<ConfigPath>()?;
    registry.add::<ListAgents>()?;
    registry.add::<GetAgent>()
}

/// The caller's config, which must be valid.
pub fn config(cx: &ReadOnlyCall) -> Result<WorkflowConfig> {
    load(cx)?.valid()
}

/// None if there is no default. Whoever goes on to load the config will hear why.
pub fn default_workflow(cx: &ReadOnlyCall) -> Option<WorkflowRef> {
    Some(config(cx).ok()?.merged.workflow(None).ok()?.id.clone())
}

fn load(cx: &ReadOnlyCall) -> Result<WorkflowConfig> {
    let config = WorkflowConfig::load(cx.project(), cx.caller().account())?;
    Ok(if cx.caller().is_operator() { config } else { config.redacted() })
}

struct GetConfig;

#[derive(Serialize, JsonSchema)]
struct Overview {
    /// Whether this is the caller's own partition, and not the global config.
    partitioned: bool,
    agents: BTreeMap<AgentName, Profile>,
    phases: BTreeMap<PhaseId, PhaseSummary>,
    workflows: Vec<WorkflowDefinition>,
    /// The whole merged config, with its programs. For the operator only.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Data>")]
    config: Option<WorkflowFile>,
}

#[derive(Serialize, JsonSchema)]
struct PhaseSummary {
    mode: Mode,
    agent: Option<AgentName>,
    directive: Option<String>,
    instructions: Option<String>,
}

impl Operation for GetConfig {
    const DECLARATION: Declaration = Declaration::new(
        "animus.workflow.config.get",
        "Get the agents, phases and workflows that you can run.",
    )
    .commands(&["config get"]);
    type Context = RunningCall;
    type Input = Nothing;
    type Output = Overview;
    type Target = Scope;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<Overview> {
        let WorkflowConfig { merged, is_partition, .. } = config(cx)?;
        let config = cx.caller().is_operator().then(|| merged.clone());
        let phases = merged.phases.into_iter().map(|(id, phase)| {
            let instructions = phase.manual.and_then(|manual| manual.instructions);
            (
                id,
                PhaseSummary {
                    mode: phase.mode,
                    agent: phase.agent,
                    directive: phase.directive,
                    instructions,
                },
            )
        });
        Ok(Overview {
            partitioned: is_partition,
            agents: merged.agents,
            phases: phases.collect(),
            workflows: merged.workflows,
            config,
        })
    }

    fn text(overview: &Overview) -> Option<String> {
        overview
            .config
            .as_ref()
            .map_or_else(|| serde_saphyr::to_string(overview), serde_saphyr::to_string)
            .ok()
    }
}

struct Validate;

#[derive(Serialize, JsonSchema)]
struct Validation {
    valid: bool,
    errors: Vec<Finding>,
    /// Keys that are not implemented, and definitions that replace others.
    warnings: Vec<Finding>,
}

impl Operation for Validate {
    const DECLARATION: Declaration = Declaration::new(
        "animus.workflow.config.validate",
        "Check your workflow config, giving the file and line of each finding.",
    )
    .commands(&["config validate"]);
    type Context = RunningCall;
    type Input = Nothing;
    type Output = Validation;
    type Target = Scope;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<Validation> {
        let WorkflowConfig { errors, warnings, .. } = load(cx)?;
        Ok(Validation { valid: errors.is_empty(), errors, warnings })
    }

    fn text(validation: &Validation) -> Option<String> {
        let warnings = validation.warnings.iter().map(|warning| format!("warning: {warning}\n"));
        let errors = validation.errors.iter().map(|error| format!("{error}\n"));
        Some(
            warnings
                .chain(errors)
                .chain(validation.valid.then(|| "The workflow config is valid.".to_owned()))
                .collect(),
        )
    }

    fn reported_failure(validation: &Validation) -> Option<Error> {
        validation
            .errors
            .first()
            .map(|first| Error::invalid(format!("the workflow config is not valid: {first}")))
    }
}

struct ConfigPath;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PathInput {
    /// An actor, as for `--actor-json`. Without it, the global config's folder.
    #[serde(rename = "as")]
    actor: Option<Data>,
}

#[derive(Serialize, JsonSchema)]
struct Folder {
    path: PathBuf,
    exists: bool,
}

impl Operation for ConfigPath {
    const DECLARATION: Declaration = Declaration::new(
        "animus.config.path",
        "Print the folder in which to write an actor's own workflows.yaml.",
    )
    .operator_only()
    .commands(&["workflow config path"]);
    type Context = RunningCall;
    type Input = PathInput;
    type Output = Folder;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Folder> {
        let input = call.into_input();
        let actor = input.actor.map(|actor| Actor::from_json(&json::text(&actor)?)).transpose()?;
        let path = cx
            .project()
            .path(actor.map_or(Project::FOLDER.into(), |actor| partition_folder(actor.account())));
        Ok(Folder { exists: path.exists(), path })
    }

    fn text(folder: &Folder) -> Option<String> {
        Some(folder.path.display().to_string())
    }
}

struct ListAgents;

#[derive(Serialize, JsonSchema)]
struct Agent {
    id: AgentName,
    #[serde(flatten)]
    profile: Profile,
}

#[derive(Serialize, JsonSchema)]
struct Agents {
    agents: Vec<Agent>,
    count: usize,
}

impl Operation for ListAgents {
    const DECLARATION: Declaration =
        Declaration::new("animus.agent.list", "List the agent profiles in your config.").columns(&[
            "id",
            "tool",
            "model",
            "description",
        ]);
    type Context = RunningCall;
    type Input = Nothing;
    type Output = Agents;
    type Target = Scope;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<Agents> {
        let agents: Vec<_> =
            config(cx)?.merged.agents.into_iter().map(|(id, profile)| Agent { id, profile }).collect();
        Ok(Agents { count: agents.len(), agents })
    }
}

struct GetAgent;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AgentInput {
    /// The agent's name.
    id: AgentName,
}

impl Operation for GetAgent {
    const DECLARATION: Declaration =
        Declaration::new("animus.agent.get", "Get one agent profile from your config.").positional(&["id"]);
    type Context = RunningCall;
    type Input = AgentInput;
    type Output = Agent;
    type Target = Scope;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Agent> {
        let input = call.into_input();
        let found = config(cx)?.merged.agents.remove_entry(&input.id);
        found.map(|(id, profile)| Agent { id, profile }).ok_or_else(|| Error::not_found("agent", input.id))
    }
}
