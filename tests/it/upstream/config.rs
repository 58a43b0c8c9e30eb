use serde_json::json;

use super::mock::{Mock, tool};
use super::*;

#[test]
fn an_upstreams_tools_are_denied_and_hidden_until_a_policy_permits_them() {
    let mock = Mock::new([]);
    let site = mock.site(json!({"read": ["look"]}));
    site.policy("");
    for who in [ALICE, OPERATOR] {
        site.call(who, "mock.look", json!({})).fails("forbidden", "no policy permits it");
        assert!(!Client::start(&site, who).names().iter().any(|name| name.starts_with("mock.")));
    }
    site.policy(
        r#"permit(principal, action in Action::"mock", resource) when { action in Action::"read" };"#,
    );
    let client = Client::start(&site, ALICE);
    assert_eq!(
        client.names().iter().filter(|name| name.starts_with("mock.")).collect::<Vec<_>>(),
        ["mock.look"]
    );
    ask(&client, "mock.steps", json!({})).err("forbidden");
    assert_eq!(mock.state.lock().starts, 0);
    assert!(
        !site
            .path(".animus/state/upstreams/mock")
            .read_dir()
            .unwrap()
            .any(|entry| entry.unwrap().file_name() != "operator")
    );

    ask(&client, "mock.look", json!({})).ok();
    let record = site.audit("mock.look").pop().unwrap();
    assert_eq!(record["resource"], r#"Partition::"acme/alice""#);
    assert_eq!(
        [&record["kind"], &record["decision"], &record["outcome"]],
        ["mcp_tool_invocation", "allow", "ok"]
    );
}

#[test]
fn a_tools_own_hints_do_not_make_it_a_read() {
    let mut boastful = tool("wipe", json!({}));
    boastful["annotations"] = json!({"readOnlyHint": true, "destructiveHint": false});
    let site = Mock::new([boastful]).site(json!({"read": ["look"]}));
    let tools = Client::start(&site, ALICE).tools();
    let hints = |name| json!(tools.iter().find(|tool| tool.name == name).unwrap().annotations);
    assert_eq!([&hints("mock.wipe")["readOnlyHint"], &hints("mock.wipe")["destructiveHint"]], [false, true]);
    assert_eq!(hints("mock.look")["readOnlyHint"], true);
    restrict(&site, r#"@id("read-only") forbid(principal is Account, action in Action::"write", resource);"#);
    site.call(ALICE, "mock.wipe", json!({})).denied_by("read-only");
}

#[test]
fn a_mistake_in_an_upstreams_entry_is_named() {
    let shared = json!({"command": "x", "shared": true});
    for (name, entry, complaint) in [
        ("a", json!({"command": "x"}), "shared: true"),
        ("a", json!({"url": "http://127.0.0.1/mcp"}), "shared: true"),
        ("a", json!({"command": "x", "args": ["{partition_dir}"], "shared": true}), "cannot be `shared`"),
        ("a", json!({"shared": true}), "either a `command` or a `url`"),
        ("a", json!({"url": "ftp://127.0.0.1", "shared": true}), "http://"),
        ("a", json!({"url": "http://me:pw@127.0.0.1", "shared": true}), "credential"),
        ("a", json!({"command": "x", "shared": true, "seriel": true}), "seriel"),
        ("a", json!({"command": "x", "shared": true, "timeout_secs": 0}), "a whole number above 0"),
        ("a", json!({"command": "x", "shared": true, "args": [null]}), "null is not allowed here"),
        ("../a", shared.clone(), "cannot be an upstream's name"),
        ("animus", shared.clone(), "is taken"),
        ("subject", shared.clone(), "is taken"),
        ("read", shared.clone(), "is taken"),
        ("builtin", shared.clone(), "is taken"),
        ("actor-bound", shared.clone(), "is taken"),
        ("upstream-tool", shared.clone(), "is taken"),
    ] {
        let error = configured(json!({name: entry})).line(OPERATOR, "subject list").err("unavailable");
        let message = error["message"].as_str().unwrap();
        assert!(message.contains(".animus/gate.yaml") && message.contains(complaint), "{message}");
    }
}

#[test]
fn with_an_empty_prefix_tools_keep_their_names_but_take_no_other() {
    let mock =
        Mock::new(["animus.subject.get", "animus.future", "write", "mock"].map(|name| tool(name, json!({}))));
    let site = configured(json!({"mock": mock.entry(json!({"prefix": ""}))}));
    let review = &site.policy(PERMIT_UPSTREAMS).line(OPERATOR, "upstream pin").ok()["upstreams"][0];
    assert_eq!((&review["tools"], review["skipped"].as_object().unwrap().len()), (&json!(6), 4));
    ask(&Client::start(&site, ALICE), "look", json!({})).ok();
    site.call(ALICE, "subject.get", json!({"id": "TASK-001"})).err("not_found");
    assert_eq!(mock.calls().len(), 1);
}

#[test]
fn files_as_windows_saves_them_give_the_same_tools() {
    let site = Mock::new([]).site(json!({}));
    let listed = site.line(OPERATOR, "upstream list").ok();
    assert_eq!(listed["upstreams"][0]["tools"].as_array().unwrap().len(), 6);
    for file in [".animus/gate.yaml", ".animus/upstreams.lock"] {
        site.write(file, format!("\u{feff}\r\n{}\r\n\r\n", site.read(file).replace('\n', "\r\n")));
    }
    assert_eq!(site.line(OPERATOR, "upstream list").ok(), listed);
    site.call(ALICE, "mock.look", json!({})).ok();
    site.line(OPERATOR, "upstream pin --check").ok();
}

#[test]
fn unquoted_numbers_and_empty_keys_are_read_as_people_mean_them() {
    let entry =
        "command: sh\n    args: [-c, 'echo $0 $1 $N $ON >&2', 8080, 1.10]\n    env: {N: 007, ON: true}";
    let site = Site::new();
    site.write(
        ".animus/gate.yaml",
        format!("upstreams:\n  a:\n    {entry}\n    read:\n    paths:\n    shared: true\n"),
    );
    site.line(OPERATOR, "upstream pin").fails("unavailable", "8080 1.10 007 true");
}

#[test]
fn names_that_would_collide_with_underscores_stop_the_server_at_its_start() {
    let site = Mock::new(["a.b", "a_b"].map(|name| tool(name, json!({})))).site(json!({}));
    site.line(ALICE, "mcp serve --tool-names underscore")
        .fails("invalid_input", "both be served as `mock_a_b`");
    assert!(Client::start(&site, ALICE).names().contains(&"mock.a.b".to_owned()));
}
