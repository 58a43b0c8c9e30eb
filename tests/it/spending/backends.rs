//! A backend is waited for before the call is decided, and before it spends anything.

use serde_json::json;

use super::{AGENT, answer, held, show};
use crate::support::*;

/// It logs each `start`, `get` and `write`. At its Nth `get` it exits if there is a file `fail-get-N`, and
/// waits while there is a file `stall-get-N`, and so for the others.
const BACKEND: &str = r#"
reach() {
    echo "$1" >> log; point="$1-$(grep -cx "$1" log)"
    [ -e "fail-$point" ] && exit 1
    while [ -e "stall-$point" ]; do touch stalled; sleep 0.05; done
}
read -r line; reach start; cat hello
read -r line || exit 0
case "$line" in *v2/get*) reach get;; *) reach write;; esac
printf '{"id":2,"result":%s}\n' "$(cat ticket)"
"#;
const DELETE: &str = "subject delete ticket:T-1 --yes";

fn site() -> Site {
    let site = Site::new();
    let backend = json!({"command": "sh", "args": ["-c", BACKEND], "timeout_secs": 60});
    let counter = json!({"tools": ["animus.subject.delete", "animus.subject.update"], "per": "account", "window": "30d"});
    let settings = json!({"subject_backends": {"ticket": backend}, "counters": {"changes": counter}});
    let methods = ["get", "update", "delete"].map(|verb| format!("ticket/v2/{verb}"));
    let (time, owner) = ("2026-01-31T09:00:00Z", json!({"user_id": "alice", "tenant_id": "acme"}));
    let ticket = json!({"id": "ticket:T-1", "kind": "ticket", "title": "t", "status": "ready", "owner": owner, "created_at": time, "updated_at": time});
    site.write(".animus/gate.yaml", settings.to_string())
        .write("hello", format!("{}\n", json!({"id": 1, "result": {"capabilities": {"methods": methods}}})))
        .write("ticket", ticket.to_string())
        .write("log", "");
    site
}

fn writes(site: &Site) -> usize {
    site.read("log").matches("write").count()
}

#[test]
fn a_delete_is_not_sent_if_it_is_forbidden_while_it_waits_for_the_backend() {
    type Change = fn(&Site);
    let block: Change = |site| drop(site.line(OPERATOR, "account block --user alice --tenant acme").ok());
    let forbid: Change = |site| {
        site.policy(r#"@id("no") forbid(principal, action == Action::"animus.subject.delete", resource);"#);
    };
    for (point, change, policy) in [
        ("get-1", block, "blocked"),
        ("start-2", block, "blocked"),
        ("get-1", forbid, "no"),
        ("start-2", forbid, "no"),
    ] {
        let (site, stall) = (site(), format!("stall-{point}"));
        site.write(&stall, "");
        std::thread::scope(|scope| {
            let delete = scope.spawn(|| site.line(ALICE, DELETE));
            eventually("the wait", || site.path("stalled").exists().then_some(()));
            change(&site);
            std::fs::remove_file(site.path(&stall)).unwrap();
            delete.join().unwrap().denied_by(policy);
        });
        assert_eq!(
            (writes(&site), &site.audit("subject.delete")[0]["decision"]),
            (0, &json!("deny")),
            "{point}"
        );
    }
}

#[test]
fn an_approval_covers_the_retry_of_a_call_whose_backend_failed_before_the_write() {
    let batch = json!({"kind": "ticket", "items": [{"id": "T-1", "title": "new"}]});
    for failure in ["fail-get-2", "fail-start-2", "fail-start-3"] {
        for (tool, arguments) in
            [("subject.delete", &json!({"id": "ticket:T-1", "yes": true})), ("subject.batch-update", &batch)]
        {
            let site = site();
            site.policy(
                r#"forbid(principal, action in [Action::"animus.subject.delete", Action::"animus.subject.update"], resource)
                   unless { context has approval };"#,
            );
            let call = || site.call(AGENT, tool, arguments.clone());
            let id = held(call());
            answer(&site, &id, "--allow");
            site.write(failure, "");
            call().err("unavailable");
            let count = || site.line(ALICE, "history show").ok()["usage"]["changes"]["used"].take();
            assert_eq!(
                (&show(&site, &id)["state"], count()),
                (&json!("allowed"), json!(0)),
                "{tool} {failure}"
            );
            call().ok();
            assert_eq!((&show(&site, &id)["state"], count(), writes(&site)), (&json!("used"), json!(1), 1));
        }
    }
}

#[test]
fn a_write_that_the_backend_made_is_never_reported_as_if_nothing_had_happened() {
    for (table, flags) in [("last_seen_subjects", ""), ("audit", ""), ("idempotency", "--idempotency-key k")]
    {
        let site = site();
        site.write("stall-write-1", "");
        let outcome = std::thread::scope(|scope| {
            let update =
                scope.spawn(|| site.line(ALICE, &format!("subject update ticket:T-1 --title new {flags}")));
            eventually("the wait", || site.path("stalled").exists().then_some(()));
            site.write("ticket", site.read("ticket").replace("ready", "done"));
            if table == "idempotency" {
                site.break_inserts(table)
            } else {
                site.break_updates(table)
            }
            std::fs::remove_file(site.path("stall-write-1")).unwrap();
            update.join().unwrap()
        });
        match table {
            "idempotency" => outcome.fails("unavailable", "The call may have taken effect."),
            _ => assert_eq!(outcome.ok()["result"]["status"], "done", "{table}"),
        }
    }
}
