//! An upstream's questions, between clients and servers of either protocol era.

use std::sync::mpsc::{Receiver, channel};

use reqwest::Method;
use serde_json::{Value, json};

use super::mock::{Mock, answer};
use super::resources::{library, notice};
use super::*;
use crate::http::issuer::Key;
use crate::http::served::{self, RUNTIME, Sending, Served, add_upstreams, hello, message};

/// `look` asks its `question`, and gives back what it was told.
fn asking(newest_only: bool) -> Mock {
    let mock = Mock::scripted(move |message| {
        let params = &message["params"];
        let question = json!({"message": params["arguments"]["question"], "requestedSchema": {"type": "object", "properties": {}}});
        let told = |what: &Value| json!({"content": [], "structuredContent": {"told": what}});
        match message["method"].as_str() {
            Some("tools/call") if params["name"] != "ask" => None,
            Some("tools/call") if params["requestState"] == "asked" => {
                answer(message, told(&params["inputResponses"]["q"]))
            }
            Some("tools/call") if newest_only => {
                let requests = json!({"q": {"method": "elicitation/create", "params": question}});
                answer(
                    message,
                    json!({"resultType": "input_required", "inputRequests": requests, "requestState": "asked"}),
                )
            }
            Some("tools/call") => Some(vec![
                json!({"jsonrpc": "2.0", "id": message["id"].to_string(), "method": "elicitation/create", "params": question}),
            ]),
            None => {
                let call = json!({"id": message["id"].as_str()?.parse::<u64>().ok()?});
                answer(&call, told(message.get("result").unwrap_or(&message["error"])))
            }
            _ => None,
        }
    });
    let mut state = mock.state.lock();
    state.tools.push(mock::tool("ask", json!({"question": {"type": "string"}})));
    state.newest_only = newest_only;
    drop(state);
    mock
}

fn call(question: &str) -> Value {
    json!({"name": "mock.ask", "arguments": {"question": question}})
}

fn accept(name: &str) -> Value {
    json!({"action": "accept", "content": {"name": name}})
}

fn without_session(mut params: Value) -> Value {
    params["_meta"] = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}});
    params
}

/// The call again, with the answer to the question that its result was.
fn again(mut params: Value, asked: &Value, name: &str) -> Value {
    let key = asked["inputRequests"].as_object().unwrap_or_else(|| panic!("{asked}")).keys().next().unwrap();
    (params["inputResponses"], params["requestState"]) =
        (json!({key: accept(name)}), asked["requestState"].clone());
    params
}

fn client(site: &Site) -> Wire {
    Wire::on(site.command(ALICE, &["mcp", "serve"]), json!({"elicitation": {}}))
}

#[test]
fn a_question_reaches_the_client_and_its_answer_the_upstream_in_every_era() {
    for newest_only in [false, true] {
        let mock = asking(newest_only);
        let site = mock.site(json!({"elicitation": true}));
        let mut wire = client(&site);
        wire.send(message(1, "tools/call", call("Who?")));
        let question = wire.until(|message| message["method"] == "elicitation/create");
        assert_eq!(question["params"]["message"], "Who?");
        wire.send(json!({"jsonrpc": "2.0", "id": question["id"], "result": accept("alice")}));
        assert_eq!(
            wire.until(|message| message["id"] == 1)["result"]["structuredContent"]["told"],
            accept("alice")
        );

        let params = without_session(call("Who?"));
        let asked = wire.request(2, "tools/call", params.clone())["result"].take();
        let other_call = again(without_session(call("Another?")), &asked, "x");
        assert_eq!(wire.request(3, "tools/call", other_call)["error"]["code"], -32602);
        let answered = again(params, &asked, "again");
        assert_eq!(
            wire.request(4, "tools/call", answered.clone())["result"]["structuredContent"]["told"],
            accept("again")
        );
        assert_eq!(wire.request(5, "tools/call", answered)["error"]["code"], -32602);

        assert_eq!(mock.calls().iter().filter(|call| call["params"]["requestState"].is_null()).count(), 2);
        assert_eq!(each(&site.audit("mock.elicit").into(), "outcome"), ["ok", "ok"]);
    }
}

#[test]
fn a_question_that_is_not_allowed_or_not_understood_reaches_no_client() {
    for newest_only in [false, true] {
        let mock = asking(newest_only);
        let site = mock.site(json!({"elicitation": true}));
        restrict(
            &site,
            r#"@id("no-passwords") forbid(principal, action == Action::"mock.elicit", resource) when { context.input.message like "*password*" };"#,
        );
        let refused = |mut wire: Wire, question| {
            wire.send(message(1, "tools/call", call(question)));
            let first = wire.until(|message| message.get("id").is_some());
            let result = &first["result"];
            assert!(
                result["isError"] == true || result["structuredContent"]["told"]["code"].is_number(),
                "{first}"
            );
        };
        refused(client(&site), "Your password?");
        assert_eq!(site.audit("mock.elicit")[0]["outcome"], "forbidden");
        refused(Wire::start(&site, ALICE), "Who?");
        assert!(
            !mock.state.lock().received.iter().any(|message| message.to_string().contains("no-passwords"))
        );

        let site = mock.site(json!({}));
        refused(client(&site), "Who?");
    }
}

/// The messages of an event stream, as they come.
fn events(request: reqwest::RequestBuilder) -> Receiver<Value> {
    let (sender, events) = channel();
    let mut response = RUNTIME.block_on(async { request.send().await }).unwrap();
    RUNTIME.spawn(async move {
        while let Ok(Some(chunk)) = response.chunk().await {
            let lines = String::from_utf8_lossy(&chunk).into_owned();
            for message in
                lines.lines().filter_map(|line| serde_json::from_str(line.trim_start_matches("data:")).ok())
            {
                let _ = sender.send(message);
            }
        }
    });
    events
}

fn next(events: &Receiver<Value>) -> Value {
    events.recv_timeout(std::time::Duration::from_secs(60)).unwrap()
}

fn replicas(mock: &Mock, settings: Value) -> [Served; 2] {
    let key = Key::new("first");
    let site = served::configured(&key, json!({}));
    add_upstreams(&site, json!({"mock": mock.entry(settings)}));
    let first = Served::on(site, key);
    [first.replica(), first]
}

/// A user's session, in which a message goes to either server.
fn session(
    served: &Served,
    user: &str,
) -> impl Fn(&Served, Option<Value>) -> reqwest::RequestBuilder + use<> {
    let (token, mut hello) = (served.token(user), hello("2025-11-25"));
    hello["params"]["capabilities"] = json!({"elicitation": {}});
    let id = served.post(&token, &hello).answer().header("mcp-session-id").to_owned();
    move |served, message| match message {
        Some(message) => served.in_session(Method::POST, &token, &id).json(&message),
        None => served.in_session(Method::GET, &token, &id),
    }
}

#[test]
fn on_a_shared_upstream_only_the_asked_account_hears_and_answers_on_any_replica() {
    let mock = asking(false);
    let [one, other] = replicas(&mock, json!({"shared": true, "elicitation": true}));
    let (alice, bob) = (session(&one, "alice"), session(&one, "bob"));
    let of_alice = events(alice(&one, Some(message(1, "tools/call", call("For alice")))));
    let of_bob = events(bob(&one, Some(message(1, "tools/call", call("For bob")))));
    let (to_alice, to_bob) = (next(&of_alice), next(&of_bob));
    assert_eq!(
        (&to_alice["params"]["message"], &to_bob["params"]["message"]),
        (&json!("For alice"), &json!("For bob"))
    );

    let response = |question: &Value, name| {
        Some(json!({"jsonrpc": "2.0", "id": question["id"], "result": accept(name)}))
    };
    bob(&one, response(&to_alice, "forged")).answer();
    alice(&other, response(&to_alice, "canary-alice")).answer();
    bob(&one, response(&to_bob, "bob")).answer();
    assert_eq!(next(&of_alice)["result"]["structuredContent"]["told"], accept("canary-alice"));
    assert_eq!(next(&of_bob)["result"]["structuredContent"]["told"], accept("bob"));

    let post = |served: &Served, user, params: Value| {
        let request = served.post(&served.token(user), &message(1, "tools/call", params));
        let headers =
            [("MCP-Protocol-Version", "2026-07-28"), ("Mcp-Method", "tools/call"), ("Mcp-Name", "mock.ask")];
        headers
            .into_iter()
            .fold(request, |request, (name, value)| request.header(name, value))
            .answer()
            .json()
    };
    let params = without_session(call("Who?"));
    let asked = post(&one, "alice", params.clone())["result"].take();
    assert_eq!(post(&one, "bob", again(params.clone(), &asked, "forged"))["error"]["code"], -32602);
    assert_eq!(
        post(&other, "alice", again(params, &asked, "alice"))["result"]["structuredContent"]["told"],
        accept("alice")
    );
    assert_eq!(mock.calls().len(), 3);
    assert!(!one.site.read("server.log").contains("canary-alice"));
}

#[test]
fn on_a_shared_upstream_a_notification_reaches_its_subscriber_or_nobody() {
    let mock = library();
    let [one, other] = replicas(&mock, json!({"shared": true, "serve": ["resources"]}));
    let (alice, bob) = (session(&one, "alice"), session(&one, "bob"));
    let (of_alice, of_bob) = (events(alice(&other, None)), events(bob(&one, None)));
    let about = |method, uri| Some(message(1, method, json!({"uri": uri})));
    alice(&one, about("resources/subscribe", "notes://alice")).answer().result();
    bob(&one, about("resources/subscribe", "notes://bob")).answer().result();
    mock.tell(notice("resources/list_changed", json!({})));
    for uri in ["notes://alice", "notes://bob", "notes://alice/later"] {
        mock.tell(notice("resources/updated", json!({"uri": uri})));
    }
    assert_eq!(
        [next(&of_alice), next(&of_alice)].map(|it| it["params"]["uri"].clone()),
        ["notes://alice", "notes://alice/later"]
    );
    assert_eq!(next(&of_bob)["params"]["uri"], "notes://bob");
    alice(&other, about("resources/unsubscribe", "notes://alice")).answer().result();
    let ended = eventually("the end of the subscription", || mock.received("resources/unsubscribe").pop());
    assert_eq!(ended["params"]["uri"], "notes://alice");
}
