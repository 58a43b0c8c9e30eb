use serde_json::{Value, json};

use crate::support::*;

/// A site whose tickets are kept by this shell script.
fn site(script: &str) -> Site {
    let site = Site::new();
    let backend =
        json!({"command": "sh", "args": ["-c", script, example("subject-backend")], "timeout_secs": 60});
    site.write(".animus/gate.yaml", json!({"subject_backends": {"Ticket": backend}}).to_string());
    site
}

/// A backend that offers these methods, logs each request, and answers all with one result.
fn canned(methods: &[&str], result: Value) -> Site {
    let site = site(
        r#"read -r line; cat hello; id=1; while read -r line; do id=$((id + 1)); echo "$line" >> log; printf '{"id":%s,"result":%s}\n' $id "$(cat result)"; done"#,
    );
    site.write(
        "hello",
        format!("{}\r\n\n", json!({"id": 1, "result": {"capabilities": {"methods": methods}}})),
    )
    .write("result", result.to_string());
    site
}

fn requests(site: &Site) -> Vec<Value> {
    site.read("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn ticket(title: &str, owner: Value) -> Value {
    let time = "2026-01-31T09:00:00.123456789Z";
    json!({"id": "ticket:T-1", "kind": "ticket", "title": title, "status": "ready", "owner": owner, "created_at": time, "updated_at": time})
}

#[test]
fn the_example_backend_serves_every_subject_tool_and_a_workflow() {
    let site = site(r#"exec "$0" tickets.json"#);
    site.line(OPERATOR, "init").ok();
    let client = Client::start(&site, ALICE);
    let items = json!([{"title": "low", "priority": "p3"}, {"title": "hush", "labels": ["secret"], "priority": "p0"}, {"title": "high", "priority": "p1"}]);
    let ids = each(
        &client.call("subject.batch-create", json!({"kind": "ticket", "items": items})).ok()["results"],
        "target_id",
    );
    site.policy(crate::site_policies::HIDE_SECRETS);

    let first = site.line(ALICE, "subject list --kind ticket --limit 1").ok()["result"].take();
    let second = site
        .call(ALICE, "subject.list", json!({"kind": "ticket", "cursor": first["next_cursor"]}))
        .ok()["result"]
        .take();
    assert_eq!(
        (each(&first["subjects"], "title"), each(&second["subjects"], "title"), &first["total"]),
        (vec!["low".into()], vec!["high".into()], &json!(2))
    );
    assert_eq!(site.line(ALICE, "subject next --kind ticket").ok()["result"]["title"], "high");
    let updated = client.call("subject.update", json!({"id": ids[0], "data": {"n": 1}})).ok();
    assert_eq!([&updated["method"], &updated["result"]["title"]], ["ticket/v2/update", "low"]);
    site.call(BOB, "subject.get", json!({"id": ids[0]})).err("not_found");
    site.call(ALICE, "workflow.execute", json!({"subject_id": ids[0]})).ok();
    assert_eq!(client.call("subject.get", json!({"id": ids[0]})).ok()["result"]["status"], "in-progress");
    site.call(ALICE, "subject.delete", json!({"id": ids[0], "yes": true})).ok();
    assert!(site.read("tickets.json").contains("high") && !site.read("tickets.json").contains("low"));
    assert_eq!(site.task(ALICE, "other kinds stay embedded"), "task:TASK-001");
}

#[test]
fn a_v2_backend_receives_the_actor_the_ids_and_the_state_that_was_decided_on() {
    let stored = ticket("t", json!({"user_id": "root", "tenant_id": "acme"}));
    let site =
        canned(&["ticket/get", "ticket/v2/get", "subject/v2/get", "subject/v2/update"], stored.clone());
    site.line(
        ADMIN,
        "subject update ticket:T-1 --title new --request-id r --correlation-id c --idempotency-key k",
    )
    .ok();
    let requests = requests(&site);
    assert_eq!(each(&requests.clone().into(), "method"), ["ticket/v2/get", "subject/v2/update"]);
    let actor = json!({"user_id": "root", "tenant_id": "acme", "claims": ["admin"]});
    let update = &requests[1]["params"];
    assert_eq!(
        update["context"],
        json!({"request_id": "r", "correlation_id": "c", "idempotency_key": "k", "actor": actor})
    );
    assert_eq!(
        [&update["kind"], &update["fields"]["title"], &update["expected_updated_at"]],
        [&json!("ticket"), &json!("new"), &stored["updated_at"]]
    );
}

#[test]
fn a_v1_only_backend_gets_no_call_from_an_actor() {
    let site = canned(&["ticket/get", "ticket/list", "subject/create"], ticket("unowned", Value::Null));
    for line in ["get ticket:T-1", "list --kind ticket", "create --kind ticket --title t"] {
        site.line(ALICE, &format!("subject {line}")).fails("unavailable", "does not offer `v2/");
    }
    assert!(requests(&site).is_empty());
    assert_eq!(site.line(OPERATOR, "subject get ticket:T-1").ok()["result"]["title"], "unowned");
    assert_eq!(requests(&site)[0]["params"], json!({"id": "ticket:T-1", "kind": "ticket"}));
}

#[test]
fn a_backend_that_returns_someone_elses_record_shows_nothing() {
    for owner in [json!({"user_id": "bob", "tenant_id": "acme"}), json!({"user_id": "alice"}), Value::Null] {
        let leaked = ticket("leaked", owner);
        let site = canned(
            &["subject/v2/get", "subject/v2/list", "subject/v2/create", "subject/v2/update"],
            leaked.clone(),
        );
        site.policy(PERMIT_ALL);
        let hidden = site.line(ALICE, "subject get ticket:T-1").err("not_found");
        site.line(ALICE, "subject update ticket:T-1 --title mine").err("not_found");
        assert_eq!(site.line(ALICE, "subject create --kind ticket --title t").ok()["result"], Value::Null);
        assert!(!site.read("log").contains("update"));

        site.write("result", json!({"subjects": [leaked]}).to_string());
        assert_eq!(
            site.line(ALICE, "subject list --kind ticket").ok()["result"],
            json!({"subjects": [], "next_cursor": null, "total": 0})
        );
        assert_eq!(site.line(ALICE, "subject next --kind ticket").ok()["result"], Value::Null);
        assert_eq!(
            site.write("result", "null").line(ALICE, "subject get ticket:T-1").err("not_found"),
            hidden
        );
    }
}

#[test]
fn a_backend_that_hangs_or_prints_rubbish_is_unavailable() {
    for script in [
        "echo rubbish",
        r"printf '\377\n'",
        "exit 0",
        "cat /dev/zero",
        r#"echo '{"id":9,"result":{}}'"#,
        r#"echo '{"id":1,"error":{"code":1,"message":"bob"}}'"#,
    ] {
        let error = site(script).line(ALICE, "subject get ticket:T-1").err("unavailable");
        assert!(!error.to_string().contains("bob"), "{error}");
    }
    canned(&["subject/v2/list"], json!({"subjects": [], "next_cursor": "again"}))
        .line(ALICE, "subject list --kind ticket")
        .err("unavailable");

    let hung = site("sleep 300 & echo $! > pid; wait");
    hung.write(".animus/gate.yaml", hung.read(".animus/gate.yaml").replace(":60", ":2"));
    hung.line(ALICE, "subject get ticket:T-1").fails("unavailable", "did not answer");
    eventually("the backend to end", || (!is_alive(hung.pid("pid"))).then_some(()));
}

#[test]
fn a_backends_hidden_subject_hides_its_workflow_even_once_it_is_deleted() {
    let site = site(r#"exec "$0" tickets.json"#);
    site.line(OPERATOR, "init").ok();
    site.policy(crate::workflows::side_doors::HIDE_PHI);
    let id = site.line(ALICE, "subject create --kind ticket --title t").ok()["result"]["id"].take();
    site.call(ALICE, "workflow.execute", json!({"subject_id": id})).ok();
    let listed = |who: Who| each(&site.line(who, "workflow list").ok(), "id").len();
    let agent = with(ALICE, &["--hop", "writer"]);
    assert_eq!(listed(&agent), 1);

    for (labels, visible) in [(json!(["phi"]), 0), (json!([]), 1)] {
        site.call(ALICE, "subject.update", json!({"id": id, "labels": labels})).ok();
        assert_eq!(listed(&agent), visible);
    }

    // A change that is made in the backend itself counts once the gateway has read the subject.
    let mut tickets: Value = serde_json::from_str(&site.read("tickets.json")).unwrap();
    tickets[0]["labels"] = json!(["phi"]);
    site.write("tickets.json", tickets.to_string());
    site.call(&agent, "subject.get", json!({"id": id})).err("not_found");
    assert_eq!(listed(&agent), 0);

    site.call(ALICE, "subject.delete", json!({"id": id, "yes": true})).ok();
    assert_eq!([listed(&agent), listed(ALICE)], [0, 1]);
}
