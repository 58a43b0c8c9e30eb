//! MCP's resources: the gateway's own and its upstreams'. Each request is decided as an action.

use serde_json::{Value, json};

use super::answer::Listed;
use super::asking::Asking;
use super::message::Method;
use crate::base::error::{Error, ErrorCode, Result};
use crate::gate::Gate;
use crate::model::catalog::{Catalog, OWN_SCHEME, Offer, ResourceUri};
use crate::model::config::upstream::UpstreamName;
use crate::model::identity::{Caller, Surface};
use crate::model::records::audit::AuditKind;
use crate::system::rpc::{self, RpcError};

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

pub async fn read(gate: &Gate, mut asking: Asking) -> Result<Vec<u8>, RpcError> {
    let uri = asking.request.params["uri"].clone();
    let is_own =
        uri.as_str().and_then(|uri| uri.split_once(':')).is_some_and(|(scheme, _)| scheme == OWN_SCHEME);
    let action = match gate.rules() {
        Ok(rules) if !is_own && rules.catalog.resource_servers().next().is_some() => {
            server_of(&rules.catalog, &uri).map(|server| Offer::Resource.action(&server))
        }
        _ => Ok(READ.to_owned()),
    };
    let result = match action {
        Ok(action) => {
            let call = asking.call(AuditKind::McpResource, &action, Ok(json!({"uri": uri})));
            asking.submit(gate, call).await
        }
        Err(error) => Err(asking.refuse(gate, AuditKind::McpResource, Offer::Resource.method(), error).await),
    };
    let result = result.map_err(|error| asking.rpc_error(error))?;
    Ok(rpc::success(&asking.request.id, &Listed::new(result, asking.revision))?)
}

/// A list that is denied adds nothing, and its audit record says why. Nor does one that fails,
/// unless no other is there to show.
pub async fn list(gate: &Gate, mut asking: Asking) -> Result<Vec<u8>, RpcError> {
    let (offer, member) = match asking.request.method {
        Method::ListResourceTemplates => (Offer::TemplateList, "resourceTemplates"),
        _ => (Offer::ResourceList, "resources"),
    };
    let rules = gate.rules().ok();
    let catalog = rules.as_ref().map(|rules| &rules.catalog);
    let mut sources: Vec<_> =
        catalog.into_iter().flat_map(Catalog::resource_servers).map(|it| Some(&it.name)).collect();
    if sources.is_empty() || own_are_offered(gate, &asking.caller) {
        sources.insert(0, None);
    }
    let (meta, mut calls) = (asking.request.meta.clone(), Vec::new());
    for source in &sources {
        let action = source.map_or_else(|| LIST.to_owned(), |server| offer.action(server));
        asking.request.meta.clone_from(&meta);
        calls.push(asking.call(AuditKind::McpResource, &action, Ok(json!({}))));
    }
    let results = futures::future::join_all(calls.into_iter().map(|call| asking.submit(gate, call))).await;

    let (mut items, mut failure) = (Vec::new(), None);
    for (source, result) in sources.into_iter().zip(results) {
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
    if let Some(error) = failure.filter(|_| items.is_empty()) {
        return Err(asking.rpc_error(error));
    }
    Ok(rpc::success(&asking.request.id, &Listed::new(json!({member: items}), asking.revision))?)
}

fn uri_of(listed: &Value) -> Result<ResourceUri> {
    match listed["uriTemplate"].as_str() {
        Some(template) => ResourceUri::expand(template, &Default::default()),
        None => ResourceUri::of(listed),
    }
}
