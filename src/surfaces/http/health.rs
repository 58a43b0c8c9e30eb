//! `/health`: whether a call would succeed now.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use tokio::sync::Mutex;

use super::token::Verifier;
use crate::gate::Gate;

/// Anyone may ask, so all of them together cause one write this often.
const BETWEEN_PROBES: Duration = Duration::from_millis(500);
/// A store that takes longer counts as down, and the load balancer is told so in time.
const SLOWEST_PROBE: Duration = Duration::from_secs(2);

pub struct Health {
    gate: Gate,
    verifier: Arc<Verifier>,
    /// When the latest write to the store ended, and whether it worked. It is locked during a write.
    probe: Arc<Mutex<Option<(Instant, bool)>>>,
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
        Self { gate, verifier, probe: Arc::default() }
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

    async fn probe(&self) -> bool {
        let mut latest = Arc::clone(&self.probe).lock_owned().await;
        if let Some((_, is_writable)) = latest.filter(|(ended, _)| ended.elapsed() < BETWEEN_PROBES) {
            return is_writable;
        }
        let store = self.gate.store().clone();
        let write = move || {
            let written = store
                .check_writable()
                .inspect_err(|error| tracing::error!("the server is not healthy: {error}"));
            latest.insert((Instant::now(), written.is_ok())).1
        };
        tokio::task::spawn_blocking(write).await.unwrap_or(false)
    }
}
