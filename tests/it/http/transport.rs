//! What is refused whatever the token: bodies and headers that could be read two ways, and foreign pages.

use reqwest::Method;
use serde_json::json;

use super::issuer::AUDIENCE;
use super::served::*;
use crate::support::each;

#[test]
fn a_body_that_is_not_one_plain_json_message_is_refused() {
    let served = Served::start(json!({}));
    let token = served.token("alice");
    let session = served.session(&token);
    let send = |kind: Option<&str>, body: String| {
        let request = served.in_session(Method::POST, &token, &session).body(body);
        kind.into_iter().fold(request, |request, kind| request.header("Content-Type", kind)).answer()
    };
    let (call, as_json) = (create(1).to_string(), Some("application/json"));
    for kind in
        [None, Some("text/plain"), Some("application/x-www-form-urlencoded"), Some("application/jsonl")]
    {
        send(kind, call.clone()).refused(415, "application/json");
    }
    for (body, cause) in [
        (format!("[{call}]"), "a batch is not served"),
        (format!("[{call},{}]", create(2)), "a batch is not served"),
        (format!("{call}\n{call}"), "invalid JSON"),
        (String::new(), "invalid JSON"),
        (call.replace(r#""title":"t""#, r#""title":"t","title":"u""#), "`title` is repeated"),
        (call.replace(r#""t""#, &format!("{}{}", "[".repeat(5000), "]".repeat(5000))), "64 levels"),
    ] {
        send(as_json, body).refused(400, cause);
    }
    let large = send(as_json, call.replace(r#""t""#, &format!("\"{}\"", "x".repeat(8 << 20))));
    assert_eq!(large.refused(413, "8 MiB").json()["error"]["data"]["code"], "invalid_input");

    assert!(served.site.audit("subject.create").is_empty());
    assert!(served.site.read("server.log").contains("over the limit of 8 MiB"));
    send(Some("Application/JSON; charset=utf-8"), call).result();
}

#[test]
fn a_routing_header_that_differs_from_the_body_is_refused_in_every_version() {
    let served = Served::start(json!({}));
    let token = served.token("alice");
    let session = served.session(&token);
    let in_session = || served.in_session(Method::POST, &token, &session).json(&create(7));
    let stateless = || served.stateless(&token, create(7));
    for (request, header) in [
        (stateless().header("Mcp-Name", "animus.subject.list"), "Mcp-Name"),
        (stateless(), "Mcp-Name"),
        (in_session().header("Mcp-Name", "animus.subject.list"), "Mcp-Name"),
        (in_session().header("Mcp-Method", "tools/list"), "Mcp-Method"),
    ] {
        let said = request.answer().refused(400, header).json();
        assert_eq!((&said["id"], &said["error"]["code"]), (&json!(7), &json!(-32020)));
    }
    for request in [stateless(), in_session()] {
        let twice =
            request.header("Mcp-Name", "animus.subject.create").header("Mcp-Name", "animus.subject.list");
        twice.answer().refused(400, "Mcp-Name");
    }
    assert!(served.site.audit("subject.create").is_empty());
    for request in [stateless(), in_session()] {
        request.header("Mcp-Name", "animus.subject.create").answer().result();
    }
}

#[test]
fn a_client_of_an_earlier_protocol_is_offered_a_served_one() {
    let served = Served::start(json!({}));
    let token = served.token("alice");
    assert_eq!(served.post(&token, &hello("2024-01-01")).answer().result()["protocolVersion"], "2025-11-25");
    let discovered = served.stateless(&token, message(1, "server/discover", json!({}))).answer().result();
    assert_eq!(
        discovered["supportedVersions"],
        json!(["2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"])
    );
}

#[test]
fn foreign_origins_and_hosts_are_refused_and_an_allowed_page_can_call() {
    let served =
        Served::start(json!({"resource": AUDIENCE, "allowed_origins": ["https://App.example.com:443/"]}));
    let with = |name: &str, value: &str| {
        served.post(&served.token("alice"), &hello("2025-11-25")).header(name, value).answer()
    };
    for origin in [
        "https://other.example",
        "null",
        "http://app.example.com",
        "https://app.example.com:8443",
        "http://localhost:1",
    ] {
        assert_eq!(with("Origin", origin).refused(403, "Origin").header("Access-Control-Allow-Origin"), "");
    }
    for host in ["other.example", "localhost.other.example", "gate.example.com.other.example"] {
        with("Host", host).refused(403, "Host");
    }
    with("Host", "Gate.example.com").result();
    for origin in ["https://app.example.com", "https://gate.example.com", &served.base] {
        let answer = with("Origin", origin);
        answer.result();
        assert_eq!(answer.header("Access-Control-Allow-Origin"), origin);
    }

    let preflight = |origin| {
        let request = served.request(Method::OPTIONS, "/mcp").header("Origin", origin);
        request.header("Access-Control-Request-Headers", "authorization, mcp-name").answer()
    };
    let allowed = preflight("https://app.example.com");
    assert_eq!(
        (allowed.status, allowed.header("Access-Control-Allow-Headers")),
        (204, "authorization, mcp-name")
    );
    preflight("https://other.example").refused(403, "Origin");
}

#[test]
fn the_endpoint_is_at_the_resources_path() {
    let served = Served::start(json!({"resource": "https://gate.example.com/teams/:all"}));
    let at = |path| {
        served
            .request(Method::POST, path)
            .bearer_auth(served.token("alice"))
            .json(&hello("2025-11-25"))
            .answer()
    };
    at("/teams/:all").result();
    at("/teams/one").refused(404, "nothing is served");
    at("/mcp").refused(404, "nothing is served");
    let metadata = served.request(Method::GET, "/.well-known/oauth-protected-resource/teams/:all").answer();
    assert_eq!(metadata.json()["resource"], "https://gate.example.com/teams/:all");
}

#[test]
fn a_call_whose_parameters_do_not_parse_is_refused_and_audited() {
    let served = Served::start(json!({}));
    let refused = served.call(&served.token("alice"), "animus.subject.list", json!([1])).json();
    assert_eq!(refused["result"]["structuredContent"]["error"]["code"], "invalid_input", "{refused}");
    served.call(&served.token("alice"), "animus.subject.list", json!(null)).result();
    assert_eq!(each(&served.site.audit("subject.list").into(), "outcome"), ["invalid_input", "ok"]);
}

#[test]
fn a_request_that_breaks_the_protocol_gets_an_error_with_its_id() {
    let served = Served::start(json!({}));
    let token = served.token("alice");
    let raw = |body: String| {
        let request = served.in_session(Method::POST, &token, &served.session(&token));
        request.header("Content-Type", "application/json").body(body)
    };
    let list = || message(7, "tools/list", json!({}));
    let stating = |version: &str| {
        let params = json!({"_meta": {"io.modelcontextprotocol/protocolVersion": version}});
        served.post(&token, &message(7, "tools/list", params)).header("MCP-Protocol-Version", version)
    };
    let id_last = |title: &str| {
        format!(r#"{{"method":"tools/call","params":{{"title":{title}}},"jsonrpc":"2.0","id":7}}"#)
    };
    for (request, status, code) in [
        (raw(id_last("1e400")), 400, -32700),
        (raw(id_last(&format!("{:?}", "x".repeat(8 << 20)))), 413, -32600),
        (raw(r#"{"id":7,"method":"ping"}"#.to_owned()), 400, -32600),
        (served.post(&token, &list()), 400, -32600),
        (served.post(&token, &list()).header("MCP-Protocol-Version", "2026-07-28"), 400, -32602),
        (stating("2026-07-28"), 400, -32602),
        (stating("1999-01-01"), 400, -32022),
        (served.stateless(&token, message(7, "ping", json!({}))), 404, -32601),
        (raw(message(7, "no/such-method", json!({})).to_string()), 200, -32601),
    ] {
        let answer = request.answer();
        let said = answer.json();
        assert_eq!(
            (answer.status, &said["id"], &said["error"]["code"]),
            (status, &json!(7), &json!(code)),
            "{said}"
        );
    }
    served.request(Method::GET, "/mcp").bearer_auth(&token).answer().refused(405, "POST");
}
