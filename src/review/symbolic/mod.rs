//! Reasoning about all requests at once, with Cedar's symbolic compiler and the cvc5 solver.

mod assumptions;
pub mod call;
pub mod rewrite;
mod search;
pub mod slots;
mod solver;

use std::time::Duration;

use cedar_policy::{Policy, PolicyId, PolicySet, RequestEnv};

pub use search::{Among, Example, Search};

use crate::base::error::{Error, Result};
use crate::base::newtypes::{ClosedSet, closed_set};
use crate::model::catalog::{Action, Catalog};
use crate::model::records::access::ResourceType;
use crate::policy::entities::{entity_type, uid};
use crate::policy::index::{Entry, PolicyIndex};

/// The time for one query whose answer is only advice.
pub const BRIEF: Duration = Duration::from_secs(5);

closed_set! {
    pub PrincipalType { Account = "Account", Operator = "Operator" }
}

/// The requests of one type of principal, for one action, on one type of resource.
#[derive(Clone, Copy)]
pub struct RequestKind<'a> {
    principal: PrincipalType,
    pub action: &'a Action,
    pub resource: ResourceType,
}

impl<'a> RequestKind<'a> {
    /// Actors' requests come first, as they make the more telling examples.
    pub fn of(action: &'a Action) -> impl Iterator<Item = Self> {
        PrincipalType::ALL.iter().flat_map(move |principal| {
            action.resources.iter().map(move |&resource| Self { principal: *principal, action, resource })
        })
    }

    pub fn all(catalog: &'a Catalog) -> impl Iterator<Item = Self> {
        catalog.actions().flat_map(Self::of)
    }

    pub fn is_operators(self) -> bool {
        self.principal == PrincipalType::Operator
    }

    /// A call that names no record is on an actor's partition or tenant, or on the operator's project.
    fn occurs(self) -> bool {
        self.resource == self.action.resource_type(self.is_operators())
    }

    fn env(self) -> Result<RequestEnv> {
        let action = uid("Action", &self.action.name)?;
        Ok(RequestEnv::new(
            entity_type(self.principal.as_str())?,
            action,
            entity_type(self.resource.as_str())?,
        ))
    }
}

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

pub fn permit_all() -> Result<Policy> {
    parse("permit (principal, action, resource);")
}

/// Only for text that this module writes, from parts that Cedar has printed or that are escaped.
fn parse(text: &str) -> Result<Policy> {
    Policy::parse(None, text).map_err(Error::internal)
}

/// A set whose members are named by position, since they come from several sources.
fn numbered<'a>(policies: impl IntoIterator<Item = &'a Policy>) -> Result<PolicySet> {
    let renamed =
        policies.into_iter().enumerate().map(|(at, policy)| policy.new_id(PolicyId::new(at.to_string())));
    PolicySet::from_policies(renamed).map_err(Error::internal)
}

#[cfg(test)]
pub use assumptions::Assumptions;
