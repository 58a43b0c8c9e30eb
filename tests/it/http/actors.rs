//! Who a request acts as, and that actors stay apart.

use reqwest::Method;
use rmcp::model::ProtocolVersion;
use serde_json::json;

use super::served::*;
use crate::support::*;

const VERSIONS: [ProtocolVersion; 3] =
    [ProtocolVersion::V_2025_06_18, ProtocolVersion::V_2025_11_25, ProtocolVersion::V_2026_07_28];

#[test]
fn fifty_actors_at_once_each_see_their_own_records_alone() {
    let served = &Served::start(json!({}));
    let together = &tokio::sync::Barrier::new(50);
    // Ten user names in each of five tenants, over each protocol version.
    let actors = (0..50).map(|number| async move {
        let token = served
            .key
            .token(json!({"sub": format!("user-{}", number % 10), "org": format!("org-{}", number / 10)}));
        let version = VERSIONS[number % 3].clone();
        let client = served.connect(&token, version.clone()).await;
        assert_eq!(client.peer_info().unwrap().protocol_version, version);
        let titles: Vec<_> = (0..=number % 4).map(|task| format!("task {task} of actor {number}")).collect();
        together.wait().await;
        for title in &titles {
            call(&client, "subject.create", json!({"title": title})).await;
        }
        together.wait().await;
        let listed = call(&client, "subject.list", json!({})).await;
        let mut seen = each(&listed["result"]["result"]["subjects"], "title");
        seen.sort();
        assert_eq!(seen, titles);
        let fourth = call(&client, "subject.get", json!({"id": "TASK-004"})).await;
        match titles.get(3) {
            Some(title) => assert_eq!(fourth["result"]["result"]["title"], json!(title)),
            None => assert_eq!(fourth["error"]["code"], "not_found"),
        }
    });
    RUNTIME.block_on(futures::future::join_all(actors));
    assert_eq!(served.site.audit("subject.list").len(), 50);
}

#[test]
fn another_actors_session_reads_as_one_that_does_not_exist() {
    let served = Served::start(json!({"identity": {"tenant": "org", "chain": "act", "claims": "roles"}}));
    let session = served.session(&served.token("alice"));
    for other in [json!({"sub": "bob"}), json!({"org": "globex"}), json!({"act": {"sub": "writer"}})] {
        let token = served.key.token(other);
        for method in [Method::POST, Method::GET, Method::DELETE] {
            let [taken, unknown] = [&session, "0000"].map(|id| {
                served
                    .in_session(method.clone(), &token, id)
                    .header("Last-Event-ID", "0")
                    .json(&create(1))
                    .answer()
            });
            assert_eq!(taken.refused(404, "session not found").text, unknown.text);
        }
    }
    served.in_session(Method::POST, "expired", &session).json(&create(1)).answer().refused(401, "not a JWT");
    assert!(served.site.audit("subject.create").is_empty());

    let renewed = served.key.token(json!({"roles": ["editor"]}));
    served.in_session(Method::POST, &renewed, &session).json(&create(1)).answer().result();
    assert_eq!(served.site.audit("subject.create")[0]["identity"]["actor"]["claims"], json!(["editor"]));
    assert_eq!(served.in_session(Method::DELETE, &renewed, &session).answer().status, 204);
    assert_eq!(served.in_session(Method::POST, &renewed, &session).json(&create(2)).answer().status, 404);
}

#[test]
fn the_token_alone_says_who_is_calling() {
    let served = Served::start(json!({"identity": {
        "user": "email", "tenant": "https://example.com/org", "claims": "/realm/roles",
        "chain": "act", "grant_scope": "job", "responders": "approvers",
    }}));
    let mut claims = json!({
        "email": "zoë@example.com", "https://example.com/org": "acme", "realm": {"roles": ["editor", "on call"]},
        "act": {"sub": "writer", "act": {"sub": "planner"}}, "approvers": ["carol"],
    });
    let token = served.key.token(claims.clone());
    let mut call = create(1);
    call["params"]["_meta"] = json!({"actor": {"user_id": "bob"}, "animus/actor": {"user_id": "bob"}});
    let request = served.in_session(Method::POST, &token, &served.session(&token));
    request.header("X-Forwarded-User", "bob").json(&call).answer().result();
    claims["job"] = json!("schedule:nightly");
    served.call(&served.key.token(claims), "animus.subject.create", json!({"title": "t"})).result();

    let records = served.site.audit("subject.create");
    let mut expected = json!({
        "actor": {"user_id": "zoë@example.com", "tenant_id": "acme", "claims": ["editor", "on call"]},
        "agent_account": false, "chain": ["planner", "writer"], "origin": "external_mcp", "grant_scope": "writer",
        "responders": ["carol"], "surface": "http", "management": false, "workflow_id": null,
    });
    assert_eq!(records[0]["identity"], expected);
    (expected["origin"], expected["grant_scope"]) = (json!("schedule"), json!("schedule:nightly"));
    assert_eq!(records[1]["identity"], expected);
}

#[test]
fn a_remote_caller_is_never_the_operator_and_cannot_approve() {
    let served = Served::start(json!({"identity": {"claims": "roles"}}));
    served.site.policy(PERMIT_ALL).task(OPERATOR, "the operator's");
    let token = served.key.token(json!({"sub": "operator", "roles": "admin operator"}));
    assert!(!served.try_token(&token).result().to_string().contains("the operator's"));

    let listed = served.stateless(&token, message(1, "tools/list", json!({}))).answer().result();
    let mut names = each(&listed["tools"], "name");
    names.sort();
    let agents = Client::start(&served.site, &with(ALICE, &["--hop", "writer"])).names();
    assert_eq!(names, agents);
    assert!(!names.iter().any(|name| name.ends_with(".answer") || name.ends_with(".approve")));
}

#[test]
fn a_session_hears_when_its_tools_change() {
    let served = Served::start(json!({}));
    let token = served.token("alice");
    let mut stream = served.in_session(Method::GET, &token, &served.session(&token)).open();
    served.site.policy(r#"forbid(principal, action == Action::"animus.subject.next", resource);"#);
    let mut heard = String::new();
    while !heard.contains("notifications/tools/list_changed") {
        heard += str::from_utf8(&RUNTIME.block_on(stream.chunk()).unwrap().unwrap()).unwrap();
    }
    let listed = served.stateless(&token, message(1, "tools/list", json!({}))).answer().result();
    assert!(!each(&listed["tools"], "name").contains(&"animus.subject.next".to_owned()));
}

#[test]
fn policies_see_a_model_behind_every_token_and_its_oauth_client() {
    let served = Served::start(json!({}));
    served.site.policy(
        r#"@id("ask-first") forbid(principal, action == Action::"animus.subject.create", resource)
        when { context.via.model } unless { context has approval }
        unless { context.via has client && context.via.client == "back-office" };"#,
    );
    let create =
        |changes| served.call(&served.key.token(changes), "animus.subject.create", json!({"title": "t"}));
    eventually("the policy", || (create(json!({})).json()["result"]["isError"] == true).then_some(()));
    for changes in [json!({}), json!({"client_id": "chat", "azp": "back-office"})] {
        let refusal = &create(changes).json()["result"]["structuredContent"]["error"];
        assert!(refusal["details"]["interaction_id"].is_string(), "{refusal}");
    }
    create(json!({"client_id": "back-office"})).result();
    create(json!({"azp": "back-office"})).result();
}
