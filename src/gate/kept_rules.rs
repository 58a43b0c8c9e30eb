//! What the store keeps of the rules that decide a call.

use serde_json::{Value, json};

use crate::base::error::Result;
use crate::base::json::Object;
use crate::model::config::GateConfig;
use crate::model::config::upstream::{PARTITION_DIR, Per, Tenancy, Upstream};
use crate::model::records::rule_set::{KeptPolicyFile, LiveRules, RuleSet};
use crate::policy::Rulebook;
use crate::policy::source::PolicyFile;

impl LiveRules for Rulebook {
    fn rule_set_hash(&self) -> &str {
        &self.rule_set_hash
    }

    fn rule_set(&self) -> Result<RuleSet> {
        let kept = |file: &PolicyFile| KeptPolicyFile {
            name: file.name.to_string(),
            text: file.text.to_string(),
            builtin: file.builtin,
        };
        Ok(RuleSet {
            policy_set_hash: self.hash.clone(),
            settings: format!("{:#}\n", settings(&self.config)),
            pins: self.pins.clone(),
            policies: self.policy_index.files.iter().map(kept).collect(),
        })
    }
}

/// The settings that bear on decisions, as a `gate.yaml`. How to reach a program or a server is
/// left out, since it may hold secrets. Each field is named, so that a new one must be placed.
fn settings(config: &GateConfig) -> Value {
    let GateConfig {
        upstreams,
        audit,
        groups,
        labels,
        counters,
        history,
        builtin_tools,
        facts,
        tenant_rules,
        subject_backends: _,
        http: _,
        api: _,
        console: _,
        webhooks: _,
        protect: _,
        run: _,
        limits: _,
        approvals: _,
    } = config;
    let upstreams: Object = upstreams.iter().map(|(name, each)| (name.to_string(), upstream(each))).collect();
    let facts = facts.as_ref().map(|facts| json!({"schema": facts.schema, "file": "/dev/null"}));
    json!({"upstreams": upstreams, "facts": facts, "tenant_rules": tenant_rules, "builtin_tools": builtin_tools, "audit": audit, "groups": groups, "labels": labels, "counters": counters, "history": history, "api": config.has_api().then(|| json!({"audience": "-", "clients": []}))})
}

fn upstream(upstream: &Upstream) -> Value {
    let Upstream {
        tenancy,
        serve,
        uris,
        elicitation,
        prefix,
        rename,
        read,
        paths,
        destinations,
        each,
        fill_defaults,
        records,
        unfiltered,
        tenants,
        endpoint: _,
        credential: _,
        serial: _,
        timeout: _,
        longest_call: _,
        idle: _,
        max_connections: _,
        compatible_changes: _,
    } = upstream;
    let mut kept = json!({
    // A program that cannot be started.
            "command": "/dev/null",
            "args": Vec::from_iter((*tenancy != Tenancy::Shared).then_some(PARTITION_DIR)),
            "per": (*tenancy == Tenancy::Tenant).then_some(Per::Tenant),
            "shared": *tenancy == Tenancy::Shared,
            "serve": serve,
            "uris": uris,
            "elicitation": elicitation,
            "prefix": prefix,
            "rename": rename,
            "read": read,
            "paths": paths,
            "destinations": destinations,
            "each": each,
            "fill_defaults": fill_defaults,
            "records": records,
            "unfiltered": unfiltered,
        });
    if let Some(tenants) = tenants {
        kept["tenants"] = json!(tenants);
    }
    kept
}
