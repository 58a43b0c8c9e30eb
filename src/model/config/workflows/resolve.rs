//! Follows the names in a config, from a workflow down to the programs that it runs.

use std::collections::BTreeMap;

use super::file::{CommandDefinition, Definition, Mode, PhaseDefinition, WorkflowDefinition, WorkflowFile};
use crate::base::error::{Error, Result};
use crate::model::identity::AgentName;
use crate::model::records::PhaseId;
use crate::model::records::plan::{AgentWork, Phase, Program, Work};
use crate::model::records::workflow::WorkflowRef;

pub const DEFAULT_TIMEOUT_SECS: u32 = 3600;

impl WorkflowFile {
    /// The named workflow, or the first.
    pub fn workflow(&self, name: Option<&WorkflowRef>) -> Result<&WorkflowDefinition> {
        self.workflows.iter().find(|workflow| name.is_none_or(|name| workflow.id == *name)).ok_or_else(|| {
            match name {
                Some(name) => unknown("workflow", name, self.workflows.iter().map(|workflow| &*workflow.id)),
                None => Error::invalid(
                    "no workflow is configured; the operator defines them in .animus/workflows.yaml",
                ),
            }
        })
    }

    pub fn phases_of(&self, workflow: &WorkflowDefinition) -> Result<Vec<Phase>> {
        workflow.phases.iter().map(|id| self.phase(id, named("phase", id, &self.phases)?)).collect()
    }

    /// A phase that runs the agent, outside any workflow's definition.
    pub fn agent_phase(&self, agent: &AgentName, directive: Option<String>) -> Result<Phase> {
        Ok(Phase {
            id: agent.clone(),
            work: Work::Agent(Box::new(self.agent_work(agent, directive)?)),
            timeout_secs: DEFAULT_TIMEOUT_SECS,
        })
    }

    /// What is wrong with each definition itself, not with those that it names.
    pub(super) fn faults(&self) -> Vec<(Definition, String)> {
        let agents = self.agents.keys().map(|id| (("agents", id), self.agent_work(id, None).map(drop)));
        let phases = self.phases.iter().map(|(id, phase)| {
            let checked = match (phase.mode, &phase.agent) {
                (Mode::Agent, Some(agent)) => {
                    stray_keys(phase).and(named("agent", agent, &self.agents)).map(drop)
                }
                _ => self.phase(id, phase).map(drop),
            };
            (("phases", id), checked)
        });
        let by_name =
            agents.chain(phases).map(|((section, id), checked)| ((section, id.to_string()), checked));
        let workflows = self
            .workflows
            .iter()
            .map(|workflow| (("workflows", workflow.id.to_string()), self.check_workflow(workflow)));
        let fault = |((section, id), checked): (Definition, Result<()>)| {
            let message = format!("`{id}` in `{section}`: {}", checked.err()?);
            Some(((section, id), message))
        };
        by_name.chain(workflows).filter_map(fault).collect()
    }

    fn check_workflow(&self, workflow: &WorkflowDefinition) -> Result<()> {
        if workflow.phases.is_empty() {
            return Err(Error::invalid("it has no phases"));
        }
        workflow.phases.iter().enumerate().try_for_each(|(index, id)| {
            if workflow.phases[..index].contains(id) {
                return Err(Error::invalid(format!(
                    "phase `{id}` is listed twice, so an approval could not say which is meant"
                )));
            }
            named("phase", id, &self.phases).map(drop)
        })
    }

    fn phase(&self, id: &PhaseId, phase: &PhaseDefinition) -> Result<Phase> {
        stray_keys(phase)?;
        let needs = |key| Error::invalid(format!("a phase of mode `{}` needs `{key}`", phase.mode));
        let work =
            match phase.mode {
                Mode::Agent => Work::Agent(Box::new(self.agent_work(
                    phase.agent.as_ref().ok_or_else(|| needs("agent"))?,
                    phase.directive.clone(),
                )?)),
                Mode::Command => {
                    let CommandDefinition { program, args, env, pass_env, sandbox, .. } =
                        phase.command.clone().ok_or_else(|| needs("command"))?;
                    Work::Command { program: Program { command: program, args, env, pass_env, sandbox } }
                }
                Mode::Manual => {
                    Work::Manual { instructions: phase.manual.clone().and_then(|manual| manual.instructions) }
                }
            };
        let timeout = phase.command.as_ref().and_then(|command| command.timeout_secs).or(phase.timeout_secs);
        Ok(Phase { id: id.clone(), work, timeout_secs: timeout.map_or(DEFAULT_TIMEOUT_SECS, Into::into) })
    }

    fn agent_work(&self, agent: &AgentName, directive: Option<String>) -> Result<AgentWork> {
        let profile = named("agent", agent, &self.agents)?;
        let servers =
            profile.mcp_servers.clone().map_or_else(|| "animus".parse().map(|name| vec![name]), Ok)?;
        let server = |name| named("MCP server", &name, &self.mcp_servers).map(|found| (name, found.clone()));
        Ok(AgentWork {
            agent: agent.clone(),
            directive,
            model: profile.model.clone(),
            system_prompt: profile.system_prompt.clone(),
            provider: named("provider", &profile.tool, &self.providers)?.clone(),
            servers: servers.into_iter().map(server).collect::<Result<_>>()?,
        })
    }
}

/// A key of another mode would otherwise be dropped in silence.
fn stray_keys(phase: &PhaseDefinition) -> Result<()> {
    let keys = [
        ("agent", phase.agent.is_some(), phase.mode == Mode::Agent),
        ("directive", phase.directive.is_some(), phase.mode == Mode::Agent),
        ("command", phase.command.is_some(), phase.mode == Mode::Command),
        ("manual", phase.manual.is_some(), phase.mode == Mode::Manual),
        ("timeout_secs", phase.timeout_secs.is_some(), phase.mode != Mode::Manual),
    ];
    match keys.iter().find(|(_, given, used)| *given && !used) {
        Some((key, ..)) => {
            Err(Error::invalid(format!("a phase of mode `{}` does not use `{key}`", phase.mode)))
        }
        None => Ok(()),
    }
}

fn named<'a, K: Ord + std::ops::Deref<Target = str>, V>(
    noun: &str,
    name: &K,
    known: &'a BTreeMap<K, V>,
) -> Result<&'a V> {
    known.get(name).ok_or_else(|| unknown(noun, name, known.keys().map(|name| &**name)))
}

fn unknown<'a>(noun: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let known = known.collect::<Vec<_>>().join(", ");
    Error::invalid(format!(
        "there is no {noun} `{name}` (known: {})",
        if known.is_empty() { "none" } else { &known }
    ))
}
