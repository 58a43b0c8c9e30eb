//! One workflow config file, as it is written.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::newtypes::closed_set;
use crate::model::config::upstream::SandboxSetting;
use crate::model::config::yaml::or_default;
use crate::model::identity::AgentName;
use crate::model::records::PhaseId;
use crate::model::records::plan::{Environment, McpServer, Program, ProviderName, ServerName};
use crate::model::records::workflow::WorkflowRef;

/// Agents, phases and workflows, in `.animus/workflows.yaml` and `.animus/workflows/*.yaml`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WorkflowFile {
    #[serde(deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub agents: BTreeMap<AgentName, Profile>,
    /// The MCP servers that agents can be given. `animus` is built in.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub mcp_servers: BTreeMap<ServerName, McpServer>,
    /// How an agent's `tool` is started. `claude` is built in.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub providers: BTreeMap<ProviderName, Program>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub phases: BTreeMap<PhaseId, PhaseDefinition>,
    /// The first is the default.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub workflows: Vec<WorkflowDefinition>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Profile {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The provider that runs it.
    pub tool: ProviderName,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_prompt: Option<String>,
    /// The MCP servers that it is given. Without this key, `animus` alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcp_servers: Option<Vec<ServerName>>,
}

closed_set! {
    pub Mode { Agent = "agent", Command = "command", Manual = "manual" }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PhaseDefinition {
    pub mode: Mode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentName>,
    /// What the agent is told to do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub directive: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<CommandDefinition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manual: Option<ManualDefinition>,
    /// One hour if not given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_secs: Option<NonZeroU32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CommandDefinition {
    pub program: String,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: Environment,
    /// Variables to take from the gateway's environment, for secrets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pass_env: Vec<String>,
    /// All that the program may reach, or `off`. By default it is kept only from the gateway's files.
    #[serde(default, skip_serializing_if = "SandboxSetting::is_unset")]
    pub sandbox: SandboxSetting,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_secs: Option<NonZeroU32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct ManualDefinition {
    pub instructions: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct WorkflowDefinition {
    pub id: WorkflowRef,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub phases: Vec<PhaseId>,
}

impl WorkflowFile {
    /// A later definition replaces an earlier one of its name. A workflow keeps its place.
    pub fn merge(&mut self, later: Self) {
        self.agents.extend(later.agents);
        self.mcp_servers.extend(later.mcp_servers);
        self.providers.extend(later.providers);
        self.phases.extend(later.phases);
        for workflow in later.workflows {
            match self.workflows.iter_mut().find(|earlier| earlier.id == workflow.id) {
                Some(earlier) => *earlier = workflow,
                None => self.workflows.push(workflow),
            }
        }
    }

    /// The keys that lead to each definition: its section, and its name or position.
    pub fn definitions(&self) -> Vec<(Definition, String)> {
        fn named<'a, K: ToString + 'a>(
            section: &'static str,
            names: impl Iterator<Item = &'a K>,
        ) -> impl Iterator<Item = (Definition, String)> {
            names.map(move |name| ((section, name.to_string()), name.to_string()))
        }
        let workflows = self
            .workflows
            .iter()
            .enumerate()
            .map(|(index, workflow)| (("workflows", workflow.id.to_string()), index.to_string()));
        named("agents", self.agents.keys())
            .chain(named("mcp_servers", self.mcp_servers.keys()))
            .chain(named("providers", self.providers.keys()))
            .chain(named("phases", self.phases.keys()))
            .chain(workflows)
            .collect()
    }
}

/// A section of the config and a name within it.
pub type Definition = (&'static str, String);
