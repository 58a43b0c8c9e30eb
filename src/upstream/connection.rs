//! One running upstream, from its handshake to its end.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rmcp::model::ProtocolVersion;
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, RunningService, serve_client_with_lifecycle_and_ct,
};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{RoleClient, ServiceError};
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::child::{Child, LastWords};
use super::credentials::Masks;
use super::listing::Listing;
use super::place::Place;
use super::session::{self, Session};
use crate::config::upstream::Endpoint;
use crate::error::{Error, Result};
use crate::limits;

/// How long a list of tools is believed, for servers that change it without saying so.
const LISTING_STANDS: Duration = Duration::from_secs(10);
/// A short `timeout_secs` is meant for calls. Starting a runtime can take longer.
const SHORTEST_START: Duration = Duration::from_secs(30);

/// Dropping it stops the server.
pub struct Connection {
    pub place: Place,
    pub client: RunningService<RoleClient, Session>,
    pub masks: Masks,
    said: LastWords,
    listing: tokio::sync::Mutex<Option<(Instant, Arc<Listing>)>>,
    _stop: DropGuard,
}

/// What a connection's owner keeps in order to stop it, count it and wait for its end.
#[derive(Clone)]
pub struct Life {
    pub stop: CancellationToken,
    pub processes: TaskTracker,
}

enum Refusal {
    /// The server answered, but not to this handshake.
    Handshake(Error),
    Other(Error),
}

impl Connection {
    /// `initialize` comes first: some servers of that era stop answering after any other request.
    pub async fn open(place: &Place, life: &Life) -> Result<Self> {
        let newest = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
        match Self::attempt(place, life, ClientLifecycleMode::Initialize).await {
            Ok(connection) => Ok(connection),
            Err(Refusal::Handshake(first)) => Self::attempt(place, life, newest).await.map_err(|_| first),
            Err(Refusal::Other(error)) => Err(error),
        }
    }

    async fn attempt(place: &Place, life: &Life, mode: ClientLifecycleMode) -> Result<Self, Refusal> {
        let (mut masks, said, stop) = (Masks::default(), LastWords::default(), life.stop.child_token());
        let guard = stop.clone().drop_guard();
        let unstarted = |error: Error| Refusal::Other(place.failure_because("did not start", error.cause()));
        let patience = place.upstream.timeout.max(SHORTEST_START);
        let started = match &place.upstream.endpoint {
            Endpoint::Program(program) => {
                let (child, pipes) = Child::start(place, program, &mut masks, &said).map_err(unstarted)?;
                life.processes.spawn(supervise(child, stop.clone()));
                let transport = AsyncRwTransport::new_client(pipes.stdout, pipes.stdin)
                    .with_max_line_length(limits::MESSAGE.max);
                timeout(
                    patience,
                    serve_client_with_lifecycle_and_ct(Session::default(), transport, mode, stop),
                )
                .await
            }
            Endpoint::Remote(remote) => {
                let transport = session::http(remote, &mut masks).map_err(unstarted)?;
                life.processes.spawn(linger(stop.clone()));
                timeout(
                    patience,
                    serve_client_with_lifecycle_and_ct(Session::default(), transport, mode, stop),
                )
                .await
            }
        };
        let error = match started {
            Ok(Ok(client)) => {
                return Ok(Self {
                    place: place.clone(),
                    client,
                    masks,
                    said,
                    listing: None.into(),
                    _stop: guard,
                });
            }
            Ok(Err(error)) => error,
            Err(_) => {
                return Err(unstarted(Error::unavailable(with_words("it did not answer", &said).await)));
            }
        };
        let failure = place.failure_because("did not start", with_words(&masks.error(&error), &said).await);
        Err(match (error, &place.upstream.endpoint) {
            (ClientInitializeError::JsonRpcError(_), _) | (_, Endpoint::Remote(_)) => {
                Refusal::Handshake(failure)
            }
            _ => Refusal::Other(failure),
        })
    }

    pub fn is_open(&self) -> bool {
        !self.client.is_closed() && !self.client.is_transport_closed()
    }

    /// The server's tools as it now describes them.
    pub async fn listing(&self) -> Result<Arc<Listing>> {
        let mut kept = self.listing.lock().await;
        let changed = self.client.service().tools_changed.swap(false, Ordering::Relaxed);
        // Taken, so that a list known to be stale is gone even if reading the new one is cut short.
        let (read, listing) =
            match kept.take().filter(|(read, _)| !changed && read.elapsed() < LISTING_STANDS) {
                Some(fresh) => fresh,
                None => {
                    let listing =
                        timeout(self.place.upstream.timeout.max(SHORTEST_START), Listing::read(self)).await;
                    (
                        Instant::now(),
                        Arc::new(listing.map_err(|_| self.place.failure("did not list its tools in time"))??),
                    )
                }
            };
        *kept = Some((read, Arc::clone(&listing)));
        Ok(listing)
    }

    pub async fn failure(&self, what: &str, error: &ServiceError) -> Error {
        self.place.failure_because(what, with_words(&self.masks.error(error), &self.said).await)
    }
}

async fn supervise(mut child: Child, stop: CancellationToken) {
    if stop.run_until_cancelled(child.exited()).await.is_some() {
        // Its last answer may still be in the pipe.
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    stop.cancel();
    child.end().await;
}

/// Leaves a moment for the request that ends a remote session.
async fn linger(stop: CancellationToken) {
    stop.cancelled().await;
    tokio::time::sleep(Duration::from_millis(50)).await;
}

async fn with_words(failure: &str, said: &LastWords) -> String {
    // A dying child's stderr can arrive just after its stdout has closed.
    tokio::time::sleep(Duration::from_millis(50)).await;
    match said.lock().trim() {
        "" => failure.to_owned(),
        words => format!("{failure}; its stderr ends: {words}"),
    }
}
