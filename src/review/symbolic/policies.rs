//! Choosing and building the policies that a solver is given.

use std::collections::HashMap;

use cedar_policy::{Effect, Policy, PolicyId, PolicySet};
use cedar_policy_core::ast::{self, Expr};

use crate::base::error::{Error, Result};
use crate::model::catalog::Action;
use crate::policy::index::{Entry, PolicyIndex};
use crate::policy::syntax;

/// The policies, of these entries, that have the action in their scope.
pub fn covering<'a>(
    policy_index: &PolicyIndex,
    entries: impl IntoIterator<Item = &'a Entry>,
    action: &Action,
) -> Result<Vec<Policy>> {
    entries
        .into_iter()
        .filter(|entry| entry.covers(action))
        .map(|entry| policy_index.policy(entry).cloned())
        .collect()
}

pub fn permit_all() -> Policy {
    policy(Effect::Permit, Expr::val(true))
}

pub fn policy(effect: Effect, condition: Expr) -> Policy {
    ast::Policy::from_when_clause(effect, condition, ast::PolicyID::from_string("policy0"), None).into()
}

/// A forbid of the requests for which this Cedar condition is false.
pub fn requiring(fact: &str) -> Result<Policy> {
    Ok(policy(Effect::Forbid, Expr::not(syntax::parse(fact)?)))
}

/// Holds unless the policy's evaluation fails.
pub fn evaluates(policy: &Policy) -> Expr {
    Expr::or(syntax::condition(policy), Expr::val(true))
}

/// The policy with each of these expressions replaced.
pub fn substituted(policy: &Policy, replacements: &HashMap<Expr, Expr>) -> Policy {
    let replaced = |node: Expr| replacements.get(&node).cloned().unwrap_or(node);
    syntax::with_condition(policy, syntax::rewrite(&policy.as_ref().condition(), &replaced))
}

/// The policies, where each permit first tests all of `guards`.
pub fn guarded(policies: &[Policy], guards: &[Expr]) -> Vec<Policy> {
    let guarded = |policy: &Policy| match policy.effect() {
        Effect::Permit if !guards.is_empty() => {
            syntax::with_condition(policy, Expr::and(syntax::all(guards.to_vec()), syntax::condition(policy)))
        }
        _ => policy.clone(),
    };
    policies.iter().map(guarded).collect()
}

/// A set whose members are named by position, since they come from several sources.
pub fn numbered<'a>(policies: impl IntoIterator<Item = &'a Policy>) -> Result<PolicySet> {
    let renamed =
        policies.into_iter().enumerate().map(|(at, policy)| policy.new_id(PolicyId::new(at.to_string())));
    PolicySet::from_policies(renamed).map_err(Error::internal)
}
