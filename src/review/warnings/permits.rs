//! Permits that change no decision.

use std::collections::BTreeSet;
use std::collections::HashMap;
use std::time::Duration;
use std::time::Instant;

use cedar_policy::{ActionConstraint, Effect, Policy, PrincipalConstraint, ResourceConstraint, Schema};
use cedar_policy_core::ast::{Expr, ExprKind, Var};

use super::site_policy::{SitePolicy, is_for_operator};
use crate::base::error::Error;
use crate::base::error::Result;
use crate::model::records::access::ResourceType;
use crate::policy::Problem;
use crate::policy::index::Entry;
use crate::policy::partial::RequestTypes;
use crate::policy::{Rulebook, syntax};
use crate::review::symbolic::{self, RequestKind, Search};
use crate::review::wording::list;

/// The time for one query, whose answer is only advice.
const TIMEOUT: Duration = Duration::from_secs(5);
/// The time for all of them.
const BUDGET: Duration = Duration::from_secs(10);
/// No guardrail reads these, and the guardrails treat every account alike.
const UNGUARDED: [&str; 10] =
    ["claims", "now", "history", "usage", "approval", "input", "path", "destination", "item", "command"];

pub struct Permits<'a> {
    rules: &'a Rulebook,
    schema: &'a Schema,
    types: &'a RequestTypes<'a>,
    /// The permits that hold for a whole type of principal, with no condition.
    broad: Vec<(&'a Entry, &'a Policy)>,
    /// Started for the first permit that scopes alone do not settle.
    search: Option<Result<Search>>,
    solver_time: Duration,
    /// The guardrails that deny all requests of a kind by their scope.
    closed: HashMap<KindKey<'a>, Vec<String>>,
    /// Whether the guardrails allow some request of a kind.
    open: HashMap<KindKey<'a>, bool>,
}

/// Kinds of request that the guardrails cannot tell apart have one key.
type KindKey<'a> = (Option<&'a str>, &'a [String], ResourceType, bool);

fn key_of(kind: RequestKind<'_>) -> KindKey<'_> {
    (kind.action.declaration.map(|it| it.name), &kind.action.groups, kind.resource, kind.is_operators())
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
        Ok(Self {
            rules,
            schema,
            types,
            broad,
            search: None,
            solver_time: Duration::ZERO,
            closed: HashMap::new(),
            open: HashMap::new(),
        })
    }

    pub fn warning(&mut self, permit: &SitePolicy<'_>) -> Result<Option<Problem>> {
        if permit.policy.effect() != Effect::Permit {
            return Ok(None);
        }
        match self.overridden(permit)? {
            None => self.redundant(permit),
            problem => Ok(problem),
        }
    }

    /// What could not be checked.
    pub fn note(&self) -> Option<String> {
        let error = self.search.as_ref()?.as_ref().err()?;
        Some(format!("Permits were checked against the guardrails by scope only: {error}"))
    }

    /// A guardrail forbids whatever it matches. Scopes settle the plain cases; a solver, if there
    /// is one, settles those that turn on conditions.
    fn overridden(&mut self, permit: &SitePolicy<'_>) -> Result<Option<Problem>> {
        let mut overriding = BTreeSet::new();
        for kind in permit.actions(&self.rules.catalog).flat_map(RequestKind::of) {
            let names = match self.denial_by_scope(permit, kind)? {
                Some(names) => Ok(Some(names)),
                None => self.denial_by_conditions(permit, kind),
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
    fn redundant(&mut self, permit: &SitePolicy<'_>) -> Result<Option<Problem>> {
        let is_broad = is_broad(permit.policy);
        if is_broad && permit.policy.action_constraint() == ActionConstraint::Any {
            return Ok(None);
        }
        let mut allowing = BTreeSet::new();
        for kind in permit.actions(&self.rules.catalog).flat_map(RequestKind::of) {
            if self.denial_by_scope(permit, kind)?.is_some() {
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

    /// None if the permit might allow some request. Otherwise the forbids that override it.
    fn denial_by_scope(
        &mut self,
        permit: &SitePolicy<'_>,
        kind: RequestKind<'a>,
    ) -> Result<Option<Vec<String>>> {
        let request = self.types.request(kind.action, kind.is_operators())?;
        if syntax::as_bool(&request.residual(&permit.condition)) == Some(false) {
            return Ok(Some(Vec::new()));
        }
        if !self.closed.contains_key(&key_of(kind)) {
            let mut forbids = self.with_guardrails(permit.policy, kind)?;
            forbids.retain(|it| {
                it.effect() == Effect::Forbid
                    && syntax::as_bool(&request.residual(&syntax::condition(it))) == Some(true)
            });
            self.closed.insert(key_of(kind), forbids.iter().map(|forbid| forbid.id().to_string()).collect());
        }
        Ok(self.closed.get(&key_of(kind)).filter(|ids| !ids.is_empty()).cloned())
    }

    /// A permit that reads nothing that the guardrails do has the answer of one with no condition.
    fn denial_by_conditions(
        &mut self,
        permit: &SitePolicy<'_>,
        kind: RequestKind<'a>,
    ) -> Result<Option<Vec<String>>> {
        if is_unguarded(permit, kind) {
            if !self.open.contains_key(&key_of(kind)) {
                let is_open = self.ask_solver(&symbolic::permit_all(), kind)?.is_none();
                self.open.insert(key_of(kind), is_open);
            }
            if self.open.get(&key_of(kind)) == Some(&true) {
                return Ok(None);
            }
        }
        self.ask_solver(permit.policy, kind)
    }

    fn ask_solver(&mut self, permit: &Policy, kind: RequestKind<'_>) -> Result<Option<Vec<String>>> {
        if self.solver_time > BUDGET {
            return Err(Error::unavailable(format!("the solver had had its {} s", BUDGET.as_secs())));
        }
        let (began, policies) = (Instant::now(), self.with_guardrails(permit, kind)?);
        let search = self.search.get_or_insert_with(|| Search::start(self.schema, &[], TIMEOUT));
        let search = search.as_mut().map_err(|error| error.clone())?;
        search.narrow_to(&policies)?;
        denial_by_solver(search, kind, permit, &policies).inspect(|_| self.solver_time += began.elapsed())
    }

    fn with_guardrails(&self, permit: &Policy, kind: RequestKind<'_>) -> Result<Vec<Policy>> {
        let policy_index = &self.rules.policy_index;
        let builtin = policy_index.entries.iter().take_while(|entry| policy_index.files[entry.file].builtin);
        let mut policies = symbolic::covering(policy_index, builtin, kind.action)?;
        policies.retain(|policy| policy.effect() == Effect::Forbid);
        policies.push(permit.clone());
        Ok(policies)
    }
}

fn is_unguarded(permit: &SitePolicy<'_>, kind: RequestKind<'_>) -> bool {
    let is_free = |part: &Expr| match part.expr_kind() {
        ExprKind::GetAttr { expr, attr } | ExprKind::HasAttr { expr, attr } => {
            *expr.expr_kind() != ExprKind::Var(Var::Context) || UNGUARDED.contains(&&**attr)
        }
        other => *other != ExprKind::Var(Var::Resource),
    };
    kind.action.of_client().is_none() && permit.expressions().all(is_free)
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
