//! `policy explain`.

use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use super::NO_DONE;
use crate::support::*;

const POLICIES: [&str; 7] = [
    NO_DONE,
    r#"@id("hide") forbid (principal, action == Action::"animus.subject.get", resource)
       when { context.via.hops > 0 && resource.labels.contains("secret") };"#,
    r#"@id("frozen") forbid (principal in Tenant::"globex", action in Action::"write", resource);"#,
    r#"@id("ask-first") forbid (principal, action in [Action::"animus.subject.update", Action::"animus.subject.status"], resource)
       when { context.via.unattended } unless { context has approval };"#,
    r#"@id("claim") forbid (principal is Account, action == Action::"animus.subject.delete", resource)
       unless { context.claims.contains("admin") };"#,
    r#"@id("overflow") forbid (principal, action == Action::"animus.subject.list", resource)
       when { context.via.hops + 9223372036854775806 < 0 };"#,
    PERMIT_ALL,
];

fn calls(id: &str) -> Vec<(&'static str, Value)> {
    vec![
        ("subject.get", json!({"id": id})),
        ("subject.status", json!({"id": id, "status": "Done"})),
        ("subject.update", json!({"id": id, "priority": "p1"})),
        ("subject.update", json!({"id": id, "status": "done"})),
        ("subject.delete", json!({"id": id, "yes": true})),
        ("subject.create", json!({"title": "t", "status": "done"})),
        ("subject.batch-update", json!({"items": [{"id": id, "status": "done"}]})),
        ("subject.list", json!({})),
        ("subject.get", json!({"nonsense": 1})),
        ("audit.list", json!({})),
    ]
}

fn explain(site: &Site, who: Who, tool: &str, arguments: &Value) -> Value {
    let flags = who.iter().map(|flag| if *flag == "--actor-json" { "--as" } else { flag });
    let (tool, arguments) = (format!("animus.{tool}"), arguments.to_string());
    site.run(
        OPERATOR,
        &["policy", "explain", &tool, "--args", &arguments].into_iter().chain(flags).collect::<Vec<_>>(),
    )
    .ok()
}

#[test]
fn explain_agrees_with_the_real_call() {
    let actors = || select(vec![ALICE, ALICE_ELSEWHERE, ADMIN, OPERATOR]);
    let vias: Vec<Who> = vec![
        &[],
        &["--hop", "a"],
        &["--hop", "a", "--hop", "b"],
        &["--grant-scope", "schedule:x", "--responder", "bob"],
    ];
    let call = (prop::option::weighted(0.25, actors()), select(vias), 0..calls("").len());
    let world = (
        subsequence(POLICIES.to_vec(), 0..=POLICIES.len()),
        actors(),
        subsequence(vec!["secret", "x"], 0..=2),
    );
    let config = Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        max_shrink_iters: 8,
        ..Config::default()
    };
    let answers = RefCell::new(BTreeSet::new());
    let agree = TestRunner::new(config).run(
        &(world, prop::collection::vec(call, 5)),
        |((policies, owner, labels), tries)| {
            let site = Site::new();
            site.call(owner, "subject.create", json!({"title": "t", "labels": labels})).ok();
            site.policy(&policies.join("\n"));
            for (stranger, via, call) in tries {
                let (who, (tool, arguments)) =
                    (with(stranger.unwrap_or(owner), via), calls("TASK-001").remove(call));
                let foreseen = explain(&site, &who, tool, &arguments);
                let real = site.call(&who, tool, arguments).0.err().unwrap_or_default();
                let record = site.line(OPERATOR, "audit list --limit 1").ok()["records"][0].take();
                prop_assert_eq!(&foreseen["decision"], &record["decision"]);
                prop_assert_eq!(json!(each(&foreseen["policies"], "id")), record["policies"].clone());
                // A batch that ran reports its failed items, which is not an error of the call.
                if record["outcome"] != "ok" {
                    prop_assert_eq!(&foreseen["error"]["code"], &real["code"]);
                }
                let audited =
                    site.run(OPERATOR, &["policy", "explain", "--audit", &record["seq"].to_string()]).ok();
                prop_assert_eq!(&foreseen["answer"], &audited["answer"]);
                for field in ["principal", "action", "resource", "entities", "allowed", "policies"] {
                    prop_assert_eq!(each(&foreseen["requests"], field), each(&audited["requests"], field));
                }
                answers.borrow_mut().insert(foreseen["answer"].to_string());
            }
            Ok(())
        },
    );
    agree.unwrap();
    assert_eq!(answers.into_inner().len(), 5, "each answer, and none, should have come up");
}

#[test]
fn explain_changes_nothing_and_holds_nothing() {
    let site = Site::new();
    let id = site.task(ALICE, "t");
    site.policy(POLICIES[3]);
    let close = json!({"id": id, "status": "done"});
    assert_eq!(explain(&site, ALICE, "subject.status", &close)["answer"], "allow");
    assert_eq!(
        explain(&site, &with(ALICE, &["--origin", "schedule"]), "subject.status", &close)["answer"],
        "needs-approval"
    );
    assert_eq!(explain(&site, OPERATOR, "init", &json!({}))["answer"], "allow");
    assert_eq!(site.line(ALICE, "subject get TASK-001").ok()["result"]["status"], "ready");
    assert_eq!(site.line(OPERATOR, "interactions list --all").ok()["count"], 0);
    assert!(site.audit("subject.status").is_empty() && !site.path(".animus/gate.yaml").exists());

    site.line(OPERATOR, "init").ok();
    for (tool, arguments) in
        [("workflow.execute", json!({"title": "t"})), ("agent.ask", json!({"question": "q"}))]
    {
        assert_eq!(explain(&site, ALICE, tool, &arguments)["answer"], "allow");
    }
    assert_eq!(site.line(OPERATOR, "workflow list").ok(), json!([]));
    assert_eq!(site.line(OPERATOR, "interactions list --all").ok()["count"], 0);
}

#[test]
fn explain_shows_the_request_and_tries_a_candidate() {
    let site = Site::new();
    site.task(ALICE, "t");
    site.write("next/a.cedar", NO_DONE);
    let line = r#"policy explain animus.subject.status --args {"id":"TASK-001","status":"DONE"} --as acme/alice --hop writer"#;
    site.line(OPERATOR, &format!("{line} --expect allow")).ok();
    let shown =
        super::report(site.line(OPERATOR, &format!("{line} --expect allow --policies next")), "conflict");
    assert_eq!(
        shown["policies"],
        json!([{"id": "no-done", "source": "next/a.cedar:1", "reason": "Agents do not close tasks."}])
    );
    let request = &shown["requests"][1];
    assert_eq!(request["resource"], r#"Subject::"acme/alice/task:TASK-001""#);
    assert_eq!(
        request["context"]["input"]["status"],
        json!({"__entity": {"id": "done", "type": "SubjectStatus"}})
    );
    assert_eq!(request["context"]["via"]["agent"], "writer");
}

#[test]
fn explain_refuses_a_caller_or_a_call_that_it_cannot_make_out() {
    let site = Site::new();
    for (words, cause) in [
        ("animus.subject.list --as null", "TENANT/USER"),
        ("animus.subject.list --as acme/", "is blank"),
        ("animus.subject.lsit", "did you mean `animus.subject.list`?"),
        ("animus.subject.list --audit 1", "either"),
        ("--audit 1 --as acme/alice", "either"),
        ("", "either"),
    ] {
        site.line(OPERATOR, &format!("policy explain {words}")).fails("invalid_input", cause);
    }
    site.line(OPERATOR, "policy explain --audit 999").fails("not_found", "audit record");
    site.line(ALICE, "policy explain animus.subject.list --as acme/bob").denied_by("operator-only");
}
