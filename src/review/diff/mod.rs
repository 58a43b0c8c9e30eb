//! What a change of policies, settings or pins allows that was denied, and denies that was allowed.

mod compare;
mod difference;
mod schema;
mod settings;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use difference::Difference;

use super::real_call::RealCall;
use super::warnings;
use crate::base::error::{Error, Result};
use crate::gate::ReadOnlyGate;
use crate::policy::{Rulebook, Sources, validate};
use compare::Comparison;

/// `place` is where the new rules are, if they are not the project's own.
pub fn diff(
    old: Sources,
    new: Sources,
    place: Option<&Path>,
    gate: &ReadOnlyGate,
    timeout: Duration,
) -> Result<Difference> {
    let rules =
        |sources: &Sources| Rulebook::new(sources.clone(), gate.builtin_actions(), None).map(Arc::new);
    let (old_rules, new_rules) = (rules(&old)?, rules(&new)?);
    for rules in [&old_rules, &new_rules] {
        let schema = validate::schema(&rules.catalog)?;
        if let Some(problem) = warnings::absent_entities(&rules.policy_index, &schema)?.first() {
            let place = format!("{}:{}", problem.file, problem.line);
            return Err(Error::invalid(format!("{place}: {}, so it cannot be compared", problem.message)));
        }
    }
    let mut actions = Comparison::start(&old_rules, &new_rules, timeout)?.of_every_action()?;
    for example in actions.iter_mut().flat_map(|it| it.newly_allowed.iter_mut().chain(&mut it.newly_denied)) {
        let sides = [(&old_rules, example.old.allowed), (&new_rules, example.new.allowed)];
        example.real_call = RealCall::like(&example.request, gate, &sides, place);
    }
    Ok(Difference {
        actions,
        markdown: false,
        uncompared_settings: settings::uncompared(&old, &new)?,
        fail_on_wider: false,
    })
}
