//! Asks upstreams for their tools, and works out the lock file that would pin them.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use similar::TextDiff;

use super::credential::Credential;
use super::instance::{Host, UpstreamInstance};
use super::listing::Listing;
use super::pool::Pool;
use crate::catalog::lock::{Definition, Lock, Tools};
use crate::catalog::{Catalog, validator};
use crate::config::upstream::{Upstream, UpstreamName};
use crate::config::{GateConfig, Project, yaml};
use crate::error::{Error, ErrorCode, Result};
use crate::gate::Gate;
use crate::json;
use crate::policy::{Sources, validate};
use crate::secret::Secret;

pub struct Proposal {
    pub lock: String,
    pub upstreams: Vec<Review>,
    /// Why the lock cannot be used: a site policy that it would break, or a config that it belies.
    pub objection: Option<Error>,
}

/// What pinning one upstream comes to.
#[derive(Serialize, JsonSchema)]
pub struct Review {
    pub name: UpstreamName,
    /// How many tools are pinned.
    pub tools: usize,
    pub changes: Vec<Change>,
    /// Tools that cannot be served, each with the reason.
    pub skipped: BTreeMap<String, String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Change {
    pub tool: String,
    pub change: ChangeKind,
    /// For a changed tool, a unified diff of its definition.
    pub diff: Option<String>,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Changed,
    Removed,
}

/// Surveys one upstream, or all. With all, those that the config no longer has are dropped.
/// `given` is used in place of the operator's own credential.
pub fn propose(gate: &Gate, only: Option<&UpstreamName>, given: Option<&Secret>) -> Result<Proposal> {
    let host = Host::new(gate.project().clone(), gate.program(), Arc::clone(gate.vault()));
    let (project, builtin) = (gate.project(), gate.builtin_actions());
    let sources = Sources::read(project)?;
    let config: GateConfig =
        yaml::parse(sources.config.as_deref().unwrap_or_default(), Project::GATE_CONFIG.as_ref())?;
    if let Some(name) = only.filter(|name| !config.upstreams.contains_key(*name)) {
        return Err(Error::not_found("upstream", name));
    }
    let chosen = |name: &UpstreamName| only.is_none_or(|only| only == name);
    let mut lock: Lock = Lock::parse(sources.lock.as_deref())?;
    let mut before: BTreeMap<_, _> = lock.upstreams.extract_if(.., |name, _| chosen(name)).collect();

    let mut upstreams = Vec::new();
    for (name, upstream) in config.upstreams.iter().filter(|(name, _)| chosen(name)) {
        let others = Catalog::new(builtin, &config, Some(&lock.text()?))?;
        let Listing { mut tools, mut faulty } =
            gate.block_on(survey(UpstreamInstance::new(&host, name, upstream, None), given.cloned()))?;
        tools.retain(|tool, definition| {
            let fault = check(&others, name, upstream, tool, definition).err();
            fault.map(|fault| faulty.insert(tool.clone(), fault.to_string())).is_none()
        });
        upstreams.push(Review::new(name, &before.remove(name).unwrap_or_default(), &tools, faulty)?);
        lock.upstreams.insert(name.clone(), tools);
    }
    for (name, tools) in &before {
        upstreams.push(Review::new(name, tools, &Tools::new(), BTreeMap::new())?);
    }

    let lock = lock.text()?;
    let catalog = Catalog::new(builtin, &config, Some(&lock))?;
    let names = config.upstreams.keys().filter(|name| chosen(name));
    let objection = as_one(
        names.flat_map(|name| catalog.misnamed_settings_of(name)).chain(validate::settings(&catalog)?),
    )
    .and_then(|()| validate::check(sources.policies, &catalog)?.valid())
    .err()
    .map(|error| error.with_code(ErrorCode::Conflict).within("nothing was pinned, because with these tools"));
    Ok(Proposal { lock, upstreams, objection })
}

fn as_one(errors: impl Iterator<Item = Error>) -> Result<()> {
    let messages: Vec<_> = errors.map(|error| error.to_string()).collect();
    if messages.is_empty() { Ok(()) } else { Err(Error::invalid(messages.join("\n"))) }
}

/// With a process of its own, so that it sees the server as it is now installed.
async fn survey(mut instance: UpstreamInstance, given: Option<Secret>) -> Result<Listing> {
    let UpstreamInstance { host, server, upstream, .. } = &instance;
    instance.credential = match given {
        Some(_) if upstream.credential.is_none() => {
            return Err(Error::invalid(format!("`{server}` takes no credential")));
        }
        Some(secret) => Some(Credential::given(secret)),
        None => host.credentials.for_pinning(server, upstream).await.map_err(|error| {
            let how = format!("give one with `animus upstream pin {server} --credential -`");
            Error::unavailable(format!(
                "`{server}` is pinned with a credential, and {}; {how}",
                error.cause()
            ))
        })?,
    };
    let pool = Arc::new(Pool::default());
    let listing = pool.acquire(&instance).await.current_listing(&instance).await;
    pool.close().await;
    listing.map(Arc::unwrap_or_clone).map_err(Error::told_in_full)
}

fn check(
    others: &Catalog,
    name: &UpstreamName,
    upstream: &Upstream,
    tool: &str,
    definition: &Definition,
) -> Result<()> {
    others.name_for(name, upstream, tool)?;
    let Definition { input_schema, output_schema, .. } = definition;
    if input_schema.get("type").is_some_and(|kind| kind != "object") {
        return Err(Error::invalid("its input schema does not describe an object"));
    }
    validator::compile(input_schema).map_err(|error| error.within("its input schema"))?;
    // A client that cannot compile one output schema may refuse the whole list. One whose only fault
    // is a pattern is pinned, and kept from clients.
    let output = output_schema.as_ref().map(validator::compile).transpose();
    output.map(drop).map_err(|error| error.within("its output schema"))
}

impl Review {
    fn new(
        name: &UpstreamName,
        before: &Tools,
        after: &Tools,
        skipped: BTreeMap<String, String>,
    ) -> Result<Self> {
        let mut changes = Vec::new();
        for tool in after.keys().chain(before.keys().filter(|tool| !after.contains_key(*tool))) {
            let (change, diff) = match (before.get(tool), after.get(tool)) {
                (Some(old), Some(new)) if old == new => continue,
                (Some(old), Some(new)) => (ChangeKind::Changed, Some(diff(old, new)?)),
                (None, _) => (ChangeKind::Added, None),
                (_, None) => (ChangeKind::Removed, None),
            };
            changes.push(Change { tool: tool.clone(), change, diff });
        }
        Ok(Self { name: name.clone(), tools: after.len(), changes, skipped })
    }
}

fn diff(old: &Definition, new: &Definition) -> Result<String> {
    let [old, new] = [json::value(old)?, json::value(new)?].map(|definition| format!("{definition:#}\n"));
    Ok(TextDiff::from_lines(&old, &new).unified_diff().context_radius(2).to_string())
}
