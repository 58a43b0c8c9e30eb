//! What a policy reads, found from its syntax tree.

use cedar_policy::{EntityUid, Policy};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::error::{Error, Result};
use crate::model::records::access::ResourceType;

/// Each chain of attributes that the policy reads or tests on `context`. A bare `context` is
/// the empty chain.
pub fn context_paths(policy: &Policy) -> Result<Vec<Vec<String>>> {
    let mut paths = Vec::new();
    collect(&policy.to_json().map_err(Error::internal)?["conditions"], &mut paths);
    Ok(paths)
}

/// Which of the parts of a request that cost something some policies could read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContextUse(u32);

/// Each attribute of `context.via` has a bit of its own, after those of the constants below.
const VIA: [&str; 11] = [
    "surface",
    "origin",
    "unattended",
    "management",
    "model",
    "client",
    "agent_account",
    "agent",
    "agents",
    "hops",
    "grant_scope",
];

impl ContextUse {
    pub const NOW: Self = Self(1);
    pub const APPROVAL: Self = Self(2);
    /// Which record it is, beyond its attributes.
    pub const RECORD_ID: Self = Self(4);
    pub const CLAIMS: Self = Self(8);
    pub const HISTORY: Self = Self(16);
    pub const USAGE: Self = Self(32);
    pub const FACTS: Self = Self(64);
    pub const TIMES: Self = Self(128);
    const ALL_OF_VIA: Self = Self(u32::MAX << 8);
    pub const EVERYTHING: Self = Self(u32::MAX);

    pub fn via(attribute: &str) -> Self {
        VIA.iter()
            .position(|name| *name == attribute)
            .map_or(Self::ALL_OF_VIA, |position| Self(256 << position))
    }

    /// A record's id reaches a policy in two ways only: as an entity that the policy spells out,
    /// and through the input of the action that reads the record.
    pub fn of(policy: &Policy) -> Self {
        let Ok(paths) = context_paths(policy) else { return Self::EVERYTHING };
        let of_context = paths.iter().map(|path| match path.first().map(String::as_str) {
            None => Self::EVERYTHING,
            Some("now") => Self::NOW,
            Some("input" | "item") => Self::RECORD_ID,
            Some("history") => Self::HISTORY,
            Some("usage") => Self::USAGE,
            Some("approval") => Self::APPROVAL,
            Some("claims") => Self::CLAIMS,
            Some("facts") => Self::FACTS,
            Some("times") => Self::TIMES,
            Some("via") => path.get(1).map_or(Self::ALL_OF_VIA, |attribute| Self::via(attribute)),
            Some(_) => Self::default(),
        });
        let is_record = |uid: &EntityUid| {
            uid.type_name().basename().parse().is_ok_and(|kind: ResourceType| kind != ResourceType::Tenant)
        };
        let spelt = policy.entity_literals().iter().any(is_record).then_some(Self::RECORD_ID);
        of_context.chain(spelt).fold(Self::default(), Self::and)
    }

    pub fn and(self, more: Self) -> Self {
        Self(self.0 | more.0)
    }

    pub fn has(self, part: Self) -> bool {
        self.0 & part.0 != 0
    }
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

pub(super) fn chain(node: &Value) -> Option<Vec<String>> {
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
