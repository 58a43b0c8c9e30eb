//! Annotations that do nothing, and conditions that test for the wrong thing.

use cedar_policy::Effect;
use cedar_policy_core::ast::{BinaryOp, Expr, ExprKind, Literal, UnaryOp};

use super::site_policy::{SiteFacts, SitePolicy, is_for_operator};
use crate::base::spelling::suggestion;
use crate::model::catalog::Switch;
use crate::policy::Problem;
use crate::policy::index::annotation;
use crate::policy::syntax;

const ANNOTATIONS: [&str; 2] = ["id", "reason"];

pub fn annotations(policy: &SitePolicy<'_>) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut has_id = annotation(policy.policy, "id").is_some_and(|id| !id.trim().is_empty());
    for (name, _) in policy.policy.annotations().filter(|(name, _)| !ANNOTATIONS.contains(name)) {
        let hint = suggestion(name, ANNOTATIONS);
        has_id |= hint.contains("`id`");
        let message = format!("`@{name}` has no effect: the policy is enforced as if it were not there");
        let help = format!("only `@id` and `@reason` are read, and a remark goes in a `//` comment{hint}");
        problems.push(policy.problem(policy.place_of_word(name), message, help));
    }
    if !has_id {
        let help = format!("denials will call it `{}`; put @id(\"a-name\") before it", policy.policy.id());
        problems.push(policy.problem(policy.place_of_effect(), "this policy has no @id", help));
    }
    problems
}

/// A `has` of an attribute that is nowhere, or is somewhere else. Cedar takes it to be false.
pub fn absent_attributes(policy: &SitePolicy<'_>, site: &SiteFacts<'_>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for (holder, name) in policy.expressions().filter_map(syntax::tested) {
        let place = site.words.place_of(name);
        let is_misplaced = match holder.as_str() {
            "principal" | "resource" => site.words.holders(&holder, name).is_empty(),
            "context" | "context.via" => {
                place.as_ref().is_some_and(|place| *place != format!("{holder}.{name}"))
            }
            _ => false,
        };
        if name.is_ascii() && !site.attribute_names.contains(name) {
            let hint = suggestion(name, site.attribute_names.iter().map(String::as_str));
            let message = format!("nothing has an attribute `{name}`, so this is always false{hint}");
            problems.push(Problem::new(policy.file, policy.place_of_word(name), message));
        } else if is_misplaced {
            let message = format!("`{holder}` never has `{name}`, so this is always false");
            let meant = place.unwrap_or_else(|| format!("context.input.{name}"));
            problems.push(policy.problem(
                policy.place_of_word(name),
                message,
                format!("did you mean `{meant}`?"),
            ));
        }
    }
    problems
}

/// A policy that knows a model by its chain of agents, where callers over HTTP never have one.
pub fn chain_for_model(policy: &SitePolicy<'_>, site: &SiteFacts<'_>) -> Option<Problem> {
    let mut mappings = site.config.http.as_ref()?.issuers.iter().map(|issuer| &issuer.identity);
    mappings.find(|identity| identity.chain.is_none() && identity.agent.is_none())?;
    if is_for_operator(policy.policy) == Some(true)
        || policy.reads("context.via.model")
        || policy.reads("context.via.surface")
    {
        return None;
    }
    let word = policy.expressions().find_map(|expression| match expression.expr_kind() {
        ExprKind::BinaryApp { op, arg1, arg2 } => singles_out_no_chain(*op, arg1, arg2).then_some("hops"),
        ExprKind::UnaryApp { op: UnaryOp::IsEmpty, arg } => {
            (syntax::path(arg)? == "context.via.agents").then_some("agents")
        }
        // Before a comparison of the agent's name, the test is only a guard.
        _ => (syntax::tested(expression)? == ("context.via".to_owned(), "agent")
            && !policy.reads("context.via.agent"))
        .then_some("agent"),
    })?;
    Some(policy.problem(
        policy.place_of_word(word),
        "a model that calls over HTTP has no chain of agents, so this takes it for a person",
        "test `context.via.model`, or name the token's chain claim in `http.identity.chain`",
    ))
}

/// Whether a comparison tells no chain from any chain. A bound on depth does not.
fn singles_out_no_chain(op: BinaryOp, left: &Expr, right: &Expr) -> bool {
    let with = |hops: i64| {
        let number = |side: &Expr| match side.expr_kind() {
            ExprKind::Lit(Literal::Long(bound)) => Some(*bound),
            _ => (syntax::path(side)? == "context.via.hops").then_some(hops),
        };
        match op {
            BinaryOp::Eq => Some(number(left)? == number(right)?),
            BinaryOp::Less => Some(number(left)? < number(right)?),
            BinaryOp::LessEq => Some(number(left)? <= number(right)?),
            _ => None,
        }
    };
    with(0) != with(1) && with(1) == with(2)
}

/// A `like` on a URL whose `*` can reach past the host: into the path, or into another host's name.
pub fn wildcard_in_host(policy: &SitePolicy<'_>) -> Vec<Problem> {
    let warning = |(attribute, pattern): (String, String)| {
        let host = pattern.split_once("://")?.1.split('/').next()?;
        (host.contains('*') && host != "*").then(|| {
            let message =
                format!("`*` matches `/` and `.` too, so {pattern:?} lets `{attribute}` lead to any host");
            let help = "declare the argument under `destinations`, and test `context.destination.domains`";
            policy.problem(policy.place_of_text(&pattern), message, help)
        })
    };
    policy.patterns().filter_map(warning).collect()
}

/// A permit that lets users read their whole tenant's activity, and may not have been meant to.
pub fn opens_tenant_audit(policy: &SitePolicy<'_>, site: &SiteFacts<'_>) -> Option<Problem> {
    let action = site
        .catalog
        .actions()
        .find(|action| action.declaration.is_some_and(|it| it.needs == Some(Switch::TenantAudit)))?;
    let names_it = policy.policy.entity_literals().iter().any(|uid| uid.id().unescaped() == &*action.name);
    let reaches_it = policy.policy.effect() == Effect::Permit
        && policy.entry.covers(action)
        && is_for_operator(policy.policy) != Some(true);
    (reaches_it && !names_it).then(|| {
        let message =
            format!("this permit reaches {}, which shows what a whole tenant has done", action.name);
        policy.problem(policy.place_of_effect(), message, "narrow its actions, or name that one among them")
    })
}
