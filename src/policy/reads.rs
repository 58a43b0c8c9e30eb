//! What a policy reads, found from its syntax tree.

use cedar_policy::Policy;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::records::question::ResourceType;

/// Each chain of attributes that the policy reads or tests on `context`. A bare `context` is
/// the empty chain.
pub fn context_paths(policy: &Policy) -> Result<Vec<Vec<String>>> {
    let mut paths = Vec::new();
    collect(&policy.to_json().map_err(Error::internal)?["conditions"], &mut paths);
    Ok(paths)
}

/// A record's id reaches a policy in two ways only: as an entity that the policy spells out,
/// and through the input of the action that reads the record.
pub fn can_name_a_record(policy: &Policy) -> bool {
    let spelt =
        policy.entity_literals().iter().any(|uid| uid.type_name().basename().parse::<ResourceType>().is_ok());
    let reads_input =
        |paths: Vec<Vec<String>>| paths.iter().any(|path| path.first().is_none_or(|name| name == "input"));
    spelt || context_paths(policy).map_or(true, reads_input)
}

fn collect(node: &Value, paths: &mut Vec<Vec<String>>) {
    if let Some(path) = chain(node) {
        return paths.push(path);
    }
    match node {
        Value::Array(items) => items.iter().for_each(|item| collect(item, paths)),
        Value::Object(members) => members.values().for_each(|member| collect(member, paths)),
        _ => {}
    }
}

fn chain(node: &Value) -> Option<Vec<String>> {
    if node.get("Var").is_some_and(|name| name == "context") {
        return Some(Vec::new());
    }
    let access = node.get(".").or_else(|| node.get("has"))?;
    let mut path = chain(access.get("left")?)?;
    match access.get("attr")? {
        Value::String(name) => path.push(name.clone()),
        names => path.extend(names.as_array()?.iter().filter_map(Value::as_str).map(str::to_owned)),
    }
    Some(path)
}
