//! Validating a policy for its own actions, and loading only what changed, agree with doing it all.

use cedar_policy::{PolicySet, ValidationMode, Validator};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::Validated;
use crate::base::error::Result;
use crate::model::catalog::Catalog;
use crate::policy::index::PolicyIndex;
use crate::policy::source::PolicyFile;
use crate::policy::{Sources, validate};

const BEFORE: &[&str] = &["", "", "", "@id(\"a\")", "@id(\"b;\\\"\")\r\n", "// not the end; \"\n"];
const SCOPES: &[&str] = &[
    r#"action == Action::"animus.subject.get""#,
    r#"action in [Action::"animus.subject.get", Action::"animus.subject.delete"]"#,
    r#"action == Action::"animus.workflow.get""#,
    r#"action in Action::"subject""#,
];
const CONDITIONS: &[&str] = &[
    "context.via.model",
    r#"context.claims.contains("a;b // c")"#,
    r#"action != Action::"animus.subject.list""#,
    r#"action in Action::"write""#,
    "context.via.hops > 1",
    r#"resource.labels.contains("secret")"#,
    r#"action == Action::"animus.subject.gte""#,
    "context.via.hops > 1 && false",
];

fn policy() -> impl Strategy<Value = String> {
    (select(BEFORE), select(SCOPES), select(CONDITIONS)).prop_map(|(before, scope, condition)| {
        format!("{before} forbid (principal, {scope}, resource) when {{ {condition} }};")
    })
}

fn catalog() -> Catalog {
    Sources::builtin().catalog(crate::ops::registry().unwrap().actions()).unwrap().1
}

fn files(policies: &[String]) -> Vec<PolicyFile> {
    vec![PolicyFile { name: "site.cedar".into(), text: policies.join("\n").into(), builtin: false }]
}

fn described(index: Result<PolicyIndex>) -> Result<Vec<String>, String> {
    let index = index.map_err(|error| error.to_string())?;
    let describe = |entry| {
        let policy = index.policy(entry).unwrap();
        format!("{} {policy} {}", policy.id(), serde_json::to_string(entry).unwrap())
    };
    Ok(index.entries.iter().map(describe).collect())
}

proptest! {
    #![proptest_config(Config { cases: 24, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_policy_is_valid_for_its_own_actions_if_it_is_for_the_whole_schema(policy in policy()) {
        let catalog = catalog();
        let set: PolicySet = policy.parse().unwrap();
        let plainly = Validator::new(validate::schema(&catalog).unwrap()).validate(&set, ValidationMode::Strict);
        let checked = validate::check(files(&[policy]), &catalog).unwrap();
        prop_assert_eq!(checked.errors.is_empty(), plainly.validation_passed());
        let is_quiet = checked.warnings.is_empty() && checked.impossible.is_empty();
        prop_assert_eq!(is_quiet, plainly.validation_warnings().next().is_none());
    }

    #[test]
    fn loading_after_an_edit_gives_what_loading_anew_does(
        mut policies in prop::collection::vec(policy(), 1..4),
        (added, place, replaces) in (policy(), 0..4usize, any::<bool>()),
    ) {
        let catalog = catalog();
        let known = Validated::default().load(files(&policies), &catalog).map(|(_, known)| known);
        let place = place % policies.len();
        policies.splice(place..place + usize::from(replaces), [added]);
        let edited = known.unwrap_or_default().load(files(&policies), &catalog).map(|(index, _)| index);
        let anew = validate::check(files(&policies), &catalog).unwrap().valid();
        prop_assert_eq!(described(edited), described(anew));
    }
}
