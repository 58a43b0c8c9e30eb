//! The Cedar request for a caller's request.

use cedar_policy::{Context, Entities, Request, RestrictedExpression as Expression};

use super::context_use::ContextUse;
use super::entities::{Attribute, EntityBuilder, member, present, record, text};
use super::input::{self, Hashes};
use crate::catalog::Action;
use crate::error::{Error, Result};
use crate::identity::Caller;
use crate::records::access::{AccessRequest, Approval, PathFacts};

pub fn build(
    caller: &Caller,
    action: &Action,
    asked: &AccessRequest,
    hashes: Hashes,
) -> Result<(Request, Entities)> {
    build_for(ContextUse::EVERYTHING, caller, action, asked, hashes)
}

/// The request without the time, which Cedar is slow to parse, if no policy reads it.
pub fn build_for(
    context_use: ContextUse,
    caller: &Caller,
    action: &Action,
    asked: &AccessRequest,
    hashes: Hashes,
) -> Result<(Request, Entities)> {
    let mut builder = EntityBuilder::default();
    let input = input::expression(&action.input_type, &asked.input, hashes)?;
    let context = context(
        caller,
        [
            ("direct", Some(Expression::new_bool(asked.direct))),
            (
                "now",
                context_use.has(ContextUse::NOW).then(|| Expression::new_datetime(asked.now.to_string())),
            ),
            ("input", Some(input.map_or_else(|| record([]), Ok)?)),
            ("approval", asked.approval.as_ref().map(|given| approval(given, &mut builder)).transpose()?),
            ("path", asked.path.as_ref().map(path).transpose()?),
        ],
    )?;
    let request = Request::builder()
        .principal(builder.principal(caller)?)
        .action(builder.action(action)?)
        .resource(builder.resource(&asked.resource)?)
        .context(context)
        .build();
    Ok((request, builder.finish()?))
}

/// The caller's part of the context, with the request's.
pub fn context(caller: &Caller, asked: [Attribute; 5]) -> Result<Context> {
    let flag = |value| Some(Expression::new_bool(value));
    let via = caller.via();
    let claims = caller.actor().into_iter().flat_map(|actor| actor.claims());
    let via = record([
        ("surface", Some(member(caller.surface)?)),
        ("origin", Some(member(via.origin)?)),
        ("unattended", flag(via.origin.is_unattended())),
        ("management", flag(caller.management)),
        ("model", flag(caller.may_be_a_model())),
        ("client", caller.client.as_deref().map(text)),
        ("agent_account", flag(caller.is_agent_account())),
        ("agent", via.chain.last().map(|name| text(name))),
        ("agents", Some(Expression::new_set(via.chain.iter().map(|name| text(name))))),
        ("hops", Some(Expression::new_long(via.chain.len().try_into().map_err(Error::internal)?))),
        ("grant_scope", via.grant_scope.as_deref().map(text)),
    ])?;
    let own = [("via", Some(via)), ("claims", Some(Expression::new_set(claims.map(text))))];
    Context::from_pairs(present(own.into_iter().chain(asked))).map_err(Error::internal)
}

fn approval(approval: &Approval, builder: &mut EntityBuilder) -> Result<Expression> {
    record([
        ("by", Some(Expression::new_entity_uid(builder.approver(approval.by.as_ref())?))),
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
