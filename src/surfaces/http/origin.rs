//! The layer that keeps out other sites' pages, and lets the allowed ones call.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_REQUEST_HEADERS, VARY,
};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::refusal::Refusal;
use super::resource::ProtectedResource;

const EXPOSED: HeaderValue = HeaderValue::from_static("Mcp-Session-Id, WWW-Authenticate, Retry-After");

pub async fn check(
    State(resource): State<Arc<ProtectedResource>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    checked(&resource, request, |request| next.run(request)).await
}

pub async fn checked<Answer: Future<Output = Response>>(
    resource: &ProtectedResource,
    request: Request,
    answer: impl FnOnce(Request) -> Answer,
) -> Result<Response, Refusal> {
    let origin = resource.check_host_and_origin(request.headers())?;
    let is_preflight = origin.is_some() && request.method() == Method::OPTIONS;
    let mut response = if is_preflight { preflight(request.headers()) } else { answer(request).await };
    let headers = response.headers_mut();
    headers.append(VARY, HeaderValue::from_static("Origin"));
    if let Some(origin) = origin {
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, EXPOSED);
    }
    Ok(response)
}

/// An allowed page may send any header: those for a tool's parameters have no fixed names.
fn preflight(asked: &HeaderMap) -> Response {
    let mut headers = HeaderMap::new();
    headers.insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, POST, DELETE"));
    if let Some(names) = asked.get(ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.insert(ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    (StatusCode::NO_CONTENT, headers).into_response()
}
