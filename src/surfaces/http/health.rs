//! `/health`: whether a call would succeed now.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use serde::Serialize;

use super::token::Verifier;
use crate::base::error::Error;
use crate::gate::Gate;

/// Anyone may ask, so all of them together cause one write this often.
const BETWEEN_PROBES: Duration = Duration::from_millis(500);
/// A store that takes longer counts as down, and the load balancer is told so in time.
const SLOWEST_PROBE: Duration = Duration::from_secs(2);

type Probe = Shared<BoxFuture<'static, bool>>;

pub struct Health {
    gate: Gate,
    verifier: Arc<Verifier>,
    /// The latest write to the store, and when it began.
    probe: Mutex<Option<(Instant, Probe)>>,
}

/// The asker is unknown, so the cause is only in the log.
#[derive(Serialize)]
pub struct Report {
    status: &'static str,
    /// The same on every replica once a change of the rules has reached them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    rule_set_hash: Option<String>,
}

impl Health {
    pub fn new(gate: Gate, verifier: Arc<Verifier>) -> Self {
        Self { gate, verifier, probe: Mutex::default() }
    }

    pub async fn answer(State(health): State<Arc<Self>>) -> (StatusCode, Json<Report>) {
        let is_writable = tokio::time::timeout(SLOWEST_PROBE, health.probe()).await.unwrap_or_else(|_| {
            tracing::error!("the server is not healthy: the store does not answer");
            false
        });
        let rule_set_hash = health.gate.rules().ok().map(|rules| rules.rule_set_hash.clone());
        match is_writable && rule_set_hash.is_some() && health.verifier.has_keys() {
            true => (StatusCode::OK, Json(Report { status: "ok", rule_set_hash })),
            false => (StatusCode::SERVICE_UNAVAILABLE, Json(Report { status: "unavailable", rule_set_hash })),
        }
    }

    fn probe(&self) -> Probe {
        let mut latest = self.probe.lock();
        latest.take_if(|(began, probe)| {
            began.elapsed() >= BETWEEN_PROBES && probe.clone().now_or_never().is_some()
        });
        let begin = || {
            let store = self.gate.store().clone();
            let written = tokio::task::spawn_blocking(move || store.check_writable()).map(|written| {
                let written = written.map_err(Error::internal).flatten();
                written.inspect_err(|error| tracing::error!("the server is not healthy: {error}")).is_ok()
            });
            (Instant::now(), written.boxed().shared())
        };
        latest.get_or_insert_with(begin).1.clone()
    }
}
