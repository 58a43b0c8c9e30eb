//! The policy author's commands cover upstream tools too.

use serde_json::json;

use super::mock::{Mock, tool};
use super::*;

fn limit(most: &str) -> String {
    format!(
        r#"{PERMIT_UPSTREAMS}
        @id("small") forbid(principal, action == Action::"mock.pay", resource)
        when {{ context.input.by == mock_by::"wire" && context.input.amount.greaterThan(decimal("{most}")) }};"#
    )
}

fn payments(settings: Value) -> (Mock, Site) {
    let by = json!({"enum": ["cheque", "wire"], "default": "wire"});
    let mock = Mock::new([tool("pay", json!({"amount": {"type": "number", "default": 1}, "by": by}))]);
    let site = mock.site(settings);
    site.policy(&limit("100.0")).write("next/site.cedar", limit("10.0"));
    (mock, site)
}

#[test]
fn validate_test_explain_matrix_replay_and_report_cover_upstream_tools() {
    let (mock, site) = payments(json!({}));
    site.write("typo/site.cedar", limit("1.0").replace("amount", "amuont"));
    let problems = site.line(OPERATOR, "policy validate --policies typo").err("invalid_input");
    assert!(problems.to_string().contains("did you mean `amount`"), "{problems}");

    let case = |amount: f64, answer: &str| json!({"name": answer, "tools": ["mock.pay"], "args": {"amount": amount}, "expect": {"alice": answer}});
    let cases = [case(10.0, "allow"), case(10.5, "deny by small")];
    site.write(
        "next/site.yaml",
        json!({"actors": {"alice": {"user_id": "alice"}}, "cases": cases}).to_string(),
    );
    site.line(OPERATOR, "policy test --policies next").ok();

    for (amount, expected) in [(100, "allow"), (101, "deny")] {
        let asked =
            json!({"tool": "mock.pay", "args": {"amount": amount}, "as": "acme/alice", "expect": expected});
        site.call(OPERATOR, "policy.explain", asked).ok();
    }
    assert!(mock.calls().is_empty());

    let matrix = site.text(OPERATOR, &["policy", "matrix", "--format", "csv"]);
    assert!(
        matrix.contains("mock.pay,owner,allow,") && matrix.contains("mock.pay,other tenant,deny,owner-only")
    );

    for amount in [5.0, 50.5] {
        site.call(ALICE, "mock.pay", json!({"amount": amount})).ok();
    }
    assert_eq!(site.line(OPERATOR, "policy replay --since 1d --policies next").ok()["flipped"], 1);

    site.line(OPERATOR, "policy report --out report.html --skip-proofs").ok();
    assert!(site.read("report.html").contains("mock.pay"));
}

#[test]
#[ignore = "needs cvc5"]
fn diff_and_prove_cover_upstream_tools_and_name_a_shared_one() {
    let (_mock, site) = payments(json!({}));
    let diff = site.line(OPERATOR, "policy diff .animus/policies next").ok();
    let changed = diff["actions"].as_array().unwrap().iter().filter(|action| action["change"] != "same");
    let changed: Vec<_> = changed.map(|action| [&action["action"], &action["change"]]).collect();
    assert_eq!(changed, [["mock.pay", "narrower"]]);

    let invariant = |most| limit(most).replace(PERMIT_UPSTREAMS, "");
    site.write(".animus/invariants/pay.cedar", invariant("50.0"));
    site.line(OPERATOR, "policy prove").fails("conflict", "small");
    site.write(".animus/invariants/pay.cedar", invariant("100.0"));
    assert!(!site.text(OPERATOR, &["policy", "prove"]).contains("outside the isolation proof"));

    let (_mock, shared) = payments(json!({"shared": true}));
    let proofs = shared.text(OPERATOR, &["policy", "prove"]).to_lowercase();
    assert!(
        proofs.lines().any(|line| line.contains("outside the isolation proof") && line.contains("mock")),
        "{proofs}"
    );
}
