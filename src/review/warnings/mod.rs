//! Policies that are valid, and do not do what they seem to.

mod forbids;
mod mistakes;
mod permits;
pub mod settings;
mod site_policy;
mod spelling;
mod unseen;

use std::collections::BTreeSet;

use cedar_policy::{Schema, ValidationError, ValidationMode, Validator};

pub use site_policy::site;

use super::progress;
use crate::base::error::Result;
use crate::policy::Rulebook;
use crate::policy::index::Entry;
use crate::policy::index::PolicyIndex;
use crate::policy::partial::RequestTypes;
use crate::policy::syntax;
use crate::policy::{Problem, validate};
use cedar_policy::Policy;
use cedar_policy_core::ast::{BinaryOp, ExprKind};
use permits::Permits;
use site_policy::{SiteFacts, SitePolicy};

/// Every warning about the site's policies. What could not be checked is added to `notes`.
pub fn all(rules: &Rulebook, notes: &mut Vec<String>) -> Result<Vec<Problem>> {
    let (schema, site) = (validate::schema(&rules.catalog)?, SiteFacts::of(rules));
    let mut policies = SitePolicy::all(&rules.policy_index)?;
    let types = RequestTypes::new(&schema)?;
    let mut permits = Permits::new(rules, &schema, &types)?;
    let mut problems = absent_entities(&rules.policy_index, &schema)?;
    for policy in progress::shown(&policies, "Checking policies") {
        problems.extend(mistakes::annotations(policy));
        problems.extend(mistakes::chain_for_model(policy, &site));
        problems.extend(mistakes::opens_tenant_audit(policy, &site));
        problems.extend(mistakes::wildcard_in_host(policy));
        problems.extend(forbids::never_asked(policy, &site));
        problems.extend(forbids::hides_instead_of_holding(policy, &site, &types)?);
        problems.extend(
            permits
                .warning(policy)?
                .map_or_else(|| unseen::permit_for_a_hold(policy, &policies, &site), Some),
        );
    }
    // A test that is always false can deny everyone, and has its own warning.
    policies.retain(|policy| mistakes::absent_attributes(policy, &site).is_empty());
    problems.extend(forbids::lock_out_operator(&policies, rules)?);
    notes.extend(permits.note());
    Ok(problems)
}

/// The comparisons and tests, in a site's policies or invariants, that no request can satisfy.
pub fn unmatchable(policy_index: &PolicyIndex, rules: &Rulebook) -> Result<Vec<Problem>> {
    let site = SiteFacts::of(rules);
    let of_policy = |policy: &SitePolicy<'_>| {
        [
            spelling::warnings(policy, &site),
            mistakes::absent_attributes(policy, &site),
            unseen::parts(policy, &site),
            unseen::patterns(policy, &site),
        ]
        .concat()
    };
    Ok(SitePolicy::all(policy_index)?.iter().flat_map(of_policy).collect())
}

/// Why each of these forbids says nothing about some tool that it is meant for, by its id.
pub fn blind_spots(policy_index: &PolicyIndex, rules: &Rulebook) -> Result<Vec<(String, String)>> {
    let site = SiteFacts::of(rules);
    let of_policy = |policy: &SitePolicy<'_>| {
        let id = AsRef::<str>::as_ref(policy.policy.id()).to_owned();
        unseen::parts(policy, &site).into_iter().map(move |problem| (id.clone(), problem.message))
    };
    Ok(SitePolicy::all(policy_index)?.iter().flat_map(of_policy).collect())
}

/// Deeper than any chain of entities in the schema.
const ANY_DEPTH: u32 = 16;

/// Policies that look into an entity that they spell out. A request holds only its own entities,
/// while a solver takes every entity to be there.
pub fn absent_entities(policy_index: &PolicyIndex, schema: &Schema) -> Result<Vec<Problem>> {
    let is_suspect = |entry: &&Entry| policy_index.policy(entry).map_or(true, may_look_into_a_literal);
    let policies = policy_index.set_of(site(policy_index).map(|(entry, _)| entry).filter(is_suspect))?;
    if policies.is_empty() {
        return Ok(Vec::new());
    }
    let result =
        Validator::new(schema.clone()).validate_with_level(&policies, ValidationMode::Strict, ANY_DEPTH);
    let is_too_deep =
        |error: &&ValidationError| matches!(error, ValidationError::EntityDerefLevelViolation(_));
    let readers: BTreeSet<_> =
        result.validation_errors().filter(is_too_deep).map(ValidationError::policy_id).collect();
    let mut problems = Vec::new();
    for (entry, file) in site(policy_index) {
        let id = policy_index.policy(entry)?.id();
        if readers.contains(id) {
            let message =
                format!("`{id}` looks into an entity that it spells out, which a request need not hold");
            let help = "compare with `==` or `.contains`, and read attributes from `principal` or `resource`";
            problems.push(Problem {
                help: Some(help.to_owned()),
                ..Problem::new(file, entry.span.clone(), message)
            });
        }
    }
    Ok(problems)
}

fn may_look_into_a_literal(policy: &Policy) -> bool {
    syntax::condition(policy).subexpressions().any(|part| match part.expr_kind() {
        ExprKind::GetAttr { expr, .. }
        | ExprKind::HasAttr { expr, .. }
        | ExprKind::BinaryApp {
            op: BinaryOp::In | BinaryOp::GetTag | BinaryOp::HasTag, arg1: expr, ..
        } => syntax::path(expr).is_none(),
        _ => false,
    })
}
