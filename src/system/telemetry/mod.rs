//! What an operator can watch: metrics, traces and a log line for each call. None of it holds a
//! call's arguments or its result, and each part costs nothing until it is switched on.

mod metrics;
mod observation;
mod traces;

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use metrics::{Gauges, Metrics};
pub use observation::{CALL_LOG, Ended, Observation};

use crate::base::error::{Error, ErrorCode};
use crate::base::json::Object;
use crate::system::rpc;
use traces::Traces;

/// While the store is down every call fails, and one line says as much as all of them would.
const BETWEEN_WARNINGS: Duration = Duration::from_secs(1);

pub struct Telemetry {
    metrics: OnceLock<Metrics>,
    traces: Option<Traces>,
    last_warning: Mutex<Option<Instant>>,
}

impl Telemetry {
    pub fn from_environment() -> Self {
        Self { metrics: OnceLock::new(), traces: Traces::from_environment(), last_warning: Mutex::default() }
    }

    /// Calls are counted from the first use of this.
    pub fn metrics(&self) -> &Metrics {
        self.metrics.get_or_init(Metrics::new)
    }

    /// None if nobody is watching. `meta` is the client's, and may name its trace.
    pub fn begin(&self, meta: &Object) -> Option<Observation> {
        let is_watched = self.metrics.get().is_some()
            || self.traces.is_some()
            || rpc::TRACE_KEYS.iter().any(|key| meta.contains_key(*key))
            || tracing::enabled!(target: CALL_LOG, tracing::Level::INFO);
        is_watched.then(|| Observation::new(traces::begin(self.traces.as_ref(), meta)))
    }

    pub fn end(&self, observation: &Observation, ended: &Ended<'_>) {
        observation.end(ended, self.metrics.get());
    }

    /// For a server that is stopping.
    pub fn close(&self) {
        self.traces.iter().for_each(Traces::close);
    }

    /// A call that the store failed may be in no audit record, so the log has to tell of it.
    pub fn note_failure(&self, error: &Error) {
        if error.is_fatal() && error.code() == ErrorCode::Unavailable {
            let mut last = self.last_warning.lock();
            if last.is_none_or(|last| last.elapsed() >= BETWEEN_WARNINGS) {
                *last = Some(Instant::now());
                tracing::error!("a call failed: {error}");
            }
        }
    }
}
