//! Each account's own list of known destinations.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::limits::Limit;
use crate::gate::{Authorized, Nothing, Operation, Registry, RunningCall, Scope, Stop, WritingCall, perform};
use crate::model::catalog::Declaration;
use crate::model::catalog::further::{Further, On, When};
use crate::model::records::Time;
use crate::model::records::destination::AddressPattern;
use crate::model::records::interaction::{Consent, Content, Interaction};

const KNOWN: Limit = Limit::new(1000, "1,000 destinations");

/// What [`trust`] decides, for each address.
pub const TRUSTED: Further =
    Further::new(Add::DECLARATION.name, On::Other("the caller's known destinations"))
        .when(When::True("trust"));

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Add>()?;
    registry.add::<List>()?;
    registry.add::<Remove>()
}

/// Adds the addresses that a held call shows, and no others.
pub fn trust(
    cx: &mut WritingCall,
    held: &Interaction,
    consent: Option<Consent>,
    only: Option<Vec<AddressPattern>>,
) -> Result<(), Stop> {
    let is_allowed_by_owner = consent == Some(Consent::Allow) && held.actor.as_ref() == cx.caller().account();
    match &held.content {
        Content::HeldCall { unknown_destinations, .. }
            if is_allowed_by_owner && !unknown_destinations.is_empty() =>
        {
            unknown_destinations
                .iter()
                .filter(|address| only.as_ref().is_none_or(|only| only.contains(address)))
                .try_for_each(|address| perform::<Add>(cx, One { address: address.clone() }).map(drop))
        }
        _ => Err(Error::invalid(
            "`trust` is for allowing your own held call that shows `unknown_destinations`",
        )
        .into()),
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct One {
    /// A mail address or `*@example.com`; a URL, `example.com` or `*.example.com`.
    address: AddressPattern,
}

struct Add;

impl Operation for Add {
    const DECLARATION: Declaration =
        Declaration::new("animus.destination.add", "Say that a destination is known, for your own calls.")
            .person_only()
            .idempotent()
            .positional(&["address"]);
    type Context = WritingCall;
    type Input = One;
    type Output = One;
    type Target = Scope;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<One> {
        let (input, store, owner) = (call.into_input(), cx.store()?, cx.caller().account());
        cx.require_room_for(&input.address)?;
        store.add_destination(owner, &input.address, cx.now())?;
        KNOWN.check("your list", store.known_destinations(owner)?.len()).map(|()| input)
    }
}

struct List;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    pub destinations: Vec<Entry>,
    pub count: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    pub address: AddressPattern,
    pub added_at: Time,
}

impl Operation for List {
    const DECLARATION: Declaration =
        Declaration::new("animus.destination.list", "List the destinations that you have said are known.")
            .person_only();
    type Context = RunningCall;
    type Input = Nothing;
    type Output = Listing;
    type Target = Scope;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<Listing> {
        let known = cx.store()?.known_destinations(cx.caller().account())?;
        let destinations: Vec<_> =
            known.into_iter().map(|(address, added_at)| Entry { address, added_at }).collect();
        Ok(Listing { count: destinations.len(), destinations })
    }
}

struct Remove;

impl Operation for Remove {
    const DECLARATION: Declaration =
        Declaration::new("animus.destination.remove", "Take a destination off your list.")
            .person_only()
            .destructive()
            .positional(&["address"]);
    type Context = WritingCall;
    type Input = One;
    type Output = One;
    type Target = Scope;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<One> {
        let input = call.into_input();
        match cx.store()?.remove_destination(cx.caller().account(), &input.address)? {
            true => Ok(input),
            false => Err(Error::not_found("known destination", &input.address)),
        }
    }
}
