use serde_json::{Value, json};

use crate::support::*;

fn status_of_task(site: &Site, who: Who) -> Value {
    site.line(who, "subject get TASK-001").ok()["result"]["status"].take()
}

fn decisions(site: &Site, id: &str) -> Vec<String> {
    each(&site.line(OPERATOR, &format!("workflow decisions {id}")).ok(), "decision")
}

#[test]
fn the_portals_command_lines_run_as_written() {
    let site = Site::with_workflows();
    site.task(ALICE, "Ship it");
    let started = site.line(ALICE, "workflow execute --task-id TASK-001").ok();
    let (id, run) = (started["id"].as_str().unwrap(), started["phases"][0]["run_id"].as_str().unwrap());
    let line = |line: &str| site.line(ALICE, &line.replace("$W", id).replace("$X", run)).ok();

    let mut workflow = line("workflow get --id $W");
    assert_eq!(workflow, started);
    let filters = "--status paused --workflow-ref standard --subject-id TASK-001 --phase-id review --search SHIP --sort started-at";
    assert_eq!(line(&format!("workflow list {filters} --limit 5 --offset 0")), json!([workflow]));
    assert_eq!(each(&workflow["phases"].take(), "status"), ["completed", "waiting", "pending"]);
    assert!(workflow["started_at"].take().is_string());
    let expected = json!({
        "id": id, "workflow_ref": "standard", "subject_id": "task:TASK-001", "title": "Ship it", "status": "paused",
        "pause_reason": "waiting for approval of a manual phase", "pause_requested": false, "current_phase": "review",
        "current_phase_index": 1, "phases": null, "started_at": null, "completed_at": null, "failure_reason": null,
        "actor": {"user_id": "alice", "tenant_id": "acme"}, "workspace_id": "acme", "initiated_by": "alice", "visibility": "private", "audience": ["alice"],
    });
    assert_eq!(workflow, expected);

    assert_eq!(
        each(&line("output read --run-id $X"), "text"),
        ["phase check started", "checked\n", "completed"]
    );
    assert_eq!(line("output read --workflow-id $W --phase check"), line("output read --run-id $X"));
    assert_eq!(each(&line("output read --workflow-id $W"), "text"), ["Look it over."]);
    let outputs = line("output phase-outputs --workflow-id $W --phase-id check");
    assert_eq!(
        [&outputs["workflow_id"], &outputs["phase_id"], &outputs["outputs"][0]["output"]],
        [id, "check", "checked\n"]
    );
    assert_eq!(each(&line("workflow checkpoints list --id $W"), "run_id")[0], run);

    let asked =
        line("agent ask --question Colour? --option red --option blue --wait suspend --agent-id writer");
    let asked = asked["interaction_id"].as_str().unwrap();
    assert_eq!(
        line("agent interactions list --all --agent writer"),
        json!({"interactions": [line(&format!("agent interactions show {asked}"))], "count": 1})
    );
    assert_eq!(
        line(&format!("agent interactions answer {asked} --select 1=blue --by Ally"))["answer"],
        json!({"answers": {"Colour?": "blue"}})
    );

    let unowned = site.until(&site.start(OPERATOR, "gate"), "paused");
    assert_eq!(
        [&unowned["visibility"], &unowned["actor"], &unowned["audience"]],
        [&json!("global"), &Value::Null, &json!([])]
    );
}

#[test]
fn ownership_is_checked_before_confirmation_phase_and_state() {
    let site = Site::with_workflows();
    let (alices, bobs) = (
        site.until(&site.start(ALICE, "standard"), "paused"),
        site.until(&site.start(BOB, "standard"), "paused"),
    );
    let (id, run) = (&alices["id"], &alices["phases"][0]["run_id"]);
    for (tool, arguments) in [
        ("workflow.pause", json!({"id": id})),
        ("workflow.cancel", json!({"id": id, "dry_run": true})),
        ("workflow.resume", json!({"id": id})),
        ("workflow.phase.approve", json!({"workflow_id": id, "phase_id": "wrong"})),
        ("output.phase-outputs", json!({"workflow_id": id, "phase_id": "wrong"})),
        ("output.run", json!({"run_id": run})),
        ("output.run", json!({"run_id": run, "workflow_id": bobs["id"]})),
        ("output.run", json!({"run_id": run, "workflow_id": bobs["id"], "phase_id": "check"})),
        ("output.run", json!({"run_id": bobs["phases"][0]["run_id"], "workflow_id": id})),
    ] {
        site.call(BOB, tool, arguments).err("not_found");
    }
    let error = site.call(ALICE, "workflow.pause", json!({"id": id, "confirm": "yes"})).err("invalid_input");
    assert!(error["message"].as_str().unwrap().starts_with("CONFIRMATION_REQUIRED"));
    assert_eq!(
        site.call(ALICE, "workflow.cancel", json!({"id": id, "dry_run": true})).ok()["status"],
        "paused"
    );
    site.call(ALICE, "workflow.resume", json!({"id": id})).fails("conflict", "manual phase");
    site.call(ALICE, "workflow.phase.approve", json!({"workflow_id": id, "phase_id": "wrong"}))
        .fails("invalid_input", "no phase");
    site.call(ALICE, "workflow.phase.approve", json!({"workflow_id": id, "phase_id": "publish"}))
        .fails("conflict", "not waiting");
    assert_eq!(site.until(id.as_str().unwrap(), "paused"), alices);
}

#[test]
fn after_the_operators_approval_the_workflow_goes_on_as_its_owner() {
    let site = Site::with_workflows();
    site.scripts("note", &["review", "note: animus subject create --title from-the-phase"]);
    for who in [ALICE, BOB, OPERATOR] {
        site.task(who, "same id");
    }
    let id = site.line(ALICE, "workflow execute --subject-id task:TASK-001 --workflow-ref note").ok()["id"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(status_of_task(&site, ALICE), "in-progress");
    site.line(OPERATOR, &format!("workflow phase approve --workflow-id {id} --phase review --feedback fine"))
        .ok();
    site.until(&id, "completed");

    assert_eq!([ALICE, BOB, OPERATOR].map(|who| status_of_task(&site, who)), ["done", "ready", "ready"]);
    assert_eq!(site.line(ALICE, "subject get TASK-002").ok()["result"]["title"], "from-the-phase");
    let record = site.audit("subject.create").pop().unwrap();
    assert_eq!([&record["user_id"], &record["identity"]["chain"][0]], ["alice", "note"]);
    assert_eq!(decisions(&site, &id), ["approve", "advance"]);
}

#[test]
fn a_rejection_fails_the_workflow() {
    let site = Site::with_workflows();
    let workflow = site.call(ALICE, "workflow.execute", json!({"subject_id": site.task(ALICE, "t")})).ok();
    let rejected = site
        .call(
            ALICE,
            "workflow.phase.reject",
            json!({"workflow_id": workflow["id"], "phase": "review", "feedback": "too short"}),
        )
        .ok();
    assert_eq!(
        [&rejected["status"], &rejected["failure_reason"]],
        ["failed", "phase review failed: it was rejected: too short"]
    );
    assert_eq!(status_of_task(&site, ALICE), "blocked");
    site.call(ALICE, "workflow.resume", json!({"id": workflow["id"]})).fails("conflict", "failed");
}

#[test]
fn a_pause_takes_effect_when_the_running_phase_ends() {
    let site = Site::with_workflows();
    site.scripts("slow", &["first: echo $$ > pid; until [ -e go ]; do sleep 0.05; done", "publish"]);
    let id = site.start(ALICE, "slow");
    site.pid("pid");
    assert_eq!(site.line(ALICE, &format!("workflow pause {id} --confirm {id}")).ok()["status"], "running");
    site.write("go", "");
    assert_eq!(each(&site.until(&id, "paused")["phases"], "status"), ["completed", "pending"]);
    site.line(ALICE, &format!("workflow resume {id}")).ok();
    site.until(&id, "completed");
    assert_eq!(decisions(&site, &id), ["pause", "advance", "resume", "advance"]);
}

#[test]
fn twenty_racing_approvals_run_the_next_phase_once() {
    let site = Site::with_workflows();
    site.scripts("count", &["review", "count: echo once >> runs"]);
    let id = site.start(ALICE, "count");
    site.until(&id, "paused");
    let approve = || site.line(ALICE, &format!("workflow phase approve --id {id} --phase review"));
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        [(); 20].map(|()| scope.spawn(approve)).map(|racer| racer.join().unwrap()).into()
    });
    let (won, lost): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(|outcome| outcome.0.is_ok());
    lost.into_iter().for_each(|outcome| drop(outcome.err("conflict")));
    site.until(&id, "completed");
    assert_eq!((won.len(), site.read("runs").as_str()), (1, "once\n"));
}

#[test]
fn there_is_no_side_door_to_run_or_to_a_subjects_status() {
    let site = Site::with_workflows();
    site.scripts("quick", &["check"]);
    site.line(ALICE, "subject create --title t").ok();
    site.line(ALICE, "subject create --title t --labels secret").ok();
    site.policy(&format!(
        r#"@id("no-standard") forbid(principal, action == Action::"animus.workflow.run", resource)
        when {{ context.input has workflow_ref && context.input.workflow_ref == "standard" }};
        @id("never-done") forbid(principal, action == Action::"animus.subject.status", resource)
        when {{ context.input.status == SubjectStatus::"done" }}; {}"#,
        crate::site_policies::HIDE_SECRETS
    ));
    site.line(ALICE, "workflow run --title t").denied_by("no-standard");
    site.line(ALICE, "workflow execute --title t").denied_by("no-standard");
    site.call(ALICE, "workflow.run-multiple", json!({"runs": [{"task_id": "TASK-001"}]}))
        .fails("forbidden", "no-standard");
    site.line(ALICE, "workflow run --subject-id TASK-002 --workflow-ref nonsense").err("not_found");
    assert_eq!(site.line(ALICE, "workflow list").ok(), json!([]));

    let workflow = site.line(ALICE, "workflow execute --subject-id TASK-001 --workflow-ref quick").ok();
    assert_eq!([&workflow["status"], &status_of_task(&site, ALICE)], ["completed", "in-progress"]);
    let noted = site.call(ALICE, "workflow.decisions", json!({"id": workflow["id"]})).ok()[1].take();
    assert!(
        noted["decision"] == "refused" && noted["reason"].as_str().unwrap().contains("never-done"),
        "{noted}"
    );
}

#[test]
fn an_idempotency_key_starts_one_workflow() {
    let site = Site::with_workflows();
    let first = site.line(ALICE, "workflow run --title t --idempotency-key k").ok();
    assert_eq!(site.line(ALICE, "workflow run --title t --idempotency-key k").ok(), first);
    site.line(ALICE, "workflow run --title u --idempotency-key k").err("conflict");
    site.until(first["id"].as_str().unwrap(), "paused");
    assert_eq!(each(&site.line(ALICE, "workflow list").ok(), "id").len(), 1);
}
