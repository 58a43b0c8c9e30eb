//! The review commands follow the further actions that a call decides.

use serde_json::{Value, json};

use super::{NO_DONE, find, report};
use crate::support::*;

const ASK_TO_CLOSE: &str = r#"@id("agents-ask-to-close")
forbid (principal, action == Action::"animus.subject.status", resource)
when { context.via.model && context.input.status == SubjectStatus::"done" }
unless { context has approval };"#;

const NO_RUNS: &str = r#"@id("no-runs") forbid (principal, action == Action::"animus.workflow.run", resource) when { context.via.model };"#;

const HIDE: &str = r#"@id("hide") forbid (principal, action == Action::"animus.subject.get", resource)
when { context.via.model && resource.labels.contains("secret") };"#;

const NO_UPDATES: &str = r#"@id("no-updates") forbid (principal, action == Action::"animus.subject.update", resource) when { context.via.model };"#;

fn agent() -> Vec<&'static str> {
    with(ALICE, &["--hop", "writer"])
}

fn test(site: &Site, case: Value) -> Outcome {
    let mut suite = json!({
        "actors": {"agent": {"user_id": "alice", "tenant_id": "acme", "hops": ["writer"]}},
        "records": {
            "task": {"type": "subject", "owner": "agent"},
            "secret": {"type": "subject", "owner": "agent", "id": "TASK-002", "labels": ["secret"]},
            "run": {"type": "workflow", "owner": "agent", "subject": "secret"},
        },
        "cases": [case],
    });
    suite["cases"][0]["name"] = json!("it");
    site.write(".animus/policies/site.yaml", suite.to_string()).line(OPERATOR, "policy test")
}

fn cell(site: &Site, action: &str, caller: &str) -> Value {
    let rows = site.line(OPERATOR, "policy matrix").ok()["rows"].take();
    find(&find(&rows, "action", action)["cells"], "caller", caller).clone()
}

fn flips(site: &Site, policies: &str) -> (Vec<String>, Value) {
    let replay = site.write("next/a.cedar", policies).line(OPERATOR, "policy replay --policies next").ok();
    (each(&replay["flips"], "now"), replay["undecidable"].clone())
}

#[test]
fn a_test_that_expects_an_update_to_close_a_task_unasked_fails_and_names_the_further_action() {
    let site = Site::new();
    site.task(ALICE, "t");
    site.policy(ASK_TO_CLOSE);
    let held = site.line(&agent(), "subject update TASK-001 --status done").denied_by("agents-ask-to-close");
    assert!(held["details"]["interaction_id"].is_string());

    let case = |answer| json!({"tools": ["animus.subject.update"], "record": "task", "args": {"status": "done"}, "expect": {"agent": answer}});
    test(&site, case("needs-approval by agents-ask-to-close")).ok();
    let failure = report(test(&site, case("allow")), "conflict")["failures"][0].take();
    assert_eq!([&failure["got"], &failure["further"]], ["needs-approval", "animus.subject.status"]);
    let shown = site.command(OPERATOR, &["policy", "test"]).output().unwrap().stdout;
    assert!(String::from_utf8(shown).unwrap().contains("in the further action animus.subject.status"));
}

#[test]
fn a_test_finds_the_records_that_a_call_reaches_and_parses_as_the_call_does() {
    let site = Site::with_workflows();
    site.policy(&format!(
        r#"{HIDE} {NO_DONE} @id("default") forbid (principal, action == Action::"animus.workflow.run", resource)
        when {{ context.input has workflow_ref && context.input.workflow_ref == "standard" }};"#
    ));
    for (tool, record, arguments, answer) in [
        ("workflow.cancel", Some("run"), json!({}), "not-found by hide"),
        ("workflow.run", None, json!({"task_id": "TASK-002"}), "not-found by hide"),
        ("workflow.run", None, json!({"task_id": "TASK-001", "workflow_ref": "gate"}), "allow"),
        ("workflow.run-multiple", None, json!({"runs": [{"title": "t"}]}), "deny by default"),
        (
            "subject.batch-update",
            None,
            json!({"items": [{"id": "TASK-002", "title": "t"}]}),
            "not-found by hide",
        ),
        (
            "subject.batch-create",
            None,
            json!({"items": [{"title": "t", "status": "DONE"}]}),
            "deny by no-done",
        ),
    ] {
        let tools = [format!("animus.{tool}")];
        test(
            &site,
            json!({"tools": tools, "record": record, "args": arguments, "expect": {"agent": answer}}),
        )
        .ok();
    }
}

#[test]
fn a_test_and_explain_can_state_the_model_and_the_client() {
    let site = Site::new();
    site.policy(
        r#"@id("models") forbid (principal, action == Action::"animus.subject.list", resource)
        when { context.via.model } unless { context.via has client && context.via.client == "ours" };"#,
    );
    let run = |mut actor: Value, answer: &str| {
        actor["user_id"] = json!("alice");
        let suite = json!({"actors": {"a": actor}, "cases": [{"name": "it", "tools": ["animus.subject.list"], "expect": {"a": answer}}]});
        site.write(".animus/policies/site.yaml", suite.to_string()).line(OPERATOR, "policy test")
    };
    for (actor, flags, answer) in [
        (json!({"model": false}), "--model=false", "allow"),
        (json!({"model": true}), "--model", "deny"),
        (json!({"client": "ours"}), "--client ours", "allow"),
        (json!({"client": "theirs"}), "--client theirs", "deny"),
    ] {
        run(actor, answer).ok();
        site.line(
            OPERATOR,
            &format!("policy explain animus.subject.list --as acme/alice {flags} --expect {answer}"),
        )
        .ok();
    }
    run(json!({"model": false, "hops": ["a"]}), "deny").fails("invalid_input", "`model` cannot be false");
    run(json!({"client": "ours", "surface": "cli"}), "deny").fails("invalid_input", "has a `client`");
}

#[test]
fn explain_gives_a_batch_the_answer_of_its_failed_item() {
    let site = Site::new();
    site.policy(NO_DONE);
    let items = json!({"items": [{"title": "t"}, {"title": "u", "status": "done"}]});
    let asked =
        json!({"tool": "animus.subject.batch-create", "args": items, "as": "acme/alice", "hop": ["a"]});
    let explained = site.call(OPERATOR, "policy.explain", asked).ok();
    assert_eq!([&explained["answer"], &explained["further"]["action"]], ["deny", "animus.subject.status"]);
    assert_eq!(each(&explained["further"]["policies"], "id"), ["no-done"]);
}

#[test]
fn the_matrix_denies_execute_to_those_who_may_not_run() {
    let site = Site::with_workflows();
    site.policy(NO_RUNS).line(&agent(), "workflow execute --title t").denied_by("no-runs");
    let cell = cell(&site, "animus.workflow.execute", "agent");
    assert_eq!(
        json!([cell["answer"], cell["further"], cell["depends_on"]]),
        json!(["deny", "animus.workflow.run", []])
    );
}

#[test]
fn the_matrix_says_each_columns_surface_and_stars_what_an_agent_can_do_on_another() {
    let site = Site::new();
    site.task(ALICE, "t");
    assert_eq!(site.line(&agent(), "subject delete TASK-001 --yes").ok()["deleted"], true);
    let cell = cell(&site, "animus.subject.delete", "agent");
    assert_eq!(
        json!([cell["answer"], cell["surface"], cell["depends_on"]]),
        json!(["deny", "mcp", ["portal-only"]])
    );
    let table = site.text(OPERATOR, &["policy", "matrix"]);
    assert!(
        ["OWNER (CLI)", "AGENT (MCP)", "portal-only: "].iter().all(|text| table.contains(text)),
        "{table}"
    );
}

#[test]
fn the_matrix_stars_an_answer_that_turns_on_a_name_a_chain_an_id_or_an_absent_attribute() {
    let site = Site::new();
    let policies = [
        ("list", r#"context.via has agent && !["writer", "triage"].contains(context.via.agent)"#),
        ("next", "context.via.hops > 2"),
        ("delete", r#"resource == Subject::"acme/alice/task:TASK-002""#),
        ("create", "!(resource has priority)"),
    ];
    let forbid = |(verb, condition): &(&str, &str)| {
        format!(
            r#"@id("{verb}") forbid (principal, action == Action::"animus.subject.{verb}", resource) when {{ {condition} }};"#
        )
    };
    site.policy(&policies.iter().map(forbid).collect::<String>());
    let rows = site.line(OPERATOR, "policy matrix").ok()["rows"].take();
    let open = |verb: &str, caller| {
        find(&find(&rows, "action", &format!("animus.subject.{verb}"))["cells"], "caller", caller)["depends_on"].clone()
    };
    for (verb, caller) in [("list", "agent"), ("next", "agent"), ("delete", "owner"), ("create", "owner")] {
        assert_eq!(open(verb, caller), json!([verb]));
    }
    assert_eq!([open("list", "owner"), open("next", "owner")], [json!([]), json!([])]);
}

#[test]
fn replay_goes_on_to_the_further_action_that_a_lifted_forbid_uncovers() {
    let site = Site::new();
    site.task(ALICE, "t");
    site.policy(&format!("{NO_UPDATES} {NO_DONE}"));
    site.line(&agent(), "subject update TASK-001 --status done").denied_by("no-updates");
    assert_eq!(flips(&site, NO_DONE), (vec![], json!(0)));
    assert_eq!(flips(&site, ASK_TO_CLOSE), (vec!["held".to_owned()], json!(0)));
    assert_eq!(flips(&site, ""), (vec!["allow".to_owned()], json!(0)));
}

#[test]
fn replay_cannot_tell_what_a_call_on_a_hidden_record_would_have_asked() {
    let site = Site::new();
    site.line(ALICE, "subject create --title t --labels secret").ok();
    site.policy(HIDE).line(&agent(), "subject status TASK-001 --status done").err("not_found");
    assert_eq!(flips(&site, NO_DONE), (vec![], json!(1)));
    assert_eq!(flips(&site, ""), (vec!["allow".to_owned()], json!(0)));
}

#[test]
fn replay_sees_that_a_hidden_subject_hides_its_workflow() {
    let site = Site::with_workflows();
    site.line(ALICE, "subject create --title t --labels secret").ok();
    let id = site.line(ALICE, "workflow execute --subject-id TASK-001 --workflow-ref gate").ok()["id"].take();
    site.call(&agent(), "workflow.get", json!({"id": id})).ok();
    assert_eq!(flips(&site, HIDE), (vec!["deny".to_owned()], json!(0)));
    site.line(ALICE, "subject update TASK-001 --labels public").ok();
    assert_eq!(flips(&site, HIDE), (vec![], json!(1)));
}

#[test]
fn phase_approve_requires_the_phase_under_its_name_or_its_alias() {
    let site = Site::with_workflows();
    let help = site.text(OPERATOR, &["workflow", "phase", "approve", "--help"]);
    let after = help.split("--phase-id").nth(1).unwrap();
    assert!(after.split(" --").next().unwrap().contains("(required)"), "{help}");

    let client = Client::start(&site, ALICE);
    let tool = client.tools().into_iter().find(|tool| tool.name == "animus.workflow.phase.approve").unwrap();
    let id = site.line(ALICE, "workflow execute --title t --workflow-ref gate").ok()["id"].take();
    let check = |arguments| {
        jsonschema::validate(&json!(*tool.input_schema), &arguments).map_err(|error| error.to_string())
    };
    assert!(check(json!({"workflow_id": id})).unwrap_err().contains("phase_id"));
    check(json!({"workflow_id": id, "phase_id": "review"})).unwrap();
    check(json!({"workflow_id": id, "phase": "review"})).unwrap();
    client.call("workflow.phase.approve", json!({"workflow_id": id, "phase": "review"})).ok();
    site.until(id.as_str().unwrap(), "completed");
}

#[test]
#[ignore = "needs cvc5"]
fn prove_judges_a_whole_call() {
    let site = Site::new();
    let of = |tool: &str| format!(r#"(principal is Account, action == Action::"animus.{tool}", resource)"#);
    let own = "resource has owner && resource.owner == principal";
    site.write(
        ".animus/invariants/ours.cedar",
        format!(
            r#"@id("execute") permit {} when {{ {own} }};
            @id("see") permit {} when {{ {own} }};
            @id("people") permit {} when {{ {own} && !context.via.model }};
            @id("update") forbid {} when {{ context.via has agent && context.input has status && context.input.status == SubjectStatus::"done" }};
            @id("client") forbid {} when {{ context.via has client && context.via.surface != Surface::"api" }};"#,
            of("workflow.execute"),
            of("workflow.get"),
            of("subject.batch-update"),
            of("subject.update"),
            of("workflow.run-multiple"),
        ),
    );
    let prove = |policies: &str| report(site.policy(policies).line(OPERATOR, "policy prove"), "conflict");
    let statuses = |proofs: &Value| {
        ["execute", "see", "people", "update", "client"]
            .map(|id| find(&proofs["invariants"], "id", id)["status"].clone())
    };
    let without = prove("");
    assert_eq!(statuses(&without), ["proved", "proved", "proved", "violated", "violated"]);
    assert!(without["outside"].to_string().contains("decided as whoever started it"));

    let proofs = prove(&format!(
        r#"{NO_RUNS} {NO_DONE} {HIDE} forbid (principal, action == Action::"animus.audit.list", resource) when {{ context.via.unattended }};"#
    ));
    assert_eq!(statuses(&proofs), ["violated", "violated", "proved", "proved", "proved"]);
    let denied = &find(&proofs["invariants"], "id", "see")["counterexample"];
    assert_eq!(denied["further"]["action"], r#"Action::"animus.subject.get""#);
    assert_eq!(each(&denied["verdict"]["policies"], "id"), ["hide"]);
}

#[test]
#[ignore = "needs cvc5"]
fn a_cancel_keeps_the_proved_invariant_that_no_agent_cancels_a_subject() {
    let site = Site::with_workflows();
    let rule = r#"@id("no-cancel") forbid (principal, action == Action::"animus.subject.status", resource)
        when { context.via.model && context.input.status == SubjectStatus::"cancelled" };"#;
    site.policy(rule).write(".animus/invariants/ours.cedar", rule).line(OPERATOR, "policy prove").ok();
    site.task(ALICE, "t");
    let id = site.line(ALICE, "workflow execute --subject-id TASK-001 --workflow-ref gate").ok()["id"].take();
    site.call(&agent(), "workflow.cancel", json!({"id": id, "confirm": id})).ok();
    assert_eq!(site.line(ALICE, "subject get TASK-001").ok()["result"]["status"], "in-progress");
}

#[test]
#[ignore = "needs cvc5"]
fn diff_judges_a_whole_call() {
    let site = Site::new();
    let changed = |old: &str, new: &str| {
        let diff = site
            .write("old/a.cedar", old)
            .write("new/a.cedar", new)
            .line(OPERATOR, "policy diff old new")
            .ok();
        let changed = diff["actions"].as_array().unwrap().iter().filter(|action| action["change"] != "same");
        each(&changed.cloned().collect(), "action")
    };
    let runs = ["workflow.run", "workflow.run-multiple", "workflow.execute", "agent.run"];
    assert_eq!(changed(NO_RUNS, ""), runs.map(|tool| format!("animus.{tool}")));

    let update_to_done = NO_DONE
        .replace("no-done", "again")
        .replace("subject.status", "subject.update")
        .replace("&& context.input.status", "&& context.input has status && context.input.status");
    assert_eq!(changed(&format!("{NO_DONE} {update_to_done}"), NO_DONE), [] as [&str; 0]);

    // The guardrails already keep a responder from the subject, but not from a question about it.
    let from_others = HIDE.replace(
        "context.via.model",
        "principal is Account && resource has owner && resource.owner != principal",
    );
    assert_eq!(changed(&from_others, ""), ["animus.interactions.show"]);
}
