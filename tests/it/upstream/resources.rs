//! Resources, prompts, completions and subscriptions.

use serde_json::{Value, json};

use super::mock::{Mock, answer};
use super::*;

const NO_SECRETS: &str = r#"@id("no-secrets")
forbid(principal, action == Action::"mock.resources.read", resource)
when { context.input.uri like "notes://team/secret*" || (context has path && context.path.name == ".env") };
@id("no-firing") forbid(principal, action == Action::"mock.prompts.fire", resource);"#;

pub fn library() -> Mock {
    Mock::scripted(|request| {
        let params = &request["params"];
        let listed = |uri: &str| json!({"uri": uri, "name": "n"});
        let result = match request["method"].as_str()? {
            "resources/list" if params["cursor"].is_null() => {
                json!({"resources": [listed("notes://team/plan"), listed("notes://team/secret")], "nextCursor": "more"})
            }
            "resources/list" => {
                json!({"resources": [listed("file:///srv/.env"), listed("animus://project/tasks")]})
            }
            "resources/templates/list" => {
                let template = |text| json!({"uriTemplate": text, "name": "n"});
                json!({"resourceTemplates": [template("notes://team/{name}"), template("notes://team/secret/{id}")]})
            }
            "resources/read" if params["uri"] == "notes://team" => {
                json!({"contents": [{"uri": "notes://team/plan", "text": "open"}, {"uri": "notes://team/secret", "text": "closed"}]})
            }
            "resources/read" => json!({"contents": [{"uri": params["uri"], "text": "open"}]}),
            "resources/subscribe" | "resources/unsubscribe" => json!({}),
            "subscriptions/listen" => {
                let meta = json!({"io.modelcontextprotocol/subscriptionId": request["id"]});
                let accepted = json!({"notifications": params["notifications"], "_meta": meta});
                return Some(vec![notice("subscriptions/acknowledged", accepted)]);
            }
            "prompts/list" => {
                json!({"prompts": [{"name": "greet", "arguments": [{"name": "who", "required": true}]}, {"name": "fire"}]})
            }
            "prompts/get" => {
                json!({"messages": [{"role": "user", "content": {"type": "text", "text": params["arguments"]["who"]}}]})
            }
            "completion/complete" => json!({"completion": {"values": ["plan", "secret"], "total": 2}}),
            _ => return None,
        };
        answer(request, result)
    })
}

pub fn notice(name: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": format!("notifications/{name}"), "params": params})
}

fn served(mock: &Mock) -> Site {
    let site = mock.site(json!({"serve": ["tools", "resources", "prompts"]}));
    restrict(&site, NO_SECRETS);
    mock.state.lock().received.clear();
    site
}

fn read(wire: &mut Wire, uri: &str) -> Value {
    wire.request(1, "resources/read", json!({"uri": uri}))
}

fn complete(wire: &mut Wire, about: Value) -> Value {
    wire.request(1, "completion/complete", json!({"ref": about, "argument": {"name": "name", "value": ""}}))
}

fn next_update(wire: &Wire) -> Value {
    wire.until(|message| message["method"] == "notifications/resources/updated")["params"]["uri"].take()
}

#[test]
fn nothing_but_tools_is_served_until_it_is_switched_on() {
    let mock = library();
    let site = mock.site(json!({}));
    site.policy(PERMIT_ALL);
    let mut wire = Wire::start(&site, ALICE);
    let greeting = wire.request(1, "initialize", json!({"protocolVersion": "2025-11-25"}));
    assert_eq!(greeting["result"]["capabilities"], json!({"tools": {"listChanged": true}}));
    assert_eq!(wire.request(1, "resources/list", json!({}))["result"]["resources"], json!([]));
    assert_eq!(read(&mut wire, "notes://team/plan")["error"]["data"]["code"], "forbidden");
    for method in ["prompts/list", "prompts/get", "completion/complete", "resources/subscribe"] {
        assert_eq!(wire.request(1, method, json!({"name": "mock.greet"}))["error"]["code"], -32601);
    }
    site.call(ALICE, "mock.resources.read", json!({"uri": "notes://team/plan"})).0.unwrap_err();
    let received = mock.state.lock().received.clone();
    assert!(
        received
            .iter()
            .all(|it| !it["method"].to_string().contains("resources") && it["method"] != "prompts/list")
    );
    assert_eq!(mock.received("initialize")[0]["params"]["capabilities"], json!({}));

    for example in ["filesystem", "assistant"] {
        let site = Site::new();
        for file in [".animus/gate.yaml", ".animus/upstreams.lock"] {
            site.write(file, std::fs::read(repository(&format!("examples/{example}/{file}"))).unwrap());
        }
        let listed = site.policy(PERMIT_ALL).line(OPERATOR, "upstream list").ok();
        assert!(
            listed["upstreams"].as_array().unwrap().iter().all(|it| it["others"] == json!([])),
            "{listed}"
        );
    }
}

#[test]
fn a_policy_on_a_uri_holds_for_every_spelling_of_it() {
    let mock = library();
    let site = served(&mock);
    let mut wire = Wire::start(&site, ALICE);
    #[rustfmt::skip]
    let denied = [
        "notes://team/secret", "NOTES://TEAM/secret", "notes://team/%73ecret", "notes://te%61m/secret",
        "notes://team/x/../secret", "notes://team/./secret", "notes://team//secret", "notes://team/x/%2E%2E/secret",
        "notes://user@team/secret", "notes://team./secret", " notes://team/sec\tret", "notes://team/secret?x#y",
        "file:///srv/.env", "file://localhost/srv/%2Eenv", "file:/srv/docs/../.env/", "FILE:///srv\\.env",
    ];
    for uri in denied {
        assert_eq!(
            read(&mut wire, uri)["error"]["data"]["details"]["policies"][0]["id"],
            "no-secrets",
            "{uri}"
        );
    }
    for uri in
        ["notes://team/x%2F..%2Fsecret", "notes://team/%2573ecret", "notes://team/secret%00", "team/secret"]
    {
        assert_eq!(read(&mut wire, uri)["error"]["code"], -32602, "{uri}");
    }
    assert_eq!(mock.received("resources/read"), [] as [Value; 0]);
    assert_eq!(
        read(&mut wire, "notes://team/x/../plan")["result"]["contents"][0]["uri"],
        "notes://team/plan"
    );
    let records = site.audit("mock.resources.read");
    assert_eq!(records.iter().filter(|record| record["outcome"] == "ok").count(), 1, "{records:?}");
}

#[test]
fn what_is_hidden_is_in_no_list_content_or_completion() {
    let mock = library();
    let site = served(&mock);
    let mut wire = Wire::start(&site, ALICE);
    let mut listed =
        |method, member: &str, field| each(&wire.request(1, method, json!({}))["result"][member], field);
    assert_eq!(listed("resources/list", "resources", "uri"), ["notes://team/plan"]);
    assert_eq!(
        listed("resources/templates/list", "resourceTemplates", "uriTemplate"),
        ["notes://team/{name}"]
    );
    assert_eq!(listed("prompts/list", "prompts", "name"), ["mock.greet"]);
    assert_eq!(each(&read(&mut wire, "notes://team")["result"]["contents"], "text"), ["open"]);

    let completed = complete(&mut wire, json!({"type": "ref/resource", "uri": "notes://team/{name}"}));
    assert_eq!(completed["result"]["completion"], json!({"values": ["plan"], "total": 1}));
    for hidden in [
        json!({"type": "ref/prompt", "name": "mock.fire"}),
        json!({"type": "ref/resource", "uri": "notes://team/secret/{id}"}),
    ] {
        assert_eq!(complete(&mut wire, hidden)["error"]["data"]["code"], "forbidden");
    }
    assert_eq!(mock.received("completion/complete").len(), 1);
    assert_eq!(
        wire.request(1, "prompts/get", json!({"name": "mock.fire"}))["error"]["data"]["code"],
        "forbidden"
    );
    // Nor is any of them a tool, or a tool a prompt.
    for name in ["mock.resources.list", "mock.prompts.greet"] {
        assert_eq!(wire.request(1, "tools/call", json!({"name": name}))["error"]["code"], -32602);
    }
    assert_eq!(wire.request(1, "prompts/get", json!({"name": "mock.look"}))["error"]["code"], -32602);
    assert_eq!((mock.calls().len(), mock.received("prompts/get").len()), (0, 0));
}

#[test]
fn a_prompt_is_pinned_and_its_arguments_are_checked_and_decided() {
    let mock = library();
    let site = served(&mock);
    restrict(
        &site,
        r#"@id("not-bob") forbid(principal, action == Action::"mock.prompts.greet", resource) when { context.input.who == "bob" };"#,
    );
    let greet = |arguments| {
        Wire::start(&site, ALICE).request(
            1,
            "prompts/get",
            json!({"name": "mock.greet", "arguments": arguments}),
        )
    };
    assert_eq!(greet(json!({"who": "carol"}))["result"]["messages"][0]["content"]["text"], "carol");
    assert_eq!(greet(json!({"who": "bob"}))["error"]["data"]["details"]["policies"][0]["id"], "not-bob");
    assert_eq!(greet(json!({}))["error"]["code"], -32602);

    site.write(
        ".animus/upstreams.lock",
        site.read(".animus/upstreams.lock")
            .replace(r#""required": true"#, r#""required": true, "title": "Who""#),
    );
    assert_eq!(greet(json!({"who": "carol"}))["error"]["data"]["details"]["stale_pin"], "mock.greet");
    assert_eq!(
        site.line(OPERATOR, "upstream pin").ok()["upstreams"][0]["changes"][0]["tool"],
        "prompts.greet"
    );
}

#[test]
fn a_file_uri_is_held_to_the_base_folder() {
    let mock = library();
    mock.state.lock().tools.push(mock::tool("open", json!({"path": {"type": "string"}})));
    let site = mock
        .site(json!({"serve": ["tools", "resources"], "paths": {"base": "files", "arguments": ["path"]}}));
    restrict(&site, NO_SECRETS.split("\n@id(\"no-firing").next().unwrap());
    site.write("files/.env", "").write("files/plan", "");
    std::os::unix::fs::symlink(".env", site.path("files/link")).unwrap();
    let read = |path: &str| {
        site.call(
            ALICE,
            "mock.resources.read",
            json!({"uri": format!("file://{}", site.path(path).display())}),
        )
    };
    read("files/plan").ok();
    read("files/link").denied_by("no-secrets");
    read("files/../.animus/gate.yaml").fails("invalid_input", "outside its base");
}

#[test]
fn labels_counters_approvals_and_reviews_cover_resources() {
    let mock = library();
    let site = served(&mock);
    let mut settings: Value = serde_json::from_str(&site.read(".animus/gate.yaml")).unwrap();
    settings["labels"] = json!({"untrusted": {"tools": ["mock.resources.read"]}});
    settings["counters"] =
        json!({"reads": {"tools": ["mock.resources.read"], "per": "account", "window": "1d"}});
    site.write(".animus/gate.yaml", settings.to_string());
    restrict(
        &site,
        r#"@id("careful") forbid(principal, action == Action::"mock.look", resource) when { context.history.labels.contains(Label::"untrusted") };
           @id("quota") forbid(principal, action == Action::"mock.resources.read", resource) when { context.usage.reads > 1 };
           @id("ask") forbid(principal, action == Action::"mock.prompts.greet", resource) unless { context has approval };"#,
    );
    let agent = with(ALICE, &["--conversation", "one"]);
    let read = || site.call(&agent, "mock.resources.read", json!({"uri": "notes://team/plan"}));
    site.call(&agent, "mock.look", json!({})).ok();
    read().ok();
    site.call(&agent, "mock.look", json!({})).denied_by("careful");
    read().denied_by("quota");

    let greet = || site.call(ALICE, "mock.prompts.greet", json!({"who": "bob"}));
    let held = greet().denied_by("ask")["details"]["interaction_id"].take();
    site.call(ALICE, "interactions.answer", json!({"id": held, "decision": "allow"})).ok();
    greet().ok();
    assert_eq!(mock.received("prompts/get").len(), 1);

    restrict(&site, NO_SECRETS);
    site.write(
        ".animus/policies/site.test.yaml",
        "actors: {alice: {user_id: alice}}\ncases:\n\
         - {name: a, tools: [mock.resources.read], args: {uri: 'NOTES://team/%73ecret'}, expect: {alice: deny by no-secrets}}\n\
         - {name: b, tools: [mock.resources.read], args: {uri: 'file:///srv/.env'}, expect: {alice: deny by no-secrets}}\n\
         - {name: c, tools: [mock.resources.list, mock.prompts.greet], expect: {alice: allow}}\n",
    );
    site.line(OPERATOR, "policy test").ok();
    assert!(site.line(OPERATOR, "policy matrix").ok().to_string().contains("mock.prompts.fire"));
    assert!(site.line(OPERATOR, "policy replay").ok().to_string().contains("mock.resources.read"));
}

#[test]
fn an_update_reaches_only_its_subscribers_and_names_nothing_hidden() {
    for newest_only in [false, true] {
        let mock = library();
        mock.state.lock().newest_only = newest_only;
        let site = served(&mock);
        let mut wire = Wire::start(&site, ALICE);
        let mut subscribe = |method, uri| wire.request(1, method, json!({"uri": uri}));
        assert_eq!(
            subscribe("resources/subscribe", "notes://team/secret")["error"]["data"]["code"],
            "forbidden"
        );
        assert_eq!(subscribe("resources/subscribe", "notes://team")["result"], json!({}));
        for uri in ["notes://team/secret", "notes://other", "notes://team/plan"] {
            mock.tell(notice("resources/updated", json!({"uri": uri})));
        }
        assert_eq!(next_update(&wire), "notes://team/plan");

        // After a restart it is taken out again, and the client hears that it may have missed a change.
        kill(&json!(mock.state.lock().running.keys().next()));
        assert_eq!(next_update(&wire), "notes://team");
        wire.request(1, "resources/unsubscribe", json!({"uri": "notes://team"}));
        let end = if newest_only { "notifications/cancelled" } else { "resources/unsubscribe" };
        eventually("the end of the subscription", || mock.received(end).pop());
    }
}

#[test]
fn a_client_without_a_session_listens_for_updates_and_changed_lists() {
    let mock = library();
    let site = served(&mock);
    let mut wire = Wire::start(&site, ALICE);
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    let wanted = json!({"resourcesListChanged": true, "resourceSubscriptions": ["notes://team/plan", "notes://team/secret"]});
    wire.send(json!({"jsonrpc": "2.0", "id": 7, "method": "subscriptions/listen", "params": {"notifications": wanted, "_meta": meta}}));
    let next =
        || wire.until(|message| message["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"] == 7);
    assert_eq!(
        next()["params"]["notifications"],
        json!({"resourcesListChanged": true, "resourceSubscriptions": ["notes://team/plan"]})
    );
    mock.tell(notice("resources/updated", json!({"uri": "notes://team/plan"})));
    assert_eq!(next()["params"]["uri"], "notes://team/plan");
    mock.tell(notice("resources/list_changed", json!({})));
    assert_eq!(next()["method"], "notifications/resources/list_changed");
}

#[test]
fn each_uri_goes_to_the_one_upstream_that_claims_it() {
    let (one, other) = (library(), library());
    let entry = |mock: &Mock, uris: Value| mock.entry(json!({"serve": ["resources"], "uris": uris}));
    let site = configured(json!({"one": entry(&one, json!([])), "other": entry(&other, json!([]))}));
    site.policy(PERMIT_UPSTREAMS).line(OPERATOR, "upstream pin").fails("conflict", "part them with `uris`");
    configure(
        &site,
        json!({"one": entry(&one, json!(["notes:"])), "other": entry(&other, json!(["notes://team/secret"]))}),
    );
    site.line(OPERATOR, "upstream pin").ok();
    let mut wire = Wire::start(&site, ALICE);
    assert_eq!(
        each(&wire.request(1, "resources/list", json!({}))["result"]["resources"], "uri"),
        ["notes://team/plan", "notes://team/secret"]
    );
    read(&mut wire, "notes://team/%73ecret");
    assert_eq!((one.received("resources/read").len(), other.received("resources/read").len()), (0, 1));
    assert_eq!(read(&mut wire, "file:///srv/.env")["error"]["code"], -32002);
}

#[test]
fn an_upstream_that_hangs_does_not_hold_up_anothers_list() {
    let (quick, hung) = (library(), library());
    let entry = |mock: &Mock, start| {
        mock.entry(json!({"serve": ["resources"], "uris": [start], "timeout_secs": 600}))
    };
    let site = pinned(json!({"quick": entry(&quick, "notes:"), "hung": entry(&hung, "file:")}));
    hung.state.lock().script =
        Some(std::sync::Arc::new(|request| (request["method"] == "resources/list").then(Vec::new)));
    let listed = Wire::start(&site, ALICE).request(1, "resources/list", json!({}));
    assert_eq!(each(&listed["result"]["resources"], "uri"), ["notes://team/plan", "notes://team/secret"]);
}

#[test]
fn a_tools_view_is_asked_of_its_own_server_alone() {
    let with_view = |name: &str| {
        let mock = Mock::scripted(|request| {
            let contents = json!({"contents": [{"uri": request["params"]["uri"], "text": "<p>"}]});
            answer(request, contents).filter(|_| request["method"] == "resources/read")
        });
        mock.state.lock().tools[0]["_meta"] = json!({"ui": {"resourceUri": format!("ui://{name}/view")}});
        mock
    };
    let [one, other, closed] = ["one", "other", "closed"].map(with_view);
    let open = json!({"serve": ["tools", "resources"]});
    let alone = json!({"one": one.entry(open.clone()), "closed": closed.entry(json!({}))});
    assert_eq!(read(&mut Wire::start(&pinned(alone), ALICE), "ui://closed/view")["error"]["code"], -32002);

    let site = pinned(json!({"one": one.entry(open.clone()), "other": other.entry(open)}));
    let mut wire = Wire::start(&site, ALICE);
    for (mock, uri) in [(&one, "ui://one/view"), (&other, "ui://other/view")] {
        assert_eq!(read(&mut wire, uri)["result"]["contents"][0]["text"], "<p>");
        assert_eq!(
            Vec::from_iter(mock.received("resources/read").iter().map(|it| &it["params"]["uri"])),
            [uri]
        );
    }
}
