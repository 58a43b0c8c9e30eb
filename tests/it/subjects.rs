use serde_json::{Value, json};

use crate::support::*;

fn ids(site: &Site, line: &str) -> Vec<String> {
    each(&site.line(ALICE, line).ok()["result"]["subjects"], "id")
}

#[test]
fn a_subject_has_its_documented_fields() {
    let site = Site::new();
    let words = [
        "subject",
        "create",
        "--title",
        "- Ship it",
        "--status",
        "In_Progress",
        "--priority",
        "P1",
        "--labels",
        "a, b,a",
    ];
    let mut created =
        site.run(ALICE, &with(&words, &["--body", "--json", "--data", r#"{"x":1,"y":2}"#])).ok();
    assert_eq!(site.line(ALICE, "subject get --kind task --id TASK-001").ok()["result"], created["result"]);
    let (made, changed) = (created["result"]["created_at"].take(), created["result"]["updated_at"].take());
    assert_eq!(made, changed);
    let subject = json!({
        "id": "task:TASK-001", "kind": "task", "title": "- Ship it", "description": "--json", "status": "in-progress", "priority": "p1",
        "labels": ["a", "b"], "custom": {"x": 1, "y": 2}, "owner": {"user_id": "alice", "tenant_id": "acme"}, "created_at": null, "updated_at": null,
    });
    assert_eq!(
        created,
        json!({"kind": "task", "verb": "create", "method": "task/v2/create", "result": subject})
    );

    let updated = &site
        .call(
            ALICE,
            "subject.update",
            json!({"id": "task:TASK-001", "data": {"y": 3}, "labels": [], "title": null}),
        )
        .ok()["result"];
    assert_eq!(
        [&updated["custom"], &updated["labels"], &updated["title"]],
        [&json!({"x": 1, "y": 3}), &json!([]), &json!("- Ship it")]
    );
    assert!(updated["updated_at"].as_str() > made.as_str());
    site.line(ALICE, "subject update --id TASK-001").fails("invalid_input", "at least one");
    site.line(ALICE, "subject status --id TASK-001 --status finished")
        .fails("invalid_input", "ready, in-progress");
}

#[test]
fn kinds_are_numbered_apart_and_a_full_id_names_its_kind() {
    let site = Site::new();
    site.task(ALICE, "task");
    assert_eq!(site.line(ALICE, "subject create --kind Bug --title b").ok()["result"]["id"], "bug:BUG-001");
    assert_eq!(site.line(ALICE, "subject get bug:BUG-001").ok()["result"]["title"], "b");
    site.line(ALICE, "subject get --kind task --id bug:BUG-001").fails("invalid_input", "kind `task`");
    site.line(ALICE, "subject get --id BUG-001").err("not_found");
}

#[test]
fn the_operators_subjects_are_v1_and_have_no_owner() {
    let site = Site::new();
    let created = site.line(OPERATOR, "subject create --title ops").ok();
    assert_eq!(created["method"], "task/create");
    assert!(created["result"].get("owner").is_none());
    assert_eq!(site.task(ALICE, "mine"), "task:TASK-001");
    assert_eq!(site.line(&["--hop", "helper"], "subject get TASK-001").ok()["result"]["title"], "ops");
}

#[test]
fn delete_needs_yes_and_its_number_is_not_given_out_again() {
    let site = Site::new();
    site.task(ALICE, "first");
    site.task(BOB, "bob's");
    assert_eq!(site.line(ALICE, "subject delete --id TASK-001").ok()["deleted"], false);
    assert_eq!(site.line(ALICE, "subject delete --id TASK-001 --yes").ok()["result"]["title"], "first");
    site.line(ALICE, "subject get --id TASK-001").err("not_found");
    site.line(BOB, "subject get --id TASK-001").ok();
    assert_eq!(site.task(ALICE, "second"), "task:TASK-002");
    Client::start(&site, ALICE)
        .call("subject.delete", json!({"id": "TASK-002", "yes": true}))
        .denied_by("portal-only");
}

#[test]
fn next_is_the_ready_subject_of_highest_priority_oldest_first() {
    let site = Site::new();
    assert_eq!(site.line(ALICE, "subject next").ok()["result"], Value::Null);
    for flags in ["", "--priority p0 --status blocked", "--priority p3", "--priority p1", "--priority p1"] {
        site.line(ALICE, &format!("subject create --title t {flags}")).ok();
    }
    for expected in ["task:TASK-004", "task:TASK-005", "task:TASK-003", "task:TASK-001"] {
        assert_eq!(site.line(ALICE, "subject next").ok()["result"]["id"], expected);
        site.line(ALICE, &format!("subject status {expected} --status done")).ok();
    }
}

#[test]
fn lists_filter_and_page() {
    let site = Site::new();
    let mut items =
        vec![json!({"title": "ÉCOLE 100%", "status": "done"}), json!({"title": "b", "body": "une école"})];
    items.extend(vec![json!({"title": "filler"}); 50]);
    site.call(ALICE, "subject.batch-create", json!({"items": items})).ok();
    let first = &site.line(ALICE, "subject list").ok()["result"];
    assert_eq!((each(&first["subjects"], "id").len(), &first["total"]), (50, &json!(52)));
    let rest = &site
        .line(ALICE, &format!("subject list --cursor {}", first["next_cursor"].as_str().unwrap()))
        .ok()["result"];
    assert_eq!(
        (each(&rest["subjects"], "id"), &rest["next_cursor"]),
        (vec!["task:TASK-051".into(), "task:TASK-052".into()], &Value::Null)
    );
    assert_eq!(ids(&site, "subject list --limit 0").len(), 52);
    assert_eq!(ids(&site, "subject list --query école"), ["task:TASK-001", "task:TASK-002"]);
    assert_eq!(ids(&site, "subject list --query %"), ["task:TASK-001"]);
    assert_eq!(ids(&site, "subject list --status DONE"), ["task:TASK-001"]);
    site.line(ALICE, "subject list --cursor nonsense").fails("invalid_input", "cursor");
}

#[test]
fn a_batch_stops_or_continues_and_reports_each_item() {
    let site = Site::new();
    site.task(ALICE, "t");
    let items = json!([{"id": "TASK-001", "priority": "p0"}, {"id": "TASK-404", "title": "x"}, {"id": "TASK-001", "title": "last"}]);
    let report = Client::start(&site, ALICE)
        .call("subject.batch-update", json!({"kind": "task", "items": items}))
        .ok();
    assert_eq!([&report["schema"], &report["on_error"]], ["animus.mcp.batch.result.v1", "stop"]);
    assert_eq!(
        report["summary"],
        json!({"requested": 3, "executed": 2, "succeeded": 1, "failed": 1, "skipped": 1, "completed": false})
    );
    assert_eq!(each(&report["results"], "status"), ["success", "failed", "skipped"]);
    assert_eq!(
        [&report["results"][1]["target_id"], &report["results"][1]["error"]["code"]],
        ["task:TASK-404", "not_found"]
    );

    site.write("items.json", format!("\u{feff}{items:#}").replace('\n', "\r\n"));
    let report = &site
        .line(ALICE, "subject batch-update --file items.json --on-error continue")
        .err("not_found")["details"];
    assert_eq!(report["schema"], "animus.cli.batch.result.v1");
    assert_eq!(each(&report["results"], "status"), ["success", "failed", "success"]);
    assert_eq!(site.line(ALICE, "subject get TASK-001").ok()["result"]["title"], "last");

    site.call(ALICE, "subject.batch-create", json!({"items": []})).fails("invalid_input", "at least one");
    site.call(ALICE, "subject.batch-create", json!({"items": [{"title": "t", "kind": "bug"}]}))
        .fails("invalid_input", "batch's kind");
    site.call(ALICE, "subject.batch-create", json!({"items": [{"title": "t"}, {"titel": "t"}]}))
        .fails("invalid_input", "items[1]");
}

#[test]
fn an_idempotency_key_returns_the_first_result_under_a_fresh_decision() {
    let site = Site::new();
    let create = "subject create --title once --idempotency-key k";
    let first = site.line(ALICE, create).ok();
    assert_eq!(site.line(ALICE, create).ok(), first);
    assert_eq!(site.line(BOB, create).ok()["result"]["owner"]["user_id"], "bob");
    site.line(ALICE, "subject create --title other --idempotency-key k").err("conflict");

    let keyed = with(ALICE, &["--idempotency-key", "batch"]);
    let batch = |titles: &[&str]| {
        site.call(
            &keyed,
            "subject.batch-create",
            json!({"items": Vec::from_iter(titles.iter().map(|title| json!({"title": title})))}),
        )
    };
    assert_eq!(batch(&["a", "a"]).ok(), batch(&["a", "a"]).ok());
    batch(&["a", "a", "b"]).err("conflict");
    let delete = "subject delete TASK-003 --yes --idempotency-key d";
    assert_eq!(site.line(ALICE, delete).ok(), site.line(ALICE, delete).ok());
    assert_eq!(ids(&site, "subject list"), ["task:TASK-001", "task:TASK-002"]);

    site.line(ALICE, "subject update TASK-001 --labels secret").ok();
    site.policy(crate::site_policies::HIDE_SECRETS);
    assert_eq!(site.line(ALICE, create).ok()["result"], Value::Null);
    site.policy(r#"@id("no") forbid(principal, action == Action::"animus.subject.create", resource);"#);
    site.line(ALICE, create).denied_by("no");
}

#[test]
fn sixty_four_processes_create_at_once_on_a_new_project() {
    let site = Site::new();
    let mut ids: Vec<_> = std::thread::scope(|scope| {
        let creating: Vec<_> = (0..64).map(|_| scope.spawn(|| site.task(ALICE, "racing"))).collect();
        creating.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    ids.sort();
    assert_eq!(ids, (1..=64).map(|number| format!("task:TASK-{number:03}")).collect::<Vec<_>>());
    let records = site.line(OPERATOR, "audit list").ok();
    assert_eq!(each(&records["records"], "outcome"), ["ok"; 64]);
}
