//! The kinds of request that a solver is asked about, one at a time.

use cedar_policy::RequestEnv;

use crate::base::error::Result;
use crate::base::newtypes::{ClosedSet, closed_set};
use crate::model::catalog::{Action, Catalog};
use crate::model::records::access::ResourceType;
use crate::policy::entities::{entity_type, uid};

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
    pub(super) fn occurs(self) -> bool {
        self.resource == self.action.resource_type(self.is_operators())
    }

    pub(super) fn env(self) -> Result<RequestEnv> {
        let action = uid("Action", &self.action.name)?;
        Ok(RequestEnv::new(
            entity_type(self.principal.as_str())?,
            action,
            entity_type(self.resource.as_str())?,
        ))
    }
}
