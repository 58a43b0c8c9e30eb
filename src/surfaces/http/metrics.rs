//! `/metrics`, on a listener of its own, so that it need not be exposed with the rest.

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio_util::sync::CancellationToken;

use super::limits::Limits;
use super::listener::Listener;
use crate::base::error::{Error, Result};
use crate::gate::Gate;
use crate::system::telemetry::Gauges;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const CONNECTIONS: NonZeroU32 = NonZeroU32::MIN.saturating_add(15);

/// Serves until the runtime ends, and gives the address. `limits` are those of an HTTP server.
pub fn serve(address: SocketAddr, gate: &Gate, limits: Option<Limits>) -> Result<SocketAddr> {
    let listener = Listener::bind(address, CONNECTIONS)?;
    gate.metrics();
    let sources = Arc::new((gate.share(), limits));
    let page = move || {
        let (gate, limits) = &*sources;
        let mut gauges = Gauges::default();
        gate.measure(&mut gauges);
        limits.iter().for_each(|limits| limits.measure(&mut gauges));
        gate.metrics().text(&gauges)
    };
    let answer = move || async move {
        match tokio::task::spawn_blocking(page).await.map_err(Error::internal).flatten() {
            Ok(page) => Ok(([(CONTENT_TYPE, OPEN_METRICS)], page)),
            Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        }
    };
    let address = listener.address;
    tracing::info!(%address, "serving metrics");
    tokio::spawn(listener.serve(Router::new().route("/metrics", get(answer)), CancellationToken::new()));
    Ok(address)
}
