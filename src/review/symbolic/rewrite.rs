//! Changes to a policy's syntax tree, so that a solver can ask it about another request.

use cedar_policy::{Policy, PolicyId};
use serde_json::{Value, json};

use super::parse;
use crate::base::error::{Error, Result};

/// Pairs of an expression and what takes its place, as Cedar's JSON.
pub type Substitutions = Vec<(Value, Value)>;

/// The policy with its scope made a condition, and the substitutions made in that condition.
pub fn substituted(policy: &Policy, substitutions: &Substitutions) -> Result<Policy> {
    if substitutions.is_empty() {
        return Ok(policy.clone());
    }
    let text = format!("{} (principal, action, resource) when {{ {} }};", policy.effect(), condition(policy));
    let mut tree = parse(&text)?.to_json().map_err(Error::internal)?;
    substitute(&mut tree["conditions"], substitutions);
    tree["annotations"] =
        Value::Object(policy.annotations().map(|(name, text)| (name.to_owned(), text.into())).collect());
    Policy::from_json(Some(PolicyId::clone(policy.id())), tree).map_err(Error::internal)
}

fn substitute(node: &mut Value, substitutions: &Substitutions) {
    if let Some((_, replacement)) = substitutions.iter().find(|(expression, _)| *expression == *node) {
        return node.clone_from(replacement);
    }
    match node {
        Value::Array(items) => items.iter_mut().for_each(|item| substitute(item, substitutions)),
        Value::Object(members) => members.values_mut().for_each(|member| substitute(member, substitutions)),
        _ => {}
    }
}

pub fn variable(name: &str) -> Value {
    json!({"Var": name})
}

pub fn action(name: &str) -> Value {
    json!({"Value": {"__entity": {"type": "Action", "id": name}}})
}

pub fn attribute(of: Value, name: &str) -> Value {
    json!({".": {"left": of, "attr": name}})
}

/// `context has <name>` is false.
pub fn lacking(name: &str) -> (Value, Value) {
    (json!({"has": {"left": variable("context"), "attr": name}}), json!({"Value": false}))
}

/// When the policy matches, scope included, as Cedar text.
pub fn condition(policy: &Policy) -> String {
    policy.as_ref().condition().to_string()
}

/// The conditions joined by `&&` or `||`, as a balanced tree: a site can have thousands.
pub fn joined(conditions: &[String], operator: &str) -> String {
    match conditions {
        [] => (operator == "&&").to_string(),
        [only] => format!("({only})"),
        _ => {
            let (left, right) = conditions.split_at(conditions.len() / 2);
            format!("({} {operator} {})", joined(left, operator), joined(right, operator))
        }
    }
}
