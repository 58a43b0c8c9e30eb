//! The API: any operation, as the user of a token. It only translates a request to a call.

mod openapi;

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn, from_fn_with_state};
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
use crate::surfaces::http::token::{self, Verified};
use crate::surfaces::http::{Activity, Hosted, Limits, Refusal, Share, Upload, origin, single, status_of};
use crate::system::rpc;

const JSON: HeaderValue = HeaderValue::from_static("application/json");
/// About what one parsed value takes in memory.
const VALUE_BYTES: usize = 64;

struct Api {
    gate: Gate,
    limits: Limits,
    stopping: CancellationToken,
}

/// An answer that counts against its caller until it has been written.
struct Unsent(String, #[expect(dead_code, reason = "they are only held")] [Share; 2]);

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
        .layer(from_fn(describe_refusal))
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
    let place = api.limits.calls.take(&verified.account, 1)?;
    let Upload { bytes, share: mut size } = api.limits.upload(&verified.account, body, |_| {}).await?;
    let _busy = connection.busy();
    let arguments = if bytes.len() <= SMALL_MESSAGE {
        parse(&bytes)
    } else {
        let parsed = api
            .gate
            .on_handler_thread(&verified.caller, move || parse(&bytes))
            .await
            .map_err(Refusal::Fault)?;
        size.grow(parsed.as_ref().map_or(0, json::count_values) * VALUE_BYTES)?;
        parsed
    };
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
        match api.gate.submit(Arc::clone(&verified.caller), call).await.and_then(Reply::into_envelope) {
            Ok(envelope) => (StatusCode::OK, envelope.to_string()),
            Err(error) => (status_of(error.code()), failure(&error)),
        };
    let bytes =
        if text.len() > SMALL_MESSAGE { Bytes::from_owner(Unsent(text, [place, size])) } else { text.into() };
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

fn failure(error: &Error) -> String {
    json!({"schema": ENVELOPE_SCHEMA, "ok": false, "error": error}).to_string()
}

/// The layer that gives each refusal the same envelope as a call that failed.
async fn describe_refusal(request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    let Some(error) = response.extensions_mut().remove::<Error>() else { return response };
    let text = failure(&error);
    response.headers_mut().insert(CONTENT_TYPE, JSON);
    response.headers_mut().insert(CONTENT_LENGTH, text.len().into());
    response.map(|_| text.into())
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}
