//! Prometheus metrics. Every label is a name from the catalog, the settings or this program, so the
//! number of series does not grow with the number of users.

use std::time::Duration;

use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::base::error::{Error, Result};
use crate::base::newtypes::ClosedSet;
use crate::model::config::upstream::UpstreamName;
use crate::model::records::audit::{Decision, Outcome};

const PREFIX: &str = "animus";

type UpstreamLabel = [(&'static str, String); 1];

pub struct Metrics {
    registry: Registry,
    calls: Family<CallLabels, Counter>,
    denials: Family<[(&'static str, String); 1], Counter>,
    in_gateway: Histogram,
    in_upstream: Family<UpstreamLabel, Histogram, fn() -> Histogram>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct CallLabels {
    action: String,
    decision: &'static str,
    outcome: &'static str,
}

/// Readings of this moment, which are taken only when somebody asks.
pub struct Gauges(Registry);

impl Metrics {
    pub(super) fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix(PREFIX),
            calls: Family::default(),
            denials: Family::default(),
            in_gateway: seconds(),
            in_upstream: Family::new_with_constructor(seconds),
        };
        let Self { registry, calls, denials, in_gateway, in_upstream } = &mut metrics;
        registry.register("denials", "Calls that a policy denied or held", denials.clone());
        registry.register("calls", "Calls that have ended", calls.clone());
        registry.register(
            "gateway_seconds",
            "A call's time, less its waits and its upstream's",
            in_gateway.clone(),
        );
        registry.register("upstream_seconds", "From sending a call to its answer", in_upstream.clone());
        metrics
    }

    pub(super) fn count(
        &self,
        action: &str,
        decision: Decision,
        outcome: Outcome,
        in_gateway: Duration,
        upstream: Option<&(UpstreamName, Duration)>,
    ) {
        let labels =
            CallLabels { action: action.to_owned(), decision: decision.as_str(), outcome: outcome.as_str() };
        self.calls.get_or_create(&labels).inc();
        self.in_gateway.observe(in_gateway.as_secs_f64());
        if let Some((name, time)) = upstream {
            self.in_upstream.get_or_create(&[("upstream", name.to_string())]).observe(time.as_secs_f64());
        }
    }

    pub(super) fn count_denial(&self, policy: &str) {
        self.denials.get_or_create(&[("policy", policy.to_owned())]).inc();
    }

    /// In the OpenMetrics text format.
    pub fn text(&self, Gauges(gauges): &Gauges) -> Result<String> {
        let mut page = String::new();
        text::encode_registry(&mut page, &self.registry)
            .and_then(|()| text::encode(&mut page, gauges))
            .map_err(Error::internal)?;
        Ok(page)
    }
}

impl Default for Gauges {
    fn default() -> Self {
        Self(Registry::with_prefix(PREFIX))
    }
}

impl Gauges {
    pub fn add(&mut self, name: &str, help: &str, value: usize) {
        let gauge = Gauge::<i64>::default();
        gauge.set(value as i64);
        self.0.register(name, help, gauge);
    }

    pub fn add_total(&mut self, name: &str, help: &str, value: usize) {
        let counter = Counter::<u64>::default();
        counter.inc_by(value as u64);
        self.0.register(name, help, counter);
    }

    /// One reading for each value of a label.
    pub fn add_each<T: ToString>(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        values: impl IntoIterator<Item = (T, usize)>,
    ) {
        let family = Family::<[(&'static str, String); 1], Gauge>::default();
        for (each, value) in values {
            family.get_or_create(&[(label, each.to_string())]).inc_by(value as i64);
        }
        self.0.register(name, help, family);
    }
}

/// From 0.1 ms to about a minute.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.0001, 2.0, 20))
}
