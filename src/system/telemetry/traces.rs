//! OpenTelemetry: W3C trace context in MCP's `_meta`, and spans sent over OTLP.

use std::time::Duration;

use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::{SpanBuilder, SpanKind, TraceContextExt, TracerProvider};
use opentelemetry::{Context, Key};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

use crate::base::json::Object;

const NAME: &str = "animus-gate";
/// How long the end of a process waits for a collector that does not answer.
const LAST_EXPORT: Duration = Duration::from_secs(2);

pub struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

struct Meta<T>(T);

impl Traces {
    /// None unless the variables name a collector. As the specification asks, a mistake in them
    /// stops no call.
    pub fn from_environment() -> Option<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let says = |name, word: &str| variable(name).map(|value| value.eq_ignore_ascii_case(word));
        let endpoint =
            variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or(variable("OTEL_EXPORTER_OTLP_ENDPOINT"));
        let is_wanted = says("OTEL_TRACES_EXPORTER", "otlp").unwrap_or(endpoint.is_some());
        if !is_wanted || says("OTEL_SDK_DISABLED", "true") == Some(true) {
            return None;
        }
        let protocol =
            variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL").or(variable("OTEL_EXPORTER_OTLP_PROTOCOL"));
        if protocol.is_some_and(|protocol| protocol != "http/protobuf") {
            tracing::warn!(
                "no traces are sent: the one OTLP protocol that the gateway speaks is http/protobuf"
            );
            return None;
        }
        let exporter = SpanExporter::builder().with_http().build();
        let exporter = exporter.inspect_err(|error| tracing::warn!("no traces are sent: {error}")).ok()?;
        let service = Resource::builder().build().get(&Key::from_static_str("service.name"));
        let resource = match service {
            Some(name) if !name.as_str().starts_with("unknown_service") => Resource::builder(),
            _ => Resource::builder().with_service_name(NAME),
        };
        let provider =
            SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build());
        let provider = provider.build();
        Some(Self { tracer: provider.tracer(NAME), provider })
    }

    /// Sends the spans that are waiting. The library logs a failure.
    pub fn close(&self) {
        let _ = self.provider.shutdown_with_timeout(LAST_EXPORT);
    }
}

/// The trace that `meta` names, with a span for the call if spans are being sent.
pub fn begin(traces: Option<&Traces>, meta: &Object) -> Context {
    let clients = TraceContextPropagator::new().extract_with_context(&Context::new(), &Meta(meta));
    let Some(Traces { tracer, .. }) = traces else { return clients };
    let span =
        SpanBuilder::from_name("tools/call").with_kind(SpanKind::Server).start_with_context(tracer, &clients);
    clients.with_span(span)
}

pub fn pass_on(trace: &Context, meta: &mut Object) {
    if !trace.span().span_context().is_remote() {
        TraceContextPropagator::new().inject_context(trace, &mut Meta(meta));
    }
}

impl Extractor for Meta<&Object> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }
}

impl Injector for Meta<&mut Object> {
    fn set(&mut self, key: &str, value: String) {
        if !value.is_empty() {
            self.0.insert(key.to_owned(), value.into());
        }
    }
}

impl Drop for Traces {
    fn drop(&mut self) {
        self.close();
    }
}
