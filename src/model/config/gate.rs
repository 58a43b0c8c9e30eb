//! `.animus/gate.yaml`: the gateway's own settings.

use std::collections::BTreeMap;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::SubjectBackend;
use super::history::{CounterRule, HistoryConfig, LabelRule, Members};
use super::people::{ApiConfig, ConsoleConfig, Webhook};
use super::upstream::Endpoint;
use super::upstream::Upstream;
use super::upstream::{Program, SandboxSetting, Served, UpstreamName};
use super::yaml::or_default;
use super::{Project, yaml};
use crate::base::error::Result;
use crate::model::identity::Account;
use crate::model::records::ActionName;
use crate::model::records::conversation::LabelName;
use crate::model::records::subject::Kind;
use crate::model::records::usage::CounterName;

/// The gateway's settings, in `.animus/gate.yaml`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GateConfig {
    /// Programs that keep subjects in place of the embedded store, by kind.
    #[serde(deserialize_with = "or_default")]
    pub subject_backends: BTreeMap<Kind, SubjectBackend>,
    /// How `mcp serve --http` verifies its callers.
    pub http: Option<super::http::HttpConfig>,
    /// What the audit trail keeps, and who may read it.
    #[serde(deserialize_with = "or_default")]
    pub audit: AuditConfig,
    /// Other MCP servers, by name.
    #[serde(deserialize_with = "or_default")]
    pub upstreams: super::upstream::Upstreams,
    /// With `false`, actors' MCP clients do not get the `animus.*` tools. The default is `true`.
    pub builtin_tools: Option<bool>,
    /// The site's own groups of actions, for policies to name.
    #[serde(deserialize_with = "or_default")]
    pub groups: BTreeMap<ActionName, Members>,
    /// What a call leaves on its conversation, as `context.history.labels`.
    #[serde(deserialize_with = "or_default")]
    pub labels: BTreeMap<LabelName, LabelRule>,
    /// What is counted or added up, as `context.usage`.
    #[serde(deserialize_with = "or_default")]
    pub counters: BTreeMap<CounterName, CounterRule>,
    /// How long conversations last.
    #[serde(deserialize_with = "or_default")]
    pub history: HistoryConfig,
    /// Has `mcp serve --http` also serve every operation to people's own applications, under /v1.
    pub api: Option<ApiConfig>,
    /// Has it serve pages for people, under /console.
    pub console: Option<ConsoleConfig>,
    /// Where to tell the host of holds, questions and answers.
    #[serde(deserialize_with = "or_default")]
    pub webhooks: Vec<Webhook>,
    /// Files that agents and local servers cannot read or change.
    #[serde(deserialize_with = "or_default")]
    pub protect: super::protect::Protect,
    /// What an agent may reach under `animus run`.
    #[serde(deserialize_with = "or_default")]
    pub run: super::run::RunConfig,
    /// Bounds on storage and on running workflows.
    #[serde(deserialize_with = "or_default")]
    pub limits: super::limits::SiteLimits,
    /// Whether a held call waits for its answer.
    #[serde(deserialize_with = "or_default")]
    pub approvals: super::people::ApprovalsConfig,
    /// What the application says about each account, as `context.facts`.
    pub facts: Option<Arc<super::facts::FactsConfig>>,
    /// Adds the `rule` commands, with which a tenant keeps forbids of its own. A policy must then permit them.
    pub tenant_rules: bool,
}

impl GateConfig {
    pub fn parse(text: &str) -> Result<Self> {
        let mut config: Self = yaml::parse(text, Project::GATE_CONFIG.as_ref())?;
        let protect = &config.protect;
        let names_a_file = protect.hide.iter().flatten().chain(&protect.read_only).next().is_some();
        for upstream in config.upstreams.values_mut().filter_map(Arc::get_mut) {
            if let Endpoint::Program(program) = &mut upstream.endpoint {
                program.protect = (names_a_file && upstream.paths.is_some()).then(|| protect.clone());
            }
        }
        Ok(config)
    }

    /// To an account whose tenant does not have it, an upstream does not exist.
    pub fn upstream_for(&self, account: Option<&Account>, name: &UpstreamName) -> Option<&Arc<Upstream>> {
        self.upstreams.get(name).filter(|upstream| upstream.is_offered_to(account))
    }

    pub fn serves(&self, part: Served) -> bool {
        self.upstreams.values().any(|upstream| upstream.serves(part))
    }

    /// The local servers that have `sandbox: off`.
    pub fn unconfined_upstreams(&self) -> impl Iterator<Item = &UpstreamName> {
        let is_off = |program: &Program| program.sandbox == SandboxSetting::Off;
        self.upstreams.iter().filter(move |(_, it)| it.program().is_some_and(is_off)).map(|(name, _)| name)
    }

    /// Whether an upstream needs a credential, or a signing key, from the store.
    pub fn stores_credentials(&self) -> bool {
        use super::credential::CredentialSource::{Oauth, Secret};
        self.signs_assertions()
            || self.upstreams.values().any(|it| matches!(it.credential, Some(Secret | Oauth(_))))
    }

    /// Whether the gateway tells an upstream, or the application, who is calling.
    pub fn signs_assertions(&self) -> bool {
        use super::credential::CredentialSource::Assertion;
        self.facts.as_ref().is_some_and(|it| matches!(it.source, super::facts::FactsSource::Url(_)))
            || self.upstreams.values().any(|it| matches!(it.credential, Some(Assertion(_))))
    }

    /// The sections that an HTTP server reads only when it starts, and in which the two differ.
    pub fn needing_restart(&self, started_with: &Self) -> Vec<&'static str> {
        let sections = |config: &Self| {
            [format!("{:?}", config.http), format!("{:?}", config.api), format!("{:?}", config.console)]
        };
        let pairs = sections(self).into_iter().zip(sections(started_with));
        ["http", "api", "console"]
            .into_iter()
            .zip(pairs)
            .filter(|(_, (now, then))| now != then)
            .map(|(name, _)| name)
            .collect()
    }

    pub fn has_application_data(&self) -> bool {
        self.facts.is_some() || self.tenant_rules
    }

    pub fn has_builtin_tools(&self) -> bool {
        self.builtin_tools != Some(false)
    }

    /// The console's pages call as the API does.
    pub fn has_api(&self) -> bool {
        self.api.is_some() || self.console.is_some()
    }
}

#[derive(Debug, Default, Deserialize, serde::Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AuditConfig {
    /// Names of arguments, at any depth, that the audit trail keeps as hashes only.
    #[serde(deserialize_with = "or_default")]
    pub redact: Vec<String>,
    /// Adds `audit.tenant`, which a policy may then permit.
    pub tenant_wide: bool,
}
