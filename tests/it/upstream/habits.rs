//! What real servers do that the specification does not lead one to expect.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::mock::{Mock, answer, line_of};
use super::*;
use crate::http::served::RUNTIME;

fn call(wire: &mut Wire, tool: &str) -> Outcome {
    outcome(wire.request(1, "tools/call", json!({"name": tool}))["result"].take())
}

/// A project whose `mock` is a remote server that answers each POST so.
fn remote(post: impl Fn(HeaderMap, Value) -> Response + Clone + Send + Sync + 'static) -> Site {
    served_by(axum::routing::post(move |headers, axum::Json(message)| async move { post(headers, message) }))
}

fn served_by(handlers: axum::routing::MethodRouter) -> Site {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    RUNTIME.spawn(axum::serve(listener, axum::Router::new().route("/mcp", handlers)).into_future());
    let site = configured(json!({"mock": {"url": url, "shared": true}}));
    site.policy(PERMIT_UPSTREAMS);
    site
}

fn as_events(mock: &Mock, message: &Value, session: &str) -> Response {
    mock.state.lock().received.push(message.clone());
    let events: String =
        mock.respond(message, json!({})).iter().map(|it| format!("data: {}\n\n", line_of(it))).collect();
    ([("content-type", "text/event-stream"), ("mcp-session-id", session)], events).into_response()
}

#[test]
fn broken_characters_are_mended_and_an_unreadable_answer_fails_its_call_alone() {
    let mock = Mock::scripted(|request| {
        let result = match request["params"]["name"].as_str()? {
            "steps" => {
                r#"{"content":[{"type":"text","text":"cut \ud83d, \udc00, \ud83d\ude00, \\ud83d"},{"type":"hologram","depth":3}]}"#
            }
            "huge" => r#"{"content":[NaN]}"#,
            _ => return None,
        };
        Some(vec![format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, request["id"]).into()])
    });
    let local = mock.site(json!({}));
    let served = mock.clone();
    let remote = remote(move |_, message| as_events(&served, &message, "one"));
    remote.line(OPERATOR, "upstream pin").ok();
    for site in [local, remote] {
        let mut wire = Wire::start(&site, ALICE);
        let content = call(&mut wire, "mock.steps").ok()["content"].take();
        assert_eq!(
            content,
            json!([{"type": "text", "text": "cut \u{fffd}, \u{fffd}, 😀, \\ud83d"}, {"type": "hologram", "depth": 3}])
        );
        let handshakes = mock.received("initialize").len();
        call(&mut wire, "mock.huge").fails("unavailable", "cannot be read");
        call(&mut wire, "mock.look").ok();
        assert_eq!(mock.received("initialize").len(), handshakes);
    }
}

#[test]
fn instructions_titles_and_icons_are_served_once_they_are_pinned() {
    let mock = Mock::scripted(|request| {
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "instructions": "Look first."});
        answer(request, hello).filter(|_| request["method"] == "initialize")
    });
    let (icons, meta) = (json!([{"src": "https://example.com/a.png"}]), json!({"vendor/key": 1}));
    let mut tasks_only = mock::tool("research", json!({}));
    tasks_only["execution"] = json!({"taskSupport": "required"});
    let look = json!({"name": "look", "inputSchema": {"type": "object"}, "annotations": {"title": "Look"}, "icons": icons, "_meta": meta});
    mock.state.lock().tools = vec![look, tasks_only];
    let site = mock.site(json!({}));
    let offered = |who| {
        let mut wire = Wire::start(&site, who);
        let greeting = wire.request(1, "initialize", json!({"protocolVersion": "2025-11-25"}));
        let listed = wire.request(2, "tools/list", json!({}))["result"]["tools"].take();
        let own = listed
            .as_array()
            .unwrap()
            .iter()
            .filter(|tool| tool["name"].as_str().unwrap().starts_with("mock."));
        let own: Vec<_> =
            own.map(|tool| json!([tool["annotations"]["title"], tool["icons"], tool["_meta"]])).collect();
        (greeting["result"]["instructions"].clone(), own)
    };
    restrict(&site, r#"forbid(principal == Account::"acme/bob", action in Action::"mock", resource);"#);
    assert_eq!(offered(ALICE), (json!("# mock\n\nLook first."), vec![json!(["Look", icons, meta])]));
    assert_eq!(offered(BOB), (Value::Null, vec![]));
    let skipped = site.line(OPERATOR, "upstream pin").ok()["upstreams"][0]["skipped"].take();
    assert!(skipped["research"].as_str().unwrap().contains("only as a task"), "{skipped}");

    let older = json!({"version": 1, "upstreams": {"mock": {"look": {"inputSchema": {"type": "object"}, "annotations": {"title": "Look"}}}}});
    site.write(".animus/upstreams.lock", older.to_string());
    assert_eq!(offered(ALICE), (Value::Null, vec![json!(["Look", null, null])]));
    site.call(ALICE, "mock.look", json!({})).ok();
    site.line(OPERATOR, "upstream pin --check").ok();
    assert_eq!(site.read(".animus/upstreams.lock"), older.to_string());

    site.line(OPERATOR, "upstream pin").ok();
    mock.state.lock().tools[0]["icons"][0]["src"] = json!("https://other.example/a.png");
    site.call(ALICE, "mock.look", json!({})).fails("forbidden", "as it was pinned");
}

#[test]
fn an_empty_cursor_is_a_cursor_unless_the_server_means_the_end_by_it() {
    for (habit, tools) in [("goes on", 2), ("begins again", 1), ("refuses", 1)] {
        let mock = Mock::scripted(move |request| {
            match (request["method"].as_str()?, request["params"]["cursor"] == "") {
                ("tools/list", true) if habit == "goes on" => {
                    answer(request, json!({"tools": [mock::tool("later", json!({}))]}))
                }
                ("tools/list", true) if habit == "refuses" => Some(vec![
                    json!({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32602, "message": "no"}}),
                ]),
                ("tools/list", _) => {
                    answer(request, json!({"tools": [mock::tool("first", json!({}))], "nextCursor": ""}))
                }
                _ => None,
            }
        });
        let pinned = configured(json!({"mock": mock.entry(json!({}))})).line(OPERATOR, "upstream pin").ok();
        assert_eq!(pinned["upstreams"][0]["tools"], tools, "{habit}");
    }
}

#[test]
fn a_list_is_neither_cut_short_nor_doubled_by_its_cursors() {
    let pin = |pages: Value| {
        let asked = AtomicUsize::new(0);
        let mock = Mock::scripted(move |request| {
            let number = (request["method"] == "tools/list").then(|| asked.fetch_add(1, Ordering::SeqCst))?;
            let names = pages[number][0].as_str().unwrap().split_whitespace();
            let tools: Vec<_> = names.map(|name| mock::tool(name, json!({}))).collect();
            answer(request, json!({"tools": tools, "nextCursor": pages[number][1]}))
        });
        configured(json!({"mock": mock.entry(json!({}))})).line(OPERATOR, "upstream pin")
    };
    for pages in [
        json!([["a b c", ""], ["c a b", ""]]),
        json!([["a b", "2"], ["c", ""], ["b a", "2"]]),
        json!([["a b c", ""], ["", ""]]),
        json!([["a", ""], ["b", ""], ["c", null]]),
    ] {
        assert_eq!(pin(pages.clone()).ok()["upstreams"][0]["tools"], 3, "{pages}");
    }
    pin(json!([["a", "2"], ["b", "2"]])).fails("unavailable", "does not end");
    pin(json!([["a", 2]])).fails("unavailable", "malformed list of tools");
}

#[test]
fn a_result_that_is_only_a_state_is_asked_for_again() {
    let mock = Mock::scripted(|request| {
        let is_first = request["method"] == "tools/call" && request["params"]["requestState"].is_null();
        answer(request, json!({"resultType": "input_required", "requestState": "soon"})).filter(|_| is_first)
    });
    mock.state.lock().newest_only = true;
    mock.site(json!({})).call(ALICE, "mock.look", json!({})).ok();
    assert_eq!(
        Vec::from_iter(mock.calls().iter().map(|call| call["params"]["requestState"].clone())),
        [Value::Null, json!("soon")]
    );
}

#[test]
fn a_call_is_sent_again_only_if_its_session_was_refused() {
    let (mock, session) = (Mock::new([]), Arc::new(AtomicUsize::new(1)));
    let (served, current) = (mock.clone(), Arc::clone(&session));
    let site = remote(move |headers, message| {
        let current = current.load(Ordering::SeqCst).to_string();
        let refusal =
            |text| json!({"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32000, "message": text}});
        if headers.get("mcp-session-id").is_some_and(|given| *given != current) {
            return (StatusCode::BAD_REQUEST, axum::Json(refusal("No valid session ID provided")))
                .into_response();
        }
        let response = as_events(&served, &message, &current);
        if message["params"]["name"] == "huge" {
            return (StatusCode::BAD_REQUEST, axum::Json(refusal("The training session is full")))
                .into_response();
        }
        response
    });
    site.line(OPERATOR, "upstream pin").ok();
    let mut wire = Wire::start(&site, ALICE);
    call(&mut wire, "mock.look").ok();
    session.store(2, Ordering::SeqCst);
    call(&mut wire, "mock.look").ok();
    assert_eq!(wire.request(1, "tools/call", json!({"name": "mock.huge"}))["error"]["code"], -32000);
    assert_eq!(mock.calls().len(), 3);
}

#[test]
fn a_wrong_address_gets_a_plain_sentence() {
    let hints = [
        (StatusCode::TEMPORARY_REDIRECT, "/mcp/; redirects are not followed, so set `url` to that"),
        (StatusCode::METHOD_NOT_ALLOWED, "The older HTTP+SSE transport is not supported"),
        (StatusCode::UNAUTHORIZED, "sets one in its `headers`"),
    ];
    for (status, hint) in hints {
        let site = remote(move |_, _| (status, [("location", "/mcp/?key=secret")]).into_response());
        let message = site.line(OPERATOR, "upstream pin").err("unavailable")["message"].to_string();
        assert!(
            message.contains(hint) && !["::", "Error", "secret"].iter().any(|it| message.contains(it)),
            "{message}"
        );
    }
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let site = configured(json!({"mock": {"url": format!("http://{closed}/mcp"), "shared": true}}));
    site.line(OPERATOR, "upstream pin").fails("unavailable", "did not start: Connection refused");
    for entry in [
        json!("text"),
        json!({"command": "x", "timeout_secs": "soon"}),
        json!({"command": "x", "sandbox": 3}),
        json!({"command": "x", "credential": []}),
    ] {
        let message =
            configured(json!({"mock": entry})).line(OPERATOR, "upstream pin").0.unwrap_err()["message"]
                .to_string();
        assert!(
            !["struct", "enum", "u32", "Upstream", "Sandbox", "Source"].iter().any(|it| message.contains(it)),
            "{message}"
        );
    }
}

#[test]
fn only_the_operator_sees_a_mistake_in_the_settings() {
    let site = Mock::new([]).site(json!({}));
    let mut wire = Wire::start(&site, ALICE);
    configure(&site, json!({"private-name": {"url": "https://tracker.example/mcp"}}));
    site.line(OPERATOR, "upstream list").fails("unavailable", "gate.yaml:");
    let mut shown = vec![
        site.line(ALICE, "subject list").err("unavailable"),
        site.call(ALICE, "mock.look", json!({})).err("unavailable"),
    ];
    for method in ["tools/call", "tools/list", "resources/list", "resources/read"] {
        shown.push(wire.request(1, method, json!({"name": "mock.look", "uri": "notes://a"})));
    }
    for error in shown.iter().map(Value::to_string) {
        assert!(error.contains("its operator can see") && !error.contains("gate.yaml"), "{error}");
    }
}

#[test]
fn an_event_that_is_not_json_rpc_is_skipped() {
    let mock = Mock::new([]);
    let site = remote(move |_, message| {
        let answers =
            String::from_iter(mock.respond(&message, json!({})).iter().map(|it| format!("data: {it}\n\n")));
        let wrong = json!({"jsonrpc": "2.0", "id": message["id"], "result": {}});
        let noise = format!("data: keep-alive\n\ndata: [1]\n\n: comment\n\nevent: log\ndata: {wrong}\n\n");
        ([("content-type", "text/event-stream")], noise + &answers).into_response()
    });
    site.line(OPERATOR, "upstream pin").ok();
    site.call(ALICE, "mock.look", json!({})).ok();
}

#[test]
fn a_stream_that_breaks_is_resumed_and_its_call_is_not_sent_again() {
    use futures::StreamExt;
    let (mock, rest) = (Mock::new([]), Arc::new(parking_lot::Mutex::new(None::<String>)));
    let (served, kept) = (mock.clone(), Arc::clone(&rest));
    let post = move |axum::Json(message): axum::Json<Value>| async move {
        let whole = as_events(&served, &message, "one");
        if message["method"] != "tools/call" {
            return whole;
        }
        let answer = format!("id: 2\ndata: {}\n\n", served.respond(&message, json!({}))[0]);
        *kept.lock() = Some(answer).filter(|_| message["params"]["name"] == "look");
        let cut = futures::stream::once(async {
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            Err(std::io::Error::other("cut"))
        });
        let events = futures::stream::iter([Ok("id: 1\nretry: 10\ndata:\n\n")]).chain(cut);
        (whole.into_parts().0, axum::body::Body::from_stream(events)).into_response()
    };
    let get = move |headers: HeaderMap| async move {
        match rest.lock().clone().filter(|_| headers.get("last-event-id").is_some_and(|id| id == "1")) {
            Some(rest) => ([("content-type", "text/event-stream")], rest).into_response(),
            None => StatusCode::METHOD_NOT_ALLOWED.into_response(),
        }
    };
    let site = served_by(axum::routing::post(post).get(get));
    site.line(OPERATOR, "upstream pin").ok();
    site.call(ALICE, "mock.look", json!({})).ok();
    site.call(ALICE, "mock.tally", json!({})).fails("unavailable", "may have taken effect");
    assert_eq!(mock.calls().len(), 2);
}

#[test]
fn a_server_gets_the_roots_of_the_settings_and_never_a_clients() {
    for roots in [json!([]), json!(["my notes"])] {
        let mock = Mock::new([]);
        let site = mock.site(json!({"roots": roots}));
        let mut wire = Wire::on(site.command(ALICE, &["mcp", "serve"]), json!({"roots": {}}));
        call(&mut wire, "mock.look").ok();
        mock.tell(json!({"jsonrpc": "2.0", "id": "asked", "method": "roots/list"}));
        let answer = eventually("the answer", || {
            mock.state.lock().received.iter().find(|it| it["id"] == "asked").cloned()
        });
        let is_offered =
            mock.received("initialize").last().unwrap()["params"]["capabilities"].get("roots").is_some();
        if roots == json!([]) {
            assert_eq!((is_offered, &answer["error"]["code"]), (false, &json!(-32601)));
        } else {
            let uri = format!("file://{}/my%20notes", site.root().display());
            assert_eq!((is_offered, &answer["result"]), (true, &json!({"roots": [{"uri": uri}]})));
        }
    }
}
