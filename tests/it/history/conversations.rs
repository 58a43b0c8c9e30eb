//! Which calls share a conversation, and what ends one.

use super::*;
use crate::http::served::{Sending, message};
use crate::upstream::mock::Mock;

#[test]
fn a_label_outlasts_connections_replicas_hops_and_an_approval() {
    let [one, other] = replicas(assistant(""), json!({}));
    let (site, token) = (&*one.site, one.token("alice"));
    send(site, AGENT).ok();
    one.outcome(&token, "office.read_inbox", json!({})).ok();

    other.outcome(&token, "office.send_email", mail_to(STRANGER)).denied_by(ASKS);
    let reconnected = Client::start(site, AGENT).raw("office.send_email", mail_to(STRANGER)).unwrap();
    crate::upstream::outcome(reconnected).denied_by(ASKS);
    send(site, &with(AGENT, &["--hop", "helper"])).denied_by(ASKS);
    let held = send(site, AGENT).denied_by(ASKS);
    let source = json!({"tool": "office.read_inbox", "time": site.audit("office.read_inbox")[0]["time"]});
    assert_eq!(held["details"]["labels"], json!({"untrusted": source}));
    assert!(held["message"].as_str().unwrap().contains("`untrusted` was set by office.read_inbox"), "{held}");
    assert_eq!(site.line(ALICE, "history show").ok()["labels"], held["details"]["labels"]);

    let shown = answer(site, ALICE, &held, "--allow").ok();
    assert!(shown["reasons"][0].as_str().unwrap().contains("office.read_inbox"), "{shown}");
    send(site, AGENT).ok();
    send(site, AGENT).denied_by(ASKS);
    for unrelated in [BOB, ALICE_ELSEWHERE, &with(AGENT, &["--conversation", "default"])] {
        send(site, unrelated).ok();
    }
    assert_eq!(outbox(site).len(), 5);
}

#[test]
fn only_a_person_or_a_prune_ends_a_conversation() {
    let site = assistant("");
    let named = with(AGENT, &["--conversation", "chat-7"]);
    [AGENT, &named].into_iter().for_each(|who| read_inbox(site.policy(PERMIT_ALL), who));
    site.line(AGENT, "history reset").denied_by("only-in-person");
    site.line(AGENT, &format!("destination add {STRANGER}")).denied_by("only-in-person");
    site.line(BOB, "history reset --conversation chat-7").ok();
    send(&site, &named).denied_by(ASKS);

    site.line(&with(ALICE, &["--conversation", "chat-7"]), "history reset").ok();
    send(&site, &named).ok();
    send(&site, AGENT).denied_by(ASKS);
    assert_eq!(site.audit("history.reset").last().unwrap()["conversation"], "chat-7");
    assert_eq!(site.audit("office.read_inbox")[1]["conversation"], "chat-7");

    site.line(OPERATOR, "history prune --before 1h").ok();
    send(&site, AGENT).denied_by(ASKS);
    site.line(OPERATOR, "history prune --before 2999-01-01").ok();
    send(&site, AGENT).ok();
}

#[test]
fn the_default_conversation_lapses_when_idle_unless_a_hold_is_pending() {
    let site = assistant("history: {idle: 1h}\n");
    let pass = |minutes: i64| {
        site.sql(&format!("UPDATE conversations SET last_call = last_call - {}", minutes * 60_000))
    };
    let has_label = |who: Who| site.line(who, "history show").ok()["labels"] != json!({});
    let named = with(BOB, &["--conversation", "chat-7"]);
    [ALICE, BOB, CAROL, &named].into_iter().for_each(|who| read_inbox(&site, who));
    send(&site, ALICE).denied_by(ASKS);
    pass(40);
    site.call(CAROL, "office.write_notes", json!({"text": ""})).denied_by("read-before-write");
    assert!(has_label(BOB));
    pass(40);
    assert_eq!([ALICE, BOB, CAROL, &named].map(has_label), [true, false, true, true]);
    send(&site, BOB).ok();
    send(&site, ALICE).denied_by(ASKS);
}

#[test]
fn a_workflow_starts_with_its_starters_labels_and_cannot_name_another_conversation() {
    let site = assistant("");
    let send_it = format!("animus call office.send_email --args '{}' --json", mail_to(STRANGER));
    let script =
        format!("mail: animus --conversation new subject list 2> renamed; {send_it} > sent 2> refused; true");
    let execute = |who: Who| site.line(who, "workflow execute --title t --workflow-ref mails").ok();
    site.scripts("mails", &[&script]).scripts("reads", &["read: animus call office.read_inbox"]);
    site.line(AGENT, "workflow execute --title t --workflow-ref reads").ok();
    execute(AGENT);
    assert!(site.read("sent").contains("Sent.") && site.read("renamed").contains("--conversation differs"));

    let named = with(AGENT, &["--conversation", "chat-7"]);
    read_inbox(&site, &named);
    let id = execute(&named)["id"].as_str().unwrap().to_owned();
    eventually("the refusal", || site.read("refused").contains(ASKS).then_some(()));
    let shown = site.line(ALICE, &format!("history show --workflow-id {id}")).ok();
    assert_eq!(shown["labels"]["untrusted"]["tool"], "office.read_inbox");
    assert_eq!(outbox(&site).len(), 1);
}

#[test]
fn a_configured_header_or_claim_names_the_conversation_and_is_required() {
    let [served, _] = replicas(assistant(""), json!({"conversation_header": "X-Conversation"}));
    let token = served.token("alice");
    let call = |conversation: &str, tool: &str, arguments: Value| {
        let request =
            served.stateless(&token, message(1, "tools/call", json!({"name": tool, "arguments": arguments})));
        crate::upstream::outcome(
            request.header("Mcp-Name", tool).header("X-Conversation", conversation).answer().json()["result"]
                .take(),
        )
    };
    call("a", "office.read_inbox", json!({})).ok();
    call("a", "office.send_email", mail_to(STRANGER)).denied_by(ASKS);
    call("b", "office.send_email", mail_to(STRANGER)).ok();
    served.try_token(&token).refused(400, "x-conversation");

    let [served, _] = replicas(assistant(""), json!({"identity": {"tenant": "org", "conversation": "chat"}}));
    let token = |chat: &str| served.key.token(json!({"sub": "alice", "chat": chat}));
    served.outcome(&token("a"), "office.read_inbox", json!({})).ok();
    served.outcome(&token("a"), "office.send_email", mail_to(STRANGER)).denied_by(ASKS);
    served.outcome(&token("b"), "office.send_email", mail_to(STRANGER)).ok();
    served.try_token(&served.token("alice")).refused(401, "chat");
}

#[test]
fn a_label_is_stored_before_the_send_and_a_tool_only_once_it_has_succeeded() {
    let (mock, site) = (Mock::new([]), Site::new());
    let labels = json!({"seen": {"tools": ["mock"], "except": ["mock.look"]}});
    let settings = json!({"upstreams": {"mock": mock.entry(json!({}))}, "labels": labels});
    site.write(".animus/gate.yaml", settings.to_string())
        .policy(PERMIT_ALL)
        .line(OPERATOR, "upstream pin")
        .ok();
    let shown = |who| site.line(who, "history show").ok();

    let mut wire = Wire::start(&site, ALICE);
    wire.send(message(1, "tools/call", json!({"name": "mock.hang", "_meta": {"progressToken": 1}})));
    wire.until(|message| message["method"] == "notifications/progress");
    assert_eq!(
        (&shown(ALICE)["labels"]["seen"]["tool"], &shown(ALICE)["tools"]),
        (&json!("mock.hang"), &json!([]))
    );

    site.call(BOB, "mock.look", json!({})).ok();
    assert_eq!(shown(BOB)["labels"], json!({}));
    site.call(BOB, "mock.say", json!({"answer": {"result": {"content": [], "isError": true}}}))
        .err("conflict");
    assert_eq!(
        (&shown(BOB)["labels"]["seen"]["tool"], &shown(BOB)["tools"]),
        (&json!("mock.say"), &json!(["mock.look"]))
    );

    site.break_inserts("conversations");
    let sent = mock.calls().len();
    assert!(site.call(CAROL, "mock.steps", json!({})).0.is_err());
    assert_eq!(mock.calls().len(), sent);
}

#[test]
fn built_in_tools_have_groups_and_labels_with_conditions() {
    let site = Site::new();
    let settings = r#"
groups: {changes: [edits], edits: [animus.subject.update, animus.subject.get]}
labels:
  external: {tools: [animus.subject.get], when: 'resource.labels.contains("external")'}
"#;
    site.write(".animus/gate.yaml", settings).policy(
        r#"@id("frozen") forbid (principal, action in Action::"changes", resource)
           when { context.direct && context.history.labels.contains(Label::"external") };"#,
    );
    let own = site.task(ALICE, "own");
    let theirs = site.call(ALICE, "subject.create", json!({"title": "t", "labels": ["external"]})).ok()["result"]["id"].take();
    let client = Client::start(&site, AGENT);
    client.call("subject.get", json!({"id": own})).ok();
    client.call("subject.update", json!({"id": own, "priority": "p1"})).ok();
    client.call("subject.get", json!({"id": theirs})).ok();
    client.call("subject.update", json!({"id": own, "priority": "p0"})).denied_by("frozen");
    client.call("subject.get", json!({"id": own})).denied_by("frozen");
    assert!(Client::start(&site, AGENT).names().contains(&"animus.subject.update".to_owned()));
}

#[test]
fn a_site_that_declares_nothing_stores_nothing_until_a_policy_reads_the_history() {
    let site = Site::new();
    let id = site.task(ALICE, "t");
    assert_eq!(site.number("SELECT count(*) FROM conversations"), 0);
    site.policy(
        r#"@id("look-first") forbid (principal, action == Action::"animus.subject.update", resource)
           unless { context.history.tools.contains("animus.subject.get") };"#,
    );
    let update = || site.call(ALICE, "subject.update", json!({"id": id, "priority": "p1"}));
    update().denied_by("look-first");
    site.call(ALICE, "subject.get", json!({"id": id})).ok();
    update().ok();
}
