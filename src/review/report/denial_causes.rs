//! Which policies a denial is really owed to.
//!
//! Cedar names every forbid that matched. One that only asks for an approval is not the cause when
//! the call is denied without it too, and naming it would send the reader to get an approval that
//! cannot help.

use cedar_policy::{Effect, Policy};

use crate::base::error::Result;
use crate::gate::ReadOnlyGate;
use crate::model::config::Project;
use crate::policy::context_use::ContextUse;
use crate::policy::{Rulebook, Sources};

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
