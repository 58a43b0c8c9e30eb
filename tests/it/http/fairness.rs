//! A tenant, or a stranger, that takes all it can of the server shuts nobody else out.

use std::io::{Read, Write};
use std::net::TcpStream;

use reqwest::Method;
use serde_json::{Value, json};

use super::issuer::Key;
use super::served::*;
use crate::support::*;

fn token(served: &Served, user: impl std::fmt::Display, tenant: &str) -> String {
    served.key.token(json!({"sub": format!("user-{user}"), "org": tenant}))
}

/// A call that waits for a person. Its first progress report opens the response.
pub fn wait_for_approval(served: &Served, token: &str) -> reqwest::RequestBuilder {
    let tool = "animus.agent.request_approval";
    let params = json!({"name": tool, "arguments": {"action": "deploy", "wait": "block"}, "_meta": {"progressToken": 1}});
    served.stateless(token, message(1, "tools/call", params)).header("Mcp-Name", tool)
}

fn connect(served: &Served) -> TcpStream {
    TcpStream::connect(served.base.trim_start_matches("http://")).unwrap()
}

fn is_closed(mut stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    !matches!(stream.read(&mut [0]), Err(error) if error.kind() == std::io::ErrorKind::WouldBlock)
}

/// Sends a request's headers and `sent` bytes of its 8 MiB body.
fn stalled_upload(served: &Served, token: &str, sent: usize) -> TcpStream {
    let mut stream = connect(served);
    let headers = format!(
        "POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\nAccept: */*\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n",
        8 << 20
    );
    stream.write_all(headers.as_bytes()).unwrap();
    stream.write_all(&vec![b' '; sent]).unwrap();
    stream
}

#[test]
fn a_tenant_whose_calls_fill_the_server_is_the_only_one_refused() {
    let served = Served::start(json!({"limits": {"calls_per_actor": 4, "calls": 8}}));
    let flood: Vec<_> =
        (0..8).map(|call| wait_for_approval(&served, &token(&served, call / 4, "acme")).open()).collect();
    assert!(flood.iter().all(|response| response.status() == 200));
    let refused = served.try_token(&token(&served, "another", "acme"));
    assert_eq!(refused.refused(503, "limit of 8 calls").json()["id"], 1);
    served.try_token(&token(&served, 0, "globex")).result();

    drop(flood);
    eventually("hanging up to end the waits", || {
        (served.try_token(&token(&served, 0, "acme")).status == 200).then_some(())
    });
}

#[test]
fn a_tenant_whose_sessions_fill_the_server_is_the_only_one_refused() {
    let served = Served::start(json!({"limits": {"sessions_per_actor": 2, "sessions": 8}}));
    let sessions: Vec<_> = (0..8)
        .map(|session| token(&served, session / 2, "acme"))
        .map(|token| (served.session(&token), token))
        .collect();
    let _listening = Vec::from_iter(
        sessions.iter().map(|(session, token)| served.in_session(Method::GET, token, session).open()),
    );
    served
        .post(&token(&served, "another", "acme"), &hello("2025-11-25"))
        .answer()
        .refused(503, "limit of 8 sessions");
    served.session(&token(&served, 0, "globex"));
    for (session, token) in &sessions {
        served
            .in_session(Method::POST, token, session)
            .json(&message(1, "ping", json!({})))
            .answer()
            .result();
    }
}

#[test]
fn a_tenants_own_limits_bind_its_accounts_together_and_accounts_without_one_apart() {
    let limits = json!({"calls_per_tenant": 1, "sessions_per_tenant": 1});
    let served = Served::start(json!({"limits": limits}));
    let [first, second, elsewhere] =
        [(1, "acme"), (2, "acme"), (1, "globex")].map(|(user, tenant)| token(&served, user, tenant));
    let _listening = served.in_session(Method::GET, &first, &served.session(&first)).open();
    let _waiting = wait_for_approval(&served, &first).open();
    served.try_token(&second).refused(429, "this tenant is at its limit of 1 calls");
    served
        .post(&second, &hello("2025-11-25"))
        .answer()
        .refused(429, "this tenant is at its limit of 1 sessions");
    served.try_token(&elsewhere).result();

    let served = Served::start(json!({"limits": limits, "identity": {}}));
    let waiting = [1, 1, 2].map(|user| wait_for_approval(&served, &token(&served, user, "unread")).open());
    assert_eq!(waiting.each_ref().map(|response| response.status().as_u16()), [200; 3]);
}

#[test]
fn a_tenant_whose_uploads_stall_is_the_only_one_refused() {
    let served = Served::start(json!({}));
    let stall = |upload: usize| stalled_upload(&served, &token(&served, upload / 4, "acme"), (8 << 20) - 1);
    let mut stalled: Vec<_> = (0..32).map(stall).collect();
    let neighbour = token(&served, "another", "acme");
    let refused = eventually("the uploads to be read", || {
        // The neighbour's own request may have taken the room for an upload's last bytes.
        for (upload, stream) in stalled.iter_mut().enumerate().filter(|(_, stream)| is_closed(stream)) {
            *stream = stall(upload);
        }
        Some(served.try_token(&neighbour)).filter(|answer| answer.status != 200)
    });
    refused.refused(503, "bytes in flight");
    served.try_token(&token(&served, 0, "globex")).result();
}

#[test]
fn silent_connections_and_unfinished_requests_give_way_to_callers() {
    let served = Served::start(json!({"limits": {"connections": 16}}));
    let waiting = wait_for_approval(&served, &served.token("alice")).open();
    let unfinished_headers = |bytes| {
        let mut stream = connect(&served);
        write!(stream, "POST /mcp HTTP/1.1\r\nPadding: {}", "x".repeat(bytes)).unwrap();
        stream
    };
    let stalled = || stalled_upload(&served, &token(&served, 0, "globex"), 0);
    let kinds: [&dyn Fn() -> TcpStream; 4] =
        [&|| connect(&served), &|| unfinished_headers(10), &|| unfinished_headers(40_000), &stalled];
    for open in kinds {
        let crowd: Vec<_> = (0..24).map(|_| open()).collect();
        let mut newcomer = connect(&served);
        write!(newcomer, "GET /health HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
        assert!(std::io::read_to_string(newcomer).unwrap().starts_with("HTTP/1.1 200"));
        // Had the newcomer only been let in when the others' time was up, they would all be closed.
        assert!((1..24).contains(&crowd.iter().filter(|stream| is_closed(stream)).count()));
    }
    let id = &served.site.call(ALICE, "interactions.list", json!({})).ok()["interactions"][0]["id"];
    served.site.call(ALICE, "interactions.answer", json!({"id": id, "decision": "allow"})).ok();
    Answer::of(waiting).result();
}

#[test]
fn headers_past_their_limit_are_refused() {
    let served = Served::start(json!({}));
    let mut stream = connect(&served);
    let _ = write!(stream, "GET /health HTTP/1.1\r\nPadding: {}\r\n\r\n", "x".repeat(200_000));
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 431");
}

#[test]
fn a_message_of_very_many_values_is_refused_with_its_id() {
    let served = Served::start(json!({}));
    let items: Vec<Value> = vec![json!({"a": 0}); 130_000];
    let refused = served.call(
        &served.token("alice"),
        "animus.subject.create",
        json!({"title": "t", "data": {"items": items}}),
    );
    assert_eq!(refused.refused(400, "250,000 values").json()["id"], 1);
    assert!(served.site.audit("subject.create").is_empty());
}

#[test]
fn the_limit_on_open_files_is_raised_and_a_wait_holds_only_its_socket() {
    let key = Key::new("first");
    let served = Served::under(
        &["bash", "-c", r#"ulimit -Sn 64; exec "$@""#, "bash"],
        configured(&key, json!({})),
        key,
    );
    let opening = (0..128).map(|call| wait_for_approval(&served, &token(&served, call / 32, "acme")).send());
    let waiting = RUNTIME.block_on(async { futures::future::try_join_all(opening).await }).unwrap();
    assert!(waiting.iter().all(|response| response.status() == 200));
    let count = |what| std::fs::read_dir(format!("/proc/{}/{what}", served.pid())).unwrap().count();
    eventually("the spare threads to end", || (count("task") < 40).then_some(()));
    assert!((128..192).contains(&count("fd")), "{} files", count("fd"));
    served.try_token(&served.token("alice")).result();
}
