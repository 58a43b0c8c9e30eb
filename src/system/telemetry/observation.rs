//! One call, from its arrival until it is counted, traced and logged.

use std::time::{Duration, Instant};

use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use parking_lot::Mutex;

use super::metrics::Metrics;
use super::traces;
use crate::base::json::Object;
use crate::base::newtypes::ClosedSet;
use crate::model::config::upstream::UpstreamName;
use crate::model::identity::{Account, Caller};
use crate::model::records::audit::PolicyName;
use crate::model::records::audit::{Decision, Outcome, RequestIds, TraceId};

/// The log's target for the line of each call.
pub const CALL_LOG: &str = "call";

pub struct Observation {
    began: Instant,
    /// The call's own span, or else its client's, or neither.
    trace: Context,
    noted: Mutex<Noted>,
}

struct Noted {
    decision: Decision,
    denied_by: Vec<PolicyName>,
    seq: Option<i64>,
    waited: Duration,
    upstream: Option<(UpstreamName, Duration)>,
}

pub struct Ended<'a> {
    /// None if there is no such action. Its name is then a user's text, and is not used.
    pub action: Option<&'a str>,
    pub caller: &'a Caller,
    pub ids: &'a RequestIds,
    pub outcome: Outcome,
}

impl Observation {
    pub(super) fn new(trace: Context) -> Self {
        let noted = Noted {
            decision: Decision::None,
            denied_by: Vec::new(),
            seq: None,
            waited: Duration::ZERO,
            upstream: None,
        };
        Self { began: Instant::now(), trace, noted: Mutex::new(noted) }
    }

    pub fn trace_id(&self) -> Option<TraceId> {
        let span = self.trace.span();
        let span = Some(span.span_context()).filter(|span| span.is_valid())?;
        span.trace_id().to_string().parse().ok()
    }

    /// Makes this call the parent of whatever is asked with this `_meta`.
    pub fn pass_on(&self, meta: &mut Object) {
        traces::pass_on(&self.trace, meta);
    }

    pub fn note_decision(&self, decision: Decision, policies: &[PolicyName]) {
        let mut noted = self.noted.lock();
        noted.decision = decision;
        noted.denied_by = if decision == Decision::Allow { Vec::new() } else { policies.to_vec() };
    }

    pub fn note_record(&self, seq: i64) {
        self.noted.lock().seq = Some(seq);
    }

    /// For a person, a workflow, or an upstream that is busy or starting.
    pub fn note_wait(&self, since: Instant) {
        self.noted.lock().waited += since.elapsed();
    }

    pub fn note_upstream(&self, upstream: &UpstreamName, since: Instant) {
        self.noted.lock().upstream = Some((upstream.clone(), since.elapsed()));
    }

    pub(super) fn end(&self, Ended { action, caller, ids, outcome }: &Ended<'_>, metrics: Option<&Metrics>) {
        let noted = self.noted.lock();
        let action = action.unwrap_or("unknown");
        let total = self.began.elapsed();
        let in_upstream = noted.upstream.as_ref().map(|(_, time)| *time);
        if let Some(metrics) = metrics {
            let own = total.saturating_sub(noted.waited + in_upstream.unwrap_or_default());
            noted.denied_by.iter().for_each(|policy| metrics.count_denial(policy));
            metrics.count(action, noted.decision, *outcome, own, noted.upstream.as_ref());
        }
        let span = self.trace.span();
        if span.is_recording() {
            span.update_name(format!("tools/call {action}"));
            span.set_attributes([
                KeyValue::new("mcp.method.name", "tools/call"),
                KeyValue::new("gen_ai.operation.name", "execute_tool"),
                KeyValue::new("gen_ai.tool.name", action.to_owned()),
                KeyValue::new("animus.surface", caller.surface.as_str()),
                KeyValue::new("animus.decision", noted.decision.as_str()),
                KeyValue::new("animus.outcome", outcome.as_str()),
            ]);
            span.set_attributes(noted.seq.map(|seq| KeyValue::new("animus.audit.seq", seq)));
            span.set_attributes(
                (*outcome != Outcome::Ok).then(|| KeyValue::new("error.type", outcome.as_str())),
            );
            if matches!(outcome, Outcome::Internal | Outcome::Unavailable) {
                span.set_status(Status::error(outcome.as_str()));
            }
            span.end();
        }
        let millis = |time: Duration| time.as_micros() as f64 / 1000.0;
        tracing::info!(
            target: CALL_LOG,
            action,
            decision = noted.decision.as_str(),
            outcome = outcome.as_str(),
            surface = caller.surface.as_str(),
            tenant_id = caller.account().and_then(Account::tenant_id),
            user_id = caller.account().map(Account::user_id),
            duration_ms = millis(total),
            upstream_ms = in_upstream.map(millis),
            seq = noted.seq,
            request_id = ids.request_id.as_deref(),
            trace_id = self.trace_id().as_deref(),
            "call"
        );
    }
}
