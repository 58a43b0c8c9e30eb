use serde_json::{Value, json};

use crate::support::*;

fn identity_of(site: &Site, flags: Who) -> Value {
    site.line(flags, "subject list").ok();
    site.audit("subject.list").pop().unwrap()["identity"].take()
}

#[test]
fn a_bad_actor_is_invalid_input_and_never_the_operator() {
    let site = Site::new();
    for (actor, cause) in [
        ("{", "invalid JSON"),
        ("", "invalid JSON"),
        ("null", "must be a JSON object"),
        (r#"["alice","acme",[]]"#, "must be a JSON object"),
        ("{}", "missing field `user_id`"),
        (r#"{"user_id":" "}"#, "blank"),
        (r#"{"user_id":"a","tenant_id":""}"#, "blank"),
        (r#"{"user_id":"a\nb"}"#, "control character"),
        (r#"{"user_id":7}"#, "expected a string"),
        (r#"{"user_id":"a","tenantId":"t"}"#, "unknown field `tenantId`"),
        (r#"{"user_id":"a","user_id":"b"}"#, "repeated"),
    ] {
        site.line(&["--actor-json", actor], "subject list").fails("invalid_input", cause);
    }
    for words in [
        with(BOB, &["subject", "list"]),
        [&["subject"], BOB, &["list"]].concat(),
        with(&["subject", "list"], BOB),
    ] {
        site.run(ALICE, &words).fails("invalid_input", "--actor-json was given more than once");
    }
    site.line(&["--require-actor"], "subject list").fails("invalid_input", "--require-actor");
    site.line(&["--require-actor"], "mcp serve").fails("invalid_input", "--require-actor");
    assert!(!site.path(".animus").exists(), "something was opened");
}

#[test]
fn a_partition_is_the_exact_pair() {
    let site = Site::new();
    let pairs = [
        json!({"user_id": "a"}),
        json!({"user_id": "A"}),
        json!({"user_id": "a "}),
        json!({"user_id": "a", "tenant_id": "null"}),
        json!({"user_id": "b/c", "tenant_id": "a"}),
        json!({"user_id": "c", "tenant_id": "a/b"}),
        json!({"user_id": "c", "tenant_id": "a%2Fb"}),
        json!({"user_id": "\"; permit(principal, action, resource); //", "tenant_id": "' OR 1=1 --"}),
    ];
    for pair in &pairs {
        assert_eq!(site.task(&["--actor-json", &pair.to_string()], &pair.to_string()), "task:TASK-001");
    }
    let same_as_first = ["--actor-json", r#"{"user_id":"a","tenant_id":null,"claims":["admin"]}"#];
    assert_eq!(
        each(&site.line(&same_as_first, "subject list").ok()["result"]["subjects"], "title"),
        [pairs[0].to_string()]
    );
}

#[test]
fn flags_build_the_identity_before_or_after_the_subcommand() {
    let site = Site::new();
    let plain = identity_of(&site, ALICE);
    assert_eq!(
        [&plain["origin"], &plain["chain"], &plain["grant_scope"]],
        [&json!("portal"), &json!([]), &Value::Null]
    );

    site.line(
        ALICE,
        "--hop a subject --hop b list --hop c --origin Task_Comment --responder bob --responder carol",
    )
    .ok();
    let chained = &site.audit("subject.list")[1]["identity"];
    assert_eq!(
        [&chained["chain"], &chained["grant_scope"], &chained["origin"]],
        [&json!(["a", "b", "c"]), &json!("c"), &json!("task_comment")]
    );
    assert_eq!(chained["responders"], json!(["bob", "carol"]));

    let nightly = identity_of(&site, &with(ALICE, &["--hop", "a", "--grant-scope", "schedule:nightly"]));
    assert_eq!([&nightly["origin"], &nightly["grant_scope"]], ["schedule", "schedule:nightly"]);
    assert_eq!(identity_of(&site, &with(ALICE, &["--hop", "a", "--grant-scope", "b"]))["grant_scope"], "a");

    let account = identity_of(&site, &with(ALICE, &["--agent-account", "bot"]));
    assert_eq!(
        [&account["chain"], &account["grant_scope"], &account["origin"]],
        [&json!(["bot"]), &json!("agent-user:bot"), &json!("portal")]
    );

    site.line(ALICE, "subject list --hop schedule:x").fails("invalid_input", "cannot hold `:`");
    site.line(ALICE, "subject list --origin cron").fails("invalid_input", "not one of");
    site.line(OPERATOR, "subject list --agent-account bot").fails("invalid_input", "--actor-json");
}

#[test]
fn a_server_pins_its_identity_and_no_payload_changes_it() {
    let site = Site::new();
    let mut wire = Wire::start(&site, &with(ALICE, &["--hop", "lead", "--agent-id", "writer"]));
    let bob = json!({"user_id": "bob", "tenant_id": "acme"});
    let call = |arguments| json!({"name": "animus.subject.create", "arguments": arguments, "_meta": {"actor": bob, "animus/actor": bob}});
    assert_eq!(
        wire.request(1, "tools/call", call(json!({"title": "t", "actor": bob})))["result"]["isError"],
        true
    );
    let created = wire.request(2, "tools/call", call(json!({"title": "t", "data": {"owner": bob}})));
    assert_eq!(created["result"]["structuredContent"]["result"]["result"]["owner"]["user_id"], "alice");
    let identity = &site.audit("subject.create")[1]["identity"];
    assert_eq!([&identity["chain"], &identity["origin"]], [&json!(["lead", "writer"]), &json!("chat")]);
}

#[test]
fn management_is_refused_with_a_chain() {
    let site = Site::new();
    for flags in ["--hop a", "--agent-id a", "--agent-account a"] {
        site.line(ALICE, &format!("mcp serve --management {flags}")).fails("invalid_input", "--management");
    }
}

#[test]
fn an_unreadable_pin_is_an_error_and_never_the_operator() {
    let site = Site::new();
    for pin in ["", "null", r#"{"identity":{},"project_root":"/"}"#] {
        let output =
            site.command(OPERATOR, &["subject", "list", "--json"]).env("ANIMUS_PIN", pin).output().unwrap();
        Outcome::of(output).fails("invalid_input", "ANIMUS_PIN");
    }
}

#[test]
fn site_policies_can_read_claims() {
    let site = Site::new();
    site.policy(r#"@id("admins") forbid(principal is Account, action, resource) unless { context.claims.contains("admin") };"#);
    site.line(ALICE, "subject list").denied_by("admins");
    site.line(ADMIN, "subject list").ok();
}
