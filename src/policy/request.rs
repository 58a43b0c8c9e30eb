//! The Cedar request for a caller's question.

use cedar_policy::{Context, Entities, Request, RestrictedExpression as Expression};

use super::entities::{Attribute, World, member, present, record, text};
use super::input::{self, Hashes};
use super::reads::Reads;
use crate::catalog::Action;
use crate::error::{Error, Result};
use crate::identity::Caller;
use crate::records::question::{Approval, PathFacts, Question};

pub fn build(
    caller: &Caller,
    action: &Action,
    question: &Question,
    hashes: Hashes,
) -> Result<(Request, Entities)> {
    build_for(Reads::EVERYTHING, caller, action, question, hashes)
}

/// The request without the time, which Cedar is slow to parse, if no policy reads it.
pub fn build_for(
    reads: Reads,
    caller: &Caller,
    action: &Action,
    question: &Question,
    hashes: Hashes,
) -> Result<(Request, Entities)> {
    let mut world = World::default();
    let input = input::expression(&action.shape, &question.input, hashes)?;
    let context = context(
        caller,
        [
            ("direct", Some(Expression::new_bool(question.direct))),
            ("now", reads.has(Reads::NOW).then(|| Expression::new_datetime(question.now.to_string()))),
            ("input", Some(input.map_or_else(|| record([]), Ok)?)),
            ("approval", question.approval.as_ref().map(|given| approval(given, &mut world)).transpose()?),
            ("path", question.path.as_ref().map(path).transpose()?),
        ],
    )?;
    let request = Request::builder()
        .principal(world.principal(caller)?)
        .action(world.action(action)?)
        .resource(world.resource(&question.resource)?)
        .context(context)
        .build();
    Ok((request, world.finish()?))
}

/// The caller's part of the context, with the question's.
pub fn context(caller: &Caller, question: [Attribute; 5]) -> Result<Context> {
    let flag = |value| Some(Expression::new_bool(value));
    let via = caller.via();
    let claims = caller.actor().into_iter().flat_map(|actor| actor.claims());
    let via = record([
        ("surface", Some(member(caller.surface)?)),
        ("origin", Some(member(via.origin)?)),
        ("unattended", flag(via.origin.is_unattended())),
        ("management", flag(caller.management)),
        ("agent_account", flag(caller.is_agent_account())),
        ("agent", via.chain.last().map(|name| text(name))),
        ("agents", Some(Expression::new_set(via.chain.iter().map(|name| text(name))))),
        ("hops", Some(Expression::new_long(via.chain.len().try_into().map_err(Error::internal)?))),
        ("grant_scope", via.grant_scope.as_deref().map(text)),
    ])?;
    let own = [("via", Some(via)), ("claims", Some(Expression::new_set(claims.map(text))))];
    Context::from_pairs(present(own.into_iter().chain(question))).map_err(Error::internal)
}

fn approval(approval: &Approval, world: &mut World) -> Result<Expression> {
    record([
        ("by", Some(Expression::new_entity_uid(world.approver(approval.by.as_ref())?))),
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
