//! The MCP endpoint: what a request passes before rmcp's server sees it.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::Method;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::response::Response;
use futures::StreamExt;
use rmcp::transport::common::http_header::{EVENT_STREAM_MIME_TYPE, HEADER_SESSION_ID};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Shutdown;
use super::message::{self, Purpose};
use super::quota::{Quota, Share};
use super::refusal::{Refusal, single};
use super::sessions::{InUse, Sessions};
use super::token::{Verified, Verifier};
use crate::config::http::HttpLimits;
use crate::error::Error;
use crate::identity::Caller;
use crate::limits;
use crate::mcp::server::Server;

pub struct Endpoint {
    verifier: Verifier,
    sessions: Arc<Sessions>,
    calls: Arc<Quota>,
    streams: Arc<Quota>,
    bytes: Arc<Quota>,
    service: StreamableHttpService<Server, LocalSessionManager>,
    shutdown: Shutdown,
}

/// What a request holds until both its work and its response have ended. In a session a call
/// outlives a dropped connection, so hanging up does not make room for another.
struct Held {
    _slot: Option<Share>,
    _bytes: Share,
    _session: Option<InUse>,
    _awaited: TaskTrackerToken,
}

impl Endpoint {
    pub fn new(server: Server, verifier: Verifier, bounds: HttpLimits, shutdown: Shutdown) -> Self {
        let [calls_per_actor, calls, sessions_per_actor, most_sessions] =
            [bounds.calls_per_actor, bounds.calls, bounds.sessions_per_actor, bounds.sessions]
                .map(|count| count.get() as usize);
        let sessions = Arc::new(Sessions::new(sessions_per_actor, most_sessions));
        // Host and Origin have been checked for every route, before the token.
        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_max_request_body_bytes(limits::MESSAGE.max)
            .with_cancellation_token(shutdown.ending.clone());
        Self {
            service: StreamableHttpService::new(move || Ok(server.for_session()), sessions.manager(), config),
            calls: Quota::new("calls in flight", calls_per_actor, calls),
            streams: Quota::new("notification streams", sessions_per_actor, most_sessions),
            bytes: Quota::new(
                "bytes of requests in flight",
                4 * limits::MESSAGE.max,
                32 * limits::MESSAGE.max,
            ),
            verifier,
            sessions,
            shutdown,
        }
    }

    pub fn can_verify(&self) -> bool {
        self.verifier.has_keys()
    }

    pub async fn answer(&self, request: Request) -> Result<Response, Refusal> {
        let (mut parts, body) = request.into_parts();
        let Verified { caller, account, lifetime } = self.verifier.verify(&parts.headers).await?;
        // Nothing past this point has the token, so nothing can log it or pass it on.
        parts.headers.remove(AUTHORIZATION);
        let session = single(&parts.headers, HEADER_SESSION_ID)?;
        let session = session.map(|id| self.sessions.enter(id, &caller)).transpose()?;

        let mut bytes = self.bytes.take(&account, 0)?;
        let (purpose, body) = match parts.method {
            Method::POST => message::read(&parts.headers, body, &mut bytes).await?,
            Method::GET => (Purpose::Listen, Bytes::new()),
            _ => (Purpose::Notify, Bytes::new()),
        };
        let slot = match purpose {
            Purpose::Initialize | Purpose::Call => Some(self.calls.take(&account, 1)?),
            Purpose::Listen => Some(self.streams.take(&account, 1)?),
            // A caller at its limit must still be able to cancel.
            Purpose::Notify => None,
        };
        let awaited = self.shutdown.requests.token();
        let held = Arc::new(Held { _slot: slot, _bytes: bytes, _session: session, _awaited: awaited });
        parts.extensions.insert(Arc::clone(&held));
        parts.extensions.insert(Arc::clone(&caller));

        let request = Request::from_parts(parts, Body::from(body));
        let response = match purpose {
            Purpose::Initialize => self.initialize(request, caller).await?,
            _ => self.service.handle(request).await.map(Body::new),
        };
        let draining = self.shutdown.draining.clone();
        Ok(holding(response, held, async move {
            match purpose {
                Purpose::Listen => drop(tokio::time::timeout(lifetime, draining.cancelled()).await),
                _ => std::future::pending().await,
            }
        }))
    }

    /// A task of its own, so that a client that hangs up leaves no session uncounted.
    async fn initialize(&self, request: Request, caller: Arc<Caller>) -> Result<Response, Refusal> {
        let (service, sessions) = (self.service.clone(), Arc::clone(&self.sessions));
        let opening = tokio::spawn(async move {
            let response = service.handle(request).await.map(Body::new);
            if let Some(id) = single(response.headers(), HEADER_SESSION_ID)? {
                sessions.admit(id.into(), caller).await?;
            }
            Ok(response)
        });
        opening.await.map_err(|error| Refusal::Fault(Error::internal(error)))?
    }
}

/// Makes an event stream keep `held` for as long as it is open, and end at `end`.
fn holding(response: Response, held: Arc<Held>, end: impl Future<Output = ()> + Send + 'static) -> Response {
    if response.headers().get(CONTENT_TYPE).is_none_or(|kind| kind != EVENT_STREAM_MIME_TYPE) {
        return response;
    }
    response.map(|body| {
        Body::from_stream(body.into_data_stream().take_until(async move {
            end.await;
            drop(held);
        }))
    })
}
