//! MCP over Streamable HTTP, as an OAuth resource server for many actors: starting and stopping.

mod endpoint;
mod exchange;
mod post;
mod response;
mod routes;
mod session;
mod sessions;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures::FutureExt;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::server::Server;
use crate::base::error::{Error, Result};
use crate::gate::{Gate, ToolNames};
use crate::model::config::http::HttpConfig;
use crate::model::config::web::is_loopback;
use crate::model::config::{GateConfig, Project};
use crate::surfaces::http::Workers;
use crate::surfaces::http::token::Verifier;
use crate::surfaces::http::{Hosted, Limits, Listener, ProtectedResource, metrics};
use crate::system::process::signals::Signals;
use crate::system::rpc::Revision;
use endpoint::Endpoint;
use routes::AllRoutes;

/// The one before these has another transport.
const REVISIONS: &[Revision] =
    &[Revision::March2025, Revision::June2025, Revision::November2025, Revision::July2026];

/// Where a server can be reached.
#[derive(Serialize)]
pub struct Listening {
    pub address: SocketAddr,
    pub url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<SocketAddr>,
}

/// Serves until SIGTERM or SIGINT. `beside` gives the routes of the other surfaces. `announce` is
/// called once connections are being accepted.
pub fn serve(
    gate: Gate,
    address: SocketAddr,
    metrics: Option<SocketAddr>,
    names: ToolNames,
    beside: impl FnOnce(&Hosted) -> Result<Router>,
    announce: impl FnOnce(Listening) -> Result<()>,
) -> Result<()> {
    let (config, settings) = settings(gate.project())?;
    if config.resource.is_none() && !is_loopback(&address.ip().to_string()) {
        return Err(Error::invalid(
            "to listen beyond loopback, set `http.resource` to the URL that clients use",
        ));
    }
    // They outlive the server, which stops its upstreams on them.
    let mut workers = Workers::default();
    Server::run(gate, names, REVISIONS, async |server| {
        workers.start(&server.gate)?;
        let verifier = Verifier::start(&config, settings.api.as_ref(), server.gate.project()).await?;
        let mut signals = Signals::new()?;
        let listener = Listener::bind(address, config.limits.connections)?;
        let resource = ProtectedResource::new(&config, listener.address)?;
        let limits = Limits::new(&config.limits);
        let metrics = metrics.map(|at| metrics::serve(at, &server.gate, Some(limits.clone()))).transpose()?;
        let listening = Listening { address: listener.address, url: resource.url().to_owned(), metrics };

        // Once this is cancelled there are no new connections, and notification streams end.
        let draining = CancellationToken::new();
        let endpoint = Endpoint::new(Arc::clone(&server), limits.clone(), draining.clone());
        let hosted = Hosted {
            gate: server.gate.share(),
            settings,
            verifier: Arc::new(verifier),
            resource: Arc::new(resource),
            limits,
            draining: draining.clone(),
            stopping: server.cancellation(),
        };
        let others = beside(&hosted)?;
        let routes = AllRoutes::new(hosted, endpoint, others);
        let answered =
            tokio::spawn(listener.sharing_with(&workers).serve(routes, draining.clone())).map(drop).shared();
        announce(listening)?;

        signals.next().await;
        draining.cancel();
        let finished = async { tokio::join!(answered.clone(), server.gate.calls_ended()) };
        // A second signal ends the grace period early.
        tokio::select! {
            _ = tokio::time::timeout(Duration::from_secs(config.limits.shutdown_secs.into()), finished) => {}
            () = signals.next() => {}
        }
        server.stop(answered).await;
        Ok(())
    })
}

/// Read apart from the policies, so that a broken one does not keep the server from starting.
fn settings(project: &Project) -> Result<(HttpConfig, GateConfig)> {
    let file = Project::GATE_CONFIG;
    let config = GateConfig::parse(&project.read(file)?.unwrap_or_default())?;
    config.http.clone().map(|http| (http, config)).ok_or_else(|| {
        Error::invalid(format!(
            "--http verifies every caller, so {file} needs an `http` section with `issuer` and `resource`"
        ))
    })
}
