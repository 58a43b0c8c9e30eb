use serde_json::{Value, json};

use crate::interactions::pending;
use crate::support::*;

const ASK_FIRST: &str = r#"@id("ask-first") forbid(principal, action == Action::"animus.subject.create", resource)
    when { context.via.model } unless { context has approval };"#;

fn site() -> Site {
    let site = Site::with_workflows();
    site.policy(ASK_FIRST);
    site
}

fn create(site: &Site, flags: &str) -> Outcome {
    site.line(ALICE, &format!("subject create {flags}"))
}

#[track_caller]
fn held(outcome: Outcome) -> String {
    outcome.err("forbidden")["details"]["interaction_id"].as_str().unwrap().to_owned()
}

fn total(site: &Site) -> Value {
    site.line(ALICE, "subject list").ok()["result"]["total"].take()
}

/// Moves a stored time into the past, in place of waiting for it.
fn backdate(site: &Site, table: &str, field: &str) {
    site.sql(&format!("UPDATE {table} SET record = json_set(record, '$.{field}', '2020-01-01T00:00:00Z')"));
}

#[test]
fn a_held_call_runs_once_after_approval_and_only_as_it_was_asked() {
    let site = site();
    let id = held(create(&site, "--title t --hop writer"));
    assert_eq!(held(create(&site, "--title t --hop writer --kind TASK")), id);
    let hold = site.line(ALICE, &format!("interactions show {id}")).ok();
    assert_eq!(
        [&hold["kind"], &hold["tool"], &hold["arguments"]["title"], &hold["chain"][0]],
        ["held_call", "animus.subject.create", "t", "writer"]
    );

    let allow = json!({"id": id, "decision": "allow"});
    site.call(&with(ALICE, &["--hop", "writer"]), "interactions.answer", allow.clone())
        .denied_by("no-self-approval");
    Client::start(&site, ALICE).call("interactions.answer", allow.clone()).denied_by("person-approves");
    site.call(ALICE, "interactions.answer", allow).ok();

    for other in [
        "--title u --hop writer",
        "--title t --hop reviewer",
        "--title t --hop writer --grant-scope schedule:nightly",
    ] {
        assert_ne!(held(create(&site, other)), id);
    }
    assert_ne!(held(site.line(BOB, "subject create --title t --hop writer")), id);
    let retry = || create(&site, "--title t --hop writer").0.is_ok();
    let ran =
        std::thread::scope(|scope| [(); 8].map(|()| scope.spawn(retry)).map(|racer| racer.join().unwrap()));
    assert_eq!((ran.iter().filter(|ran| **ran).count(), total(&site)), (1, json!(1)));

    let records = site.audit("subject.create");
    let used = records.iter().find(|record| record["decision"] == "allow").unwrap();
    assert_eq!(
        [
            &used["approver"]["by"]["user_id"],
            &used["approval_id"],
            &records[0]["decision"],
            &records[0]["policies"][0]
        ],
        ["alice", &id, "held", "ask-first"]
    );
}

#[test]
fn an_answer_stands_for_ten_minutes() {
    let site = site();
    let id = held(create(&site, "--title t --hop writer"));
    site.line(ALICE, &format!("interactions answer {id} --deny --message never")).ok();
    create(&site, "--title t --hop writer").fails("forbidden", "A person refused it. never");
    backdate(&site, "interactions", "answered_at");
    let id = held(create(&site, "--title t --hop writer"));
    site.line(ALICE, &format!("interactions answer {id} --allow")).ok();
    backdate(&site, "interactions", "answered_at");
    assert_ne!(held(create(&site, "--title t --hop writer")), id);
}

#[test]
fn a_batch_is_held_whole() {
    let site = site();
    site.policy(&ASK_FIRST.replace("context.via.model", r#"context.input.title == "risky""#));
    let batch = || {
        site.call(
            ALICE,
            "subject.batch-create",
            json!({"on_error": "continue", "items": [{"title": "safe"}, {"title": "risky"}]}),
        )
    };
    let id = held(batch());
    assert_eq!(total(&site), 0);
    site.line(ALICE, &format!("interactions answer {id} --allow")).ok();
    batch().ok();
    assert_eq!(total(&site), 2);
}

#[test]
fn an_approval_never_overrides_a_forbid_that_does_not_mention_it() {
    let site = site();
    site.line(
        ALICE,
        &format!("interactions answer {} --allow --remember", held(create(&site, "--title t --hop writer"))),
    )
    .ok();
    site.policy(&format!(
        r#"{ASK_FIRST} @id("never") forbid(principal, action == Action::"animus.subject.create", resource);"#
    ));
    assert!(
        create(&site, "--title t --hop writer").denied_by("never")["details"].get("interaction_id").is_none()
    );
}

#[test]
fn a_remembered_approval_covers_its_own_scope_until_it_is_revoked() {
    let site = site();
    let id = held(create(&site, "--title t --hop writer --responder alice --responder bob"));
    site.line(BOB, &format!("interactions answer {id} --allow --remember")).denied_by("owner-only");
    site.line(OPERATOR, &format!("interactions answer {id} --allow --remember")).denied_by("own-grants-only");
    Client::start(&site, &with(ALICE, &["--management"]))
        .call("interactions.answer", json!({"id": id, "decision": "allow", "remember": true}))
        .ok();
    let grant = site.line(ALICE, "grant list").ok()["grants"][0].take();

    for _ in 0..2 {
        create(&site, "--title anything --hop writer").ok();
    }
    let used = site.audit("subject.create").pop().unwrap();
    assert_eq!([&used["approval_id"], &used["approver"]["standing"]], [&grant["id"], &json!(true)]);
    for uncovered in [
        "--hop reviewer",
        "--hop writer --hop reviewer",
        "--hop writer --grant-scope schedule:nightly",
        "--hop writer --origin schedule",
    ] {
        held(create(&site, &format!("--title t {uncovered}")));
    }
    held(site.line(ALICE_ELSEWHERE, "subject create --title t --hop writer"));
    site.call(ALICE, "grant.revoke", json!({"id": grant["id"]})).ok();
    held(create(&site, "--title anything --hop writer"));
}

#[test]
fn a_standing_approval_is_bound_by_its_arguments_origin_and_expiry() {
    let site = site();
    let give = |flags: &str| {
        site.line(
            ALICE,
            &format!("grant create --tool animus.subject.create --scope schedule:nightly {flags}"),
        )
    };
    let nightly =
        |title: &str| create(&site, &format!("--title {title} --hop writer --grant-scope schedule:nightly"));
    give("--expires 91d").fails("invalid_input", "90 days");
    give(r#"--expires 1d --arguments {"titel":"t"}"#).fails("invalid_input", "titel");
    give("--expires 1d --hop writer").denied_by("no-self-approval");
    give("--expires 90d").ok();
    held(nightly("report"));
    give(r#"--expires 1d --unattended --arguments {"title":"report"}"#).ok();
    nightly("report").ok();
    held(nightly("other"));
    backdate(&site, "grants", "expires_at");
    held(nightly("report"));
    assert_eq!(
        [
            site.line(ALICE, "grant list").ok()["count"].take(),
            site.line(ALICE, "grant list --all").ok()["count"].take()
        ],
        [0, 2]
    );
}

#[test]
fn a_held_call_suspends_its_workflow_and_the_resumed_phase_uses_the_approval() {
    let site = site();
    site.agent(&[r#"subject.create {"title": "t"}"#], &[]);
    let workflow = site.start(ALICE, "agent");
    site.until(&workflow, "paused");
    site.line(OPERATOR, &format!("interactions answer {} --allow", pending(&site, ALICE))).ok();
    site.until(&workflow, "completed");
    assert_eq!(total(&site), 1);
}

#[test]
fn a_gate_can_be_held_for_someone_other_than_its_owner() {
    let site = Site::with_workflows();
    site.policy(
        r#"@id("four-eyes") forbid(principal is Account, action == Action::"animus.workflow.phase.approve", resource)
        unless { context has approval && context.approval.by != principal };"#,
    );
    let workflow = site.start(ALICE, "gate");
    site.until(&workflow, "paused");
    let approve = |flags: &str| {
        site.line(ALICE, &format!("workflow phase approve --id {workflow} --phase review {flags}"))
    };
    assert!(approve("").denied_by("four-eyes")["details"].get("interaction_id").is_none());
    let id = held(approve("--responder alice --responder bob"));
    site.line(ALICE, &format!("interactions answer {id} --allow")).denied_by("responders-only");
    site.line(BOB, &format!("interactions answer {id} --allow")).ok();
    approve("--responder alice --responder bob").ok();
    site.until(&workflow, "completed");
}

#[test]
fn a_call_is_held_wherever_a_model_may_be_driving_and_nowhere_else() {
    let site = site();
    let arguments = || json!({"title": "t"});
    for model in [["--hop", "writer"], ["--agent-account", "bot"]] {
        held(site.call(&with(ALICE, &model), "subject.create", arguments()));
    }
    held(site.call(&["--hop", "writer"], "subject.create", arguments()));
    for client in [ALICE, OPERATOR, &with(ALICE, &["--agent-id", "writer"])] {
        held(Client::start(&site, client).call("subject.create", arguments()));
    }

    for person in [ALICE, OPERATOR, &with(ALICE, &["--grant-scope", "schedule:nightly"])] {
        site.call(person, "subject.create", arguments()).ok();
    }
    for person in [ALICE, OPERATOR] {
        Client::start(&site, &with(person, &["--management"])).call("subject.create", arguments()).ok();
    }
}

#[test]
fn the_approver_is_shown_invisible_characters_escaped_and_json_keeps_their_value() {
    let site = site();
    let hidden = ['\u{202e}', '\u{2066}', '\u{200b}', '\u{e0041}', '\u{1b}', '\u{9b}', '\u{7f}', '\r'];
    let title = format!("Größe ❤\u{fe0f} {}.", String::from_iter(hidden));
    let id = held(site.call(&with(ALICE, &["--hop", "writer"]), "subject.create", json!({"title": title})));
    site.task(ALICE, &title);
    let commands = [
        format!("interactions show {id}"),
        format!("interactions show {id} --json"),
        "interactions list".to_owned(),
        format!("interactions answer {id} --deny"),
        "subject get TASK-001".to_owned(),
        "subject list".to_owned(),
    ];
    for command in commands {
        let shown = site.text(ALICE, &command.split(' ').collect::<Vec<_>>());
        let escape = if command.ends_with("--json") { r"\u202e" } else { r"\u{202e}" };
        assert!(!shown.contains(hidden) && shown.contains(&format!("Größe ❤\u{fe0f} {escape}")), "{shown}");
    }
    assert_eq!(site.line(ALICE, &format!("interactions show {id}")).ok()["arguments"]["title"], title);

    for format in [&[][..], &["--json"]] {
        let failed =
            site.command(&with(ALICE, format), &["interactions", "show", "a\u{202e}b"]).output().unwrap();
        let shown = String::from_utf8(failed.stderr).unwrap();
        assert!(shown.contains("202e") && !shown.contains(hidden), "{shown}");
    }
}

#[test]
fn a_line_of_an_argument_cannot_pass_for_a_field() {
    let site = Site::new();
    site.call(ALICE, "subject.create", json!({"title": "t", "body": "text\nstatus: done"})).ok();
    let shown = site.text(ALICE, &["subject", "get", "TASK-001"]);
    let statuses: Vec<_> =
        shown.lines().filter_map(|line| line.strip_prefix("status:")).map(str::trim).collect();
    assert_eq!(statuses, ["ready"], "{shown}");
}
