//! Which code answers a request to the HTTP server.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::Method;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};

use super::endpoint::Endpoint;
use super::response;
use crate::model::identity::Surface;
use crate::surfaces::http::token::{self, Verifier};
use crate::surfaces::http::{
    Activity, Health, Hosted, ProtectedResource, Refusal, Routes, assertion_keys, origin,
};

#[derive(Clone)]
pub struct AllRoutes {
    mcp: Arc<Mcp>,
    others: Router,
}

struct Mcp {
    resource: Arc<ProtectedResource>,
    verifier: Arc<Verifier>,
    endpoint: Endpoint,
}

impl AllRoutes {
    /// `beside` has the other surfaces. Anyone may ask for the health and the keys.
    pub fn new(
        Hosted { gate, verifier, resource, settings, .. }: Hosted,
        endpoint: Endpoint,
        beside: Router,
    ) -> Self {
        let health = Health::start(gate.share(), Arc::clone(&verifier), settings);
        let mcp = Arc::new(Mcp { resource, verifier, endpoint });
        let rest = Arc::clone(&mcp);
        let others = beside
            .route("/health", get(Health::answer).with_state(health))
            .route("/live", get(async || Json(serde_json::json!({"status": "ok"}))))
            .route(assertion_keys::PATH, get(assertion_keys::answer).with_state(Arc::new(gate)))
            .fallback(move |Extension(connection): Extension<Activity>, request: Request| async move {
                rest.answer(request, &connection).await
            });
        Self { mcp, others }
    }
}

impl Routes for AllRoutes {
    /// Nearly every request is a POST to the endpoint, and that needs no router.
    async fn answer(&self, request: Request, connection: &Activity) -> Response {
        match request.method() == Method::POST && self.mcp.resource.is_endpoint(request.uri().path()) {
            true => self.mcp.answer(request, connection).await,
            false => self.others.answer(request, connection).await,
        }
    }
}

impl Mcp {
    async fn answer(&self, request: Request, connection: &Activity) -> Response {
        let answer = origin::checked(&self.resource, request, |request| self.route(request, connection));
        response::describe_refusal(answer.await.into_response())
    }

    /// The resource's paths come from the settings, so they are compared as text, not made patterns.
    async fn route(&self, mut request: Request, connection: &Activity) -> Response {
        let Self { resource, verifier, endpoint } = self;
        match (request.method(), request.uri().path()) {
            (&Method::GET, path) if resource.is_metadata(path) => {
                return Json(resource.metadata()).into_response();
            }
            (_, path) if !resource.is_endpoint(path) => return Refusal::NoRoute.into_response(),
            _ => {}
        }
        match token::verified(verifier, resource, Surface::Http, request.headers_mut(), connection).await {
            Ok(verified) => endpoint.answer(request, verified, connection.clone()).await.into_response(),
            Err(refusal) => token::challenge(resource, Surface::Http, refusal),
        }
    }
}
