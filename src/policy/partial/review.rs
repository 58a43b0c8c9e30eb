//! Denials that follow from the scopes of policies alone. No call is decided here.

use cedar_policy::{Authorizer, Decision, Effect, Policy, PolicySet, Request};

use crate::base::error::{Error, Result};
use crate::base::newtypes::ClosedSet;
use crate::model::catalog::Action;
use crate::model::identity::Caller;
use crate::model::records::access::ResourceType;
use crate::policy::entities::{EntityBuilder, entity_type};

/// If the policies deny the action to the operator, or else to every actor, on every resource of a
/// type and in any context: the forbids that override a permit there. None if something might be
/// allowed.
pub fn denial_by_scope(
    policies: &[Policy],
    operator: bool,
    action: &Action,
    resource: ResourceType,
) -> Result<Option<Vec<String>>> {
    let mut builder = EntityBuilder::default();
    let request = Request::builder()
        .action(builder.action(action)?)
        .unknown_resource_with_type(entity_type(resource.as_str())?);
    let request = match operator {
        true => request.principal(builder.principal(&Caller::operator())?),
        false => request.unknown_principal_with_type(entity_type("Account")?),
    };
    let (request, entities) = (request.build(), builder.finish()?.partial());
    let ask = |policies: Vec<Policy>| {
        let policies = PolicySet::from_policies(policies).map_err(Error::internal)?;
        Ok::<_, Error>(Authorizer::new().is_authorized_partial(&request, &policies, &entities))
    };
    let permits = policies.iter().filter(|policy| policy.effect() == Effect::Permit);
    if ask(permits.cloned().collect())?.decision() == Some(Decision::Deny) {
        return Ok(Some(Vec::new()));
    }
    let response = ask(policies.to_vec())?;
    let forbids = response.definitely_satisfied().filter(|policy| policy.effect() == Effect::Forbid);
    Ok((response.decision() == Some(Decision::Deny))
        .then(|| forbids.map(|policy| policy.id().to_string()).collect()))
}
