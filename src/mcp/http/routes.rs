//! The three things that the server answers: MCP, its own metadata and its health.

use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_REQUEST_HEADERS, VARY,
};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::json;

use super::connections::Activity;
use super::endpoint::Endpoint;
use super::refusal::Refusal;
use super::resource::Resource;
use crate::mcp::server::Server;

struct Routes {
    server: Server,
    resource: Resource,
    endpoint: Endpoint,
}

/// The resource's paths come from the settings, so they are compared as text, not made patterns.
pub fn router(server: Server, resource: Resource, endpoint: Endpoint) -> Router {
    let routes = Arc::new(Routes { server, resource, endpoint });
    Router::new().route("/health", get(health)).fallback(answer).with_state(routes)
}

/// Anyone may ask, under any host name, so the answer gives no cause.
async fn health(State(routes): State<Arc<Routes>>) -> Response {
    let gate = Arc::clone(&routes.server.gate);
    let has_rules = tokio::task::spawn_blocking(move || gate.rules().is_ok()).await.unwrap_or(false);
    if has_rules && routes.endpoint.can_verify() {
        Json(json!({"status": "ok"})).into_response()
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "unavailable"}))).into_response()
    }
}

async fn answer(
    State(routes): State<Arc<Routes>>,
    ConnectInfo(activity): ConnectInfo<Activity>,
    request: Request,
) -> Response {
    let Routes { resource, endpoint, .. } = &*routes;
    let origin = match resource.check_host_and_origin(request.headers()) {
        Ok(origin) => origin,
        Err(refusal) => return refusal.response(resource),
    };
    let _busy = activity.busy();
    let mut response = match (request.method(), request.uri().path()) {
        (&Method::OPTIONS, _) if origin.is_some() => preflight(request.headers()),
        (&Method::GET, path) if resource.is_metadata(path) => Json(resource.metadata()).into_response(),
        (_, path) if resource.is_endpoint(path) => {
            endpoint.answer(request).await.unwrap_or_else(|refusal| refusal.response(resource))
        }
        _ => Refusal::NoRoute.response(resource),
    };
    let headers = response.headers_mut();
    headers.append(VARY, HeaderValue::from_static("Origin"));
    if let Some(origin) = origin {
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        let exposed = HeaderValue::from_static("Mcp-Session-Id, WWW-Authenticate, Retry-After");
        headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
    }
    response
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
