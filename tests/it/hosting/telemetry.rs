//! Metrics, traces and the log's line for each call.

use std::sync::Arc;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Value, json};

use super::*;
use crate::http::issuer::Key;
use crate::http::served::*;
use crate::upstream::mock::{Mock, tool};

const PRIVATE: &str = "a-users-own-text";
const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const CLIENTS_SPAN: &str = "00f067aa0ba902b7";

fn serve(mock: &Mock, environment: &[&str], flags: &[&str]) -> Served {
    let key = Key::new("first");
    let site = configured(&key, json!({}));
    add_upstreams(&site, json!({"mock": mock.entry(json!({}))}));
    site.policy(
        r#"forbid(principal, action == Action::"mock.tally", resource) unless { context has approval };"#,
    );
    Served::launch(
        &[&["env"], environment].concat(),
        site.into(),
        key.into(),
        &[&["--http", "localhost:0"], flags].concat(),
    )
}

fn mock() -> Mock {
    Mock::new([tool("note", json!({"text": {"type": "string"}}))])
}

/// One call of each decision, with a user's text in every place that takes one.
fn make_calls(served: &Served) {
    let token = served.token(PRIVATE);
    served.outcome(&token, "mock.note", json!({"text": PRIVATE})).ok();
    served.outcome(&token, "mock.tally", json!({})).err("forbidden");
    served.outcome(&token, "animus.queue.list", json!({})).err("forbidden");
    served.call(&token, PRIVATE, json!({})).refused(200, "no tool");
}

fn metrics_after_calls() -> String {
    let served = serve(&mock(), &[], &["--metrics", "localhost:0"]);
    make_calls(&served);
    assert_eq!(served.request(reqwest::Method::GET, "/metrics").answer().status, 404);
    served.metrics().text
}

#[test]
fn metrics_count_calls_and_hold_no_users_text() {
    let page = metrics_after_calls();
    for line in [
        r#"animus_calls_total{action="mock.note",decision="allow",outcome="ok"} 1"#,
        r#"animus_calls_total{action="mock.tally",decision="held",outcome="forbidden"} 1"#,
        r#"animus_calls_total{action="animus.queue.list",decision="deny",outcome="forbidden"} 1"#,
        r#"animus_calls_total{action="unknown",decision="none",outcome="invalid_input"} 1"#,
        "animus_gateway_seconds_count 4",
        r#"animus_upstream_seconds_count{upstream="mock"} 1"#,
        r#"animus_upstream_connections{upstream="mock"} 1"#,
        r#"animus_http_limit{limit="calls"} 512"#,
        "animus_holds_pending 1",
    ] {
        assert!(page.lines().any(|shown| shown == line), "no {line} in {page}");
    }
    assert!(!page.contains(PRIVATE) && !page.contains("acme"));
    Site::new().line(ALICE, "mcp serve --metrics 0.0.0.0:0").fails("invalid_input", "--allow-remote");
}

#[test]
#[ignore = "needs tests/python/requirements.txt"]
fn prometheuss_own_parser_accepts_the_metrics_and_the_docs_name_each() {
    let mut parser = Program::start(Command::new("python3").arg(repository("tests/python/parse_metrics.py")));
    parser.process.stdin.take().unwrap().write_all(metrics_after_calls().as_bytes()).unwrap();
    let names: Vec<_> = parser.lines.by_ref().map(Result::unwrap).collect();
    assert!(parser.process.wait().unwrap().success() && names.len() > 10);
    let page = std::fs::read_to_string(repository("docs/guides/monitoring.md")).unwrap();
    assert!(names.iter().all(|name| name.starts_with("animus_") && page.contains(name)), "{names:?}");
}

#[test]
fn a_json_log_has_one_line_for_each_call_and_no_arguments() {
    let served = serve(&mock(), &[], &["--log-format", "json"]);
    make_calls(&served);
    let lines: Value = served
        .site
        .read("server.log")
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .collect();
    assert_eq!(each(&lines, "action"), ["mock.note", "mock.tally", "animus.queue.list", "unknown"]);
    assert_eq!(each(&lines, "decision"), ["allow", "held", "deny", "none"]);
    assert_eq!(lines[0]["seq"], served.site.audit("mock.note")[0]["seq"]);
    assert_eq!(each(&lines, "user_id"), [PRIVATE; 4]);
    assert_eq!(lines.to_string().matches(PRIVATE).count(), 4);
}

/// An OTLP receiver on loopback, and the spans that it has been sent.
pub fn receiver() -> (String, Arc<Mutex<Vec<Span>>>) {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (url, spans) =
        (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<Span>>>::default());
    let kept = Arc::clone(&spans);
    let receive = move |body: axum::body::Bytes| {
        let resources = ExportTraceServiceRequest::decode(body).unwrap().resource_spans;
        assert!(format!("{:?}", resources[0].resource).contains("animus-gate"));
        kept.lock().extend(
            resources.into_iter().flat_map(|resource| resource.scope_spans).flat_map(|scope| scope.spans),
        );
        std::future::ready(())
    };
    RUNTIME.spawn(
        axum::serve(listener, axum::Router::new().route("/v1/traces", axum::routing::post(receive)))
            .into_future(),
    );
    (url, spans)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn one_trace_runs_from_the_client_through_the_gateway_to_the_upstream() {
    let ((url, spans), mock) = (receiver(), mock());
    let mut served =
        serve(&mock, &[&format!("OTEL_EXPORTER_OTLP_ENDPOINT={url}"), "NO_PROXY=127.0.0.1"], &[]);
    let parent = format!("00-{TRACE}-{CLIENTS_SPAN}-01");
    let call = |meta: Value| {
        let params = json!({"name": "mock.note", "arguments": {"text": PRIVATE}, "_meta": meta});
        served
            .stateless(&served.token(PRIVATE), message(1, "tools/call", params))
            .header("Mcp-Name", "mock.note")
    };
    call(json!({"traceparent": parent})).answer().result();
    call(json!({})).header("traceparent", &parent).answer().result();
    served.terminate();
    assert!(served.exit().success());
    let mut command = served.site.command(ALICE, &["call", "mock.note", "--json"]);
    command.envs([
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*url),
        ("TRACEPARENT", &parent),
        ("NO_PROXY", "127.0.0.1"),
    ]);
    Outcome::of(command.output().unwrap()).ok();

    let spans = spans.lock();
    assert_eq!(spans.len(), 3);
    for (span, sent) in spans.iter().zip(mock.calls()) {
        assert_eq!(
            [&span.name, &hex(&span.trace_id), &hex(&span.parent_span_id)],
            ["tools/call mock.note", TRACE, CLIENTS_SPAN]
        );
        assert_eq!(sent["params"]["_meta"]["traceparent"], format!("00-{TRACE}-{}-01", hex(&span.span_id)));
    }
    assert!(!format!("{spans:?}").contains(PRIVATE));
    assert_eq!(each(&served.site.audit("mock.note").into(), "trace_id"), [TRACE; 3]);
}

#[test]
fn a_collector_that_is_down_or_misnamed_fails_no_call() {
    let site = Site::new();
    for endpoint in [format!("http://127.0.0.1:{}", free_port()), "not a URL".to_owned()] {
        let mut command = site.command(ALICE, &["subject", "list", "--json"]);
        // The library would turn to its default address for the second.
        let only = if endpoint.starts_with("http") { "always_on" } else { "always_off" };
        command.envs([
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint),
            ("OTEL_TRACES_SAMPLER", only),
            ("NO_PROXY", "127.0.0.1"),
        ]);
        Outcome::of(command.output().unwrap()).ok();
    }
}
