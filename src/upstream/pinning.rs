//! Asks upstreams for their tools, and works out the lock file that would pin them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use similar::TextDiff;

use super::credential::Credential;
use super::instance::{Host, UpstreamInstance};
use super::listing::{self, Listing, PROMPTS};
pub use super::masks::Variables;
use super::pool::Pool;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::json;
use crate::base::secret::Secret;
use crate::gate::Gate;
use crate::model::catalog::VIEW_SCHEME;
use crate::model::catalog::lock::{Definition, Lock, ServerPin, Tools};
use crate::model::catalog::{Catalog, OWN_SCHEME, Offer, validator};
use crate::model::config::GateConfig;
use crate::model::config::upstream::{Served, Upstream, UpstreamName};
use crate::policy::{Sources, validate};

/// How a change to a server's instructions, or to the schemes of its resources, is named.
const INSTRUCTIONS: &str = "(instructions)";
const SCHEMES: &str = "(URI schemes)";

/// All that is pinned of one upstream.
pub type Pins = (Tools, ServerPin);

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
    pub prompts: usize,
    pub changes: Vec<Change>,
    /// Tools and prompts that cannot be served, each with the reason.
    pub skipped: BTreeMap<String, String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Change {
    pub tool: String,
    pub change: ChangeKind,
    /// For a changed tool, a unified diff of its definition. For a new tool of a pinned server, all of it.
    pub diff: Option<String>,
    /// Whether the old pin still holds. What it lacks, such as icons, is just not served.
    pub optional: bool,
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
    let host = Host::new(gate.project().clone(), gate.program(), Arc::clone(gate.vault()), Variables::new());
    let (project, builtin) = (gate.project(), gate.builtin_actions());
    let sources = Sources::read(project)?;
    let config = GateConfig::parse(sources.config.as_deref().unwrap_or_default())?;
    if let Some(name) = only.filter(|name| !config.upstreams.contains_key(*name)) {
        return Err(Error::not_found("upstream", name));
    }
    let chosen = |name: &UpstreamName| only.is_none_or(|only| only == name);
    let mut lock: Lock = Lock::parse(sources.lock.as_deref())?;
    let mut servers: BTreeMap<_, _> = lock.servers.extract_if(.., |name, _| chosen(name)).collect();
    let with_server = |(name, tools)| {
        let server = servers.remove(&name).unwrap_or_default();
        (name, (tools, server))
    };
    let mut before: BTreeMap<_, Pins> =
        lock.upstreams.extract_if(.., |name, _| chosen(name)).map(with_server).collect();

    let mut upstreams = Vec::new();
    for (name, upstream) in config.upstreams.iter().filter(|(name, _)| chosen(name)) {
        if given.is_none() {
            super::sign_in::as_operator(gate, &config, name, None)?;
        }
        let others = Catalog::new(builtin, &config, Some(&lock.text()?))?;
        let (pins, faulty) =
            usable(gate, &others, UpstreamInstance::new(&host, name, upstream, None), given)?;
        upstreams.push(Review::new(name, &before.remove(name).unwrap_or_default(), &pins, faulty)?);
        lock.insert(name, pins);
    }
    for (name, pins) in &before {
        upstreams.push(Review::new(name, pins, &Pins::default(), BTreeMap::new())?);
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

/// Surveys an upstream that is in no project's files yet. `others` must know of it, without pins.
pub fn try_out(
    gate: &Gate,
    others: &Catalog,
    (name, upstream): (&UpstreamName, &Arc<Upstream>),
    variables: Variables,
) -> Result<(Pins, BTreeMap<String, String>)> {
    let host = Host::new(gate.project().clone(), gate.program(), Arc::clone(gate.vault()), variables);
    usable(gate, others, UpstreamInstance::new(&host, name, upstream, None), None)
}

/// What can be served beside the others, and why the rest cannot.
fn usable(
    gate: &Gate,
    others: &Catalog,
    instance: UpstreamInstance,
    given: Option<&Secret>,
) -> Result<(Pins, BTreeMap<String, String>)> {
    let (name, upstream) = (instance.server.clone(), Arc::clone(&instance.upstream));
    let (Listing { mut tools, mut prompts, instructions, mut faulty, .. }, schemes) =
        gate.block_on(survey(instance, given.cloned()))?;
    let mut keep = |shown: String, checked: Result<()>| {
        checked.map_err(|fault| faulty.insert(shown, fault.to_string())).is_ok()
    };
    let mut actions = BTreeSet::new();
    prompts.retain(|prompt, _| {
        let action = others.name_for(&name, &upstream, Offer::Prompt, prompt);
        keep(format!("{PROMPTS}{prompt}"), action.map(|action| actions.extend([action])))
    });
    tools.retain(|tool, definition| {
        let action = others.name_for(&name, &upstream, Offer::Tool, tool);
        let checked = action.and_then(|action| match !actions.insert(action) {
            true => Err(Error::invalid(
                "its name is taken by a prompt or another tool; give it one with `rename`",
            )),
            false => check(definition),
        });
        keep(tool.clone(), checked)
    });
    Ok(((tools, ServerPin { instructions, prompts, schemes }), faulty))
}

fn as_one(errors: impl Iterator<Item = Error>) -> Result<()> {
    let messages: Vec<_> = errors.map(|error| error.to_string()).collect();
    if messages.is_empty() { Ok(()) } else { Err(Error::invalid(messages.join("\n"))) }
}

/// With a process of its own, so that it sees the server as it is now installed.
async fn survey(
    mut instance: UpstreamInstance,
    given: Option<Secret>,
) -> Result<(Listing, BTreeSet<String>)> {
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
    let surveyed = async {
        let pooled = pool.acquire(&instance).await;
        let listing = Arc::unwrap_or_clone(pooled.current_listing(&instance).await?);
        let mut schemes = BTreeSet::new();
        if let Some(connection) = pooled.connected().filter(|_| instance.upstream.serves(Served::Resources)) {
            let resources = listing::all(connection, Offer::ResourceList.method(), "resources").await?;
            let templates =
                listing::all(connection, Offer::TemplateList.method(), "resourceTemplates").await?;
            schemes.extend(resources.iter().chain(&templates).filter_map(scheme));
            // A server need not list its views.
            schemes.extend(listing.tools.values().find_map(Definition::view).map(|_| VIEW_SCHEME.to_owned()));
        }
        Ok((listing, schemes))
    };
    let surveyed = surveyed.await;
    pool.close().await;
    surveyed.map_err(Error::with_cause_as_message)
}

fn scheme(listed: &Value) -> Option<String> {
    let (scheme, _) = listed.get("uri").or(listed.get("uriTemplate"))?.as_str()?.split_once(':')?;
    let scheme = url::Url::parse(&format!("{scheme}://host")).ok()?.scheme().to_owned();
    (scheme != OWN_SCHEME).then_some(scheme)
}

fn check(definition: &Definition) -> Result<()> {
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
    pub fn new(
        name: &UpstreamName,
        before: &Pins,
        after: &Pins,
        skipped: BTreeMap<String, String>,
    ) -> Result<Self> {
        let (old, new) = (parts(before)?, parts(after)?);
        let mut changes = Vec::new();
        for part in new.keys().chain(old.keys().filter(|part| !new.contains_key(*part))) {
            let (change, diff) = match (old.get(part), new.get(part)) {
                (Some(old), Some(new)) if old == new => continue,
                (Some(old), Some(new)) => (ChangeKind::Changed, Some(diff(old, new))),
                (None, new) => {
                    (ChangeKind::Added, new.filter(|_| !old.is_empty()).map(|new| format!("{new:#}\n")))
                }
                (_, None) => (ChangeKind::Removed, None),
            };
            let optional = match (before.0.get(part), after.0.get(part)) {
                (Some(pinned), Some(live)) => pinned.covers(live),
                _ => part == INSTRUCTIONS && !old.contains_key(part),
            };
            changes.push(Change { tool: part.clone(), change, diff, optional });
        }
        Ok(Self {
            name: name.clone(),
            tools: after.0.len(),
            prompts: after.1.prompts.len(),
            changes,
            skipped,
        })
    }
}

fn parts((tools, ServerPin { instructions, prompts, schemes }): &Pins) -> Result<BTreeMap<String, Value>> {
    let tools = tools.iter().map(|(name, tool)| Ok((name.clone(), json::value(tool)?)));
    let prompts = prompts.iter().map(|(name, prompt)| Ok((format!("{PROMPTS}{name}"), json::value(prompt)?)));
    let instructions = instructions.iter().map(|text| Ok((INSTRUCTIONS.to_owned(), text.lines().collect())));
    let schemes = (!schemes.is_empty()).then(|| Ok((SCHEMES.to_owned(), json::value(schemes)?)));
    tools.chain(prompts).chain(instructions).chain(schemes).collect()
}

fn diff(old: &Value, new: &Value) -> String {
    let [old, new] = [old, new].map(|part| format!("{part:#}\n"));
    TextDiff::from_lines(&old, &new).unified_diff().context_radius(2).to_string()
}
