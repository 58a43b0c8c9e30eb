//! Policies that look as if they guard something, and never see it.

use cedar_policy::Effect;
use cedar_policy_core::ast::{Expr, ExprKind};

use super::site_policy::{SiteFacts, SitePolicy};
use crate::model::catalog::cedar_type::CedarType;
use crate::model::catalog::{Action, Offer};
use crate::model::config::upstream::{ArgumentPath, Upstream};
use crate::policy::{Problem, syntax};
use crate::review::wording::some_of;

/// A part of a request, the setting that declares it, and what such arguments are usually called.
struct Part {
    name: &'static str,
    setting: &'static str,
    words: &'static [&'static str],
    declared: fn(&Upstream) -> Vec<&ArgumentPath>,
}

const PATH: Part = Part {
    name: "path",
    setting: "paths",
    words: &["path", "file", "filename", "dir", "directory", "folder"],
    declared: |upstream| upstream.paths.iter().flat_map(|it| &it.arguments).collect(),
};
const DESTINATION: Part = Part {
    name: "destination",
    setting: "destinations",
    words: &["to", "cc", "bcc", "recipient", "url", "webhook"],
    declared: |upstream| {
        upstream.destinations.iter().flat_map(|it| it.arguments.iter().chain(&it.in_text)).collect()
    },
};

/// A forbid that needs a path or a destination, over tools whose calls never have one.
pub fn parts(policy: &SitePolicy<'_>, site: &SiteFacts<'_>) -> Vec<Problem> {
    let warning = |part: &Part| {
        let is_named = |action: &Action| {
            policy.entry.named_actions().is_some_and(|names| names.iter().any(|it| **it == *action.name))
        };
        let blind = policy.actions(site.catalog).filter_map(|action| {
            let tool = site.catalog.upstream_tool(action).filter(|tool| tool.offer == Offer::Tool)?;
            let declared = part.declared_for(action, &tool.upstream);
            let is_left_out = |name: &&str| {
                part.looks_like(name) && !declared.iter().any(|it| it.split('.').next() == Some(name))
            };
            match text_arguments(action).find(is_left_out) {
                Some(argument) => Some(format!("`{argument}` of {}", action.name)),
                None => (declared.is_empty() && is_named(action))
                    .then(|| format!("any argument of {}", action.name)),
            }
        });
        let blind = Vec::from_iter(blind);
        (!blind.is_empty()).then(|| {
            policy.problem(
                policy.place_of_word(part.name),
                format!(
                    "`{}` reads `context.{}`, and so never sees {}",
                    policy.policy.id(),
                    part.name,
                    some_of(&blind)
                ),
                format!(
                    "declare the arguments under the upstream's `{}`, or leave those tools out of the scope",
                    part.setting
                ),
            )
        })
    };
    let needs =
        |part: &&Part| policy.policy.effect() == Effect::Forbid && requires(&policy.condition, part.name);
    [PATH, DESTINATION].iter().filter(needs).filter_map(warning).collect()
}

/// Patterns that a shell or `.gitignore` would read in another way.
pub fn patterns(policy: &SitePolicy<'_>, site: &SiteFacts<'_>) -> Vec<Problem> {
    let warning = |(attribute, pattern): (String, String)| {
        let is_path_argument = attribute.strip_prefix("context.input.").is_some_and(|it| PATH.looks_like(it))
            && policy.actions(site.catalog).any(|action| action.offer.is_some());
        let bare = pattern.trim_start_matches('*').trim_start_matches('/');
        let (message, help) = match &*attribute {
            "context.path.relative" if pattern.starts_with("**/") => (
                format!("{pattern:?} needs a `/`, so it misses {bare:?} in the base folder itself"),
                "for a name at any depth, test `context.path.name` or `context.path.segments`",
            ),
            _ if pattern.starts_with("~/") && (is_path_argument || attribute == "context.path.relative") => (
                format!(
                    "{pattern:?} matches only those very letters, and the same file has many other spellings"
                ),
                "declare the argument under `paths`, and test `context.path.segments`",
            ),
            _ => return None,
        };
        Some(policy.problem(policy.place_of_text(&pattern), message, help))
    };
    policy.patterns().filter_map(warning).collect()
}

/// A permit for tools that are permitted already, and that a forbid holds for approval.
pub fn permit_for_a_hold(
    permit: &SitePolicy<'_>,
    all: &[SitePolicy<'_>],
    site: &SiteFacts<'_>,
) -> Option<Problem> {
    let names = permit.entry.named_actions().filter(|_| permit.policy.effect() == Effect::Permit)?;
    let tools = names.iter().map(|name| site.catalog.find(name)).collect::<Option<Vec<_>>>()?;
    let of_a_group = |policy: &&SitePolicy<'_>| {
        policy
            .entry
            .named_actions()
            .is_none_or(|names| names.iter().any(|it| site.catalog.find(it).is_none()))
    };
    let covering = || all.iter().filter(|it| tools.iter().all(|tool| it.entry.covers(tool)));
    let is_plain = |it: &&SitePolicy<'_>| {
        it.policy.as_ref().non_scope_constraints().is_none()
            && it.policy.principal_constraint() == cedar_policy::PrincipalConstraint::Any
    };
    covering().filter(of_a_group).filter(is_plain).find(|it| it.policy.effect() == Effect::Permit)?;
    let holding = covering()
        .find(|it| it.policy.effect() == Effect::Forbid && it.tests("context", "approval"))?
        .policy
        .id();
    Some(permit.problem(
        permit.place_of_effect(),
        format!("this permit adds nothing, and does not end a hold by `{holding}`: a forbid always wins"),
        format!("add the exception to `{holding}`, as another `unless`; or give a standing approval with `animus grant create`"),
    ))
}

impl Part {
    fn looks_like(&self, argument: &str) -> bool {
        let name = argument.to_lowercase();
        let last = name.rsplit(['_', '-', '.']).next().unwrap_or(&name);
        self.words.contains(&last.strip_suffix('s').unwrap_or(last))
            || (self.name == "path" && name.ends_with("path"))
    }

    fn declared_for<'a>(&self, action: &Action, upstream: &'a Upstream) -> Vec<&'a ArgumentPath> {
        let mut declared = (self.declared)(upstream);
        declared.retain(|name| action.input_type.may_hold(&Vec::from_iter(name.split('.'))));
        declared
    }
}

fn text_arguments(action: &Action) -> impl Iterator<Item = &str> {
    let is_text = |it: &CedarType| match it {
        CedarType::Set(item) => **item == CedarType::String,
        it => *it == CedarType::String,
    };
    action
        .input_type
        .fields()
        .into_iter()
        .flatten()
        .filter(move |it| is_text(&it.cedar_type))
        .map(|it| &*it.name)
}

/// Whether the condition is false for every request without this part.
fn requires(condition: &Expr, part: &str) -> bool {
    match condition.expr_kind() {
        ExprKind::And { left, right } => requires(left, part) || requires(right, part),
        ExprKind::Or { left, right } => requires(left, part) && requires(right, part),
        _ => syntax::tested(condition).is_some_and(|(holder, name)| holder == "context" && name == part),
    }
}
