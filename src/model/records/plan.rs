//! What a workflow is to do, resolved from the config when it starts. Later edits to the config
//! do not change it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::sandbox::SandboxSetting;
use super::{Body, PhaseId};
use crate::base::newtypes::text_type;
use crate::model::identity::AgentName;

text_type!(pub ProviderName, "a provider name");
text_type!(pub ServerName, "a server name");

pub type Environment = BTreeMap<String, String>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    pub description: Option<Body>,
    pub input: Option<Value>,
    pub phases: Vec<Phase>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Phase {
    pub id: PhaseId,
    pub work: Work,
    pub timeout_secs: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "mode", rename_all = "snake_case")]
pub enum Work {
    Command { program: Program },
    Agent(Box<AgentWork>),
    Manual { instructions: Option<String> },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AgentWork {
    pub agent: AgentName,
    pub directive: Option<String>,
    pub model: Option<String>,
    pub system_prompt: Option<String>,
    pub provider: Program,
    pub servers: BTreeMap<ServerName, McpServer>,
}

/// A program, started without a shell.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Program {
    pub command: String,
    #[serde(default)]
    pub args: Vec<String>,
    /// Variables to set.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: Environment,
    /// Variables to take from the gateway's environment, for secrets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pass_env: Vec<String>,
    /// All that the program may reach, or `off`. By default it is kept only from the gateway's files.
    #[serde(default, skip_serializing_if = "SandboxSetting::is_unset")]
    pub sandbox: SandboxSetting,
}

/// An MCP server that an agent is given.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct McpServer {
    pub command: String,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub env: Environment,
}

impl Phase {
    pub fn agent(&self) -> Option<&AgentName> {
        match &self.work {
            Work::Agent(work) => Some(&work.agent),
            _ => None,
        }
    }
}
