//! What a change of policies, settings or pins allows that was denied, and denies that was allowed.

mod compare;
mod difference;
mod schema;
mod settings;

use std::time::Duration;

pub use difference::Difference;

use super::warnings;
use crate::base::error::{Error, Result};
use crate::model::catalog::Action;
use crate::policy::{Rulebook, Sources, validate};
use compare::Comparison;

pub fn diff(old: Sources, new: Sources, builtin: &'static [Action], timeout: Duration) -> Result<Difference> {
    let (old_rules, new_rules) =
        (Rulebook::new(old.clone(), builtin, None)?, Rulebook::new(new.clone(), builtin, None)?);
    for rules in [&old_rules, &new_rules] {
        let schema = validate::schema(&rules.catalog)?;
        if let Some(problem) = warnings::absent_entities(&rules.policy_index, &schema)?.first() {
            let place = format!("{}:{}", problem.file, problem.line);
            return Err(Error::invalid(format!("{place}: {}, so it cannot be compared", problem.message)));
        }
    }
    Ok(Difference {
        actions: Comparison::start(&old_rules, &new_rules, timeout)?.of_every_action()?,
        uncompared_settings: settings::uncompared(&old, &new)?,
        fail_on_wider: false,
    })
}
