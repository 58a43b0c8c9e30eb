//! The API.

use std::process::Command;

use super::*;

#[test]
fn a_held_call_is_listed_and_answered_by_its_owner_alone_and_then_runs_once() {
    let served = serve(assistant("console: {url: 'https://gate.example.com', client_id: console}\n"));
    let (site, id) = (&served.site, hold(&served.site));
    let link = send(site, AGENT).denied_by(ASKS)["details"]["approval_url"].take();
    assert_eq!(link, format!("https://gate.example.com/console/interactions/{id}"));
    let listed = |who| each(&call(&served, who, "interactions.list", json!({})).ok()["interactions"], "id");
    assert_eq!((listed(ALICE), listed(BOB)), (vec![id.clone()], vec![]));

    let allow = json!({"id": id, "decision": "allow"});
    call(&served, BOB, "interactions.answer", allow.clone()).err("not_found");
    assert!(served.outcome(&served.token("alice"), "animus.interactions.answer", allow.clone()).0.is_err());
    send(site, AGENT).denied_by(ASKS);
    call(&served, ALICE, "interactions.answer", allow.clone()).ok();
    call(&served, ALICE, "interactions.answer", allow).err("conflict");
    send(site, AGENT).ok();
    send(site, AGENT).denied_by(ASKS);
    assert_eq!(outbox(site).len(), 1);
}

#[test]
fn a_token_works_on_one_surface_and_an_agents_approves_nothing() {
    let served = serve(assistant(""));
    let status = |claims: Value| {
        let token = served.key.token(claims);
        [request(&served, &token, "subject.list").answer().status, served.try_token(&token).status]
    };
    assert_eq!(status(json!({"aud": API, "client_id": "portal"})), [200, 401]);
    assert_eq!(status(json!({"client_id": "chat"})), [401, 200]);
    for claims in [
        json!({"aud": API}),
        json!({"aud": API, "client_id": "chat"}),
        json!({"aud": [API, AUDIENCE], "client_id": "portal"}),
        json!({"aud": API, "client_id": "portal", "exp": 1}),
    ] {
        assert!(matches!(status(claims.clone()), [401 | 403, 401 | 403]), "{claims}");
    }
    let delegated = served.key.token(json!({"aud": API, "client_id": "portal", "act": {"sub": "helper"}}));
    let allow = json!({"id": hold(&served.site), "decision": "allow"});
    assert!(matches!(
        request(&served, &delegated, "interactions.answer").json(&allow).answer().status,
        401 | 403
    ));
    send(&served.site, AGENT).denied_by(ASKS);
}

#[test]
fn nothing_is_served_until_it_is_configured() {
    let served = Served::start(json!({}));
    for path in ["/v1/openapi.json", "/console"] {
        assert_eq!(served.request(Method::GET, path).answer().status, 404);
    }
}

#[test]
fn a_bad_request_gets_the_envelope_and_a_repeated_key_the_first_result() {
    let served = serve(Site::new());
    let token = api_token(&served, ALICE);
    let post = |tool, body: &'static str| {
        request(&served, &token, tool).header("Idempotency-Key", "k").body(body).answer()
    };
    post("subject.create", "{").refused(400, "");
    post("subject.create", r#"{"title": 1}"#).refused(400, "title");
    served.request(Method::GET, "/v1/call/animus.subject.list").answer().refused(405, "");
    let [first, second] = [(); 2].map(|()| post("subject.create", r#"{"title": "t"}"#).json());
    assert_eq!([&first["data"]["result"]["id"], &second["data"]["result"]["id"]], ["task:TASK-001"; 2]);
}

#[test]
fn an_inbox_is_read_in_pages() {
    let served = serve(Site::new());
    let asked = ["a", "b", "c"].map(|question| ask(&served.site, ALICE, question));
    ask(&served.site, BOB, "d");
    let first = call(&served, ALICE, "interactions.list", json!({"limit": 2})).ok();
    let second =
        call(&served, ALICE, "interactions.list", json!({"limit": 2, "cursor": first["next_cursor"]})).ok();
    assert_eq!([each(&first["interactions"], "id"), each(&second["interactions"], "id")].concat(), asked);
    assert_eq!(second["next_cursor"], Value::Null);
}

#[test]
fn a_user_reads_their_own_activity_and_only_a_permitted_one_their_tenants() {
    let site = Site::new();
    add_settings(&site, "audit: {tenant_wide: true}");
    site.policy(r#"permit (principal, action == Action::"animus.audit.tenant", resource) when { context.claims.contains("admin") };"#);
    let served = serve(site);
    let alices = served.site.task(ALICE, "t");
    served.site.task(CAROL, "t");
    served.site.task(&["--actor-json", r#"{"user_id":"dave","tenant_id":"globex"}"#], "t");
    for id in [&alices, "task:TASK-999"] {
        call(&served, BOB, "subject.get", json!({"id": id})).err("not_found");
    }
    let mut bobs = call(&served, BOB, "audit.mine", json!({})).ok()["records"].take();
    bobs.as_array_mut().unwrap().iter_mut().for_each(|record| record["time"] = Value::Null);
    assert_eq!((each(&bobs, "user_id"), &bobs[0]), (vec!["bob".to_owned(); 2], &bobs[1]));

    call(&served, BOB, "audit.tenant", json!({})).err("forbidden");
    let mut users = each(&call(&served, ADMIN, "audit.tenant", json!({})).ok()["records"], "user_id");
    users.dedup();
    assert_eq!(users, ["bob", "carol", "alice"]);
}

#[test]
#[ignore = "needs tests/python/requirements.txt"]
fn a_generated_client_answers_a_hold_and_schemathesis_finds_no_fault() {
    let served = serve(assistant(""));
    let (site, token) = (&served.site, api_token(&served, ALICE));
    let (id, document) = (hold(site), format!("{}/v1/openapi.json", served.base));
    let run = |program: &str, words: &[&str]| {
        let mut command = Command::new(program);
        let output = command
            .args(words)
            .current_dir(site.root())
            .env("PYTHONPATH", ".")
            .env("NO_PROXY", "*")
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "{said}");
        said
    };
    run(
        "openapi-python-client",
        &["generate", "--url", &document, "--meta", "none", "--output-path", "generated"],
    );
    let answered =
        run("python3", &[repository("tests/python/answer.py").to_str().unwrap(), &served.base, &token]);
    assert_eq!(answered.trim(), id);
    send(site, AGENT).ok();

    // These wait for a person or for a workflow, as they should.
    let waiting = "agent_ask|agent_request_approval|workflow_execute";
    let checks =
        "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
    let flags = format!(
        "--checks {checks} --exclude-operation-id-regex {waiting} --phases fuzzing --max-examples 15 --seed 1"
    );
    let header = format!("Authorization: Bearer {token}");
    run(
        "schemathesis",
        &[&["run", &document, "--header", &header], &*Vec::from_iter(flags.split(' '))].concat(),
    );
}

#[test]
fn validate_warns_of_a_permit_that_opens_the_tenants_trail_without_naming_it() {
    let site = Site::new();
    site.policy(r#"@id("wide") @reason("r") permit (principal, action in Action::"builtin", resource);"#);
    let warns =
        || site.line(OPERATOR, "policy validate").ok()["warnings"].to_string().contains("audit.tenant");
    assert!(!warns());
    assert!(site.line(ALICE, "audit tenant").0.is_err());
    add_settings(&site, "audit: {tenant_wide: true}");
    assert!(warns());
}

#[test]
fn a_call_that_needs_a_second_person_and_has_no_responder_says_so() {
    let site = Site::new();
    site.policy(
        r#"forbid (principal is Account, action == Action::"animus.subject.create", resource)
           unless { context has approval && context.approval.by != principal };"#,
    );
    let details =
        |who: Who| site.call(who, "subject.create", json!({"title": "t"})).err("forbidden")["details"].take();
    assert_eq!(details(ALICE)["needs_second_person"], true);
    let held = details(&with(ALICE, &["--responder", "bob"]));
    assert!(held["interaction_id"].is_string() && held["needs_second_person"].is_null(), "{held}");
}

#[test]
#[ignore = "needs cvc5"]
fn the_invariants_hold_with_the_api_under_a_permit_all() {
    let site = Site::new();
    add_settings(&site, "api: {audience: api, clients: [portal]}\naudit: {tenant_wide: true}");
    site.policy(PERMIT_ALL);
    assert!(site.text(OPERATOR, &["policy", "schema"]).contains(r#""api""#));
    assert!(site.line(OPERATOR, "policy prove").ok().to_string().contains("persons-only"));
}

#[test]
fn an_approvers_message_is_in_the_envelope_of_the_call_that_it_allowed() {
    let served = serve(Site::new());
    let site = &served.site;
    site.policy(
        r#"forbid(principal, action == Action::"animus.subject.create", resource) unless { context has approval };"#,
    );
    let create = || {
        request(&served, &api_token(&served, ALICE), "subject.create")
            .json(&json!({"title": "t"}))
            .answer()
            .json()
    };
    let id = create()["error"]["details"]["interaction_id"].take();
    call(&served, ALICE, "interactions.answer", json!({"id": id, "decision": "allow", "message": "once"}))
        .ok();
    assert_eq!(create()["approver_message"], "once");
}
