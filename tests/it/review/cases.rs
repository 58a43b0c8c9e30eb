//! `policy test`.

use serde_json::json;

use super::{NO_DONE, examples, report};
use crate::support::*;
use crate::upstream::mock::Mock;

const SUITE: &str = "actors:
  alice: {user_id: alice, tenant_id: acme}
  agent: {user_id: alice, tenant_id: acme, hops: [writer]}
  bob: {user_id: bob, tenant_id: acme}
records:
  task: {type: subject, owner: alice, status: blocked}
cases:
  - name: closing
    tools: [animus.subject.status]
    record: task
    args: {status: done}
    expect:
      alice: allow
      agent: deny by no-done
";

fn run(suite: impl AsRef<[u8]>) -> Outcome {
    let site = Site::new();
    site.policy(NO_DONE).write(".animus/policies/Site.YML", suite).line(OPERATOR, "policy test --strict")
}

#[test]
fn the_built_in_policies_pass_tests_that_exercise_each_of_them() {
    let site = Mock::new([]).site(json!({"per": "tenant"}));
    site.write(
        ".animus/policies/guardrails.yaml",
        std::fs::read(repository("policies/tests/guardrails.yaml")).unwrap(),
    );
    let with_an_upstream = "actors: {alone: {user_id: alice}}
cases: [{name: not pooled, tools: [mock], expect: {alone: deny by tenant-members-only}}]";
    let run =
        site.write(".animus/policies/tenants.yaml", with_an_upstream).line(OPERATOR, "policy test").ok();
    assert_eq!(run["unexercised_builtin"], json!([]));
}

#[test]
fn each_example_is_valid_and_passes_tests_that_exercise_it() {
    let site = Site::new();
    for example in examples() {
        for command in ["validate", "test"] {
            site.run(OPERATOR, &["policy", command, "--strict", "--policies", &example]).ok();
        }
    }
}

#[test]
fn a_wrong_answer_a_wrong_policy_and_an_unlisted_allow_each_fail() {
    assert_eq!(run(SUITE).ok()["checks"], 3);
    for (from, to, actor, got) in [
        ("alice: allow", "alice: needs-approval", "alice", "allow"),
        ("deny by no-done", "deny by owner-only", "agent", "deny"),
        ("deny by no-done", "not-found", "agent", "deny"),
        ("      alice: allow\n", "", "alice", "allow"),
        ("{status: done}", "{status: ready}", "agent", "allow"),
    ] {
        let failures = report(run(SUITE.replace(from, to)), "conflict")["failures"].take();
        assert_eq!(
            (each(&failures, "actor"), each(&failures, "got")),
            (vec![actor.into()], vec![got.into()])
        );
    }
}

#[test]
fn a_policy_that_decides_no_case_is_reported() {
    let suite = SUITE.replace("{status: done}", "{status: ready}").replace("deny by no-done", "allow");
    assert_eq!(report(run(suite), "conflict")["unexercised"], json!(["no-done"]));
}

#[test]
fn a_file_gives_the_same_result_however_it_was_saved() {
    let typed =
        SUITE.replace("done}", "Done}").replace("deny by", "DENY  by").replace("subject,", "Subject,");
    let windows = format!("\u{feff}---\n\n{typed}\n").replace('\n', "\r\n");
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!([run(windows), run(utf16)], [run(SUITE), run(SUITE)]);
}

#[test]
fn a_mistake_in_a_test_is_named_and_never_passes() {
    for (from, to, cause) in [
        ("expect:", "expected:", "Site.YML:12: "),
        ("alice: allow", "alice: alow", "`alow` is not one of"),
        ("alice: allow", "alcie: allow", "no actor `alcie`; did you mean `alice`?"),
        ("record: task", "record: tsak", "case `closing`: this file has no record `tsak`"),
        ("    record: task\n", "", "needs a `record`"),
        (
            "type: subject, owner: alice, status: blocked",
            "type: workflow",
            "does not act on a stored Workflow",
        ),
        ("status: blocked", "scope: x", "a Subject has no `scope`"),
        ("status: blocked", "status: stuck", "`stuck` is not one of"),
        ("[animus.subject.status]", "[subject.status]", "did you mean `animus.subject.status`?"),
        ("[animus.subject.status]", "[]", "it checks nothing"),
        ("{status: done}", "{stauts: done}", "did you mean `status`?"),
        ("{status: done}", "{status: finished}", "status: "),
        ("bob: {user_id: bob, ", "bob: {", "actor `bob`: it needs a `user_id`"),
        (SUITE, "# nothing yet", "no test cases"),
    ] {
        run(SUITE.replace(from, to)).fails("invalid_input", cause);
    }
}
