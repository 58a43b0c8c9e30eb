//! What one actor can hold of the server, and how the server stops.

use reqwest::Method;
use serde_json::json;

use super::fairness::wait_for_approval;
use super::issuer::now;
use super::served::*;
use crate::support::*;

/// Keeps every call in flight until the answer is dropped, by holding the store's write lock.
fn stall(site: &Site) -> impl Sized + use<> {
    site.task(OPERATOR, "makes the store");
    site.lock_store()
}

fn ping(served: &Served, token: &str, session: &str) -> Answer {
    served.in_session(Method::POST, token, session).json(&message(99, "ping", json!({}))).answer()
}

#[test]
fn calls_in_flight_are_bounded_for_each_actor_even_one_that_hangs_up() {
    let served = Served::start(json!({"limits": {"calls_per_actor": 2, "calls": 3}}));
    let [alice, bob] = ["alice", "bob"].map(|user| served.token(user));
    let [hers, his] = [&alice, &bob].map(|token| served.session(token));
    let start = |token, session, id| served.in_session(Method::POST, token, session).json(&create(id)).open();
    let lock = stall(&served.site);
    let waiting = start(&alice, &hers, 1);
    drop(start(&alice, &hers, 2));

    assert_eq!(ping(&served, &alice, &hers).refused(429, "limit of 2 calls").header("Retry-After"), "1");
    served.try_token(&alice).refused(429, "limit of 2 calls");
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 2}});
    assert_eq!(served.in_session(Method::POST, &alice, &hers).json(&cancel).answer().status, 202);
    let bobs = start(&bob, &his, 1);
    ping(&served, &bob, &his).refused(503, "the server is at its limit of 3 calls");

    drop(lock);
    Answer::of(waiting).result();
    Answer::of(bobs).result();
    eventually("room for a call", || (ping(&served, &alice, &hers).status == 200).then_some(()));
}

#[test]
fn the_bytes_that_an_actor_has_in_flight_are_bounded() {
    let served = Served::start(json!({}));
    let token = served.token("alice");
    let session = served.session(&token);
    let bobs = served.session(&served.token("bob"));
    let _lock = stall(&served.site);
    let start = |id| {
        let padded = format!("{}{}", create(id), " ".repeat(7 << 20));
        served
            .in_session(Method::POST, &token, &session)
            .header("Content-Type", "application/json")
            .body(padded)
            .open()
    };
    let waiting = [1, 2, 3, 4].map(start);
    assert!(waiting.iter().all(|response| response.status() == 200));
    Answer::of(start(5)).refused(429, "bytes in flight");
    ping(&served, &served.token("bob"), &bobs).result();

    let mut large = hello("2025-11-25");
    large["params"]["clientInfo"]["name"] = json!("x".repeat(70_000));
    served.post(&token, &large).answer().refused(413, "64 KiB");
}

#[test]
fn an_idle_session_gives_way_to_a_new_one_and_one_that_is_listened_to_does_not() {
    let served = Served::start(json!({"limits": {"sessions_per_actor": 2, "sessions": 3}}));
    let [alice, bob, carol] = ["alice", "bob", "carol"].map(|user| served.token(user));
    let his = served.session(&bob);
    let listened_to = served.session(&alice);
    let listen = |session| served.in_session(Method::GET, &alice, session).open();
    let _first_stream = listen(&listened_to);
    let idle = served.session(&alice);
    let newest = served.session(&alice);
    ping(&served, &alice, &idle).refused(404, "session not found");
    ping(&served, &alice, &listened_to).result();

    let _second_stream = listen(&newest);
    Answer::of(listen(&newest)).refused(429, "limit of 2 notification streams");
    served.post(&alice, &hello("2025-11-25")).answer().refused(429, "limit of 2 sessions");
    served.session(&carol);
    // The store still has the session that gave way, so its client can come back.
    ping(&served, &bob, &his).result();
    ping(&served, &alice, &listened_to).result();
}

#[test]
fn a_notification_stream_ends_with_its_token() {
    let served = Served::start(json!({}));
    let listen = message(1, "subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    // Tokens are accepted for 30 seconds past their expiry.
    let stream = eventually("a token to arrive in time", || {
        let response = served.stateless(&served.key.token(json!({"exp": now() - 29})), listen.clone()).open();
        (response.status() != 401).then_some(response)
    });
    let ended = Answer::of(stream).text;
    assert!(
        ended.contains("notifications/subscriptions/acknowledged") && ended.contains(r#""result""#),
        "{ended}"
    );
}

#[test]
fn on_sigterm_calls_in_flight_finish_and_streams_end() {
    let mut served = Served::start(json!({"limits": {"shutdown_secs": 3600}}));
    let token = served.token("alice");
    let session = served.session(&token);
    let stream = served.in_session(Method::GET, &token, &session).open();
    let lock = stall(&served.site);
    let call = served.in_session(Method::POST, &token, &session).json(&create(1)).open();

    served.terminate();
    assert_eq!(Answer::of(stream).status, 200);
    let address = served.base.trim_start_matches("http://");
    eventually("the port to close", || std::net::TcpStream::connect(address).err());
    drop(lock);
    Answer::of(call).result();
    assert!(served.exit().success());
    served.site.call(ALICE, "subject.get", json!({"id": "TASK-001"})).ok();
}

#[test]
fn a_call_that_outlasts_the_grace_period_gets_a_protocol_error_and_its_outcome_is_recorded() {
    let mut served = Served::start(json!({"limits": {"shutdown_secs": 0}}));
    let waiting = wait_for_approval(&served, &served.token("alice")).open();
    served.terminate();
    let said = Answer::of(waiting).json();
    assert_eq!((&said["id"], &said["error"]["data"]["code"]), (&json!(1), &json!("unavailable")), "{said}");
    assert!(served.exit().success());
    assert_eq!(each(&served.site.audit("agent.request_approval").into(), "outcome"), ["unavailable"]);
}

#[test]
fn in_a_session_a_client_can_come_back_for_an_answer_or_cancel_its_call() {
    let served = Served::start(json!({}));
    let token = served.token("alice");
    let session = served.session(&token);
    let ask = |id| {
        let arguments = json!({"question": "Go on?", "wait": "block"});
        let params =
            json!({"name": "animus.agent.ask", "arguments": arguments, "_meta": {"progressToken": id}});
        served.in_session(Method::POST, &token, &session).json(&message(id, "tools/call", params)).open()
    };
    let mut broken = ask(1);
    let first = RUNTIME.block_on(broken.chunk()).unwrap().unwrap();
    let event_id = str::from_utf8(&first).unwrap().lines().next().unwrap().strip_prefix("id: ").unwrap();
    drop(broken);
    let resumed = eventually("the server to see the stream break", || {
        let request = served.in_session(Method::GET, &token, &session).header("Last-Event-ID", event_id);
        Some(request.open()).filter(|response| response.status() == 200)
    });
    let id = &served.site.call(ALICE, "interactions.list", json!({})).ok()["interactions"][0]["id"];
    served.site.call(ALICE, "interactions.answer", json!({"id": id, "text": "Carry on"})).ok();
    assert!(Answer::of(resumed).result().to_string().contains("Carry on"));

    let cancelled = ask(2);
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 2}});
    served.in_session(Method::POST, &token, &session).json(&cancel).answer();
    assert_eq!(Answer::of(cancelled).json()["result"]["isError"], true);
    let of_ended_session = ask(3);
    served.in_session(Method::DELETE, &token, &session).answer();
    assert_eq!(Answer::of(of_ended_session).json()["result"]["isError"], true);
}
