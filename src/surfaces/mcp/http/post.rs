//! Checks that a POST's headers are those that MCP asks for, and agree with its message.

use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName};
use serde_json::Value;

use crate::base::error::Error;
use crate::surfaces::http::{Refusal, single};
use crate::surfaces::mcp::message::{Method, Request};
use crate::surfaces::mcp::server::{Server, missing_from_meta};
use crate::surfaces::mcp::tools;
use crate::system::rpc::{self, Revision, RpcCode, RpcError, headers};

pub fn check_media_types(sent: &HeaderMap) -> Result<(), Refusal> {
    if !single(sent, &CONTENT_TYPE)?.is_some_and(|kind| headers::is_media_type(kind, headers::JSON)) {
        return Err(Refusal::NotJsonType);
    }
    if !accepts(sent, headers::JSON) || !accepts(sent, headers::EVENT_STREAM) {
        return Err(Refusal::NotAcceptable("application/json and text/event-stream"));
    }
    Ok(())
}

pub fn accepts(sent: &HeaderMap, media_type: &str) -> bool {
    let mut accepted =
        sent.get_all(ACCEPT).iter().filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(','));
    accepted.any(|entry| headers::is_media_type(entry, media_type) || headers::is_media_type(entry, "*/*"))
}

/// A client may name its trace in the headers. What it says in `_meta` is closer to the call.
pub fn adopt_trace_headers(sent: &HeaderMap, request: &mut Request) {
    if !rpc::TRACE_KEYS.iter().any(|key| request.meta.contains_key(*key)) {
        let read = |key: &str| Some((key.to_owned(), sent.get(key)?.to_str().ok()?.into()));
        request.meta.extend(rpc::TRACE_KEYS.into_iter().filter_map(read));
    }
}

/// The revision that a request is in. One that has no sessions is named in a header and in the body.
pub fn revision(server: &Server, sent: &HeaderMap, request: &Request) -> Result<Revision, RpcError> {
    let header = single(sent, &headers::VERSION).map_err(|_| mismatch("MCP-Protocol-Version"))?;
    if request.method == Method::Initialize {
        return Ok(Revision::NEWEST_WITH_SESSIONS);
    }
    match (server.stated_revision(request)?, header) {
        (Some(stated), Some(header)) if header.parse().ok() == Some(stated) => Ok(stated),
        (Some(_), _) => Err(mismatch("MCP-Protocol-Version")),
        (None, None) => Ok(Revision::June2025),
        (None, Some(header)) => match header.parse::<Revision>() {
            Ok(revision) if revision.has_sessions() => Ok(revision),
            Ok(_) => Err(missing_from_meta(rpc::META_VERSION)),
            Err(_) => server.served(header),
        },
    }
}

/// Revisions with sessions do not need these headers. They are compared whenever they are there,
/// or a client could mislead a proxy that routes by them by claiming an older revision.
pub fn check_routing_headers(
    server: &Server,
    sent: &HeaderMap,
    request: &Request,
    revision: Revision,
) -> Result<(), RpcError> {
    let check = |header: &HeaderName, shown: &str, stated: Option<&Value>| {
        let agrees = match (single(sent, header), stated) {
            (Ok(Some(said)), Some(stated)) => headers::agrees(said, stated),
            (Ok(None), stated) => stated.is_none() || revision.has_sessions(),
            (Ok(Some(_)), None) | (Err(_), _) => false,
        };
        if agrees { Ok(()) } else { Err(mismatch(shown)) }
    };
    check(&headers::METHOD, "Mcp-Method", Some(&request.method_name))?;
    let is_about_uri =
        matches!(request.method, Method::ReadResource | Method::Subscribe | Method::Unsubscribe);
    let name = request.params.get(if is_about_uri { "uri" } else { "name" });
    check(&headers::NAME, "Mcp-Name", name.filter(|name| name.is_string()))?;

    let Some(name) = name.and_then(Value::as_str).filter(|_| request.method == Method::CallTool) else {
        return Ok(());
    };
    let Ok(rules) = server.gate.rules() else { return Ok(()) };
    let upstream_tool =
        tools::resolve(&rules.catalog, server.names, name).filter(|action| action.declaration.is_none());
    upstream_tool
        .into_iter()
        .flat_map(|action| headers::parameters(&action.input_schema, &request.params["arguments"]))
        .try_for_each(|parameter| check(&parameter.header, parameter.header.as_str(), parameter.value))
}

fn mismatch(header: &str) -> RpcError {
    let error = Error::invalid(format!("the {header} header must be given once, and match the body"));
    RpcError::with_code(RpcCode::HEADER_MISMATCH, &error)
}
