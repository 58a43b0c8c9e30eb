//! The policies that decide a whole call: its own request, and each further one.

use std::collections::BTreeSet;

use cedar_policy::{Effect, Policy};

use super::rewrite::{self, Substitutions, condition, joined};
use super::slots::{self, Slot};
use super::{Example, covering, parse};
use crate::base::error::{Error, Result};
use crate::model::catalog::Action;
use crate::model::catalog::further::Further;
use crate::policy::{Rulebook, Verdict};
use crate::review::view::RequestView;

pub struct CallPolicies<'a> {
    /// Those of the call's own request.
    pub own: Vec<Policy>,
    further: Vec<(Slot<'a>, Vec<Policy>)>,
}

/// Which further requests have a say.
pub type Counts<'a> = &'a dyn Fn(&Further) -> bool;

pub const ALL_FURTHER: Counts<'static> = &|_| true;

/// What the gateway's authorizer says to a call.
pub struct Settled {
    pub verdict: Verdict,
    /// The further request that it denies, if it allows the call's own.
    pub further: Option<RequestView>,
}

impl<'a> CallPolicies<'a> {
    pub fn of(rules: &'a Rulebook, action: &'a Action) -> Result<Self> {
        let index = &rules.policy_index;
        // The commands that mend a site's policies are decided without them.
        let without_site = action.declaration.is_some_and(|declaration| declaration.builtin_policies_only);
        let deciding =
            || index.entries.iter().filter(|entry| !without_site || index.files[entry.file].builtin);
        let mut further = Vec::new();
        for slot in slots::of(&rules.catalog, action) {
            let site_only = slot.further.only_site_forbids_count();
            let entries = deciding().filter(|entry| !site_only || !index.files[entry.file].builtin);
            let mut policies = covering(index, entries, slot.action)?;
            policies.retain(|policy| !site_only || policy.effect() == Effect::Forbid);
            further.push((slot, policies));
        }
        Ok(Self { own: covering(index, deciding(), action)?, further })
    }

    /// Equal for two sets that are written alike.
    pub fn texts(&self, counts: Counts<'_>) -> Vec<BTreeSet<String>> {
        let further = self.counted(counts).map(|(_, policies)| policies);
        [&self.own]
            .into_iter()
            .chain(further)
            .map(|set| set.iter().map(ToString::to_string).collect())
            .collect()
    }

    /// Policies that allow a request only if `enforced`, which stands for `own`, does and the
    /// further requests are allowed too. A policy that fails there makes each permit fail.
    pub fn allowing(&self, enforced: &[Policy], counts: Counts<'_>) -> Result<Vec<Policy>> {
        let mut clauses = String::new();
        for (slot, policies) in self.counted(counts) {
            let policies = in_slot(slot, policies)?;
            let [permits, forbids] = [Effect::Permit, Effect::Forbid].map(|effect| {
                policies.iter().filter(|policy| policy.effect() == effect).map(condition).collect::<Vec<_>>()
            });
            let evaluate: Vec<_> = permits.iter().map(|permit| format!("({permit}) || true")).collect();
            let permitted = match slot.further.only_site_forbids_count() {
                true => "true".to_owned(),
                false => format!("{} && {}", joined(&evaluate, "&&"), joined(&permits, "||")),
            };
            let allowed = format!("{permitted} && !{}", joined(&forbids, "||"));
            clauses += &format!(" when {{ if context has {} then {allowed} else true }}", slot.name);
        }
        let narrowed = |policy: &Policy| match policy.effect() {
            Effect::Permit if !clauses.is_empty() => parse(&format!(
                "permit (principal, action, resource) when {{ {} }}{clauses};",
                condition(policy)
            )),
            _ => Ok(policy.clone()),
        };
        enforced.iter().map(narrowed).collect()
    }

    /// Decides the example one request at a time, where the solver has said what the answer is.
    pub fn confirm(&self, example: &Example, counts: Counts<'_>, allowed: bool) -> Result<Settled> {
        let mut settled = Settled { verdict: example.decide(&self.own)?, further: None };
        for (slot, policies) in self.counted(counts) {
            let Some(view) = example.further_view(slot)?.filter(|_| settled.verdict.allowed) else {
                continue;
            };
            let verdict = example.decide(&in_slot(slot, policies)?)?;
            let is_denied =
                !(verdict.allowed || slot.further.only_site_forbids_count() && verdict.policies.is_empty());
            if is_denied {
                settled = Settled { verdict, further: Some(view) };
            }
        }
        if settled.verdict.allowed != allowed {
            return Err(Error::internal(format!(
                "the authorizer and the solver disagree on:\n{}",
                example.view()?
            )));
        }
        Ok(settled)
    }

    fn counted<'s>(&'s self, counts: Counts<'s>) -> impl Iterator<Item = &'s (Slot<'a>, Vec<Policy>)> {
        self.further.iter().filter(move |(slot, _)| counts(&slot.further))
    }
}

/// The policies, made to read the slot's request in place of the call's.
fn in_slot(slot: &Slot<'_>, policies: &[Policy]) -> Result<Vec<Policy>> {
    let part = |name: &str| {
        let slot = rewrite::attribute(rewrite::variable("context"), &slot.name);
        (rewrite::variable(name), rewrite::attribute(slot, name))
    };
    let substitutions: Substitutions = vec![
        (rewrite::variable("action"), rewrite::action(&slot.action.name)),
        part("resource"),
        part("context"),
    ];
    policies.iter().map(|policy| rewrite::substituted(policy, &substitutions)).collect()
}
