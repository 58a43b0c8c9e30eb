//! What a change of policies allows that was denied, and denies that was allowed.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use cedar_policy::Policy;
use schemars::JsonSchema;
use serde::Serialize;

use super::symbolic::{Among, Example, RequestKind, Search, covering};
use super::view::RequestView;
use super::warnings;
use super::wording::{count, indented, list};
use crate::catalog::Action;
use crate::error::{Error, Result};
use crate::newtypes::closed_set;
use crate::policy::{Rulebook, Verdict, validate};
use crate::records::ActionName;

closed_set! {
    pub Change { Same = "same", Narrower = "narrower", Wider = "wider", Both = "both" }
}

#[derive(Serialize, JsonSchema)]
pub struct Difference {
    actions: Vec<ActionChange>,
    #[serde(skip)]
    pub fail_on_wider: bool,
}

#[derive(Serialize, JsonSchema)]
struct ActionChange {
    action: ActionName,
    change: Change,
    newly_allowed: Option<Witness>,
    newly_denied: Option<Witness>,
}

/// A request with what the gateway's authorizer says to it under each set.
#[derive(Serialize, JsonSchema)]
struct Witness {
    request: RequestView,
    old: Verdict,
    new: Verdict,
}

/// Both rulebooks must have the same catalog.
pub fn diff(old: &Rulebook, new: &Rulebook, timeout: Duration) -> Result<Difference> {
    let schema = validate::schema(&new.catalog)?;
    for rules in [old, new] {
        if let Some(problem) = warnings::absent_entities(&rules.policy_index, &schema)?.first() {
            let place = format!("{}:{}", problem.file, problem.line);
            return Err(Error::invalid(format!("{place}: {}, so it cannot be compared", problem.message)));
        }
    }
    let mut search = Search::start(&schema, &[&old.policy_index, &new.policy_index], timeout)?;
    let actions = new.catalog.actions().map(|action| compare(&mut search, action, old, new));
    Ok(Difference { actions: actions.collect::<Result<_>>()?, fail_on_wider: false })
}

fn compare(search: &mut Search, action: &Action, old: &Rulebook, new: &Rulebook) -> Result<ActionChange> {
    let policies = |rules: &Rulebook| covering(&rules.policy_index, &rules.policy_index.entries, action);
    let (old, new) = (policies(old)?, policies(new)?);
    let texts = |policies: &[Policy]| policies.iter().map(ToString::to_string).collect::<BTreeSet<_>>();
    // A site's policies play no part in deciding the commands that mend them.
    let alike = texts(&old) == texts(&new)
        || action.declaration.is_some_and(|declaration| declaration.builtin_policies_only);
    let (mut newly_allowed, mut newly_denied) = (None, None);
    for kind in RequestKind::of(action).filter(|_| !alike) {
        let before = Search::as_enforced(&old, &search.fallible(kind, &old)?)?;
        let after = Search::as_enforced(&new, &search.fallible(kind, &new)?)?;
        let witness = |example: Example, allowed: bool| {
            let request = example.view()?;
            Ok::<_, Error>(Witness {
                request,
                old: example.confirm(&old, !allowed)?,
                new: example.confirm(&new, allowed)?,
            })
        };
        if newly_allowed.is_none() {
            let found = search.example(kind, &after, &before, Among::Real)?;
            newly_allowed = found.map(|example| witness(example, true)).transpose()?;
        }
        if newly_denied.is_none() {
            let found = search.example(kind, &before, &after, Among::Real)?;
            newly_denied = found.map(|example| witness(example, false)).transpose()?;
        }
    }
    let change = match (&newly_allowed, &newly_denied) {
        (None, None) => Change::Same,
        (None, Some(_)) => Change::Narrower,
        (Some(_), None) => Change::Wider,
        (Some(_), Some(_)) => Change::Both,
    };
    Ok(ActionChange { action: action.name.clone(), change, newly_allowed, newly_denied })
}

impl Difference {
    /// The actions for which something is newly allowed.
    pub fn widened(&self) -> Vec<&ActionName> {
        self.actions.iter().filter(|each| each.newly_allowed.is_some()).map(|each| &each.action).collect()
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by = |verdict: &Verdict| match verdict.names().as_slice() {
            [] => "for want of a permit".to_owned(),
            names => format!("by {}", list(names)),
        };
        for each in self.actions.iter().filter(|each| each.change != Change::Same) {
            writeln!(f, "{}: {}", each.action, each.change)?;
            if let Some(Witness { request, old, new }) = &each.newly_allowed {
                write!(
                    f,
                    "  Was denied {}, and is now allowed {}:\n{}",
                    by(old),
                    by(new),
                    indented(request)
                )?;
            }
            if let Some(Witness { request, old, new }) = &each.newly_denied {
                write!(
                    f,
                    "  Was allowed {}, and is now denied {}:\n{}",
                    by(old),
                    by(new),
                    indented(request)
                )?;
            }
            writeln!(f)?;
        }
        let tally =
            |change| format!("{} {change}", self.actions.iter().filter(|each| each.change == change).count());
        let tallies = [Change::Wider, Change::Narrower, Change::Both, Change::Same].map(tally);
        writeln!(f, "{}: {}.", count(self.actions.len(), "action"), list(tallies))
    }
}
