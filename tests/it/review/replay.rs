//! `policy replay`.

use serde_json::{Value, json};

use super::{NO_DONE, report};
use crate::support::*;

const NO_DRAFTS: &str = r#"@id("no-drafts") forbid (principal, action == Action::"animus.subject.create", resource)
when { context.input has body && context.input.body like "*draft*" };"#;

fn seqs(site: &Site, tool: &str) -> Vec<Value> {
    site.audit(tool).iter().map(|record| record["seq"].clone()).collect()
}

#[test]
fn unchanged_policies_flip_nothing() {
    let site = Site::new();
    let id = site.task(ALICE, "t");
    site.policy(&format!(
        r#"{NO_DONE} @id("no-lists") forbid (principal, action == Action::"animus.policy.list", resource);
        @id("ask") forbid (principal, action == Action::"animus.subject.update", resource) unless {{ context has approval }};"#
    ));
    site.line(ALICE, "subject status TASK-001 --status done --hop a").denied_by("no-done");
    site.line(ALICE, "subject update TASK-001 --title u").denied_by("ask");
    site.line(ALICE, "audit list --limit many").denied_by("operator-only");
    site.line(BOB, "subject get TASK-001").err("not_found");
    site.line(OPERATOR, "policy list").ok();
    Client::start(&site, ALICE).call("subject.get", json!({"id": id})).ok();
    let replay = site.line(OPERATOR, "policy replay --since 7d --fail-on-flip").ok();
    let counts =
        ["calls", "same", "flipped", "undecidable", "undecided"].map(|count| replay[count].as_u64().unwrap());
    assert_eq!(counts, [7, 6, 0, 0, 1]);
    assert_eq!(site.line(OPERATOR, "policy replay --until 1h").ok()["calls"], 0);
}

#[test]
fn a_new_forbid_flips_exactly_the_calls_that_it_matches() {
    let site = Site::new();
    for who in [ALICE, BOB, ALICE_ELSEWHERE] {
        site.task(who, "t");
        for line in ["--status done --hop a", "--status done", "--status blocked --hop a"] {
            site.line(who, &format!("subject status TASK-001 {line}")).ok();
        }
    }
    site.line(ALICE, "subject update TASK-001 --status done --hop a").ok();
    let (status, update) = (seqs(&site, "subject.status"), seqs(&site, "subject.update"));
    site.write("next/a.cedar", NO_DONE);
    let replay = report(site.line(OPERATOR, "policy replay --policies next --fail-on-flip"), "conflict");
    let group = |action: &str, tenant: &str, examples: &[&Value]| json!({"now": "deny", "action": action, "tenant": tenant, "policies": ["no-done"], "calls": examples.len(), "examples": examples});
    let expected = [
        group("animus.subject.status", "acme", &[&status[0], &status[3]]),
        group("animus.subject.status", "globex", &[&status[6]]),
        group("animus.subject.update", "acme", &[&update[0]]),
    ];
    assert_eq!((&replay["flips"], &replay["flipped"]), (&json!(expected), &json!(4)));
}

#[test]
fn a_removed_forbid_flips_its_denials() {
    let site = Site::new();
    site.policy(NO_DONE).write("next/a.cedar", "");
    site.line(ALICE, "subject create --title t --status done --hop a").denied_by("no-done");
    let flips = site.line(OPERATOR, "policy replay --policies next").ok()["flips"].take();
    assert_eq!((each(&flips, "now"), &flips[0]["policies"]), (vec!["allow".to_owned()], &json!(["no-done"])));
}

#[test]
fn a_call_whose_decision_needs_a_hashed_or_erased_value_is_undecidable() {
    let site = Site::new();
    site.write(".animus/gate.yaml", "audit: {redact: [title]}");
    for body in ["a draft".to_owned(), "final".to_owned(), "draft ".repeat(1000)] {
        site.call(ALICE, "subject.create", json!({"title": "private", "body": body})).ok();
    }
    let counts = |policy: &str| {
        let replay = site.write("next/a.cedar", policy).line(OPERATOR, "policy replay --policies next").ok();
        ["flipped", "undecidable"].map(|count| replay[count].as_u64().unwrap())
    };
    assert_eq!(counts(NO_DONE), [0, 0]);
    assert_eq!(counts(NO_DRAFTS), [1, 1]);
    assert_eq!(counts(&NO_DRAFTS.replace("input.body", "input.title")), [0, 3]);
    let by_time = NO_DRAFTS.replace("when {", r#"when { context.now > datetime("2020-01-01") &&"#);
    assert_eq!(counts(&by_time.replace("2020", "9020")), [0, 0]);
    assert_eq!(counts(&by_time), [1, 1]);
    let shown = site.line(OPERATOR, "policy explain --audit 3 --policies next").ok();
    assert_eq!(shown["requests"][0]["again"]["allowed"], Value::Null);
    assert_eq!(shown["requests"][0]["context"]["input"]["title"]["__extn"]["fn"], "unknown");

    let pruned = site.line(OPERATOR, "audit prune --before 0s --requests-only").ok()["pruned"].take();
    assert_eq!(json!(counts(NO_DONE)), json!([0, pruned]));
}
