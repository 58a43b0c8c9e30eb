//! Listing and pinning upstream servers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::secret::Secret;
use crate::gate::{Authorized, Nothing, Operation, Registry, RunningCall, Whole, WritingCall};
use crate::model::catalog::{Access, Action, Declaration};
use crate::model::config::Project;
use crate::model::config::upstream::{Endpoint, Tenancy, UpstreamName};
use crate::model::records::ActionName;
use crate::policy::Sources;
use crate::upstream::pinning::{self, ChangeKind, Proposal, Review};

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<List>()?;
    registry.add::<Pin>()
}

struct List;

#[derive(Serialize, JsonSchema)]
struct Listing {
    upstreams: Vec<Entry>,
    count: usize,
}

#[derive(Serialize, JsonSchema)]
struct Entry {
    name: UpstreamName,
    transport: Transport,
    tenancy: Tenancy,
    /// Its pinned tools.
    tools: Vec<Tool>,
    /// The actions for its resources, prompts, completions and questions.
    others: Vec<Tool>,
    /// The tools and prompts that the server no longer offers as they were pinned. Their calls are denied.
    stale: Vec<String>,
    /// Why the server could not be asked for those.
    not_compared: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Transport {
    Stdio,
    Http,
}

#[derive(Serialize, JsonSchema)]
struct Tool {
    name: ActionName,
    access: Access,
    /// The parts of `context.input` that policies cannot read.
    unreadable: Vec<String>,
}

impl Operation for List {
    const DECLARATION: Declaration = Declaration::new(
        "animus.upstream.list",
        "List the upstream servers and their pinned tools, and ask each which pins are stale.",
    )
    .operator_only();
    type Context = RunningCall;
    type Input = Nothing;
    type Output = Listing;
    type Target = Whole;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<Listing> {
        let tool = |action: &Action| Tool {
            name: action.name.clone(),
            access: action.access,
            unreadable: action.input_type.opaque_parts("context.input"),
        };
        let actions = |name: &UpstreamName, are_tools| {
            let own = cx.rules().catalog.actions().filter(|action| action.family() == &**name);
            own.filter(|action| action.is_tool() == are_tools).map(tool).collect()
        };
        let entries = cx.rules().config.upstreams.iter().map(|(name, upstream)| Entry {
            name: name.clone(),
            transport: match upstream.endpoint {
                Endpoint::Program(_) => Transport::Stdio,
                Endpoint::Remote(_) => Transport::Http,
            },
            tenancy: upstream.tenancy,
            tools: actions(name, true),
            others: actions(name, false),
            stale: Vec::new(),
            not_compared: None,
        });
        let mut upstreams: Vec<_> = entries.collect();
        let catalog = &cx.rules().catalog;
        let pinned = |entry: &Entry| {
            let own = catalog.actions().filter(|action| action.family() == &*entry.name);
            own.filter_map(|action| catalog.upstream_tool(action).cloned()).collect()
        };
        let pinned = upstreams.iter().map(pinned).collect();
        let compared = cx.commit_then_read_outside(|outside| outside.stale_pins(pinned))?;
        for (entry, stale) in upstreams.iter_mut().zip(compared) {
            match stale {
                Ok(stale) => entry.stale = stale,
                Err(error) => entry.not_compared = Some(error.cause().to_owned()),
            }
        }
        Ok(Listing { count: upstreams.len(), upstreams })
    }

    fn text(listing: &Listing) -> Option<String> {
        let line = |tool: &Tool| match tool.unreadable.join(", ").as_str() {
            "" => format!("  {:<5} {}\n", tool.access.group(), tool.name),
            parts => format!("  {:<5} {} (policies cannot read {parts})\n", tool.access.group(), tool.name),
        };
        let section = |entry: &Entry| {
            let tenancy = match entry.tenancy {
                Tenancy::Partitioned if matches!(entry.transport, Transport::Http) => {
                    "one session for each account"
                }
                Tenancy::Partitioned => "one process for each partition",
                Tenancy::Tenant => "one for each tenant",
                Tenancy::Shared => "shared by all callers",
            };
            let tools = match entry.tools.as_slice() {
                [] if entry.others.is_empty() => {
                    "  No tools are pinned. Run `animus upstream pin`.\n".to_owned()
                }
                tools => tools.iter().chain(&entry.others).map(line).collect(),
            };
            let name = &entry.name;
            let state = match (&entry.not_compared, entry.stale.join(", ").as_str()) {
                (Some(why), _) => format!("  Not compared with its pins: {why}\n"),
                (None, "") => String::new(),
                (None, stale) => format!("  Stale, and denied until `animus upstream pin {name}`: {stale}\n"),
            };
            format!("{name}: {tenancy}\n{tools}{state}")
        };
        Some(if listing.count == 0 {
            no_upstreams()
        } else {
            listing.upstreams.iter().map(section).collect()
        })
    }
}

struct Pin;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PinInput {
    /// Only this upstream. Without it, all of them.
    name: Option<UpstreamName>,
    /// Show what has changed and write nothing. The command fails if anything has.
    #[serde(default)]
    check: bool,
    /// Go on even if that breaks a tenant's own rule.
    #[serde(default)]
    force: bool,
    /// For a server that lists its tools only with a credential: one to use, and not to keep.
    #[serde(default, skip_serializing)]
    credential: Option<Secret>,
}

#[derive(Serialize, JsonSchema)]
struct Pinned {
    upstreams: Vec<Review>,
    /// Whether the lock file was changed.
    written: bool,
    #[serde(skip)]
    reported_failure: Option<Error>,
}

impl Operation for Pin {
    // A policy that names a tool is broken until that tool is pinned, so pinning must mend.
    const DECLARATION: Declaration = Declaration::new(
        "animus.upstream.pin",
        "Record the upstream servers' tools in the lock file, and show what changed.",
    )
    .operator_only()
    .open_world()
    .idempotent()
    .builtin_policies_only()
    .positional(&["name"]);
    type Context = WritingCall;
    type Input = PinInput;
    type Output = Pinned;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Pinned> {
        let input = call.into_input();
        if input.credential.is_some() && input.name.is_none() {
            return Err(Error::invalid("name the upstream that `credential` is for"));
        }
        cx.commit_then_act(|gate| {
            let Proposal { lock, upstreams, objection } =
                pinning::propose(gate, input.name.as_ref(), input.credential.as_ref())?;
            let changed = upstreams.iter().any(|upstream| !upstream.changes.is_empty());
            if !input.check
                && let Some(objection) = objection
            {
                return Err(objection);
            }
            let written = changed && !input.check;
            if written && !input.force {
                let sources = Sources { lock: Some(lock.clone()), ..Sources::read(gate.project())? };
                super::rule::require_none_broken(&gate.read_only(), sources)?;
            }
            if written {
                files::replace(&gate.project().path(Project::UPSTREAM_LOCK), lock.as_bytes())?;
            }
            let differs =
                upstreams.iter().flat_map(|upstream| &upstream.changes).any(|change| !change.optional);
            let stale =
                (differs && input.check).then(|| Error::conflict("the servers differ from their pins"));
            Ok(Pinned { upstreams, written, reported_failure: objection.or(stale) })
        })
    }

    fn text(pinned: &Pinned) -> Option<String> {
        let mut text = String::new();
        for Review { name, tools, prompts, changes, skipped } in &pinned.upstreams {
            let prompts = if *prompts == 0 { String::new() } else { format!(", {prompts} prompts") };
            text += &format!(
                "{name}: {tools} tools{prompts}{}\n",
                if changes.is_empty() { ", unchanged" } else { "" }
            );
            for change in changes {
                let mark = match change.change {
                    ChangeKind::Added => "added",
                    ChangeKind::Changed => "changed",
                    ChangeKind::Removed => "removed",
                };
                text += &format!("  {mark} {}\n", change.tool);
                text.extend(
                    change.diff.iter().flat_map(|diff| diff.lines()).map(|line| format!("    {line}\n")),
                );
            }
            text.extend(skipped.iter().map(|(tool, why)| format!("  skipped {tool:?}: {why}\n")));
        }
        if pinned.written {
            text += &format!("Wrote {}\n", Project::UPSTREAM_LOCK);
        }
        Some(if text.is_empty() { no_upstreams() } else { text })
    }

    fn reported_failure(pinned: &Pinned) -> Option<Error> {
        pinned.reported_failure.clone()
    }
}

fn no_upstreams() -> String {
    format!("{} names no upstreams.", Project::GATE_CONFIG)
}
