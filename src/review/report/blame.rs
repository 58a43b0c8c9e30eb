//! Which policies a denial is really owed to.
//!
//! Cedar names every forbid that matched. One that only asks for an approval is not the cause when
//! the call is denied without it too, and naming it would send the reader to get an approval that
//! cannot help.

use cedar_policy::{Effect, Policy, PolicySet};

use crate::config::Project;
use crate::error::{Error, Result};
use crate::gate::ReadOnlyGate;
use crate::identity::Caller;
use crate::policy::context_use::ContextUse;
use crate::policy::decide::{self, Citation};
use crate::policy::input::Hashes;
use crate::policy::{Rulebook, Sources, request};
use crate::records::access::AccessRequest;

fn asks_for_approval(policy: &Policy) -> bool {
    policy.effect() == Effect::Forbid && ContextUse::of(policy).has(ContextUse::APPROVAL)
}

/// The rules less each forbid that asks for an approval. None if there is no such forbid.
pub fn without_approvals(gate: &ReadOnlyGate, rules: &Rulebook) -> Result<Option<Rulebook>> {
    let index = &rules.policy_index;
    let mut files = index.files.clone();
    for entry in &index.entries {
        if asks_for_approval(index.policy(entry)?) {
            // A policy without an id is named by its place in the file, so the others stay put.
            let text = files[entry.file].text.to_mut();
            let blank = text[entry.span.clone()].bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' });
            text.replace_range(entry.span.clone(), &blank.collect::<String>());
        }
    }
    if files == index.files {
        return Ok(None);
    }
    let project = gate.project();
    let sources = Sources {
        config: project.read(Project::GATE_CONFIG)?,
        lock: project.read(Project::UPSTREAM_LOCK)?,
        policies: files,
    };
    Rulebook::new(sources, gate.builtin_actions(), None).map(Some)
}

/// What denies a recorded request even without those forbids: other forbids, or, if the list is
/// empty, the lack of a permit. None if nothing else does, or if the record no longer tells.
pub fn other_causes(
    rules: &Rulebook,
    caller: &Caller,
    asked: &AccessRequest,
) -> Result<Option<Vec<Citation>>> {
    let Some(action) = rules.catalog.find(&asked.action) else { return Ok(None) };
    let Ok((request, entities)) = request::build(caller, action, asked, Hashes::Unknown) else {
        return Ok(None);
    };
    let slice = rules.policy_index.slice(caller.account(), action)?;
    let others = slice.policies.policies().filter(|policy| !asks_for_approval(policy)).cloned();
    let others = PolicySet::from_policies(others).map_err(Error::internal)?;
    let verdict = decide::evaluate(&request, &others, &entities)?;
    let is_certain = verdict.policies.iter().all(|policy| policy.error.is_none());
    Ok((!verdict.allowed && is_certain).then_some(verdict.policies))
}
