use serde_json::{Value, json};

use crate::support::*;

const BOB_ELSEWHERE: Who = &["--actor-json", r#"{"user_id":"bob","tenant_id":"globex"}"#];

pub fn pending(site: &Site, who: Who) -> String {
    eventually("an interaction", || {
        each(&site.line(who, "interactions list").ok()["interactions"], "id").pop()
    })
}

fn send(wire: &mut Wire, id: u64, tool: &str, arguments: Value) {
    wire.send(json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}));
}

#[test]
fn only_the_named_responder_answers_and_the_answer_resumes_the_workflow() {
    let site = Site::with_workflows();
    site.agent(
        &[r#"agent.request_approval {"action": "deploy", "agent_id": "liar", "workflow_id": "other"}"#],
        &["publish"],
    );
    let workflow = site.start(&with(ALICE, &["--responder", "bob"]), "agent");
    assert!(site.until(&workflow, "paused")["pause_reason"].as_str().unwrap().contains("interaction"));
    let id = pending(&site, BOB);
    assert_eq!(
        site.agents_report(&workflow)["calls"][0]["result"],
        json!({"status": "pending", "interaction_id": id})
    );

    let request = site.line(ALICE, &format!("agent interactions show {id}")).ok();
    assert_eq!(
        [&request["kind"], &request["agent_id"], &request["workflow_id"], &request["initiated_by"]],
        ["approval", "writer", &workflow, "alice"]
    );
    assert_eq!(
        [&request["actor"], &request["eligible_responder_user_ids"]],
        [&json!({"user_id": "alice", "tenant_id": "acme"}), &json!(["bob"])]
    );
    let answer =
        |who| site.line(who, &format!("agent interactions answer {id} --allow --message fine --by bob"));
    answer(ALICE).denied_by("responders-only");
    answer(BOB_ELSEWHERE).err("not_found");
    answer(CAROL).err("not_found");
    assert_eq!(answer(BOB).ok()["status"], "answered");
    answer(BOB).err("conflict");

    site.until(&workflow, "completed");
    let second_run = site.agents_report(&workflow);
    assert_eq!(second_run["calls"][0]["result"]["decision"], "allow");
    assert!(second_run["prompt"].as_str().unwrap().contains(r#""message":"fine""#));
    assert_eq!(site.audit("workflow.resume")[0]["user_id"], "alice");
    site.line(BOB, &format!("workflow get {workflow}")).err("not_found");
}

#[test]
fn suspending_and_resuming_are_decided_as_pause_and_resume() {
    let site = Site::with_workflows();
    site.agent(&[r#"agent.ask {"question": "Go?"}"#], &[]);
    let forbid = |verb: &str| {
        site.policy(&format!(
            r#"@id("no") forbid(principal, action == Action::"animus.workflow.{verb}", resource);"#
        ))
    };
    forbid("pause");
    let refused = site.start(ALICE, "agent");
    site.until(&refused, "completed");
    assert_eq!(site.agents_report(&refused)["calls"][0]["error"]["code"], "forbidden");

    forbid("resume");
    let stuck = site.start(ALICE, "agent");
    site.until(&stuck, "paused");
    site.line(ALICE, &format!("interactions answer {} --text yes", pending(&site, ALICE))).ok();
    site.until(&stuck, "paused");
    assert_eq!(
        each(&site.line(ALICE, &format!("workflow decisions {stuck}")).ok(), "decision"),
        ["suspend", "refused"]
    );
}

#[test]
fn a_stranger_cannot_suspend_a_workflow_by_pinning_its_id() {
    let site = Site::with_workflows();
    let id = site.start(ALICE, "standard");
    site.until(&id, "paused");
    Client::start(&site, &with(BOB, &["--workflow-id", &id]))
        .call("agent.ask", json!({"question": "?"}))
        .ok();
    site.line(ALICE, &format!("workflow phase approve --id {id} --phase review")).ok();
    site.until(&id, "completed");
}

#[test]
fn a_blocking_call_waits_without_holding_up_others_and_ends_when_cancelled() {
    let site = Site::new();
    let mut wire = Wire::start(&site, ALICE);
    let options = |labels: &[&str]| labels.iter().map(|label| json!({"label": label})).collect::<Vec<_>>();
    let questions = json!([
        {"question": "Which?", "header": "Pick", "options": options(&["a", "b"]), "multi_select": true},
        {"question": "Sure?", "options": options(&["yes", "no"])},
    ]);
    send(&mut wire, 1, "animus.agent.ask", json!({"questions": questions}));
    let id = pending(&site, ALICE);
    assert_eq!(site.audit("agent.ask")[0]["outcome"], "unknown");
    assert_eq!(
        wire.request(2, "tools/call", json!({"name": "animus.subject.list"}))["result"]["isError"],
        false
    );
    for (flags, cause) in [
        ("--allow", "a question needs"),
        ("--select 2=maybe", "not one of"),
        ("--select 2=yes 2=no", "one choice"),
        ("--select 3=a", "`3` is not"),
    ] {
        site.line(ALICE, &format!("interactions answer {id} {flags}")).fails("invalid_input", cause);
    }
    site.line(ALICE, &format!("interactions answer {id} --select Pick=a --select Pick=b Sure?=yes")).ok();
    assert_eq!(
        wire.until(|message| message["id"] == 1)["result"]["structuredContent"]["result"]["answers"],
        json!({"Which?": ["a", "b"], "Sure?": "yes"})
    );

    send(&mut wire, 3, "animus.agent.ask", json!({"question": "Still there?"}));
    let id = pending(&site, ALICE);
    wire.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 3}}));
    eventually("the call to end", || (site.audit("agent.ask")[1]["outcome"] != "unknown").then_some(()));
    site.line(ALICE, &format!("interactions answer {id} --text late")).fails("conflict", "expired");
}

#[test]
fn on_timeout_a_question_fails_and_an_approval_is_denied() {
    let site = Site::new();
    site.line(ALICE, "agent ask --question ? --timeout-secs 0").fails("unavailable", "nobody answered");
    let denied = site.line(ALICE, "agent request-approval --tool-name Bash --timeout-secs 0").ok();
    assert_eq!([&denied["status"], &denied["decision"], &denied["behavior"]], ["expired", "deny", "deny"]);
    assert_eq!(site.line(ALICE, "interactions list").ok()["count"], 0);
    assert_eq!(
        each(&site.line(ALICE, "interactions list --all").ok()["interactions"], "status"),
        ["expired", "expired"]
    );
}

#[test]
fn an_approval_is_answered_only_by_a_person_and_reads_as_a_permission_prompt() {
    let site = Site::new();
    let mut agent = Wire::start(&site, &with(ALICE, &["--agent-id", "writer"]));
    let (plain, management) =
        (Client::start(&site, ALICE), Client::start(&site, &with(ALICE, &["--management"])));
    for (call, decision, field, value) in
        [(1, "allow", "updatedInput", json!({"command": "ls"})), (2, "deny", "message", json!("note"))]
    {
        send(
            &mut agent,
            call,
            "animus.agent.request_approval",
            json!({"tool_name": "Bash", "arguments": {"command": "ls"}, "tool_use_id": "u"}),
        );
        let answer = json!({"id": pending(&site, ALICE), "decision": decision, "message": "note"});
        plain.call("interactions.answer", answer.clone()).denied_by("person-approves");
        management.call("interactions.show", json!({"id": answer["id"]})).denied_by("portal-only");
        management.call("interactions.answer", answer).ok();
        let response = agent.until(|message| message["id"] == call);
        let told: Value =
            serde_json::from_str(response["result"]["content"][0]["text"].as_str().unwrap()).unwrap();
        // Claude's permission prompt reads the top level.
        for told in [&told, &told["result"]] {
            assert_eq!([&told["behavior"], &told[field]], [&json!(decision), &value]);
        }
    }
}

#[test]
fn an_idempotency_key_makes_one_record_and_other_input_with_it_is_a_conflict() {
    let site = Site::with_workflows();
    site.task(OPERATOR, "first");
    site.task(OPERATOR, "second");
    // Each command ends in a value that can be TASK-001 or TASK-002.
    let cases = [
        (ALICE, "agent ask --wait suspend --question", "interactions list", "interactions"),
        (BOB, "agent request-approval --wait suspend --action", "interactions list", "interactions"),
        (CAROL, "grant create --tool animus.subject.get --expires 7d --scope", "grant list", "grants"),
        (OPERATOR, "agent memory append writer --text", "agent memory get writer", "entries"),
        (OPERATOR, "agent message send --text", "agent message list", "entries"),
        (OPERATOR, "queue enqueue", "queue list", "entries"),
    ];
    for (number, (who, command, list, field)) in cases.into_iter().enumerate() {
        let run = |value: &str, key: &str| {
            site.line(who, &format!("{command} {value} --idempotency-key {key}{number}"))
        };
        let count = || site.line(who, list).ok()[field].as_array().unwrap().len();
        let results = std::thread::scope(|scope| {
            [(); 3].map(|()| scope.spawn(|| run("TASK-001", "a"))).map(|racer| racer.join().unwrap().ok())
        });
        assert!(results.iter().all(|result| *result == results[0]), "{command}: {results:?}");
        run("TASK-002", "a").fails("conflict", "idempotency key");
        assert_eq!(count(), 1, "{command}");
        run("TASK-002", "b").ok();
        assert_eq!(count(), 2, "{command}");
    }
}

#[test]
fn a_blocking_question_that_is_repeated_with_its_key_gets_the_first_answer() {
    let site = Site::new();
    let ask = || site.line(ALICE, "agent ask --question Go? --idempotency-key k").ok();
    let first = std::thread::scope(|scope| {
        let asking = scope.spawn(ask);
        site.line(ALICE, &format!("interactions answer {} --text yes", pending(&site, ALICE))).ok();
        asking.join().unwrap()
    });
    assert_eq!(first["status"], "answered");
    assert_eq!(ask(), first);
    assert_eq!(site.line(ALICE, "interactions list --all").ok()["count"], 1);
}
