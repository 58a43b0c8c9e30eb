//! `policy prove` and `policy diff`, and what else uses the solver.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{NO_DONE, examples, find, report};
use crate::support::*;

fn hiding(condition: &str) -> String {
    format!(
        r#"@id("hide") forbid (principal is Account, action == Action::"animus.subject.get", resource) when {{ {condition} }};"#
    )
}

/// The actions that differ.
fn changes(site: &Site, old: &str, new: &str) -> Vec<Value> {
    let actions =
        site.write("old/a.cedar", old).write("new/a.cedar", new).line(OPERATOR, "policy diff old new").ok();
    actions["actions"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|action| action["change"] != "same")
        .cloned()
        .collect()
}

#[test]
fn a_missing_solver_a_timeout_and_unknown_are_never_a_pass() {
    let site = Site::new();
    site.write("old/a.cedar", "").write("new/a.cedar", NO_DONE);
    let answering =
        |answer| format!("while read -r line; do [ \"$line\" = '(check-sat)' ] && echo {answer}; done");
    for (name, script, cause) in [
        ("missing", None, "install cvc5"),
        ("unsure", Some(answering("unknown")), "unknown"),
        ("garbled", Some(answering("maybe")), "no answer"),
        ("silent", Some("while read -r line; do :; done".to_owned()), "timed out"),
        ("dead", Some("exit 1".to_owned()), "no answer"),
    ] {
        if let Some(script) = script {
            site.write(name, format!("#!/bin/sh\n{script}\n"));
            std::fs::set_permissions(site.path(name), PermissionsExt::from_mode(0o755)).unwrap();
        }
        for words in [&["prove"][..], &["diff", "old", "new"]] {
            let mut command =
                site.command(OPERATOR, &[&["policy"], words, &["--json", "--timeout-secs"]].concat());
            command.arg(if name == "silent" { "1" } else { "60" }).env("CVC5", site.path(name));
            Outcome::of(command.output().unwrap()).fails("unavailable", cause);
        }
    }
}

#[test]
#[ignore = "needs cvc5"]
fn the_guardrails_keep_every_invariant_under_a_permit_all() {
    let site = Site::new();
    let proofs = site.policy(PERMIT_ALL).line(OPERATOR, "policy prove").ok();
    for id in [
        "no-cross-tenant",
        "no-cross-user",
        "no-unowned-record",
        "gaps-closed",
        "operator-only-closed",
        "no-agent-approves",
        "no-policy-errors",
    ] {
        assert_eq!(find(&proofs["invariants"], "id", id)["status"], "proved");
    }
    assert!(proofs["request_types"].as_u64().unwrap() >= 2 * catalog().len() as u64);
}

#[test]
#[ignore = "needs cvc5"]
fn the_examples_together_keep_every_invariant() {
    let site = Site::new();
    std::fs::create_dir(site.path("all")).unwrap();
    for (position, example) in examples().iter().enumerate() {
        std::os::unix::fs::symlink(example, site.path(&format!("all/{position}"))).unwrap();
    }
    assert_eq!(
        site.line(OPERATOR, "policy validate --strict --policies all").ok()["policies"],
        examples().len()
    );
    site.line(OPERATOR, "policy prove --policies all").ok();
}

#[test]
#[ignore = "needs cvc5"]
fn a_sites_invariant_is_proved_or_refuted_with_a_confirmed_request() {
    let site = Site::new();
    let status = r#"(principal is Account, action == Action::"animus.subject.status", resource)"#;
    let done = r#"context.input.status == SubjectStatus::"done""#;
    site.policy(NO_DONE).write(
        ".animus/invariants/ours.cedar",
        format!(
            r#"@id("agents") forbid {status} when {{ context.via has agent && {done} }};
            @id("unattended") forbid {status} when {{ context.via.unattended && {done} }};
            @id("people") permit {status} when {{ context.via.hops == 0 && resource has owner && resource.owner == principal }};
            @id("owners") permit {status} when {{ resource has owner && resource.owner == principal }};
            @id("empty") forbid {status} when {{ context.via.hops > 3 && context.via.hops < 2 }};"#
        ),
    );
    let proofs = report(site.line(OPERATOR, "policy prove"), "conflict")["invariants"].take();
    let statuses = ["agents", "unattended", "people", "owners", "empty"]
        .map(|id| find(&proofs, "id", id)["status"].clone());
    assert_eq!(statuses, ["proved", "violated", "proved", "violated", "vacuous"]);
    let allowed = &find(&proofs, "id", "unattended")["counterexample"];
    let via = &allowed["request"]["context"]["via"];
    assert_eq!(
        json!([allowed["verdict"]["allowed"], via["unattended"], via["hops"]]),
        json!([true, true, 0])
    );
    assert_eq!(
        each(&find(&proofs, "id", "owners")["counterexample"]["verdict"]["policies"], "id"),
        ["no-done"]
    );
}

#[test]
#[ignore = "needs cvc5"]
fn a_site_policy_proves_nothing_about_the_commands_that_it_does_not_decide() {
    let site = Site::new();
    let rule = r#"@id("no-robots") forbid (principal, action in Action::"write", resource) when { context.via.unattended };"#;
    site.policy(rule).write(".animus/invariants/ours.cedar", rule);
    site.line(OPERATOR, "init --origin schedule").ok();
    let proofs = report(site.line(OPERATOR, "policy prove"), "conflict");
    let actions = find(&proofs["invariants"], "id", "no-robots")["actions"].as_array().unwrap();
    assert!(
        actions.contains(&json!("animus.init")) && !actions.contains(&json!("animus.subject.create")),
        "{proofs}"
    );
}

#[test]
#[ignore = "needs cvc5"]
fn a_policy_that_can_fail_to_evaluate_is_not_proved() {
    let site = Site::new();
    site.policy(&format!(
        "{} {}",
        hiding("context.via.hops + 9223372036854775800 < 0"),
        hiding(r#"Account::"a/b".user_id == "b""#).replace("hide", "peek")
    ));
    let proofs = report(site.line(OPERATOR, "policy prove"), "conflict");
    let errors = find(&proofs["invariants"], "id", "no-policy-errors");
    assert!(
        errors["counterexample"]["verdict"]["policies"][0]["error"].as_str().unwrap().contains("overflow"),
        "{errors}"
    );
    assert!(errors["problems"][0].as_str().unwrap().contains("`peek`"), "{errors}");
}

#[test]
#[ignore = "needs cvc5"]
fn diff_calls_a_reworded_policy_the_same() {
    let site = Site::new();
    for (old, new) in [
        (
            r#"resource.labels.containsAny(["a", "b"])"#,
            r#"!(!resource.labels.contains("b") && !resource.labels.contains("a"))"#,
        ),
        (r#"principal in Tenant::"acme""#, r#"principal.tenant == Tenant::"acme""#),
        (
            r#"principal == Account::"acme/bob""#,
            r#"principal in Tenant::"acme" && principal.user_id == "bob""#,
        ),
        ("context.via.hops != 0", "context.via has agent"),
        ("context.via.unattended", r#"[Origin::"source", Origin::"schedule"].contains(context.via.origin)"#),
    ] {
        assert_eq!(changes(&site, &hiding(old), &hiding(new)), [] as [Value; 0], "{new}");
    }
}

#[test]
#[ignore = "needs cvc5"]
fn diff_catches_a_widening_by_one_label() {
    let site = Site::new();
    let labels = |list| hiding(&format!("resource.labels.containsAny([{list}])"));
    let (both, one, other) = (labels(r#""secret", "hr""#), labels(r#""secret""#), labels(r#""hr""#));
    let [wider] = &changes(&site, &both, &one)[..] else { panic!("one action should differ") };
    assert_eq!(
        json!([wider["action"], wider["change"], wider["newly_denied"]]),
        json!(["animus.subject.get", "wider", null])
    );
    let entities = wider["newly_allowed"]["request"]["entities"].as_array().unwrap();
    let labels = entities.iter().find_map(|entity| entity["attrs"]["labels"].as_array()).unwrap();
    assert!(labels.contains(&json!("hr")) && !labels.contains(&json!("secret")), "{wider}");
    site.line(OPERATOR, "policy diff old new --fail-on-wider")
        .fails("conflict", "wider for animus.subject.get");
    site.line(OPERATOR, "policy diff new old --fail-on-wider").ok();
    assert_eq!(changes(&site, &one, &both)[0]["change"], "narrower");
    assert_eq!(changes(&site, &one, &other)[0]["change"], "both");
}

#[test]
#[ignore = "needs cvc5"]
fn diff_finds_the_hour_that_a_change_opens() {
    let before = |hour| hiding(&format!(r#"context.now.toTime() < duration("{hour}h")"#));
    let [wider] = &changes(&Site::new(), &before(9), &before(8))[..] else {
        panic!("one action should differ")
    };
    let now = &wider["newly_allowed"]["request"]["context"]["now"]["__extn"]["arg"];
    assert!(wider["change"] == "wider" && now.as_str().unwrap().contains("T08:"), "{wider}");
}

#[test]
#[ignore = "needs cvc5"]
fn diff_knows_that_a_failing_policy_denies() {
    let changes = changes(&Site::new(), &hiding("context.via.hops + 9223372036854775800 < 0"), "");
    assert_eq!(each(&changes.into(), "change"), ["wider"]);
}

#[test]
#[ignore = "needs cvc5"]
fn validate_finds_a_permit_that_its_condition_leaves_to_a_guardrail() {
    let site = Site::new();
    site.policy(
        r#"@id("colleagues") permit (principal is Account, action in Action::"subject", resource is Subject)
        when { resource has owner && resource.owner != principal };"#,
    );
    let warnings = site.line(OPERATOR, "policy validate").ok()["warnings"].take();
    assert!(warnings[0]["help"].as_str().unwrap().contains("`owner-only`"), "{warnings}");
}

#[test]
#[ignore = "needs cvc5"]
fn with_builtin_tools_off_no_permit_gives_them_back() {
    let site = Site::new();
    let proved = || site.line(OPERATOR, "policy prove").ok().to_string().contains("builtin-tools-closed");
    site.policy(PERMIT_ALL);
    assert!(!proved());
    site.write(".animus/gate.yaml", "builtin_tools: false");
    assert!(proved());
    Wire::start(&site, ALICE).call("subject.list", json!({})).denied_by("builtin-tools-off");
    site.line(ALICE, "subject list").ok();
}
