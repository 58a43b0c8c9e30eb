use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::mock::Mock;
use super::relaying::{assert_progress, results};
use super::*;

const TOKEN: &str = "opensesame-123";

/// The mock over Streamable HTTP on loopback. It wants a bearer token.
struct Remote {
    mock: Mock,
    site: Site,
    session: Arc<AtomicUsize>,
    runtime: Option<tokio::runtime::Runtime>,
}

impl Remote {
    fn start() -> Self {
        let (mock, session) = (Mock::new([]), Arc::new(AtomicUsize::new(1)));
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let (served, current) = (mock.clone(), Arc::clone(&session));
        let post = move |headers: HeaderMap, axum::Json(message): axum::Json<Value>| async move {
            answer(&served, &current.load(Ordering::SeqCst).to_string(), &headers, &message)
        };
        runtime.spawn(
            axum::serve(listener, axum::Router::new().route("/mcp", axum::routing::post(post))).into_future(),
        );
        let headers = json!({"Authorization": "Bearer ${REMOTE_TOKEN}"});
        let site = configured(json!({"remote": {"url": url, "headers": headers, "shared": true}}));
        site.policy(PERMIT_UPSTREAMS);
        let remote = Self { mock, site, session, runtime: Some(runtime) };
        remote.pin(TOKEN).ok();
        remote
    }

    fn pin(&self, token: &str) -> Outcome {
        Outcome::of(
            self.site
                .command(OPERATOR, &["upstream", "pin", "--json"])
                .env("REMOTE_TOKEN", token)
                .output()
                .unwrap(),
        )
    }

    fn gateway(&self) -> Wire {
        let mut command = self.site.command(ALICE, &["mcp", "serve"]);
        command.env("REMOTE_TOKEN", TOKEN);
        Wire::on(command, json!({}))
    }
}

fn answer(mock: &Mock, session: &str, headers: &HeaderMap, message: &Value) -> Response {
    let bearer = headers["authorization"].to_str().unwrap();
    if bearer != format!("Bearer {TOKEN}") {
        return (StatusCode::FORBIDDEN, format!("unknown: {bearer}")).into_response();
    }
    mock.state.lock().received.push(message.clone());
    if headers.get("mcp-session-id").is_some_and(|given| given != session) {
        return StatusCode::NOT_FOUND.into_response();
    }
    let messages = mock.respond(message, json!({"bearer": bearer}));
    let (kind, body) = match messages.as_slice() {
        [] => return StatusCode::ACCEPTED.into_response(),
        [only] => ("application/json", only.to_string()),
        several => {
            ("text/event-stream", several.iter().map(|message| format!("data: {message}\n\n")).collect())
        }
    };
    ([("content-type", kind), ("mcp-session-id", session)], body).into_response()
}

fn call(wire: &mut Wire, id: u64, tool: &str) -> Outcome {
    outcome(wire.request(id, "tools/call", json!({"name": tool}))["result"].take())
}

#[test]
fn an_http_upstream_relays_results_and_progress() {
    let remote = Remote::start();
    let mut wire = remote.gateway();
    for (id, result) in (1..).zip(results()) {
        let params = json!({"name": "remote.say", "arguments": {"answer": {"result": result}}});
        assert_eq!(wire.request(id, "tools/call", params)["result"], result);
    }
    assert_progress(&mut wire, "remote.steps");
    call(&mut wire, 10, "remote.huge").err("unavailable");
    assert_eq!(seen(call(&mut wire, 11, "remote.look"))["meta"]["animus/actor"]["user_id"], "alice");
}

#[test]
fn an_http_upstreams_credential_is_never_shown() {
    let remote = Remote::start();
    assert_eq!(seen(call(&mut remote.gateway(), 1, "remote.look"))["bearer"], "Bearer ${REMOTE_TOKEN}");
    let refused = remote.pin("wrong-token").err("forbidden").to_string();
    assert!(refused.contains("403") && !refused.contains("wrong-token"), "{refused}");
    remote.pin("x\r\nX-Admin: yes").fails("unavailable", "a character that no header can");
}

#[test]
fn a_loopback_upstream_is_not_reached_through_a_proxy() {
    let (remote, proxy) = (Remote::start(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let (url, proxied) = (format!("http://{}", proxy.local_addr().unwrap()), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&proxied);
    std::thread::spawn(move || proxy.incoming().for_each(|_| _ = counted.fetch_add(1, Ordering::SeqCst)));
    let mut command = remote.site.command(ALICE, &["mcp", "serve"]);
    command.env("REMOTE_TOKEN", TOKEN).env_remove("NO_PROXY").env_remove("no_proxy");
    command.envs(["HTTP_PROXY", "http_proxy", "ALL_PROXY"].map(|name| (name, &url)));
    let outcome = call(&mut Wire::on(command, json!({})), 1, "remote.look");
    assert_eq!(proxied.load(Ordering::SeqCst), 0);
    outcome.ok();
}

#[test]
fn an_http_upstream_that_forgets_its_session_or_goes_away_gets_no_call_twice() {
    let mut remote = Remote::start();
    let mut wire = remote.gateway();
    call(&mut wire, 1, "remote.look").ok();
    remote.session.store(2, Ordering::SeqCst);
    call(&mut wire, 2, "remote.look").ok();
    // The second was refused unread the first time.
    assert_eq!(remote.mock.calls().len(), 3);

    drop(remote.runtime.take());
    let error = call(&mut wire, 4, "remote.look").err("unavailable");
    assert!(!error.to_string().contains("127.0.0.1"), "{error}");
    call(&mut wire, 5, "animus.subject.list").ok();
}
