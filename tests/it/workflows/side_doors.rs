//! What a workflow must not let a caller see or change.

use serde_json::{Value, json};

use crate::interactions::pending;
use crate::support::*;

pub const HIDE_PHI: &str = r#"@id("hide-phi") forbid(principal, action == Action::"animus.subject.get", resource)
    when { context.via.model && resource.labels.contains("phi") };"#;

const AGENT: Who = &[ALICE[0], ALICE[1], "--hop", "helper"];
/// Alice as a gate may be answered by her: no agent, but not the identity that started the workflow.
const BY_MAIL: Who = &[ALICE[0], ALICE[1], "--grant-scope", "mail:inbox"];

/// Runs a workflow on a new subject until it pauses, and gives the ids of both.
fn paused(site: &Site, workflow_ref: &str, subject: Value) -> (String, String) {
    let subject = site.call(ALICE, "subject.create", subject).ok()["result"]["id"].take();
    let workflow = site
        .call(ALICE, "workflow.execute", json!({"subject_id": subject, "workflow_ref": workflow_ref}))
        .ok();
    assert_eq!(workflow["status"], "paused");
    (workflow["id"].as_str().unwrap().to_owned(), subject.as_str().unwrap().to_owned())
}

/// Checks that a control moves the subject only if its caller may, and is audited as the caller's.
/// `control` is given a paused workflow, and leaves it with the status `ends`.
fn check_control(site: &Site, workflow_ref: &str, ends: &str, moves_to: &str, control: impl Fn(&str)) {
    let forbid = format!(
        r#"@id("stays") forbid(principal, action == Action::"animus.subject.status", resource)
        when {{ (context.via.model || context.via.unattended) && resource.labels.contains("kept")
            && context.input.status == SubjectStatus::"{moves_to}" }};"#
    );
    site.policy(&forbid);
    for (label, decision, status) in [("kept", "deny", "in-progress"), ("free", "allow", moves_to)] {
        let (workflow, subject) = paused(site, workflow_ref, json!({"title": "t", "labels": [label]}));
        let before = site.audit("subject.status").len();
        control(&workflow);
        site.until(&workflow, ends);
        assert_eq!(site.call(ALICE, "subject.get", json!({"id": subject})).ok()["result"]["status"], status);

        let records = site.audit("subject.status").split_off(before);
        let identity = &records[0]["identity"];
        assert!(
            identity["chain"] == json!(["helper"]) || identity["grant_scope"] == "mail:inbox",
            "{identity}"
        );
        assert_eq!(records[0]["decision"], decision);
        // After the caller's allow, the move itself is the stored identity's.
        assert_eq!(records.len(), if decision == "allow" { 2 } else { 1 });
        let noted = site.call(ALICE, "workflow.decisions", json!({"id": workflow})).ok().to_string();
        assert_eq!(noted.contains("`stays`"), decision == "deny", "{noted}");
    }
}

#[test]
fn a_cancel_moves_the_subject_only_if_its_caller_may() {
    let site = Site::with_workflows();
    check_control(&site, "gate", "cancelled", "cancelled", |id| {
        Client::start(&site, AGENT).call("workflow.cancel", json!({"id": id, "confirm": id})).ok();
    });
}

#[test]
fn a_rejection_moves_the_subject_only_if_its_caller_may() {
    let site = Site::with_workflows();
    check_control(&site, "gate", "failed", "blocked", |id| {
        site.line(BY_MAIL, &format!("workflow phase reject --id {id} --phase review --reason no")).ok();
    });
}

#[test]
fn an_approval_of_the_last_phase_moves_the_subject_only_if_its_caller_may() {
    let site = Site::with_workflows();
    check_control(&site, "gate", "completed", "done", |id| {
        site.line(BY_MAIL, &format!("workflow phase approve --id {id} --phase review")).ok();
    });
}

#[test]
fn a_resume_after_the_last_phase_moves_the_subject_only_if_its_caller_may() {
    let site = Site::with_workflows();
    // Another agent's question holds the workflow up, but does not make its one phase run again.
    let store = site.database_url().map(|url| format!("'ANIMUS_DATABASE_URL={url}'")).unwrap_or_default();
    let ask = format!(
        "env -u ANIMUS_PIN {store} animus {} '{}' agent ask --question Go? --wait suspend --workflow-id $ANIMUS_WORKFLOW_ID",
        ALICE[0], ALICE[1]
    );
    let script = format!("cd '{}'; {ask}", site.root().display());
    let command = json!({"program": "sh", "args": ["-c", script], "sandbox": "off"});
    let phases = json!({"last": {"mode": "command", "command": command}});
    site.configure("asks", json!({"phases": phases, "workflows": [{"id": "asks", "phases": ["last"]}]}));
    check_control(&site, "asks", "completed", "done", |id| {
        site.line(ALICE, &format!("workflow pause {id} --confirm {id}")).ok();
        site.line(ALICE, &format!("interactions answer {} --text yes", pending(&site, ALICE))).ok();
        site.line(AGENT, &format!("workflow resume {id}")).ok();
    });
}

/// Every call that names one of these records.
fn calls_naming(workflow: &str, run: &str, interaction: &str) -> Vec<(&'static str, Value)> {
    let gate = json!({"workflow_id": workflow, "phase_id": "review", "note": "n"});
    vec![
        ("workflow.get", json!({"id": workflow})),
        ("workflow.decisions", json!({"id": workflow})),
        ("workflow.checkpoints.list", json!({"id": workflow})),
        ("workflow.resume", json!({"id": workflow})),
        ("workflow.pause", json!({"id": workflow, "dry_run": true})),
        ("workflow.cancel", json!({"id": workflow})),
        ("workflow.phase.approve", gate.clone()),
        ("workflow.phase.reject", gate),
        ("output.phase-outputs", json!({"workflow_id": workflow, "phase_id": "none"})),
        ("output.run", json!({"workflow_id": workflow})),
        ("output.run", json!({"run_id": run})),
        ("agent.ask", json!({"question": "?", "workflow_id": workflow, "wait": "suspend"})),
        ("agent.request_approval", json!({"action": "a", "workflow_id": workflow, "wait": "suspend"})),
        ("interactions.answer", json!({"id": interaction, "text": "yes"})),
    ]
}

#[test]
fn a_hidden_subjects_workflows_outputs_and_interactions_are_as_absent_even_once_it_is_deleted() {
    let site = Site::with_workflows();
    let (open, _) = paused(&site, "standard", json!({"title": "open"}));
    let (workflow, subject) = paused(&site, "standard", json!({"title": "diagnosis", "labels": ["phi"]}));
    let run =
        each(&site.line(ALICE, &format!("workflow checkpoints list {workflow}")).ok(), "run_id").remove(0);
    let ask = |about: &str| {
        site.line(ALICE, &format!("agent ask --question diagnosis --wait suspend {about}")).ok()
    };
    ask(&format!("--task-id {subject}"));
    ask(&format!("--workflow-id {workflow}"));
    let hold_updates = r#"@id("hold") forbid(principal, action == Action::"animus.subject.update", resource)
        unless { context has approval };"#;
    site.policy(hold_updates);
    site.line(ALICE, &format!("subject update {subject} --title diagnosis")).denied_by("hold");
    let interactions = each(&site.line(ALICE, "interactions list").ok()["interactions"], "id");

    // A client with no chain may be a model too, and the guardrails let it answer a question.
    let model = Client::start(&site, ALICE);
    assert_eq!(model.call("interactions.list", json!({})).ok()["count"], 3);
    assert_eq!(model.call("workflow.list", json!({})).ok()["pagination"]["total"], 2);
    site.policy(HIDE_PHI);
    eventually("the policy", || model.call("subject.get", json!({"id": subject})).0.err());

    let check = || {
        let page = model.call("workflow.list", json!({"limit": 1})).ok();
        assert_eq!(each(&page["items"], "id"), [open.as_str()]);
        assert!(page["pagination"]["total"] == 1 && page["pagination"]["has_more"] == false, "{page}");
        for filter in [json!({"search": "diagnosis"}), json!({"subject_id": subject})] {
            assert_eq!(model.call("workflow.list", filter).ok()["pagination"]["total"], 0);
        }
        assert_eq!(each(&site.line(AGENT, "workflow list").ok(), "id"), [open.as_str()]);
        assert_eq!(
            model.call("interactions.list", json!({"all": true})).ok(),
            json!({"interactions": [], "count": 0})
        );
        for id in &interactions {
            site.line(AGENT, &format!("interactions show {id}")).err("not_found");
        }

        let hidden = calls_naming(&workflow, &run, &interactions[0]);
        for ((tool, hidden), (_, absent)) in hidden.into_iter().zip(calls_naming("ID", "ID", "ID")) {
            let error = model.call(tool, hidden).err("not_found").to_string();
            let error = error.replace(&workflow, "ID").replace(&run, "ID").replace(&interactions[0], "ID");
            assert_eq!(error, model.call(tool, absent).err("not_found").to_string());
        }
        assert_eq!(each(&site.line(ALICE, "workflow list").ok(), "id").len(), 2);
        assert_eq!(site.line(ALICE, "interactions list").ok()["count"], 3);
    };
    check();
    site.line(ALICE, &format!("subject delete {subject} --yes")).ok();
    check();
}

#[test]
fn the_queue_shows_the_operators_model_no_entry_of_a_hidden_subject() {
    let site = Site::with_workflows();
    for (id, labels) in [("TASK-001", "phi"), ("TASK-002", "open")] {
        site.line(OPERATOR, &format!("subject create --title t --labels {labels}")).ok();
        site.line(OPERATOR, &format!("queue enqueue {id}")).ok();
    }
    site.policy(HIDE_PHI);
    let model = Client::start(&site, OPERATOR);
    for (tool, arguments) in
        [("queue.list", json!({})), ("queue.reorder", json!({"subject_ids": ["TASK-002"]}))]
    {
        assert_eq!(each(&model.call(tool, arguments).ok()["entries"], "subject_id"), ["task:TASK-002"]);
    }
    assert_eq!(model.call("queue.stats", json!({})).ok()["total"], 1);
    assert_eq!(model.call("daemon.status", json!({})).ok()["queue"]["total"], 1);
    model.call("queue.hold", json!({"subject_ids": ["TASK-001"]})).err("not_found");
    assert_eq!(site.line(OPERATOR, "queue stats").ok()["pending"], 2);
}

#[test]
fn a_responder_sees_an_interaction_about_a_colleagues_subject_unless_a_site_policy_hides_it() {
    let site = Site::new();
    site.policy(HIDE_PHI);
    site.line(ALICE, "subject create --title t --labels phi").ok();
    site.line(ALICE, "agent ask --question ? --wait suspend --task-id TASK-001 --responder bob").ok();
    let count = |who: Who| site.line(who, "interactions list").ok()["count"].take();
    assert_eq!([count(BOB), count(&with(BOB, &["--hop", "helper"]))], [1, 0]);
}

/// Alice's workflow and one held call in it are about her TASK-001. Her TASK-002 was deleted.
fn first_release(changes: &str) -> Site {
    let site = Site::new();
    site.adopt_store(1, changes);
    site
}

fn workflows_seen(site: &Site) -> [usize; 2] {
    [ALICE, AGENT].map(|who| each(&site.line(who, "workflow list").ok(), "id").len())
}

#[test]
fn a_subject_in_a_store_of_the_first_format_hides_its_workflow_and_its_held_call() {
    let site = first_release("");
    site.policy(&HIDE_PHI.replace(r#""phi""#, r#""a""#));
    let sees_hold = |who: Who| {
        let listed = site.line(who, "interactions list --all").ok();
        each(&listed["interactions"], "kind").contains(&"held_call".to_owned())
    };
    for step in ["subject get TASK-001", "subject delete TASK-001 --yes"] {
        site.line(ALICE, step).ok();
        assert_eq!(workflows_seen(&site), [1, 0]);
        assert_eq!([sees_hold(ALICE), sees_hold(AGENT)], [true, false]);
    }
}

#[test]
fn a_subject_that_was_deleted_before_the_store_was_migrated_still_hides_its_workflow() {
    for (label, seen) in [("phi", [1, 0]), ("other", [1, 1])] {
        let changes = format!(
            r#"UPDATE workflows SET record = json_set(record, '$.subject_id', 'task:TASK-002') WHERE owner != '';
            UPDATE audit SET requests = replace(requests, '"labels":[]', '"labels":["{label}"]')
            WHERE record ->> 'action' = 'animus.subject.delete';"#
        );
        let site = first_release(&changes);
        site.policy(HIDE_PHI);
        assert_eq!(workflows_seen(&site), seen);
    }
}
