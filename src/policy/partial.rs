//! Cedar's partial evaluation, which is experimental. It can hide a tool, refuse a malformed call
//! or inform a review; it never lets a handler run.
#![expect(clippy::disallowed_types, reason = "this module is the partial authorizer's user")]

use cedar_policy::{
    Authorizer, Context, Decision, Effect, Entity, Policy, PolicySet, Request,
    RestrictedExpression as Expression,
};

use super::decide::{Citation, Verdict};
use super::entities::{World, entity_type};
use super::input::Hashes;
use super::request;
use super::rulebook::Rulebook;
use crate::catalog::Action;
use crate::error::{Error, Result};
use crate::identity::Caller;
use crate::newtypes::ClosedSet;
use crate::records::audit::PolicyName;
use crate::records::question::{Question, Resource, ResourceType};

impl Rulebook {
    /// The denial that this caller gets for the action whatever the input, the record, the time
    /// or the approval. None if some such call might be allowed.
    pub fn certain_denial(&self, caller: &Caller, action: &Action) -> Result<Option<Verdict>> {
        let policies = &self.library.slice(caller.account(), action)?.policies;
        let mut world = World::default();
        let request = Request::builder().principal(world.principal(caller)?).action(world.action(action)?);
        let request = match action.resources {
            [ResourceType::Project] => request.resource(world.resource(&Resource::project())?),
            [record] => request.unknown_resource_with_type(entity_type(record.as_str())?),
            _ => request.resource(world.resource(&Resource::scope_of(caller))?),
        };
        let (request, entities) = (request, world.finish()?);

        // An attribute's value can be unknown, but not whether it is there, so each case is tried.
        let cases = [(false, false), (true, false), (false, true), (true, true)];
        let mut cited = Vec::new();
        for (approved, with_path) in
            cases.into_iter().filter(|(_, with_path)| action.takes_paths || !with_path)
        {
            let unknown = |name, there: bool| (name, there.then(|| Expression::new_unknown(name)));
            let context = request::context(
                caller,
                [
                    ("direct", Some(Expression::new_bool(true))),
                    unknown("now", true),
                    unknown("input", true),
                    unknown("approval", approved),
                    unknown("path", with_path),
                ],
            )?;
            let response = Authorizer::new().is_authorized_partial(
                &request.clone().context(context).build(),
                policies,
                &entities,
            );
            if response.decision() != Some(Decision::Deny) {
                return Ok(None);
            }
            for forbid in response.definitely_satisfied().filter(|policy| policy.effect() == Effect::Forbid) {
                cited.push(Citation::of(forbid.id(), policies, None)?);
            }
        }
        cited.sort();
        cited.dedup();
        Ok(Some(Verdict { allowed: false, policies: cited }))
    }

    /// The tools that some call of this caller's might be allowed to use.
    pub fn tools_for(&self, caller: &Caller) -> Result<Vec<&Action>> {
        let mut tools = Vec::new();
        for action in self.catalog.actions().filter(|action| action.is_tool()) {
            if self.certain_denial(caller, action)?.is_none() {
                tools.push(action);
            }
        }
        Ok(tools)
    }

    /// Decides a question from the audit trail. None if the answer depends on a value that was kept
    /// only as a hash, or if the question no longer fits the catalog.
    pub fn decide_recorded(&self, caller: &Caller, question: &Question) -> Result<Option<Verdict>> {
        let Some(action) = self.catalog.find(&question.action) else { return Ok(None) };
        let Ok((request, entities)) = request::build(caller, action, question, Hashes::Unknown) else {
            return Ok(None);
        };
        let policies = &self.library.slice(caller.account(), action)?.policies;
        let response = Authorizer::new().is_authorized_partial(&request, policies, &entities);
        if response.nontrivial_residuals().next().is_none() {
            return Verdict::of(&response.concretize(), policies).map(Some);
        }
        let mut cited: Vec<_> = response.definitely_errored().cloned().collect();
        let allowed = match response.decision() {
            _ if !cited.is_empty() => false,
            Some(decision) => decision == Decision::Allow,
            None => return Ok(None),
        };
        let settling =
            response.definitely_satisfied().filter(|policy| (policy.effect() == Effect::Permit) == allowed);
        cited.extend(settling.map(|policy| policy.id().clone()));
        cited.sort();
        let policies = cited.iter().map(|id| Citation::of(id, policies, None)).collect::<Result<_>>()?;
        Ok(Some(Verdict { allowed, policies }))
    }

    /// The policies that leave a question's answer open when only the caller, the action and the
    /// record's owner are known. Empty if the answer is the same whatever the rest is.
    pub fn open_policies(&self, caller: &Caller, question: &Question) -> Result<Vec<PolicyName>> {
        const OPTIONAL: [&str; 4] = ["priority", "current_phase", "agent", "tool"];
        let action = self.action(&question.action)?;
        let (request, entities) = request::build(caller, action, question, Hashes::Literal)?;
        let (Some(principal), Some(action_uid), Some(resource), Some(context)) =
            (request.principal(), request.action(), request.resource(), request.context())
        else {
            return Err(Error::internal("a built request has all its parts"));
        };
        let blur = |known: [&'static str; 2]| {
            move |(name, value): (String, Expression)| {
                let value = if known.contains(&&*name) { value } else { Expression::new_unknown(&name) };
                (name, value)
            }
        };
        let context = Context::from_pairs(context.clone().into_iter().map(blur(["via", "direct"])));
        let record =
            entities.get(resource).ok_or_else(|| Error::internal("a built request has its resource"))?;
        let (uid, mut attributes, parents) = record.clone().into_inner();
        attributes.extend(OPTIONAL.map(|name| (name.to_owned(), Expression::new_unknown(name))));
        let record = Entity::new_with_tags(
            uid,
            attributes.into_iter().map(blur(["owner", "responders"])),
            parents,
            [],
        );
        let entities =
            entities.upsert_entities([record.map_err(Error::internal)?], None).map_err(Error::internal)?;
        let request = Request::builder()
            .principal(principal.clone())
            .action(action_uid.clone())
            .resource(resource.clone())
            .context(context.map_err(Error::internal)?);
        let policies = &self.library.slice(caller.account(), action)?.policies;
        let response = Authorizer::new().is_authorized_partial(&request.build(), policies, &entities);
        let open = response.nontrivial_residuals().filter(|_| response.decision().is_none());
        open.map(|policy| AsRef::<str>::as_ref(policy.id()).parse()).collect()
    }
}

/// If the policies deny the action to every principal of a type, on every resource of a type and in
/// any context: the forbids that override a permit there. None if something might be allowed.
pub fn denial_by_scope(
    policies: &[Policy],
    principal: &str,
    action: &Action,
    resource: ResourceType,
) -> Result<Option<Vec<String>>> {
    let mut world = World::default();
    let request = Request::builder()
        .unknown_principal_with_type(entity_type(principal)?)
        .action(world.action(action)?)
        .unknown_resource_with_type(entity_type(resource.as_str())?)
        .build();
    let entities = world.finish()?.partial();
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
