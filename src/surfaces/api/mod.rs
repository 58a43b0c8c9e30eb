//! The API: any operation, as the user of a token. It only translates a request to a call.

mod openapi;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Extension, Router};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::base::limits::SMALL_MESSAGE;
use crate::gate::{Call, ENVELOPE_SCHEMA, Gate, Presentation, Reply};
use crate::model::identity::Surface;
use crate::model::records::audit::{AuditKind, RequestIds};
use crate::surfaces::http::make_room_for;
use crate::surfaces::http::token::{self, Verified};
use crate::surfaces::http::{
    Activity, Hosted, Limits, Refusal, counted, origin, single, status_of, with_error_body,
};
use crate::system::rpc;

const JSON: HeaderValue = HeaderValue::from_static("application/json");
/// About what one parsed value takes in memory.
const VALUE_BYTES: usize = 64;

struct Api {
    gate: Gate,
    limits: Limits,
    stopping: CancellationToken,
}

/// None unless `api` is configured.
pub fn routes(hosted: &Hosted) -> Router {
    if hosted.settings.api.is_none() {
        return Router::new();
    }
    let api =
        Api { gate: hosted.gate.share(), limits: hosted.limits.clone(), stopping: hosted.stopping.clone() };
    let verify = from_fn_with_state(
        (Arc::clone(&hosted.verifier), Arc::clone(&hosted.resource), Surface::Api),
        token::verify,
    );
    Router::new()
        .route("/v1/openapi.json", get(describe))
        .route("/v1/call/", any(async || Refusal::NoRoute))
        .route(
            "/v1/call/{*tool}",
            post(call).route_layer(verify).fallback(async || Refusal::WrongMethod("POST")),
        )
        .layer(from_fn_with_state(Arc::clone(&hosted.resource), origin::check))
        .layer(map_response(async |response| with_error_body(response, |_, error| failure(error).into())))
        .with_state(Arc::new(api))
}

/// It has the built-in operations alone, so anyone may read it.
async fn describe(State(api): State<Arc<Api>>) -> Response {
    static DOCUMENT: std::sync::OnceLock<String> = std::sync::OnceLock::new();
    let document = DOCUMENT.get_or_init(|| openapi::document(api.gate.builtin_actions()).to_string());
    ([(CONTENT_TYPE, JSON)], document.as_str()).into_response()
}

async fn call(
    State(api): State<Arc<Api>>,
    tool: Result<Path<String>, axum::extract::rejection::PathRejection>,
    Extension(verified): Extension<Arc<Verified>>,
    Extension(connection): Extension<Activity>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    let Path(tool) = tool.map_err(|_| Refusal::Malformed("the tool's name is not UTF-8".to_owned()))?;
    let slot = api.limits.calls.take(&verified.account, 1)?;
    let upload = api.limits.upload(&verified.account, body, |_| {}).await?;
    let (_busy, is_large) = (connection.busy(), upload.bytes.len() > SMALL_MESSAGE);
    let (arguments, mut size) = upload.parse(parse).await?;
    size.grow(arguments.as_ref().ok().filter(|_| is_large).map_or(0, json::count_values) * VALUE_BYTES)?;
    let header = |name: &str| {
        let name = HeaderName::try_from(name).map_err(Error::internal)?;
        Ok(single(&headers, &name).map_err(|refusal| refusal.describe().1)?.map(str::to_owned))
    };
    let ids = RequestIds::read(|name| header(&name.replace('_', "-")))
        .map_err(|error| Refusal::Malformed(error.to_string()))?;
    let meta = Object::from_iter(
        rpc::TRACE_KEYS.into_iter().filter_map(|key| Some((key.to_owned(), header(key).ok()??.into()))),
    );
    let cancel = api.stopping.child_token();
    // Hanging up ends a call that is waiting.
    let _cancel_on_drop = cancel.clone().drop_guard();
    let call = Call {
        ids,
        meta,
        cancel,
        presentation: Presentation::Api,
        ..Call::new(AuditKind::Api, &tool, arguments)
    };
    let (status, text) =
        match api.gate.submit_here(Arc::clone(&verified.caller), call).await.and_then(Reply::into_envelope) {
            Ok(envelope) => (StatusCode::OK, envelope.to_string()),
            Err(error) => (status_of(error.code()), failure(&error)),
        };
    let mut size = size;
    let (status, text) = match make_room_for(text.as_bytes(), &mut size) {
        Ok(()) => (status, text),
        Err(full) => (status_of(full.code()), failure(&full)),
    };
    let bytes = counted(text.into(), Box::new([slot, size]));
    Ok((status, [(CONTENT_TYPE, JSON), (CACHE_CONTROL, HeaderValue::from_static("no-store"))], bytes)
        .into_response())
}

/// No body is no arguments.
fn parse(bytes: &[u8]) -> Result<Value> {
    match str::from_utf8(bytes)
        .map_err(|_| Error::invalid("the body is not UTF-8"))?
        .trim_start_matches('\u{feff}')
    {
        text if text.trim().is_empty() => Ok(json!({})),
        text => json::parse(text),
    }
}

/// A refusal has the same envelope as a call that failed.
fn failure(error: &Error) -> String {
    json!({"schema": ENVELOPE_SCHEMA, "ok": false, "error": error}).to_string()
}
