use std::process::Command;

use rmcp::model::{ProtocolVersion, SubscriptionFilter};
use serde_json::json;

use crate::support::*;

const READ_ONLY: &str =
    r#"@id("read-only") forbid(principal in Tenant::"acme", action in Action::"write", resource);"#;

#[test]
fn clients_of_each_protocol_version_list_and_call() {
    for version in
        [ProtocolVersion::V_2025_06_18, ProtocolVersion::V_2025_11_25, ProtocolVersion::V_2026_07_28]
    {
        let site = Site::new();
        let client = Client::speaking(&site, &with(ALICE, &["--require-actor"]), version.clone());
        assert_eq!(client.service.peer_info().unwrap().protocol_version, version);
        assert!(client.names().contains(&"animus.subject.create".to_owned()));
        assert_eq!(
            client.call("subject.create", json!({"kind": "task", "title": "t"})).ok()["result"]["id"],
            "task:TASK-001"
        );
        client.call("subject.get", json!({"kind": "task", "id": "TASK-002"})).err("not_found");
        client.raw("animus.no-such-tool", json!({})).unwrap_err();
    }
}

#[test]
#[ignore = "needs Node.js and `npm ci` in tests/node"]
fn the_typescript_client_lists_and_calls_the_subject_tools() {
    let site = run_typescript_client("tests/node/subjects.mjs");
    assert_eq!(each(&site.audit("subject.get").into(), "outcome"), ["ok", "not_found"]);
}

#[test]
#[ignore = "needs Node.js and `npm ci` in tests/node"]
fn progress_keeps_the_typescript_client_waiting_for_a_person() {
    assert_eq!(run_typescript_client("tests/node/waiting.mjs").audit("agent.ask").len(), 1);
}

fn run_typescript_client(script: &str) -> Site {
    let site = Site::new();
    let output = Command::new("node")
        .arg(repository(script))
        .arg(binary())
        .arg(site.root())
        .envs(site.environment())
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    site
}

#[test]
fn each_request_with_an_id_is_answered_whatever_is_wrong_with_it() {
    let site = Site::new();
    let mut wire = Wire::start(&site, ALICE);
    let call = |argument: &str| {
        format!(
            r#""method":"tools/call","params":{{"name":"animus.subject.create","arguments":{{"title":{argument}}}}}"#
        )
    };
    let many = format!("[{}0]", "0,".repeat(250_000));
    for (id, (members, cause)) in [
        (call("1e400"), "number out of range"),
        (call(r#""cut \ud83d""#), "invalid JSON"),
        (call("NaN"), "invalid JSON"),
        (call(&many), "250,000 values"),
        (call(&format!("{}{}", "[".repeat(500), "]".repeat(500))), "64 levels"),
        (r#""method":7"#.to_owned(), "needs a `method`"),
        (r#""params":{}"#.to_owned(), "needs a `method`"),
        (r#""method":"no/such-method""#.to_owned(), "no such method"),
        (r#""method":"tools/call","params":[1]"#.to_owned(), "no tool"),
        (r#""method":"resources/read","params":3"#.to_owned(), ""),
        (r#""method":"initialize""#.to_owned(), "`protocolVersion`"),
    ]
    .into_iter()
    .enumerate()
    {
        wire.send(format!(r#"{{"jsonrpc":"2.0",{members},"id":"{id}"}}"#));
        let answer = wire.until(|message| message["id"] == json!(id.to_string()));
        assert!(
            answer["error"]["message"].as_str().is_some_and(|said| said.contains(cause)),
            "{cause}: {answer}"
        );
    }
    wire.send("\u{feff}{\"jsonrpc\":\"2.0\",\"id\":1.5,\"method\":\"ping\"}\r");
    assert_eq!(wire.until(|message| message["id"] == 1.5)["result"], json!({}));
}

#[test]
fn requests_that_come_from_a_file_are_answered_before_the_server_exits() {
    let site = Site::new();
    let hello = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": "2024-11-05"}});
    let params = json!({"name": "animus.subject.create", "arguments": {"title": "t"}});
    site.write(
        "requests",
        format!("{hello}\n{}", json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})),
    );
    let requests = std::fs::File::open(site.path("requests")).unwrap();
    let output = site.command(&["mcp", "serve"], ALICE).stdin(requests).output().unwrap();
    let said = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && said.contains("2024-11-05") && said.contains("TASK-001"), "{said}");
}

#[test]
fn tools_carry_schemas_and_truthful_annotations() {
    let site = Site::new();
    let tools = json!(Client::start(&site, OPERATOR).tools());
    for tool in tools.as_array().unwrap() {
        assert!(
            jsonschema::meta::is_valid(&tool["inputSchema"])
                && jsonschema::meta::is_valid(&tool["outputSchema"]),
            "{tool}"
        );
        assert_eq!(tool["inputSchema"]["additionalProperties"], false, "{}", tool["name"]);
    }
    let hints = |name: &str| {
        let annotations =
            &tools.as_array().unwrap().iter().find(|tool| tool["name"] == name).unwrap()["annotations"];
        ["readOnlyHint", "destructiveHint", "idempotentHint"].map(|hint| annotations[hint].as_bool().unwrap())
    };
    assert_eq!(hints("animus.subject.get"), [true, false, true]);
    assert_eq!(hints("animus.subject.create"), [false, false, false]);
    assert_eq!(hints("animus.subject.update"), [false, true, true]);
}

#[test]
fn a_running_server_follows_the_policy_files_and_says_so() {
    let site = Site::new();
    let mut wire = Wire::start(&site, ALICE);
    let lists_create = |wire: &mut Wire| {
        wire.request(1, "tools/list", json!({})).to_string().contains("animus.subject.create")
    };
    let create = |wire: &mut Wire| {
        let response = wire.request(
            2,
            "tools/call",
            json!({"name": "animus.subject.create", "arguments": {"title": "t"}}),
        );
        response["result"]["structuredContent"]["error"]["code"].clone()
    };
    assert!(lists_create(&mut wire));
    for (policy, error, listed) in [
        (READ_ONLY, json!("forbidden"), false),
        ("forbid(", json!("unavailable"), false),
        ("", json!(null), true),
    ] {
        site.policy(policy);
        while (create(&mut wire), lists_create(&mut wire)) != (error.clone(), listed) {
            wire.until(|message| message["method"] == "notifications/tools/list_changed");
        }
    }
    assert!(wire.close().success());
}

#[test]
fn a_subscribed_client_hears_of_a_change() {
    let site = Site::new();
    let client = Client::speaking(&site, ALICE, ProtocolVersion::V_2026_07_28);
    let mut filter = SubscriptionFilter::default();
    filter.tools_list_changed = Some(true);
    let mut subscription = client.runtime.block_on(client.service.listen(filter)).unwrap();
    site.policy(READ_ONLY);
    let heard = client.runtime.block_on(async {
        tokio::time::timeout(std::time::Duration::from_secs(60), subscription.next()).await
    });
    assert_eq!(json!(heard.unwrap().unwrap())["method"], "notifications/tools/list_changed");
    assert!(!client.names().contains(&"animus.subject.create".to_owned()));
}

#[test]
fn a_tool_that_only_some_calls_may_use_is_still_listed() {
    let site = Site::new();
    for condition in [
        "resource.labels.isEmpty()",
        r#"context.input.title == "x""#,
        "!(context has approval)",
        r#"context.now > datetime("2020-01-01")"#,
    ] {
        site.policy(&format!(r#"forbid(principal, action == Action::"animus.subject.create", resource) when {{ {condition} }};"#));
        assert!(
            Client::start(&site, ALICE).names().contains(&"animus.subject.create".to_owned()),
            "{condition}"
        );
    }
}

#[test]
fn the_discovery_tools_show_what_tools_list_shows() {
    let site = Site::new();
    site.policy(r#"forbid(principal, action == Action::"animus.subject.next", resource);"#);
    let client = Client::start(&site, ALICE);
    let groups = client.call("tools.list", json!({})).ok()["groups"].take();
    let mut listed: Vec<_> =
        groups.as_array().unwrap().iter().flat_map(|group| each(&group["tools"], "name")).collect();
    listed.sort();
    assert_eq!(listed, client.names());

    let search = |arguments| each(&client.call("tools.search", arguments).ok()["matches"], "name");
    assert_eq!(search(json!({"query": "animus"})).len(), 8);
    assert_eq!(search(json!({"query": "animus", "limit": 50})).len(), listed.len());
    assert_eq!(search(json!({"query": "Subject.Update"}))[0], "animus.subject.update");
    assert_eq!(search(json!({"query": "status"}))[0], "animus.subject.status");
    assert_eq!(search(json!({"query": "cursor"})), ["animus.subject.list", "animus.interactions.list"]);
    assert!(
        search(json!({"query": "subject.next"})).is_empty() && search(json!({"query": "queue"})).is_empty()
    );
}

#[test]
fn an_actor_has_no_resources_by_the_ninth_gap() {
    let site = Site::new();
    site.policy(PERMIT_ALL);
    assert!(Client::start(&site, ADMIN).service.peer_info().unwrap().capabilities.resources.is_none());
    let mut wire = Wire::start(&site, ADMIN);
    assert_eq!(wire.request(1, "resources/list", json!({}))["result"], json!({"resources": []}));
    let read = wire.request(2, "resources/read", json!({"uri": "animus://project/tasks"}));
    assert!(read["error"]["message"].as_str().unwrap().contains("gap-resources"));
    assert!(wire.request(3, "tools/call", json!({"name": "animus.resources.list"}))["error"].is_object());
    let record = &site.audit("resources.list")[0];
    assert_eq!([&record["kind"], &record["policies"][0]], ["mcp_resource_request", "gap-resources"]);
}

#[test]
fn underscore_names_change_no_cedar_action() {
    let site = Site::new();
    site.policy(READ_ONLY);
    let client = Client::start(&site, &with(ALICE, &["--tool-names", "underscore"]));
    assert!(client.names().iter().all(|name| !name.contains('.')));
    client.call("animus_subject_create", json!({"title": "t"})).denied_by("read-only");
    assert_eq!(site.audit("subject.create").len(), 1);
    assert_eq!(
        client.call("animus_tools_search", json!({"query": "animus_subject_get"})).ok()["matches"][0]["name"],
        "animus_subject_get"
    );
    client.raw("animus.subject.list", json!({})).unwrap_err();
}
