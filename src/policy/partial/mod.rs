//! Cedar's partial evaluation, which is experimental. It can hide a tool, refuse a malformed call
//! or inform a review; it never lets a handler run.
#![expect(clippy::disallowed_types, reason = "this module is the partial authorizer's user")]

mod outlook;
mod request;

use cedar_policy::{Authorizer, Decision, Effect, Request, RestrictedExpression as Expression};

pub use outlook::{Counted, Outlook, Unknown};
pub use request::{AGENT_CHAIN, PartialRequest, RequestTypes};

use super::context_use::ContextUse;
use super::entities::{EntityBuilder, entity_type};
use super::rulebook::Rulebook;
use super::verdict::{Citation, Verdict};
use crate::base::error::Result;
use crate::base::newtypes::ClosedSet;
use crate::model::catalog::Action;
use crate::model::identity::Caller;
use crate::model::records::access::{Resource, ResourceType};

impl Rulebook {
    /// The denial that this caller gets for the action whatever the input, the record, the time,
    /// the history or the approval. None if some such call might be allowed.
    pub fn certain_denial(&self, caller: &Caller, action: &Action) -> Result<Option<Verdict>> {
        let slice = self.slice(caller, action)?;
        let policies = &slice.policies;
        let mut builder = EntityBuilder::default();
        let request =
            Request::builder().principal(builder.principal(caller)?).action(builder.action(action)?);
        let request = match action.resources {
            [ResourceType::Project] => request.resource(builder.resource(&Resource::project())?),
            [record] => request.unknown_resource_with_type(entity_type(record.as_str())?),
            _ => request.resource(builder.resource(&action.scope_of(caller))?),
        };
        let (request, entities) = (request, builder.finish()?);

        // An attribute's value can be unknown, but not whether it is there, so each case is tried.
        let optional =
            action.parts().chain(slice.context_use.has(ContextUse::APPROVAL).then_some("approval"));
        let optional: Vec<_> = optional.collect();
        let mut cited = Vec::new();
        for case in 0..1 << optional.len() {
            let present =
                optional.iter().enumerate().filter(|(bit, _)| case & (1 << bit) != 0).map(|(_, name)| *name);
            let usage = (!action.memory.counters.is_empty()).then_some("usage");
            let facts = self.reads_facts(caller, &slice).then_some("facts");
            let times = action.times().next().map(|_| "times");
            let unknown =
                ["now", "input", "history"].into_iter().chain(usage).chain(facts).chain(times).chain(present);
            let unknown = unknown.map(|name| (name, Some(Expression::new_unknown(name))));
            let context = super::request::context(
                caller,
                unknown.chain([("direct", Some(Expression::new_bool(true)))]),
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
}
