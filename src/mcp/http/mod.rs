//! MCP over Streamable HTTP, as an OAuth resource server for many actors: starting and stopping.

mod claims;
mod connections;
mod endpoint;
mod key_set;
mod keys;
mod message;
mod quota;
mod refusal;
mod resource;
mod routes;
mod sessions;
mod token;

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::server::Server;
use crate::config::http::{HttpConfig, is_loopback};
use crate::config::{GateConfig, Project, yaml};
use crate::error::{Error, Result};
use crate::gate::{Gate, ToolNames};
use connections::{Activity, Connections};
use endpoint::Endpoint;
use resource::Resource;
use token::Verifier;

/// How long cancelled calls have to record their outcome.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Where a server can be reached.
#[derive(Serialize)]
pub struct Listening {
    pub address: SocketAddr,
    pub url: String,
}

/// The two steps of stopping, and the requests that it waits for.
#[derive(Clone, Default)]
struct Shutdown {
    /// No new connections, and notification streams end.
    draining: CancellationToken,
    /// Calls still in flight are cancelled.
    ending: CancellationToken,
    requests: TaskTracker,
}

/// Serves until SIGTERM or SIGINT. `announce` is called once connections are being accepted.
pub fn serve(
    gate: Gate,
    address: SocketAddr,
    names: ToolNames,
    announce: impl FnOnce(Listening) -> Result<()>,
) -> Result<()> {
    let config = settings(gate.project())?;
    if config.resource.is_none() && !is_loopback(&address.ip().to_string()) {
        return Err(Error::invalid(
            "to listen beyond loopback, set `http.resource` to the URL that clients use",
        ));
    }
    super::run(tokio::runtime::Builder::new_multi_thread(), async {
        let verifier = Verifier::start(&config, gate.project()).await?;
        let server = Server::start(gate, None, names)?;
        let mut signals = Signals::new().map_err(Error::internal)?;
        let unusable = |error| Error::unavailable(format!("cannot listen on {address}: {error}"));
        let listener = TcpListener::bind(address).await.map_err(unusable)?;
        let address = listener.local_addr().map_err(unusable)?;
        let resource = Resource::new(&config, address)?;
        let url = resource.url().to_owned();

        let shutdown = Shutdown::default();
        let endpoint = Endpoint::new(server.clone(), verifier, config.limits, shutdown.clone());
        let routes =
            routes::router(server, resource, endpoint).into_make_service_with_connect_info::<Activity>();
        let serving = axum::serve(Connections::new(listener, config.limits.connections), routes)
            .with_graceful_shutdown(shutdown.draining.clone().cancelled_owned());
        shutdown.requests.spawn(serving.into_future());
        announce(Listening { address, url })?;

        signals.next().await;
        shutdown.run(Duration::from_secs(config.limits.shutdown_secs.into()), &mut signals).await;
        Ok(())
    })
}

/// Read apart from the policies, so that a broken one does not keep the server from starting.
fn settings(project: &Project) -> Result<HttpConfig> {
    let file = Project::GATE_CONFIG;
    let config: GateConfig = yaml::parse(&project.read(file)?.unwrap_or_default(), Path::new(file))?;
    config.http.ok_or_else(|| {
        Error::invalid(format!(
            "--http verifies every caller, so {file} needs an `http` section with `issuer`, `jwks` and `resource`"
        ))
    })
}

impl Shutdown {
    /// A second signal ends the grace period early.
    async fn run(&self, grace: Duration, signals: &mut Signals) {
        self.draining.cancel();
        self.requests.close();
        tokio::select! {
            _ = tokio::time::timeout(grace, self.requests.wait()) => {}
            () = signals.next() => {}
        }
        self.ending.cancel();
        let _ = tokio::time::timeout(LAST_WORDS, self.requests.wait()).await;
    }
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn new() -> std::io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
