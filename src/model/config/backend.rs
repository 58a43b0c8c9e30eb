//! A program that keeps the subjects of one kind.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use super::upstream::SandboxSetting;
use crate::model::records::plan::{Environment, Program};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SubjectBackend {
    /// The program. It starts without a shell.
    command: String,
    /// Its arguments.
    #[serde(default)]
    args: Vec<String>,
    /// Variables to set.
    #[serde(default)]
    env: Environment,
    /// Variables to take from the gateway's environment, for secrets.
    #[serde(default)]
    pass_env: Vec<String>,
    /// How long it has to start and answer.
    #[serde(default = "default_timeout")]
    pub timeout_secs: NonZeroU32,
}

fn default_timeout() -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add(9)
}

impl SubjectBackend {
    pub fn program(&self) -> Program {
        let Self { command, args, env, pass_env, .. } = self.clone();
        Program { command, args, env, pass_env, sandbox: SandboxSetting::Off }
    }
}
