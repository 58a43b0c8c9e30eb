//! Permits that change no decision.

use std::collections::BTreeSet;
use std::time::Duration;

use cedar_policy::{ActionConstraint, Effect, Policy, PrincipalConstraint, ResourceConstraint, Schema};

use super::site_policy::{SitePolicy, is_for_operator};
use crate::base::error::Result;
use crate::policy::Problem;
use crate::policy::index::Entry;
use crate::policy::partial::RequestTypes;
use crate::policy::{Rulebook, syntax};
use crate::review::symbolic::{self, RequestKind, Search};
use crate::review::wording::list;

/// The time for one query, whose answer is only advice.
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Permits<'a> {
    rules: &'a Rulebook,
    schema: &'a Schema,
    types: &'a RequestTypes<'a>,
    /// The permits that hold for a whole type of principal, with no condition.
    broad: Vec<(&'a Entry, &'a Policy)>,
    /// Started for the first permit that scopes alone do not settle.
    search: Option<Result<Search>>,
}

impl<'a> Permits<'a> {
    pub fn new(rules: &'a Rulebook, schema: &'a Schema, types: &'a RequestTypes<'a>) -> Result<Self> {
        let mut broad = Vec::new();
        for entry in &rules.policy_index.entries {
            let policy = rules.policy_index.policy(entry)?;
            if is_broad(policy) {
                broad.push((entry, policy));
            }
        }
        Ok(Self { rules, schema, types, broad, search: None })
    }

    pub fn warning(&mut self, permit: &SitePolicy<'_>) -> Result<Option<Problem>> {
        if permit.policy.effect() != Effect::Permit {
            return Ok(None);
        }
        self.overridden(permit)?.map_or_else(|| self.redundant(permit), |problem| Ok(Some(problem)))
    }

    /// What could not be checked.
    pub fn note(&self) -> Option<String> {
        let error = self.search.as_ref()?.as_ref().err()?;
        Some(format!("Permits were checked against the guardrails by scope only: {error}"))
    }

    /// A guardrail forbids whatever it matches. Scopes settle the plain cases; a solver, if there
    /// is one, settles those that turn on conditions.
    fn overridden(&mut self, permit: &SitePolicy<'_>) -> Result<Option<Problem>> {
        let (rules, schema) = (self.rules, self.schema);
        let mut overriding = BTreeSet::new();
        for kind in RequestKind::all(&rules.catalog).filter(|kind| permit.entry.covers(kind.action)) {
            let policies = self.with_guardrails(permit.policy, kind)?;
            let names = match self.denial_by_scope(&policies, kind)? {
                Some(names) => Ok(Some(names)),
                None => self
                    .search
                    .get_or_insert_with(|| Search::start(schema, &[&rules.policy_index], TIMEOUT))
                    .as_mut()
                    .map_err(|error| error.clone())
                    .and_then(|search| denial_by_solver(search, kind, permit.policy, &policies)),
            };
            match names {
                Ok(Some(names)) => overriding.extend(names),
                Ok(None) => return Ok(None),
                Err(error) => {
                    self.search = Some(Err(error));
                    return Ok(None);
                }
            }
        }
        Ok((!overriding.is_empty()).then(|| {
            permit.problem(
                permit.place_of_effect(),
                format!("`{}` allows nothing: a guardrail always overrides it", permit.policy.id()),
                format!("no permit can lift {}", list(overriding.iter().map(|id| format!("`{id}`")))),
            )
        }))
    }

    /// Whatever it allows is allowed without it, though it reads as a restriction.
    fn redundant(&self, permit: &SitePolicy<'_>) -> Result<Option<Problem>> {
        let is_broad = is_broad(permit.policy);
        if is_broad && permit.policy.action_constraint() == ActionConstraint::Any {
            return Ok(None);
        }
        let mut allowing = BTreeSet::new();
        for kind in RequestKind::all(&self.rules.catalog).filter(|kind| permit.entry.covers(kind.action)) {
            if self.denial_by_scope(&self.with_guardrails(permit.policy, kind)?, kind)?.is_some() {
                continue;
            }
            // Two broad permits of a site could each be blamed on the other.
            let counts = |entry: &Entry| !is_broad || self.rules.policy_index.files[entry.file].builtin;
            let covers = |(entry, policy): &&(&Entry, &Policy)| {
                counts(entry)
                    && entry.covers(kind.action)
                    && is_for_operator(policy).is_none_or(|only| only == kind.is_operators())
            };
            let Some((_, broad)) = self.broad.iter().find(covers) else { return Ok(None) };
            allowing.insert(format!("`{}`", broad.id()));
        }
        Ok((!allowing.is_empty()).then(|| {
            permit.problem(
                permit.place_of_effect(),
                "this permit adds nothing; to restrict, forbid",
                format!(
                    "all that it matches is already permitted by {}, and a permit takes nothing away: write \
                     `forbid (…) unless {{ … }}`",
                    list(&allowing)
                ),
            )
        }))
    }

    /// None if the policies might allow some request. Otherwise the forbids that override a permit.
    fn denial_by_scope(&self, policies: &[Policy], kind: RequestKind<'_>) -> Result<Option<Vec<String>>> {
        let request = self.types.request(kind.action, kind.is_operators())?;
        let matches = |policy: &Policy| syntax::as_bool(&request.residual(&syntax::condition(policy)));
        let of = |effect| policies.iter().filter(move |policy| policy.effect() == effect);
        if of(Effect::Permit).all(|permit| matches(permit) == Some(false)) {
            return Ok(Some(Vec::new()));
        }
        let overriding = of(Effect::Forbid).filter(|forbid| matches(forbid) == Some(true));
        Ok(Some(Vec::from_iter(overriding.map(|forbid| forbid.id().to_string())))
            .filter(|ids| !ids.is_empty()))
    }

    fn with_guardrails(&self, permit: &Policy, kind: RequestKind<'_>) -> Result<Vec<Policy>> {
        let policy_index = &self.rules.policy_index;
        let builtin = policy_index.entries.iter().filter(|entry| policy_index.files[entry.file].builtin);
        let mut policies = symbolic::covering(policy_index, builtin, kind.action)?;
        policies.retain(|policy| policy.effect() == Effect::Forbid);
        policies.push(permit.clone());
        Ok(policies)
    }
}

fn is_broad(policy: &Policy) -> bool {
    policy.effect() == Effect::Permit
        && matches!(policy.principal_constraint(), PrincipalConstraint::Any | PrincipalConstraint::Is(_))
        && policy.resource_constraint() == ResourceConstraint::Any
        && policy.as_ref().non_scope_constraints().is_none()
}

/// None if the policies allow some request. Otherwise the forbids that deny one that `permit` matches.
fn denial_by_solver(
    search: &mut Search,
    kind: RequestKind<'_>,
    permit: &Policy,
    policies: &[Policy],
) -> Result<Option<Vec<String>>> {
    if search.finds(kind, policies, &[], symbolic::Among::Real)? {
        return Ok(None);
    }
    let matched = search.example(kind, std::slice::from_ref(permit), &[], symbolic::Among::Real)?;
    let verdict = matched.map(|example| example.decide(policies)).transpose()?;
    Ok(Some(
        verdict.iter().flat_map(|verdict| &verdict.policies).map(|policy| policy.id.to_string()).collect(),
    ))
}
