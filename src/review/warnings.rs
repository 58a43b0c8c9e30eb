//! Policies that are valid, and do not do what they seem to.

use std::collections::BTreeSet;

use cedar_policy::{Effect, Policy, Schema, ValidationError, ValidationMode, Validator};
use serde_json::Value;

use super::symbolic::{self, RequestKind, Search};
use super::wording::list;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::policy::index::{Entry, PolicyIndex};
use crate::policy::partial;
use crate::policy::source::PolicyFile;
use crate::policy::validate::{self, Problem};

/// Deeper than any chain of entities in the schema.
const ANY_DEPTH: u32 = 16;

pub fn site(policy_index: &PolicyIndex) -> impl Iterator<Item = (&Entry, &PolicyFile)> {
    policy_index
        .entries
        .iter()
        .map(|entry| (entry, &policy_index.files[entry.file]))
        .filter(|(_, file)| !file.builtin)
}

/// Policies that look into an entity that they spell out. A request holds only its own entities,
/// while a solver takes every entity to be there.
pub fn absent_entities(policy_index: &PolicyIndex, schema: &Schema) -> Result<Vec<Problem>> {
    let policies = policy_index.set_of(site(policy_index).map(|(entry, _)| entry))?;
    let result =
        Validator::new(schema.clone()).validate_with_level(&policies, ValidationMode::Strict, ANY_DEPTH);
    let context_use =
        |error: &&ValidationError| matches!(error, ValidationError::EntityDerefLevelViolation(_));
    let readers: BTreeSet<_> =
        result.validation_errors().filter(context_use).map(ValidationError::policy_id).collect();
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

/// A missing `@id`, and a `has` of a name that nothing has, which Cedar takes to be false.
pub fn slips(policy_index: &PolicyIndex, catalog: &Catalog) -> Result<Vec<Problem>> {
    let schema = catalog.cedar_schema();
    let declared = schema.split(':').filter_map(|before| {
        let before = before.trim_end_matches('?');
        before
            .strip_suffix('"')
            .map_or_else(|| before.rsplit([' ', '\n']).next(), |name| name.rsplit('"').next())
    });
    let known: BTreeSet<_> = declared.collect();
    let mut problems = Vec::new();
    for (entry, file) in site(policy_index) {
        let policy = policy_index.policy(entry)?;
        if policy.annotation("id").is_none_or(|id| id.trim().is_empty()) {
            let help = format!("denials will call it `{}`; put @id(\"a-name\") before it", policy.id());
            let span = validate::narrowed(file, &entry.span, &policy.effect().to_string());
            problems.push(Problem { help: Some(help), ..Problem::new(file, span, "this policy has no @id") });
        }
        let mut tested = BTreeSet::new();
        tested_attributes(&policy.to_json().map_err(Error::internal)?["conditions"], &mut tested);
        for name in tested.iter().filter(|name| name.is_ascii() && !known.contains(name.as_str())) {
            let hint = validate::suggestion(name, known.iter().copied());
            let message = format!("nothing has an attribute `{name}`, so this is always false{hint}");
            problems.push(Problem::new(file, validate::narrowed(file, &entry.span, name), message));
        }
    }
    Ok(problems)
}

fn tested_attributes(node: &Value, names: &mut BTreeSet<String>) {
    let tested = &node["has"]["attr"];
    let tested = tested.as_array().map_or(std::slice::from_ref(tested), Vec::as_slice);
    names.extend(tested.iter().filter_map(Value::as_str).map(str::to_owned));
    match node {
        Value::Array(items) => items.iter().for_each(|item| tested_attributes(item, names)),
        Value::Object(members) => members.values().for_each(|member| tested_attributes(member, names)),
        _ => {}
    }
}

/// Permits that allow nothing, because a guardrail forbids whatever they match. Scopes settle the
/// plain cases; a solver, if there is one, settles those that turn on conditions.
pub fn overridden(
    policy_index: &PolicyIndex,
    catalog: &Catalog,
    schema: &Schema,
    notes: &mut Vec<String>,
) -> Result<Vec<Problem>> {
    let mut search = None;
    let mut problems = Vec::new();
    'permits: for (entry, file) in site(policy_index) {
        let permit = policy_index.policy(entry)?;
        if permit.effect() != Effect::Permit {
            continue;
        }
        let mut overriding = BTreeSet::new();
        for kind in RequestKind::all(catalog).filter(|kind| entry.covers(kind.action)) {
            let builtin = policy_index.entries.iter().filter(|entry| policy_index.files[entry.file].builtin);
            let mut policies = symbolic::covering(policy_index, builtin, kind.action)?;
            policies.retain(|policy| policy.effect() == Effect::Forbid);
            policies.push(permit.clone());
            let names =
                match partial::denial_by_scope(&policies, kind.is_operators(), kind.action, kind.resource)? {
                    Some(names) => Ok(Some(names)),
                    None => search
                        .get_or_insert_with(|| Search::start(schema, &[policy_index], symbolic::BRIEF))
                        .as_mut()
                        .map_err(|error| error.clone())
                        .and_then(|search| denial_by_solver(search, kind, permit, &policies)),
                };
            match names {
                Ok(Some(names)) => overriding.extend(names),
                Ok(None) => continue 'permits,
                Err(error) => {
                    notes.push(format!("Permits were checked against the guardrails by scope only: {error}"));
                    search = Some(Err(error));
                    continue 'permits;
                }
            }
        }
        if !overriding.is_empty() {
            let message = format!("`{}` allows nothing: a guardrail always overrides it", permit.id());
            let help = format!("no permit can lift {}", list(overriding.iter().map(|id| format!("`{id}`"))));
            let span = validate::narrowed(file, &entry.span, "permit");
            problems.push(Problem { help: Some(help), ..Problem::new(file, span, message) });
        }
    }
    notes.dedup();
    Ok(problems)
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
