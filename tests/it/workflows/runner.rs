use serde_json::{Value, json};

use crate::support::*;

fn execute(site: &Site, name: &str) -> Value {
    site.call(ALICE, "workflow.execute", json!({"title": "t", "workflow_ref": name})).ok()
}

#[test]
fn a_phase_that_goes_wrong_fails_with_its_reason() {
    let site = Site::with_workflows();
    for (command, reason) in [
        (
            json!({"program": "/host/secret/no-such-program"}),
            "the program `no-such-program` did not start: No such file",
        ),
        (json!({"program": "sh", "args": ["-c", "exit 3"]}), "it exited with code 3"),
        (json!({"program": "sh", "args": ["-c", "kill -9 $$"]}), "it was ended by signal 9"),
        (json!({"program": "sleep", "args": ["60"], "timeout_secs": 1}), "it timed out after 1 s"),
        (json!({"program": "printf", "args": ["\\377"]}), "its output is not UTF-8"),
    ] {
        site.configure("bad", json!({"phases": {"bad": {"mode": "command", "command": command}}, "workflows": [{"id": "bad", "phases": ["bad", "check"]}]}));
        let workflow = execute(&site, "bad");
        assert!(
            workflow["failure_reason"].as_str().unwrap().starts_with(&format!("phase bad failed: {reason}")),
            "{workflow}"
        );
        assert_eq!(
            (&workflow["status"], each(&workflow["phases"], "status")),
            (&json!("failed"), vec!["failed".into(), "pending".into()])
        );
    }
    site.scripts("slow", &["slow: sleep 60"]);
    assert_eq!(
        site.line(ALICE, "workflow execute --title t --workflow-ref slow --phase-timeout-secs 1").ok()["status"],
        "failed"
    );
    site.line(ALICE, "workflow run --title t --workflow-ref nope")
        .fails("invalid_input", "no workflow `nope`");
    site.line(ALICE, "workflow run").fails("invalid_input", "`subject_id` or a `title`");
}

#[test]
fn a_phase_gets_its_context_the_pin_and_little_else() {
    let site = Site::with_workflows();
    let bob = BOB[1];
    site.scripts("look", &[
        "check",
        "look: cat > stdin; env > env",
        &format!("lie: animus --json --actor-json '{bob}' subject list 2> refusals; animus --json mcp serve --management 2>> refusals; animus --json audit list 2>> refusals; true"),
    ]);
    let words = [
        "workflow",
        "execute",
        "--json",
        "--title",
        "$(touch hacked)",
        "--workflow-ref",
        "look",
        "--input-json",
        r#"{"n":1}"#,
    ];
    assert_eq!(
        Outcome::of(site.command(ALICE, &words).env("HOST_SECRET", "s3cret").output().unwrap()).ok()["status"],
        "completed"
    );

    let context: Value = serde_json::from_str(&site.read("stdin")).unwrap();
    assert_eq!(
        [&context["title"], &context["input"], &context["earlier_phases"][0]["output"]],
        [&json!("$(touch hacked)"), &json!({"n": 1}), &json!("checked\n")]
    );
    assert!(site.read("env").contains("ANIMUS_PIN=") && !site.read("env").contains("s3cret"));
    let refusals = site.read("refusals");
    for cause in ["--actor-json differs", "--management", "operator-only"] {
        assert!(refusals.contains(cause), "{refusals}");
    }
}

#[test]
fn no_child_outlives_a_cancel() {
    let site = Site::with_workflows();
    let escape = if cfg!(target_os = "linux") { "setsid" } else { "" };
    site.scripts("family", &[&format!("family: echo $WORK > work; trap '' TERM; env -i sleep 300 & echo $! > bare; {escape} sleep 300 & echo $! > escaped; echo $$ > leader; wait")]);
    let id = site
        .call(ALICE, "workflow.run", json!({"subject_id": site.task(ALICE, "t"), "workflow_ref": "family"}))
        .ok()["id"]
        .take();
    let pids = ["bare", "escaped", "leader"].map(|file| site.pid(file));
    let work = std::path::PathBuf::from(site.read("work").trim());
    assert!(pids.into_iter().all(is_alive) && work.is_dir());

    let cancelled = site.call(ALICE, "workflow.cancel", json!({"id": id, "confirm": id})).ok();
    assert_eq!([&cancelled["status"], &cancelled["phases"][0]["status"]], ["cancelled", "cancelled"]);
    eventually("the phase's processes to end", || (!pids.into_iter().any(is_alive)).then_some(()));
    assert!(!work.exists());
    assert_eq!(site.line(ALICE, "subject get TASK-001").ok()["result"]["status"], "cancelled");
}

#[test]
fn a_killed_runner_is_resumed_without_repeating_a_finished_phase() {
    let site = Site::with_workflows();
    site.scripts(
        "two",
        &[
            "one: echo one >> runs",
            "two: echo two >> runs; [ -e runner ] && exit; echo $$ > phase; p=$PPID; grep -qs bwrap /proc/$p/comm && p=$(ps -o ppid= -p $p); echo $p > runner; sleep 300",
        ],
    );
    let id = site.start(ALICE, "two");
    kill(site.pid("runner"));
    assert!(site.until(&id, "paused")["pause_reason"].as_str().unwrap().contains("runner died"));

    let resume = || site.line(ALICE, &format!("workflow resume {id}")).0.is_ok();
    let won =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(resume)).map(|racer| racer.join().unwrap()));
    assert_eq!(won.iter().filter(|won| **won).count(), 1);
    site.until(&id, "completed");
    assert_eq!(site.read("runs"), "one\ntwo\ntwo\n");
    assert_eq!(
        each(&site.line(ALICE, &format!("workflow checkpoints list {id}")).ok(), "status"),
        ["completed", "interrupted", "completed"]
    );
    assert!(!cfg!(target_os = "linux") || !is_alive(site.pid("phase")));
}

#[test]
fn a_running_workflow_keeps_the_definition_that_it_started_with() {
    let site = Site::with_workflows();
    let id = site.start(ALICE, "standard");
    site.until(&id, "paused");
    site.write(".animus/workflows.yaml", "broken: [");
    site.line(ALICE, &format!("workflow phase approve --id {id} --phase review")).ok();
    site.until(&id, "completed");
}

#[test]
fn a_transcript_stops_growing_at_its_limit_and_says_so() {
    let site = Site::with_workflows();
    site.scripts("loud", &["loud: yes é123456789012345678901234567890123456789 | head -n 1700000"]);
    let workflow = execute(&site, "loud");
    assert_eq!(workflow["status"], "completed");
    let count = site.number("SELECT count(*) FROM events");
    let record = site.by_store("record", "record::JSON");
    let bytes = site.number(&format!("SELECT sum(octet_length({record} ->> 'text')) FROM events"));
    assert!((32 << 20..=64 << 20).contains(&bytes), "{bytes}");
    let tail =
        site.call(ALICE, "output.run", json!({"workflow_id": workflow["id"], "after": count - 2})).ok();
    assert!(
        each(&tail, "kind") == ["truncated", "finished"]
            && tail[0]["text"].as_str().unwrap().contains("64 MiB")
    );
    assert_eq!(
        site.call(ALICE, "output.phase-outputs", json!({"workflow_id": workflow["id"]})).ok()["outputs"][0]["truncated"],
        true
    );
}

#[test]
fn the_runner_does_nothing_without_a_lease() {
    let site = Site::with_workflows();
    let id = site.start(ALICE, "standard");
    let before = site.until(&id, "paused");
    site.write("lease", json!({"name": id, "token": "guessed"}).to_string());
    let output = site
        .command(OPERATOR, &["hold-lease"])
        .stdin(std::fs::File::open(site.path("lease")).unwrap())
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(4));
    assert_eq!(site.until(&id, "paused"), before);
}
