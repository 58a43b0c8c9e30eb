//! MCP's resources: the gateway's own and its upstreams'. Each request is decided as an action.

use std::collections::BTreeMap;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use serde_json::{Value, json};

use super::answer;
use super::incoming::Incoming;
use super::message::Method;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::json::RawObject;
use crate::base::limits;
use crate::gate::Gate;
use crate::model::catalog::{Catalog, OWN_SCHEME, Offer, ResourceUri};
use crate::model::config::upstream::UpstreamName;
use crate::model::identity::{Caller, Surface};

const LIST: &str = "animus.resources.list";
const READ: &str = "animus.resources.read";

/// Only the operator can have the gateway's own, and there is none over HTTP.
pub fn own_are_offered(gate: &Gate, caller: &Caller) -> bool {
    let denial = || gate.rules().and_then(|rules| rules.certain_denial(caller, rules.action(LIST)?));
    caller.surface != Surface::Http && matches!(denial(), Ok(None))
}

/// The upstream that a request's `uri` belongs to.
pub fn server_of(catalog: &Catalog, uri: &Value) -> Result<UpstreamName> {
    let uri = uri.as_str().ok_or_else(|| Error::invalid("the request takes a `uri`"))?;
    catalog.server_of(&ResourceUri::parse(uri)?).cloned()
}

pub async fn read(gate: &Gate, incoming: &Incoming) -> Result<Vec<u8>> {
    let uri = &incoming.request.params["uri"];
    let is_own =
        uri.as_str().and_then(|uri| uri.split_once(':')).is_some_and(|(scheme, _)| scheme == OWN_SCHEME);
    let action = match gate.rules() {
        Ok(rules) if !is_own && rules.catalog.resource_servers().next().is_some() => {
            server_of(&rules.catalog, uri).map(|server| Offer::Resource.action(&server))
        }
        _ => Ok(READ.to_owned()),
    };
    let target = action.map(|action| (action, json!({"uri": uri})));
    let result = incoming.submit(gate, Offer::Resource, target, None).await?;
    answer::uncached(&incoming.request.id, incoming.revision, result)
}

/// A list that is denied adds nothing, and its audit record says why. Nor does one that fails,
/// unless no other is there to show.
pub async fn list(gate: &Gate, incoming: &mut Incoming) -> Result<Vec<u8>> {
    let (offer, member) = match incoming.request.method {
        Method::ListResourceTemplates => (Offer::TemplateList, "resourceTemplates"),
        _ => (Offer::ResourceList, "resources"),
    };
    let rules = gate.rules().ok();
    let catalog = rules.as_ref().map(|rules| &rules.catalog);
    let mut sources: Vec<_> =
        catalog.into_iter().flat_map(Catalog::resource_servers).map(|it| Some(&it.name)).collect();
    if sources.is_empty() || own_are_offered(gate, &incoming.caller) {
        sources.insert(0, None);
    }
    // The reports of several servers would not add up to one progress.
    incoming.progress.take_if(|_| sources.len() > 1);
    let incoming = &*incoming;
    let calls = sources.iter().enumerate().map(|(place, source)| {
        let action = source.map_or_else(|| LIST.to_owned(), |server| offer.action(server));
        incoming.submit(gate, offer, Ok((action, json!({}))), None).map(move |result| (place, result))
    });
    let (mut items, mut failure) = (Vec::new(), None);
    for (place, result) in in_time(calls.collect()).await {
        let source = sources[place];
        let leads_back = |item: &Value| {
            source.zip(catalog).is_none_or(|(server, catalog)| {
                uri_of(item).is_ok_and(|uri| catalog.server_of(&uri).is_ok_and(|owner| owner == server))
            })
        };
        match result {
            Ok(result) => {
                items.extend(result.get::<Vec<Value>>(member).into_iter().flatten().filter(leads_back))
            }
            Err(error) if error.code() == ErrorCode::Forbidden => {}
            Err(error) => failure = Some(error),
        }
    }
    failure.filter(|_| items.is_empty()).map_or(Ok(()), Err)?;
    answer::uncached(&incoming.request.id, incoming.revision, json!({member: items}))
}

/// The results by their places. Once one has come, the others get only a few seconds, so that a
/// server that hangs hides no other's list.
async fn in_time(
    mut calls: FuturesUnordered<impl Future<Output = (usize, Result<RawObject>)>>,
) -> BTreeMap<usize, Result<RawObject>> {
    let mut results = BTreeMap::new();
    while !results.values().any(Result::is_ok)
        && let Some(result) = calls.next().await
    {
        results.extend([result]);
    }
    let others = calls.take_until(tokio::time::sleep(limits::WAIT_FOR_A_LIST));
    results.extend(others.collect::<Vec<_>>().await);
    results
}

fn uri_of(listed: &Value) -> Result<ResourceUri> {
    match listed["uriTemplate"].as_str() {
        Some(template) => ResourceUri::expand(template, &Default::default()),
        None => ResourceUri::of(listed),
    }
}
