//! A call that an upstream may have run spends its approval and its count, however it ends.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::mock::{Mock, answer};
use super::*;

const MAY_HAVE_RUN: &str = "the call may have taken effect";
const ASK: &str =
    r#"@id("ask") forbid(principal, action in Action::"mock", resource) unless { context has approval };"#;
const QUOTA: &str =
    r#"@id("quota") forbid(principal, action in Action::"mock", resource) when { context.usage.calls > 2 };"#;

/// What a remote server writes in place of the mock's answer to a message.
type Ending = Box<dyn Fn(&Value) -> Option<String> + Send>;

/// The mock behind a bare HTTP server that has a session, and can write anything.
struct Remote {
    mock: Mock,
    url: String,
    ending: Arc<Mutex<Ending>>,
}

impl Remote {
    fn start(mock: Mock) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let ending = Arc::new(Mutex::new(Box::new(|_: &Value| None) as Ending));
        let (served, own) = (mock.clone(), Arc::clone(&ending));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(message) = read_message(&stream) else {
                    let _ = stream.write_all(response(405, "text/plain", "").as_bytes());
                    continue;
                };
                served.state.lock().received.push(message.clone());
                let usual = || match served.respond(&message, json!({})).pop() {
                    Some(answer) => response(200, "application/json", &answer.to_string()),
                    None => response(202, "text/plain", ""),
                };
                let _ = stream.write_all(own.lock()(&message).unwrap_or_else(usual).as_bytes());
            }
        });
        Self { mock, url, ending }
    }

    fn site(&self) -> Site {
        counted(json!({"url": self.url, "shared": true}))
    }

    fn end_calls_with(&self, text: &str) {
        let text = text.to_owned();
        *self.ending.lock() = Box::new(move |message: &Value| {
            (message["method"] == "tools/call").then(|| text.replace('$', &message["id"].to_string()))
        });
    }
}

fn read_message(stream: &TcpStream) -> Option<Value> {
    let mut reader = BufReader::new(stream);
    let headers = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let length = headers.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last()?;
    serde_json::from_reader(reader.take(length)).ok()
}

/// Its body ends with its connection.
fn response(status: u16, kind: &str, body: &str) -> String {
    let fixed = "connection: close\r\nmcp-session-id: one\r\nlocation: /mcp";
    format!("HTTP/1.1 {status} Status\r\n{fixed}\r\ncontent-type: {kind}\r\n\r\n{body}")
}

/// A project that counts the calls of `mock`.
fn counted(entry: Value) -> Site {
    let site = Site::new();
    let counters = json!({"calls": {"per": "account", "tools": ["mock"]}});
    site.write(".animus/gate.yaml", json!({"upstreams": {"mock": entry}, "counters": counters}).to_string());
    site.policy(PERMIT_UPSTREAMS).line(OPERATOR, "upstream pin").ok();
    site
}

fn look(site: &Site) -> Outcome {
    site.call(&with(ALICE, &["--hop", "writer"]), "mock.look", json!({}))
}

fn approve(site: &Site) {
    let id = look(site).denied_by("ask")["details"]["interaction_id"].take();
    site.call(ALICE, "interactions.answer", json!({"id": id, "decision": "allow"})).ok();
}

fn used(site: &Site) -> Value {
    site.line(ALICE, "history show").ok()["usage"]["calls"]["used"].take()
}

/// The call is held, so the last approval is gone. A new one runs it once, and is counted once.
#[track_caller]
fn assert_spends(site: &Site, mock: &Mock, case: &str) {
    let (runs, count) = (mock.calls().len(), used(site).as_u64().unwrap());
    approve(site);
    let error = look(site).0.expect_err(case);
    assert!(error["message"].as_str().unwrap().contains(MAY_HAVE_RUN), "{case}: {error}");
    assert!(!error.to_string().contains("nothing was done"), "{case}: {error}");
    look(site).denied_by("ask");
    assert_eq!((mock.calls().len(), used(site)), (runs + 1, json!(count + 1)), "{case}");
}

#[test]
fn one_approval_runs_a_call_once_though_the_upstream_answers_303() {
    let remote = Remote::start(Mock::new([]));
    let site = remote.site();
    restrict(&site, ASK);
    remote.end_calls_with(&response(303, "text/plain", ""));
    approve(&site);
    look(&site).fails("unavailable", MAY_HAVE_RUN);
    for _ in 0..5 {
        look(&site).denied_by("ask");
    }
    assert_eq!(remote.mock.calls().len(), 1);
}

#[test]
fn a_quota_of_two_runs_two_of_five_calls_though_the_upstream_answers_303() {
    let remote = Remote::start(Mock::new([]));
    let site = remote.site();
    restrict(&site, QUOTA);
    remote.end_calls_with(&response(303, "text/plain", ""));
    (0..2).for_each(|_| look(&site).fails("unavailable", MAY_HAVE_RUN));
    (2..5).for_each(|_| drop(look(&site).denied_by("quota")));
    assert_eq!(remote.mock.calls().len(), 2);
}

#[test]
fn whatever_else_a_remote_server_does_after_a_call_spends_it() {
    let remote = Remote::start(Mock::new([]));
    let site = remote.site();
    restrict(&site, ASK);
    let (json, events) = ("application/json", "text/event-stream");
    // The server answers a ping in the same session, so its 400 and 404 are not about the session.
    let statuses = [202, 301, 307, 400, 403, 404, 429, 500, 503];
    let mut endings = statuses.map(|status| response(status, "text/plain", "no such session")).to_vec();
    endings.extend([
        String::new(),
        "not HTTP\r\n\r\n".to_owned(),
        "HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\n{".to_owned(),
        response(200, json, "<html>"),
        response(200, json, r#"{"jsonrpc":"2.0","id":$,"result":{"other":1}}"#),
        response(500, json, r#"{"jsonrpc":"2.0","id":$,"error":{"code":-32603,"message":"oops"}}"#),
        response(200, json, &" ".repeat(9 << 20)),
        response(200, events, &format!("data: {}", "x".repeat(9 << 20))),
        response(200, events, "data: {\"jsonrpc\""),
        // The rest of this stream is asked for, and refused.
        response(200, events, "id: 1\nretry: 1\ndata:\n\n"),
    ]);
    for ending in endings {
        remote.end_calls_with(&ending);
        assert_spends(&site, &remote.mock, &ending[..ending.len().min(200)]);
    }
}

#[test]
fn whatever_a_program_does_after_a_call_spends_it() {
    let mock = Mock::new([]);
    let site = counted(mock.entry(json!({"timeout_secs": 1})));
    restrict(&site, ASK);
    for case in ["junk", "no tool's result", "silence", "exit"] {
        let state = Arc::clone(&mock.state);
        mock.state.lock().script = Some(Arc::new(move |request: &Value| match case {
            _ if request["method"] != "tools/call" => None,
            "junk" => Some(vec![format!(r#"{{"id":{},"result":NaN}}"#, request["id"]).into()]),
            "no tool's result" => answer(request, json!({"other": 1})),
            "silence" => Some(Vec::new()),
            _ => {
                state.lock().running.keys().for_each(|pid| super::kill(&json!(pid)));
                Some(Vec::new())
            }
        }));
        mock.until_running(0);
        assert_spends(&site, &mock, case);
    }
}

#[test]
fn a_401_and_a_lost_session_spend_nothing() {
    let remote = Remote::start(Mock::new([]));
    let site = remote.site();
    restrict(&site, ASK);
    approve(&site);
    for (status, sent) in [(401, 1), (404, 2)] {
        let before = remote.mock.calls().len();
        *remote.ending.lock() = Box::new(move |message: &Value| {
            matches!(message["method"].as_str()?, "tools/call" | "ping")
                .then(|| response(status, "text/plain", ""))
        });
        look(&site).fails("unavailable", "nothing was done");
        assert_eq!((remote.mock.calls().len() - before, used(&site)), (sent, json!(0)), "{status}");
    }
    *remote.ending.lock() = Box::new(|_: &Value| None);
    look(&site).ok();
    look(&site).denied_by("ask");
}

#[test]
fn a_refusal_of_a_calls_later_request_gives_nothing_back() {
    let mock = Mock::scripted(|request| match request["method"].as_str()? {
        "tools/call" => answer(request, json!({"resultType": "input_required", "requestState": "soon"})),
        "resources/list" if request["params"]["cursor"] == "2" => answer(request, json!({"resources": []})),
        "resources/list" => answer(request, json!({"resources": [{"uri": "notes://a"}], "nextCursor": "2"})),
        _ => None,
    });
    let remote = Remote::start(mock);
    let site = counted(json!({"url": remote.url, "shared": true, "serve": ["tools", "resources"]}));
    let mut expected = 0;
    for status in [401, 404] {
        *remote.ending.lock() = Box::new(move |message: &Value| {
            let is_later = message["params"]["cursor"] == "2" || message["params"]["requestState"] == "soon";
            (is_later || message["method"] == "ping").then(|| response(status, "text/plain", ""))
        });
        for method in ["tools/call", "resources/list"] {
            let before = remote.mock.received(method).len();
            let response = Wire::start(&site, ALICE).request(1, method, json!({"name": "mock.look"}));
            assert!(response.to_string().contains(MAY_HAVE_RUN), "{response}");
            expected += 1;
            let sent = remote.mock.received(method).len() - before;
            assert_eq!((sent, used(&site)), (2, json!(expected)), "{method}, {status}");
        }
    }
}
