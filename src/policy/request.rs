//! The Cedar request for a caller's request.

use std::collections::HashMap;
use std::sync::Arc;

use cedar_policy::{Context, Entities, EntityUid, Request, RestrictedExpression as Expression};
use parking_lot::Mutex;

use super::context_use::ContextUse;
use super::entities::{Attribute, EntityBuilder, member, present, record, text};
use super::input::{self, Hashes};
use crate::catalog::Action;
use crate::error::{Error, Result};
use crate::identity::{Account, Caller};
use crate::records::ActionName;
use crate::records::access::{AccessRequest, Approval, Facts, PathFacts, Resource};

/// Bounds the memory of a server that sees many accounts.
const MOST_KEPT: usize = 4096;

/// Who asks to do what to which resource, and all the entities that a policy can reach from there.
pub struct Parties {
    principal: EntityUid,
    action: EntityUid,
    resource: EntityUid,
    pub entities: Entities,
}

/// The parties of requests that are on no record, such as an upstream's tools. They are the same
/// for each of an account's calls, and building them costs as much as deciding does.
#[derive(Default)]
pub struct KeptParties(Mutex<HashMap<PartiesKey, Arc<Parties>>>);

type PartiesKey = (Option<Account>, ActionName, Resource);

/// The whole request, with nothing left out and nothing kept.
pub fn build(
    caller: &Caller,
    action: &Action,
    asked: &AccessRequest,
    hashes: Hashes,
) -> Result<(Request, Entities)> {
    let parties = Parties::new(caller, action, asked)?;
    Ok((parties.request(ContextUse::EVERYTHING, caller, action, asked, hashes)?, parties.entities))
}

impl KeptParties {
    pub fn of(&self, caller: &Caller, action: &Action, asked: &AccessRequest) -> Result<Arc<Parties>> {
        let build = || Parties::new(caller, action, asked).map(Arc::new);
        let is_on_no_record =
            matches!(asked.resource.facts, Facts::Project | Facts::Partition { .. } | Facts::SharedUpstream);
        if !is_on_no_record || asked.approval.is_some() {
            return build();
        }
        let key = (caller.account().cloned(), action.name.clone(), asked.resource.clone());
        if let Some(kept) = self.0.lock().get(&key) {
            return Ok(Arc::clone(kept));
        }
        let parties = build()?;
        let mut kept = self.0.lock();
        if kept.len() >= MOST_KEPT {
            kept.clear();
        }
        kept.insert(key, Arc::clone(&parties));
        Ok(parties)
    }
}

impl Parties {
    fn new(caller: &Caller, action: &Action, asked: &AccessRequest) -> Result<Self> {
        let mut builder = EntityBuilder::default();
        if let Some(approval) = &asked.approval {
            builder.approver(approval.by.as_ref())?;
        }
        Ok(Self {
            principal: builder.principal(caller)?,
            action: builder.action(action)?,
            resource: builder.resource(&asked.resource)?,
            entities: builder.finish()?,
        })
    }

    /// The context has the time, the claims and each attribute of `via` only if a policy reads it.
    pub fn request(
        &self,
        read: ContextUse,
        caller: &Caller,
        action: &Action,
        asked: &AccessRequest,
        hashes: Hashes,
    ) -> Result<Request> {
        let input = input::expression(&action.input_type, &asked.input, hashes)?;
        let own = [
            ("direct", Some(Expression::new_bool(asked.direct))),
            ("now", read.has(ContextUse::NOW).then(|| Expression::new_datetime(asked.now.to_string()))),
            ("input", Some(input.map_or_else(|| record([]), Ok)?)),
            ("approval", asked.approval.as_ref().map(approval).transpose()?),
            ("path", asked.path.as_ref().map(path).transpose()?),
        ];
        let request = Request::builder().principal(self.principal.clone()).action(self.action.clone());
        Ok(request.resource(self.resource.clone()).context(context_as_read(read, caller, own)?).build())
    }
}

/// The caller's part of the context, with the request's.
pub fn context(caller: &Caller, asked: [Attribute; 5]) -> Result<Context> {
    context_as_read(ContextUse::EVERYTHING, caller, asked)
}

fn context_as_read(read: ContextUse, caller: &Caller, asked: [Attribute; 5]) -> Result<Context> {
    let via = caller.via();
    let flag = |value| Ok(Some(Expression::new_bool(value)));
    let attribute = |name, value: &dyn Fn() -> Result<Option<Expression>>| -> Result<Attribute> {
        Ok((name, if read.has(ContextUse::via(name)) { value()? } else { None }))
    };
    let hops = i64::try_from(via.chain.len()).map_err(Error::internal)?;
    let via = record([
        attribute("surface", &|| member(caller.surface).map(Some))?,
        attribute("origin", &|| member(via.origin).map(Some))?,
        attribute("unattended", &|| flag(via.origin.is_unattended()))?,
        attribute("management", &|| flag(caller.management))?,
        attribute("model", &|| flag(caller.may_be_a_model()))?,
        attribute("client", &|| Ok(caller.client.as_deref().map(text)))?,
        attribute("agent_account", &|| flag(caller.is_agent_account()))?,
        attribute("agent", &|| Ok(via.chain.last().map(|name| text(name))))?,
        attribute("agents", &|| Ok(Some(Expression::new_set(via.chain.iter().map(|name| text(name))))))?,
        attribute("hops", &|| Ok(Some(Expression::new_long(hops))))?,
        attribute("grant_scope", &|| Ok(via.grant_scope.as_deref().map(text)))?,
    ])?;
    let claims = caller.actor().into_iter().flat_map(|actor| actor.claims());
    let claims = read.has(ContextUse::CLAIMS).then(|| Expression::new_set(claims.map(text)));
    Context::from_pairs(present([("via", Some(via)), ("claims", claims)].into_iter().chain(asked)))
        .map_err(Error::internal)
}

fn approval(approval: &Approval) -> Result<Expression> {
    record([
        ("by", Some(Expression::new_entity_uid(EntityBuilder::default().approver(approval.by.as_ref())?))),
        ("standing", Some(Expression::new_bool(approval.standing))),
    ])
}

fn path(path: &PathFacts) -> Result<Expression> {
    record([
        ("relative", Some(text(&path.relative))),
        ("name", Some(text(&path.name))),
        ("segments", Some(Expression::new_set(path.segments.iter().map(|segment| text(segment))))),
    ])
}
