//! `/health`: whether a call would succeed now, and which rules are in force.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Serialize;
use tokio::sync::Mutex;

use super::token::Verifier;
use crate::gate::Gate;
use crate::model::config::GateConfig;

/// Anyone may ask, so all of them together cause one write this often.
const BETWEEN_PROBES: Duration = Duration::from_millis(500);
/// A store that takes longer counts as down, and the load balancer is told so in time.
const SLOWEST_PROBE: Duration = Duration::from_secs(2);

pub struct Health {
    gate: Gate,
    verifier: Arc<Verifier>,
    started_with: GateConfig,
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
    /// Sections of the settings that have changed, and are not in force until a restart.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    restart_needed: Vec<&'static str>,
}

impl Health {
    pub fn start(gate: Gate, verifier: Arc<Verifier>, started_with: GateConfig) -> Arc<Self> {
        let health = Arc::new(Self { gate, verifier, started_with, probe: Arc::default() });
        tokio::spawn(Arc::clone(&health).log_needed_restarts());
        health
    }

    async fn log_needed_restarts(self: Arc<Self>) {
        let mut logged = Vec::new();
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let Ok(rules) = self.gate.rules() else { continue };
            let needed = rules.config.needing_restart(&self.started_with);
            if !needed.is_empty() && needed != logged {
                tracing::warn!(
                    "`{}` in the settings has changed, and a restart is needed",
                    needed.join("`, `")
                );
            }
            logged = needed;
            self.gate.note_restart_needed(!logged.is_empty());
        }
    }

    pub async fn answer(State(health): State<Arc<Self>>) -> (StatusCode, Json<Report>) {
        let is_writable = tokio::time::timeout(SLOWEST_PROBE, health.probe()).await.unwrap_or_else(|_| {
            tracing::error!("the server is not healthy: the store does not answer");
            false
        });
        let rules = health.gate.rules().ok();
        let restart_needed =
            Vec::from_iter(rules.iter().flat_map(|it| it.config.needing_restart(&health.started_with)));
        let (code, status) = match is_writable && rules.is_some() && health.verifier.has_keys() {
            true => (StatusCode::OK, "ok"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        };
        let rule_set_hash =
            rules.filter(|_| restart_needed.is_empty()).map(|rules| rules.rule_set_hash.clone());
        (code, Json(Report { status, rule_set_hash, restart_needed }))
    }

    async fn probe(&self) -> bool {
        let mut latest = Arc::clone(&self.probe).lock_owned().await;
        if let Some((_, is_writable)) = latest.filter(|(ended, _)| ended.elapsed() < BETWEEN_PROBES) {
            return is_writable;
        }
        let gate = self.gate.share();
        let write = move || {
            let stores_credentials = gate.rules().is_ok_and(|rules| rules.config.stores_credentials());
            let written = gate
                .store()
                .check_writable()
                .and_then(|()| gate.vault().check_keys(stores_credentials))
                .inspect_err(|error| tracing::error!("the server is not healthy: {error}"));
            latest.insert((Instant::now(), written.is_ok())).1
        };
        tokio::task::spawn_blocking(write).await.unwrap_or(false)
    }
}
