use serde_json::{Value, json};

use super::enqueue;
use crate::support::*;

fn operate(site: &Site, line: &str) -> Value {
    site.line(OPERATOR, line).ok()
}

fn drained(site: &Site) {
    eventually("the queue to drain", || (operate(site, "queue stats")["total"] == 0).then_some(()));
}

fn numbers(text: &str) -> String {
    text.replace("task:TASK-00", "").replace('\n', " ")
}

#[test]
fn queued_work_runs_in_order_within_the_pool() {
    let site = Site::with_workflows();
    site.scripts(
        "job",
        &["job: echo $ANIMUS_SUBJECT_ID >> started; until [ -e go-$ANIMUS_SUBJECT_ID ]; do sleep 0.05; done"],
    );
    let ids = [(); 5].map(|()| enqueue(&site, "job"));
    site.line(OPERATOR, "queue enqueue TASK-001").err("conflict");
    site.line(OPERATOR, "queue enqueue TASK-404").err("not_found");
    for line in [
        "queue reorder TASK-004,TASK-003",
        "queue hold TASK-001",
        "daemon config-set --pool-size 2",
        "daemon start",
    ] {
        operate(&site, line);
    }
    site.line(OPERATOR, "daemon start").fails("conflict", "already running");

    let started = |count| {
        eventually("a job to start", || (site.read("started").lines().count() >= count).then_some(()))
    };
    started(2);
    assert_eq!(operate(&site, "queue stats"), json!({"total": 5, "pending": 2, "held": 1, "assigned": 2}));
    site.line(OPERATOR, "queue hold TASK-004").err("conflict");
    site.write(&format!("go-{}", ids[3]), "");
    started(3);
    assert_eq!(operate(&site, "queue stats")["pending"], 1);
    ids.iter().for_each(|id| _ = site.write(&format!("go-{id}"), ""));
    started(4);
    operate(&site, "queue release TASK-001");
    drained(&site);

    let workflows = operate(&site, "workflow list --sort id");
    assert_eq!(numbers(&each(&workflows, "subject_id").join(" ")), "4 3 2 5 1");
    assert_eq!(each(&workflows, "visibility"), ["global"; 5]);
    assert_eq!(site.audit("workflow.run")[0]["identity"]["origin"], "schedule");
    let pid = operate(&site, "daemon status")["pid"].as_i64().unwrap() as i32;
    assert_eq!(operate(&site, "daemon stop")["running"], false);
    eventually("the daemon to exit", || (!is_alive(pid)).then_some(()));
}

#[test]
fn a_killed_daemon_neither_loses_nor_repeats_an_entry() {
    let site = Site::with_workflows();
    site.scripts("job", &["job: echo $ANIMUS_SUBJECT_ID >> ran"]);
    let ids = [(); 9].map(|()| enqueue(&site, "job"));
    for delay in [0, 5, 15, 40, 160] {
        eventually("the daemon to start", || site.line(OPERATOR, "daemon start").0.ok());
        let pid = eventually("its process", || operate(&site, "daemon status")["pid"].as_i64());
        std::thread::sleep(std::time::Duration::from_millis(delay));
        kill(pid as i32);
    }
    eventually("the daemon to start", || site.line(OPERATOR, "daemon start").0.ok());
    drained(&site);
    let mut ran: Vec<_> = site.read("ran").lines().map(str::to_owned).collect();
    ran.sort();
    assert_eq!(ran, ids);
}

#[test]
fn an_entry_whose_dispatch_was_cut_short_finds_its_workflow() {
    let site = Site::with_workflows();
    site.scripts("job", &["job: echo ran >> ran"]);
    enqueue(&site, "job");
    // The state that a daemon leaves if it dies just after starting the workflow.
    let key = operate(&site, "queue list")["entries"][0]["id"].take();
    operate(
        &site,
        &format!(
            "workflow run --subject-id TASK-001 --workflow-ref job --idempotency-key {}",
            key.as_str().unwrap()
        ),
    );
    site.sql("UPDATE queue SET record = json_set(record, '$.status', 'assigned')");
    operate(&site, "daemon start");
    drained(&site);
    assert_eq!(site.read("ran"), "ran\n");
}

#[test]
fn the_daily_cap_holds_dispatch_until_it_is_lifted() {
    let site = Site::with_workflows();
    site.agent(&[], &[]);
    (0..3).for_each(|_| drop(enqueue(&site, "agent")));
    for line in ["daemon config-set --pool-size 1", "budget set --max-daily-usd 0.5", "daemon start"] {
        operate(&site, line);
    }
    let breach = eventually("a breach", || operate(&site, "cost decisions")["decisions"].get(0).cloned());
    assert_eq!([&breach["spent_usd"], &breach["max_daily_usd"]], [0.5, 0.5]);
    assert_eq!(
        operate(&site, "budget get"),
        json!({"max_daily_usd": 0.5, "spent_today_usd": 0.5, "exceeded": true})
    );
    assert_eq!(operate(&site, "queue stats")["pending"], 1);
    operate(&site, "budget set --clear");
    drained(&site);
    assert_eq!(each(&operate(&site, "cost decisions")["decisions"], "time").len(), 1);
}

#[test]
fn an_entry_that_cannot_start_is_held_with_the_reason_and_a_paused_daemon_starts_none() {
    let site = Site::with_workflows();
    site.scripts("job", &["check"]);
    (0..2).for_each(|_| drop(enqueue(&site, "job")));
    for line in ["subject delete TASK-001 --yes", "daemon pause", "daemon start"] {
        operate(&site, line);
    }
    eventually("its process", || operate(&site, "daemon status")["pid"].as_i64());
    assert_eq!(operate(&site, "queue stats")["pending"], 2);
    operate(&site, "daemon resume");
    let left = eventually("the second entry to run", || {
        Some(operate(&site, "queue list")["entries"].take()).filter(|entries| entries.get(1).is_none())
    });
    assert_eq!([&left[0]["status"], &left[0]["error"]], ["held", "subject not found: task:TASK-001"]);
}
