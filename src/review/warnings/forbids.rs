//! Forbids that reach further than their author meant, or do not reach at all.

use cedar_policy::{ActionConstraint, Effect, PrincipalConstraint};
use cedar_policy_core::ast::{Expr, ExprKind};

use super::site_policy::{SiteFacts, SitePolicy};
use crate::base::error::Result;
use crate::base::newtypes::ClosedSet;
use crate::model::catalog::further::read_action;
use crate::model::catalog::{Action, Audience};
use crate::model::identity::Caller;
use crate::model::records::access::ResourceType;
use crate::policy::Problem;
use crate::policy::partial::RequestTypes;
use crate::policy::{Rulebook, syntax};
use crate::review::symbolic::slots::RequestPaths;
use crate::review::wording::list;

/// How many actions a warning names.
const NAMED: usize = 4;

fn ignores_site_policies(action: &Action) -> bool {
    action.declaration.is_some_and(|declaration| declaration.builtin_policies_only)
}

/// A forbid whose every action is decided without the site's policies.
pub fn never_asked(policy: &SitePolicy<'_>, site: &SiteFacts<'_>) -> Option<Problem> {
    let actions: Vec<_> = policy.actions(site.catalog).collect();
    let is_idle = !actions.is_empty() && actions.iter().copied().all(ignores_site_policies);
    (is_idle && policy.policy.effect() == Effect::Forbid).then(|| {
        let names = list(actions.iter().take(NAMED).map(|action| format!("`{}`", action.name)));
        policy.problem(
            policy.place_of_effect(),
            format!("`{}` forbids nothing: site policies have no say in {names}", policy.policy.id()),
            "the commands that fix policies are the operator's, and only the built-in policies decide them",
        )
    })
}

/// A forbid that waits for an approval, on a read action. It hides the record, and no call is held.
pub fn hides_instead_of_holding(
    policy: &SitePolicy<'_>,
    site: &SiteFacts<'_>,
    types: &RequestTypes<'_>,
) -> Result<Option<Problem>> {
    if policy.policy.effect() != Effect::Forbid || !policy.tests("context", "approval") {
        return Ok(None);
    }
    // The gateway checks that a record is visible by a request that never has an approval.
    let is_a_check = format!(
        "!context.direct && !(context has approval) && {}",
        RequestPaths::own().is_not_blocked_or_refused()
    );
    let mut hidden = Vec::new();
    for action in ResourceType::ALL.iter().filter_map(|record| site.catalog.find(read_action(*record)?)) {
        let mut checks = [types.request(action, false)?, types.request(action, true)?];
        for check in &mut checks {
            check.define(&syntax::parse(&is_a_check)?);
        }
        if checks.iter().any(|check| check.can_hold(&policy.condition)) {
            hidden.push(format!("`{}`", action.name));
        }
    }
    let hidden = list(hidden);
    Ok((!hidden.is_empty()).then(|| {
        policy.problem(
            policy.place_of_word("approval"),
            format!(
                "`{}` hides records instead of holding calls for approval: a record that {hidden} denies is \
                 `not_found`, and nobody is asked",
                policy.policy.id()
            ),
            "to hold the call and leave the record visible, add `when { context.direct }`, or leave the \
             action out of the scope; to hide the record, drop the approval",
        )
    }))
}

/// Forbids that were written for actors, and take from the operator what nobody else can do.
pub fn lock_out_operator(policies: &[SitePolicy<'_>], rules: &Rulebook) -> Result<Vec<Problem>> {
    let suspects: Vec<_> = policies.iter().filter(|policy| may_catch_operator_unawares(policy)).collect();
    let own = rules.catalog.actions().filter(|action| {
        action.is_in(Audience::OperatorOnly.group())
            && !ignores_site_policies(action)
            && suspects.iter().any(|policy| policy.entry.covers(action))
    });
    let mut denials = Vec::new();
    for action in own {
        denials.extend(rules.certain_denial(&Caller::operator(), action)?.map(|verdict| (action, verdict)));
    }
    denials.sort_by_key(|&(action, _)| &action.name);
    let warning = |policy: &SitePolicy<'_>| {
        let id: &str = policy.policy.id().as_ref();
        let lost =
            denials.iter().filter(|(_, verdict)| verdict.policies.iter().any(|cited| *cited.id == *id));
        let lost = list(lost.take(NAMED).map(|(action, _)| format!("`{}`", action.name)));
        (!lost.is_empty()).then(|| {
            policy.problem(
                policy.place_of_word("principal"),
                format!(
                    "`{id}` also denies the operator, so nobody can run {lost}"
                ),
                "the operator has no claims and no tenant; to leave the operator out, write `principal is Account`",
            )
        })
    };
    Ok(suspects.into_iter().filter_map(warning).collect())
}

/// A forbid that names the operator, or singles out one of the operator's commands, means it.
fn may_catch_operator_unawares(policy: &SitePolicy<'_>) -> bool {
    let is_wide = |name: &str| ["read", "write", "builtin"].contains(&name);
    let is_conditional = policy.policy.as_ref().non_scope_constraints().is_some();
    let names_operator = |part: &Expr| match part.expr_kind() {
        ExprKind::Is { entity_type, .. } => entity_type.to_string() == "Operator",
        _ => syntax::as_entity(part).is_some_and(|uid| uid.entity_type().to_string() == "Operator"),
    };
    let sweeps = match policy.policy.action_constraint() {
        ActionConstraint::Any => true,
        ActionConstraint::In(groups) => {
            is_conditional && groups.iter().any(|group| is_wide(group.id().unescaped()))
        }
        ActionConstraint::Eq(_) => false,
    };
    policy.policy.effect() == Effect::Forbid
        && policy.policy.principal_constraint() == PrincipalConstraint::Any
        && !policy.expressions().any(names_operator)
        && !policy.tests("context", "approval")
        && (sweeps || policy.reads("context.claims"))
}
