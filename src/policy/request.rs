//! The Cedar request for a caller's request.

use std::cell::OnceCell;
use std::sync::Arc;

use cedar_policy::{Context, Entities, EntityUid, Request, RestrictedExpression as Expression};
use quick_cache::sync::Cache;

use super::context_use::ContextUse;
use super::entities::{Attribute, EntityBuilder, member, present, record, text, uid};
use super::input::{self, Hashes};
use crate::base::error::{Error, Result};
use crate::model::catalog::{Action, Counter};
use crate::model::identity::{Account, Caller};
use crate::model::records::ActionName;
use crate::model::records::access::{AccessRequest, Approval, Facts, PathFacts, Resource};
use crate::model::records::conversation::History;
use crate::model::records::destination::Destination;
use crate::model::records::shell::SimpleCommand;
use crate::model::records::usage::Usage;

/// Bounds the memory of a server that sees many accounts.
const MOST_PARTIES: usize = 4096;

/// Who asks to do what to which resource, and all the entities that a policy can reach from there.
pub struct Parties {
    principal: EntityUid,
    action: EntityUid,
    resource: EntityUid,
    pub entities: Entities,
}

/// The part of the parties that is the same for each of an account's calls of one action.
#[derive(Clone)]
struct Asker {
    principal: EntityUid,
    action: EntityUid,
    entities: Entities,
}

/// Building a request's entities costs as much as deciding it, so those that cannot change are cached.
pub struct PartiesCache {
    askers: Cache<AskerKey, Arc<Asker>>,
    /// For requests that are on no record, such as an upstream's tools.
    whole: Cache<(AskerKey, Resource), Arc<Parties>>,
}

type AskerKey = (Option<Account>, ActionName);

/// `context.input`, built once for requests that have the same action and input.
#[derive(Default)]
pub struct SharedInput(OnceCell<Result<Expression>>);

/// The whole request, with nothing left out and nothing cached.
pub fn build(
    caller: &Caller,
    action: &Action,
    asked: &AccessRequest,
    hashes: Hashes,
) -> Result<(Request, Entities)> {
    let parties = Asker::new(caller, action)?.about(asked)?;
    let input = SharedInput::default();
    Ok((parties.request(ContextUse::EVERYTHING, caller, action, asked, hashes, &input)?, parties.entities))
}

impl Default for PartiesCache {
    fn default() -> Self {
        Self { askers: Cache::new(MOST_PARTIES), whole: Cache::new(MOST_PARTIES) }
    }
}

impl PartiesCache {
    pub fn of(&self, caller: &Caller, action: &Action, asked: &AccessRequest) -> Result<Arc<Parties>> {
        let key = || (caller.account().cloned(), action.name.clone());
        let is_on_no_record = matches!(
            asked.resource.facts,
            Facts::Project | Facts::Partition { .. } | Facts::Tenant { .. } | Facts::SharedUpstream
        );
        if is_on_no_record && asked.approval.is_none() {
            let key = (key(), asked.resource.clone());
            return self
                .whole
                .get_or_insert_with(&key, || Asker::new(caller, action)?.about(asked).map(Arc::new));
        }
        let asker = self.askers.get_or_insert_with(&key(), || Asker::new(caller, action).map(Arc::new))?;
        Asker::clone(&asker).about(asked).map(Arc::new)
    }
}

impl Asker {
    fn new(caller: &Caller, action: &Action) -> Result<Self> {
        let mut builder = EntityBuilder::default();
        let (principal, action) = (builder.principal(caller)?, builder.action(action)?);
        Ok(Self { principal, action, entities: builder.finish()? })
    }

    fn about(self, asked: &AccessRequest) -> Result<Parties> {
        let Self { principal, action, entities } = self;
        let mut builder = EntityBuilder::beside(entities);
        if let Some(approval) = &asked.approval {
            builder.approver(approval.by.as_ref())?;
        }
        let resource = builder.resource(&asked.resource)?;
        Ok(Parties { principal, action, resource, entities: builder.finish()? })
    }
}

impl Parties {
    /// What costs something to build is in the context only if a policy reads it.
    pub fn request(
        &self,
        read: ContextUse,
        caller: &Caller,
        action: &Action,
        asked: &AccessRequest,
        hashes: Hashes,
        SharedInput(input): &SharedInput,
    ) -> Result<Request> {
        let input = input.get_or_init(|| {
            input::expression(&action.input_type, &asked.input, hashes)?.map_or_else(|| record([]), Ok)
        });
        let facts = action.memory.facts.as_ref().zip(caller.application.known_facts());
        let facts = facts.filter(|_| read.has(ContextUse::FACTS));
        let shown = action.record_type.as_ref().zip(asked.record.as_ref());
        let own = [
            (
                "facts",
                facts.map(|(of, facts)| input::record(of, &facts.values, Hashes::Literal)).transpose()?,
            ),
            (
                "record",
                shown.map_or(Ok(None), |(of, it)| input::expression(of, &it.attributes, Hashes::Literal))?,
            ),
            ("field", shown.and_then(|(_, it)| it.field.as_deref()).map(text)),
            (
                "times",
                if read.has(ContextUse::TIMES) { input::times(action, &asked.input, hashes)? } else { None },
            ),
            ("direct", Some(Expression::new_bool(asked.direct))),
            ("now", read.has(ContextUse::NOW).then(|| Expression::new_datetime(asked.now.to_string()))),
            ("input", Some(input.clone()?)),
            ("refused", asked.refused.then(|| Expression::new_bool(true))),
            ("approval", asked.approval.as_ref().map(approval).transpose()?),
            ("path", asked.path.as_ref().map(|it| path(it, action)).transpose()?),
            ("command", asked.command.as_ref().map(|it| command(it, hashes)).transpose()?),
            ("destination", asked.destination.as_ref().map(|it| destination(it, hashes)).transpose()?),
            (
                "item",
                action.item_type().map_or(Ok(None), |item| input::expression(item, &asked.item, hashes))?,
            ),
            (
                "history",
                read.has(ContextUse::HISTORY).then(|| history(action, asked.history.as_ref())).transpose()?,
            ),
            ("usage", if read.has(ContextUse::USAGE) { usage(action, &asked.usage)? } else { None }),
        ];
        let request = Request::builder().principal(self.principal.clone()).action(self.action.clone());
        Ok(request.resource(self.resource.clone()).context(context_as_read(read, caller, own)?).build())
    }
}

/// The caller's part of the context, with the request's.
pub fn context(caller: &Caller, asked: impl IntoIterator<Item = Attribute>) -> Result<Context> {
    context_as_read(ContextUse::EVERYTHING, caller, asked)
}

fn context_as_read(
    read: ContextUse,
    caller: &Caller,
    asked: impl IntoIterator<Item = Attribute>,
) -> Result<Context> {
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
    Context::from_pairs(present(
        [
            ("via", Some(via)),
            ("claims", claims),
            ("blocked", caller.is_blocked.then(|| Expression::new_bool(true))),
        ]
        .into_iter()
        .chain(asked),
    ))
    .map_err(Error::internal)
}

fn approval(approval: &Approval) -> Result<Expression> {
    record([
        ("by", Some(Expression::new_entity_uid(EntityBuilder::default().approver(approval.by.as_ref())?))),
        ("standing", Some(Expression::new_bool(approval.standing))),
    ])
}

fn command(command: &SimpleCommand, hashes: Hashes) -> Result<Expression> {
    if command.is_hashed && hashes == Hashes::Unknown {
        return Ok(Expression::new_unknown("command"));
    }
    record([
        ("program", Some(text(&command.program))),
        ("subcommand", command.subcommand.as_deref().map(text)),
        ("args", Some(Expression::new_set(command.args.iter().map(|word| text(word))))),
        ("line", Some(text(&command.line))),
        ("opaque", Some(Expression::new_bool(command.opaque))),
    ])
}

fn path(path: &PathFacts, action: &Action) -> Result<Expression> {
    let if_local = |value| action.of_client().map(|_| Expression::new_bool(value));
    record([
        ("outside", if_local(path.outside)),
        ("gateway", if_local(path.gateway)),
        ("relative", Some(text(&path.relative))),
        ("name", Some(text(&path.name))),
        ("segments", Some(Expression::new_set(path.segments.iter().map(|segment| text(segment))))),
    ])
}

fn destination(destination: &Destination, hashes: Hashes) -> Result<Expression> {
    let Destination { address, known, is_hashed, .. } = destination;
    let unless_hashed = |name: &str, value| match *is_hashed && hashes == Hashes::Unknown {
        true => Some(Expression::new_unknown(format!("destination.{name}"))),
        false => Some(value),
    };
    record([
        ("kind", Some(member(address.kind)?)),
        ("value", unless_hashed("value", text(&address.value))),
        ("host", address.host.as_deref().and_then(|host| unless_hashed("host", text(host)))),
        ("domains", unless_hashed("domains", Expression::new_set(address.domains().into_iter().map(text)))),
        ("known", Some(Expression::new_bool(*known))),
    ])
}

fn history(action: &Action, history: Option<&History>) -> Result<Expression> {
    let labels = history.iter().flat_map(|history| &history.labels);
    let labels = labels
        .map(|label| uid("Label", label).map(Expression::new_entity_uid))
        .collect::<Result<Vec<_>>>()?;
    let tools = history.iter().flat_map(|history| &history.tools).map(|tool| text(tool));
    record([
        ("labels", action.memory.sees_labels.then(|| Expression::new_set(labels))),
        ("tools", Some(Expression::new_set(tools))),
    ])
}

/// None if the site has no counters. One that does not count the action reads zero.
pub(super) fn usage(action: &Action, usage: &Usage) -> Result<Option<Expression>> {
    let total = |counter: &Counter| {
        let total = usage.get(&counter.name).copied().unwrap_or_default();
        let value = match counter.rule.sum {
            Some(_) => Expression::new_decimal(total.decimal()),
            None => Expression::new_long(total.whole()),
        };
        (counter.name.to_string(), value)
    };
    let counters = &action.memory.counters;
    (!counters.is_empty())
        .then(|| Expression::new_record(counters.iter().map(total)).map_err(Error::internal))
        .transpose()
}
