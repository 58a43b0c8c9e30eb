use serde_json::{Value, json};

use crate::support::*;

pub const HIDE_SECRETS: &str = r#"@id("hide") forbid(principal, action == Action::"animus.subject.get", resource)
    when { resource.labels.contains("secret") };"#;

#[test]
fn a_hidden_subject_shows_nowhere_and_pages_stay_full() {
    let site = Site::new();
    let item = |number: usize| match number % 2 {
        1 => json!({"title": "classified", "labels": ["secret"], "priority": "p0"}),
        _ => json!({"title": "open"}),
    };
    site.call(ALICE, "subject.batch-create", json!({"items": (1..=9).map(item).collect::<Vec<_>>()})).ok();
    site.policy(HIDE_SECRETS);
    let client = Client::start(&site, ALICE);

    let page = |cursor: &Value| {
        client.call("subject.list", json!({"limit": 2, "cursor": cursor})).ok()["result"].take()
    };
    let (first, second) = (page(&Value::Null), page(&page(&Value::Null)["next_cursor"]));
    assert_eq!(each(&first["subjects"], "id"), ["task:TASK-002", "task:TASK-004"]);
    assert_eq!(each(&second["subjects"], "id"), ["task:TASK-006", "task:TASK-008"]);
    assert_eq!(
        [&first["total"], &second["total"], &second["next_cursor"]],
        [&json!(4), &json!(4), &Value::Null]
    );
    assert_eq!(client.call("subject.list", json!({"query": "classified"})).ok()["result"]["total"], 0);
    assert_eq!(client.call("subject.next", json!({})).ok()["result"]["id"], "task:TASK-002");

    let unknown = client
        .call("subject.get", json!({"id": "TASK-099"}))
        .err("not_found")
        .to_string()
        .replace("099", "001");
    for (tool, arguments) in [
        ("subject.get", json!({"id": "TASK-001"})),
        ("subject.update", json!({"id": "TASK-001", "labels": []})),
        ("subject.status", json!({"id": "TASK-001", "status": "done"})),
        ("subject.delete", json!({"id": "TASK-001"})),
    ] {
        assert_eq!(client.call(tool, arguments).err("not_found").to_string(), unknown);
    }
    let batch =
        client.call("subject.batch-update", json!({"items": [{"id": "TASK-001", "labels": []}]})).ok();
    assert_eq!(batch["results"][0]["error"].to_string(), unknown);

    assert_eq!(
        client.call("subject.update", json!({"id": "TASK-002", "labels": ["secret"]})).ok()["result"],
        Value::Null
    );
    assert!(
        !client.call("subject.batch-create", json!({"items": [item(1)]})).ok().to_string().contains("TASK")
    );
    let hidden_get = site.audit("subject.get").pop().unwrap();
    assert_eq!(
        [&hidden_get["decision"], &hidden_get["policies"], &hidden_get["outcome"]],
        [&json!("deny"), &json!(["hide"]), &json!("not_found")]
    );
}

#[test]
fn a_policy_can_hide_one_record_by_its_id() {
    let site = Site::new();
    site.call(ALICE, "subject.batch-create", json!({"items": vec![json!({"title": "alike"}); 3]})).ok();
    for condition in [
        r#"resource == Subject::"acme/alice/task:TASK-002""#,
        r#"context.input.id like "*2""#,
        r#"context["input"]["id"] like "*2""#,
    ] {
        site.policy(&format!(
            r#"forbid(principal, action == Action::"animus.subject.get", resource) when {{ {condition} }};"#
        ));
        assert_eq!(
            each(&site.line(ALICE, "subject list").ok()["result"]["subjects"], "id"),
            ["task:TASK-001", "task:TASK-003"]
        );
    }
}

#[test]
fn forbidding_create_stops_batch_create_too() {
    let site = Site::new();
    site.policy(r#"@id("frozen") @reason("No new work.") forbid(principal, action == Action::"animus.subject.create", resource);"#);
    let error = site.line(ALICE, "subject create --title t").denied_by("frozen");
    assert_eq!(error["message"], "animus.subject.create is denied by `frozen`: No new work.");
    site.call(ALICE, "subject.batch-create", json!({"items": [{"title": "t"}]})).fails("forbidden", "frozen");
    assert_eq!(site.line(ALICE, "subject list").ok()["result"]["total"], 0);
}

#[test]
fn every_way_to_set_a_status_is_decided_as_subject_status_on_normalized_input() {
    let site = Site::new();
    site.task(ALICE, "t");
    site.policy(
        r#"@id("no-start") forbid(principal, action == Action::"animus.subject.status", resource)
        when { context.input.status == SubjectStatus::"in-progress" && context.input.id like "task:*" && context.input.kind == "task" };"#,
    );
    for command in ["status TASK-001", "update TASK-001", "create --title t", "create --title t --kind TASK"]
    {
        site.line(ALICE, &format!("subject {command} --status In_Progress")).denied_by("no-start");
    }
    site.call(ALICE, "subject.batch-update", json!({"items": [{"id": "TASK-001", "status": "IN-PROGRESS"}]}))
        .fails("forbidden", "no-start");
    site.line(ALICE, "subject update TASK-001 --status blocked").ok();
}

#[test]
fn a_forbid_that_overflows_denies() {
    let site = Site::new();
    site.policy(r#"@id("sum") forbid(principal is Account, action, resource) when { 9223372036854775807 + context.via.hops < 0 };"#);
    site.line(ALICE, "subject list").ok();
    site.line(ALICE, "subject list --hop a").denied_by("sum");
    assert!(site.audit("subject.list")[1]["cause"].as_str().unwrap().contains("overflow"));
}

#[test]
fn a_broken_policy_file_stops_everything_and_gives_its_name_and_line() {
    let site = Site::new();
    let on_create = |condition: &str| {
        format!(
            "forbid(principal, action == Action::\"animus.subject.create\", resource) when {{ {condition} }};"
        )
    };
    for (third_line, cause) in [
        ("forbid(principal, action resource);".to_owned(), "unexpected token"),
        (
            r#"forbid(principal, action == Action::"animus.subject.craete", resource);"#.to_owned(),
            "animus.subject.create",
        ),
        (on_create(r#"resource.status == SubjectStatus::"don""#), "don"),
        (on_create("context.input.data.x == 1"), "free-form"),
        (on_create("context.input has data"), "free-form"),
        (on_create("context.input has titel"), "not an argument"),
        (format!(r#"@id("owner-only") {PERMIT_ALL}"#), "already used"),
        ("forbid(principal == ?principal, action, resource);".to_owned(), "templates"),
    ] {
        site.write(
            ".animus/policies/team/Rules.CEDAR",
            format!("// A comment; with a semicolon.\r\n\r\n{third_line}\r\n"),
        );
        site.line(OPERATOR, "subject list").fails("unavailable", ".animus/policies/team/Rules.CEDAR:3: ");
        assert!(!site.line(ALICE, "subject list").err("unavailable").to_string().contains("Rules"));
        site.line(OPERATOR, "subject list").fails("unavailable", cause);
    }
    site.line(OPERATOR, "init").ok();
    site.line(ALICE, "init").denied_by("operator-only");
    site.write(".animus/policies/team/Rules.CEDAR", "");
    assert_eq!(site.audit("subject.list")[0]["outcome"], "unavailable");
}

#[test]
fn a_policy_nested_twenty_thousand_deep_is_refused_without_a_crash() {
    let site = Site::new();
    let deep = |open: &str, middle: &str, close: &str| {
        format!("{}{middle}{}", open.repeat(20_000), close.repeat(20_000))
    };
    for condition in [
        deep("(", "true", ")"),
        deep("[", "1", "]"),
        deep("{a:", "1", "}"),
        deep("true && ", "true", ""),
        deep("1 + ", "1 > 0", ""),
        deep("if true then true else ", "true", ""),
        deep("", "context", ".a"),
        deep("", "context has a", ".a"),
        deep("(", "true", ""),
        deep("true} when {", "true", ""),
    ] {
        site.policy(&format!("forbid(principal, action, resource) when {{ {condition} }};"));
        site.line(OPERATOR, "subject list").fails("unavailable", "site.cedar:1");
    }
}

#[test]
fn a_policy_file_reads_the_same_however_it_was_saved() {
    let site = Site::new();
    let text = "\u{feff}// Grüße\r\n\r\n  forbid(principal in Tenant::\"acme\", action in Action::\"write\", resource);\r\n";
    for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        site.write(".animus/policies/site.cedar", bytes);
        // The second call is served from the policy index.
        for _ in 0..2 {
            site.line(ALICE, "subject create --title t").denied_by(".animus/policies/site.cedar:3");
        }
        site.line(ALICE_ELSEWHERE, "subject create --title t").ok();
    }
    site.write(".animus/policies/site.cedar", b"\n// Gr\xfc\xdfe\n");
    site.line(OPERATOR, "subject list").fails("unavailable", "site.cedar:2: not valid UTF-8");
}

#[test]
fn a_broken_gate_config_gives_its_line() {
    let site = Site::new();
    site.write(".animus/gate.yaml", "# Settings\naudit:\n  redcat: [body]\n");
    site.line(OPERATOR, "subject list").fails("unavailable", ".animus/gate.yaml:3: ");
    for harmless in ["", "# Nothing yet.\n", "\u{feff}audit:\r\n"] {
        site.write(".animus/gate.yaml", harmless).line(ALICE, "subject list").ok();
    }
}

#[test]
fn init_writes_starters_whose_examples_work_and_overwrites_nothing() {
    let site = Site::new();
    let created = site.line(OPERATOR, "init").ok()["created"].take();
    site.line(ALICE, "subject create --title t --labels secret").ok();
    let starter = site.read(".animus/policies/site.cedar");
    site.policy(&starter[starter.find("// @id").unwrap()..].replace("// ", ""));
    assert_eq!(site.line(OPERATOR, "init").ok(), json!({"created": [], "kept": created}));
    site.line(ALICE, "subject get TASK-001 --hop writer").err("not_found");
}

#[test]
fn a_policy_may_read_the_folders_of_a_diff_without_asking_whether_they_are_there() {
    let site = Site::new();
    site.policy(
        r#"forbid (principal, action == Action::"animus.policy.diff", resource)
        when { context.input.old == context.input.new };"#,
    );
    site.line(ALICE, "subject list").ok();
}
