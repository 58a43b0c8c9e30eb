//! The policies that decide a whole call: its own request, and each further one.

use std::collections::{BTreeSet, HashMap};

use cedar_policy::{Effect, Policy};
use cedar_policy_core::ast::{Expr, Var};

use super::policies::{covering, evaluates, guarded, substituted};
use super::search::Example;
use super::slots::{self, Slot};
use crate::base::error::Result;
use crate::model::catalog::Action;
use crate::model::catalog::further::Further;
use crate::policy::syntax::{self, parse};
use crate::policy::{Rulebook, Verdict};
use crate::review::view::RequestView;

pub struct CallPolicies<'a> {
    /// Those of the call's own request.
    pub own: Vec<Policy>,
    /// Those of each further request, made to read its slot in place of the call's own request.
    pub further: Vec<(Slot<'a>, Vec<Policy>)>,
}

/// Which further requests have a say.
pub type FurtherFilter<'a> = &'a dyn Fn(&Further) -> bool;

pub const ALL_FURTHER: FurtherFilter<'static> = &|_| true;

/// What the gateway's authorizer says to a call.
pub struct CallVerdict {
    pub verdict: Verdict,
    /// The further request that it denies, if it allows the call's own.
    pub further: Option<RequestView>,
}

impl<'a> CallPolicies<'a> {
    pub fn of(rules: &'a Rulebook, action: &'a Action) -> Result<Self> {
        let index = &rules.policy_index;
        // The commands that fix a site's policies are decided without them.
        let without_site = action.declaration.is_some_and(|declaration| declaration.builtin_policies_only);
        let deciding =
            || index.entries.iter().filter(|entry| !without_site || index.files[entry.file].builtin);
        let mut further = Vec::new();
        for slot in slots::of(&rules.catalog, action) {
            let site_only = slot.further.only_site_forbids_count();
            let entries = deciding().filter(|entry| !site_only || !index.files[entry.file].builtin);
            let mut policies = covering(index, entries, slot.action)?;
            policies.retain(|policy| !site_only || policy.effect() == Effect::Forbid);
            let place = slot.paths();
            let in_slot = HashMap::from([
                (Expr::var(Var::Action), parse(&format!("Action::{:?}", &*slot.action.name))?),
                (Expr::var(Var::Resource), parse(&place.resource)?),
                (Expr::var(Var::Context), parse(&place.context)?),
            ]);
            further.push((slot, policies.iter().map(|policy| substituted(policy, &in_slot)).collect()));
        }
        Ok(Self { own: covering(index, deciding(), action)?, further })
    }

    /// Equal for two sets that are written alike.
    pub fn texts(&self, counts: FurtherFilter<'_>) -> Vec<BTreeSet<String>> {
        let further = self.counted(counts).map(|(_, policies)| policies);
        [&self.own]
            .into_iter()
            .chain(further)
            .map(|set| set.iter().map(ToString::to_string).collect())
            .collect()
    }

    /// Policies that allow a request only if `enforced`, which stands for `own`, does and the
    /// further requests are allowed too. A policy that fails there makes each permit fail.
    pub fn allowing(&self, enforced: &[Policy], counts: FurtherFilter<'_>) -> Vec<Policy> {
        let is_allowed = |(slot, policies): &(Slot<'_>, Vec<Policy>)| {
            let of = |effect| policies.iter().filter(move |policy| policy.effect() == effect);
            let matches = |effect| syntax::any(of(effect).map(syntax::condition));
            let permitted = match slot.further.only_site_forbids_count() {
                true => Expr::val(true),
                false => Expr::and(syntax::all(of(Effect::Permit).map(evaluates)), matches(Effect::Permit)),
            };
            let is_made = syntax::has(&Expr::var(Var::Context), &slot.name);
            Expr::ite(is_made, Expr::and(permitted, Expr::not(matches(Effect::Forbid))), Expr::val(true))
        };
        guarded(enforced, &Vec::from_iter(self.counted(counts).map(is_allowed)))
    }

    /// Decides the example one request at a time, where the solver has said what the answer is.
    pub fn confirm(
        &self,
        example: &Example,
        counts: FurtherFilter<'_>,
        allowed: bool,
    ) -> Result<CallVerdict> {
        let mut settled = CallVerdict { verdict: example.decide(&self.own)?, further: None };
        for (slot, policies) in self.counted(counts) {
            let Some(view) = example.further_view(slot)?.filter(|_| settled.verdict.allowed) else {
                continue;
            };
            let verdict = example.decide(policies)?;
            let is_denied =
                !(verdict.allowed || slot.further.only_site_forbids_count() && verdict.policies.is_empty());
            if is_denied {
                settled = CallVerdict { verdict, further: Some(view) };
            }
        }
        Ok(CallVerdict { verdict: example.agree(settled.verdict, allowed)?, ..settled })
    }

    fn counted<'s>(&'s self, counts: FurtherFilter<'s>) -> impl Iterator<Item = &'s (Slot<'a>, Vec<Policy>)> {
        self.further.iter().filter(move |(slot, _)| counts(&slot.further))
    }
}
