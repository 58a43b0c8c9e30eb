//! Partial evaluation for the policy author's tools. No call is decided here.

use cedar_policy::{
    Authorizer, Context, Decision, Effect, Entity, Policy, PolicySet, Request, RequestBuilder,
    RestrictedExpression as Expression, UnsetSchema,
};

use crate::catalog::Action;
use crate::error::{Error, Result};
use crate::identity::Caller;
use crate::newtypes::ClosedSet;
use crate::policy::decide::{self, Citation, Verdict};
use crate::policy::entities::{EntityBuilder, entity_type};
use crate::policy::input::{Hashes, HiddenNulls};
use crate::policy::{Rulebook, request};
use crate::records::access::{AccessRequest, ResourceType};
use crate::records::audit::{HASH_KEY, PolicyName};

/// The attributes that some records of a type have and others do not.
const OPTIONAL: [&str; 4] = ["priority", "current_phase", "agent", "tool"];

impl Rulebook {
    /// Decides a request from the audit trail. None if the answer depends on a value that was kept
    /// only as a hash, or if the request no longer fits the catalog.
    pub fn decide_recorded(&self, caller: &Caller, asked: &AccessRequest) -> Result<Option<Verdict>> {
        let Some(action) = self.catalog.find(&asked.action) else { return Ok(None) };
        let Ok((request, entities)) = request::build(caller, action, asked, Hashes::Unknown) else {
            return Ok(None);
        };
        let slice = self.policy_index.slice(caller.account(), action)?;
        let policies = &*HiddenNulls::of(action, &asked.input).guard(&slice)?;
        if !asked.input.to_string().contains(HASH_KEY) {
            return decide::evaluate(&request, policies, &entities).map(Some);
        }
        // Cedar reads nothing from a context that holds both an unknown and a datetime, so the
        // time is given in a second step.
        let request = blurred(&request, |name| name == "now")?.build();
        let first = Authorizer::new().is_authorized_partial(&request, policies, &entities);
        let now = Expression::new_datetime(asked.now.to_string());
        let response = first.reauthorize_with_bindings([("now", &now)], &Authorizer::new(), &entities);
        let response = response.map_err(Error::internal)?;
        let mut cited: Vec<_> =
            first.definitely_errored().chain(response.definitely_errored()).cloned().collect();
        let allowed = match response.decision() {
            _ if !cited.is_empty() => false,
            Some(decision) => decision == Decision::Allow,
            None => return Ok(None),
        };
        let settling =
            response.definitely_satisfied().filter(|policy| (policy.effect() == Effect::Permit) == allowed);
        cited.extend(settling.map(|policy| policy.id().clone()));
        cited.sort();
        cited.dedup();
        let policies = cited.iter().map(|id| Citation::of(id, policies, None)).collect::<Result<_>>()?;
        Ok(Some(Verdict { allowed, policies }))
    }

    /// The policies that leave a request's answer open when only the caller, the action and the
    /// record's owner are known. Empty if the answer is the same whatever the rest is.
    pub fn open_policies(&self, caller: &Caller, asked: &AccessRequest) -> Result<Vec<PolicyName>> {
        let action = self.action(&asked.action)?;
        let (request, entities) = request::build(caller, action, asked, Hashes::Literal)?;
        let record = request.resource().and_then(|uid| entities.get(uid)).ok_or_else(incomplete)?;
        let (uid, attributes, parents) = record.clone().into_inner();
        let attributes = attributes.into_iter().map(blur(|name| !["owner", "responders"].contains(&name)));
        let optional = OPTIONAL.map(|name| (name.to_owned(), Expression::new_unknown(name)));
        let record =
            Entity::new_with_tags(uid, attributes.chain(optional), parents, []).map_err(Error::internal)?;
        let entities = entities.upsert_entities([record], None).map_err(Error::internal)?;
        let request = blurred(&request, |name| !["via", "direct", "approval"].contains(&name))?.build();
        let policies = &self.policy_index.slice(caller.account(), action)?.policies;
        let response = Authorizer::new().is_authorized_partial(&request, policies, &entities);
        let open = response.nontrivial_residuals().filter(|_| response.decision().is_none());
        open.map(|policy| AsRef::<str>::as_ref(policy.id()).parse()).collect()
    }
}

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

/// The request with some attributes of its context made unknown.
fn blurred(request: &Request, unknown: fn(&str) -> bool) -> Result<RequestBuilder<UnsetSchema>> {
    let [principal, action, resource] = [request.principal(), request.action(), request.resource()]
        .map(|uid| uid.cloned().ok_or_else(incomplete));
    let context = request.context().cloned().ok_or_else(incomplete)?.into_iter().map(blur(unknown));
    let context = Context::from_pairs(context).map_err(Error::internal)?;
    Ok(Request::builder().principal(principal?).action(action?).resource(resource?).context(context))
}

fn blur(unknown: fn(&str) -> bool) -> impl Fn((String, Expression)) -> (String, Expression) {
    move |(name, value)| {
        let value = if unknown(&name) { Expression::new_unknown(&name) } else { value };
        (name, value)
    }
}

fn incomplete() -> Error {
    Error::internal("a request that the gateway builds has all its parts")
}
