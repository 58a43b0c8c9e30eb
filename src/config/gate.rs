//! `.animus/gate.yaml`: the gateway's own settings.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::SubjectBackend;
use super::yaml::or_default;
use crate::records::subject::Kind;

/// The gateway's settings, in `.animus/gate.yaml`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GateConfig {
    /// Programs that keep subjects in place of the embedded store, by kind.
    #[serde(deserialize_with = "or_default")]
    pub subject_backends: BTreeMap<Kind, SubjectBackend>,
    /// How `mcp serve --http` verifies its callers.
    pub http: Option<super::http::HttpConfig>,
    #[serde(deserialize_with = "or_default")]
    pub audit: AuditConfig,
    /// Other MCP servers, by name.
    #[serde(deserialize_with = "or_default")]
    pub upstreams: super::upstream::Upstreams,
}

#[derive(Debug, Default, Deserialize, serde::Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AuditConfig {
    /// Names of arguments, at any depth, that the audit trail keeps as hashes only.
    #[serde(deserialize_with = "or_default")]
    pub redact: Vec<String>,
}
