use super::*;

const FORBID: &str = r#"@id("closed") forbid(principal in Tenant::"acme", action, resource);"#;

fn history(site: &Site) -> Vec<Value> {
    site.line(OPERATOR, "policy history").ok()["rule_sets"].as_array().unwrap().clone()
}

#[test]
fn each_rule_set_that_decided_a_call_is_listed_with_the_time_that_it_was_in_force() {
    let site = Site::new();
    site.line(ALICE, "subject list").ok();
    site.policy(FORBID).line(ALICE, "subject list").denied_by("closed");
    // A command that the built-in policies decide alone does not end the site's period.
    site.line(OPERATOR, "policy list").ok();
    site.line(ALICE, "subject list").denied_by("closed");
    std::fs::remove_dir_all(site.path(".animus/policies")).unwrap();
    site.line(ALICE, "subject list").ok();

    let (periods, mut calls) = (history(&site), site.audit("subject.list"));
    calls.remove(2);
    assert_eq!(periods.len(), 3);
    for (position, (period, call)) in periods.iter().zip(&calls).enumerate() {
        assert_eq!(period["rule_set_hash"], call["rule_set_hash"]);
        assert_eq!(period["policy_set_hash"], call["policy_set_hash"]);
        assert_eq!(period["from"], call["time"]);
        assert_eq!(period["until"], calls.get(position + 1).map_or(Value::Null, |next| next["time"].clone()));
    }
    assert_eq!(periods[1]["changed"], json!([".animus/policies/site.cedar"]));
    assert_eq!(periods[0]["rule_set_hash"], periods[2]["rule_set_hash"]);
    let builtin = site.line(OPERATOR, "policy history").ok()["builtin_only"].take();
    assert_eq!(builtin[0]["rule_set_hash"], site.audit("policy.list")[0]["rule_set_hash"]);

    site.line(OPERATOR, "audit prune --before 2999-01-01").ok();
    assert_eq!(history(&site), periods);
    assert!(
        site.text(OPERATOR, &["policy", "history"]).contains(periods[1]["rule_set_hash"].as_str().unwrap())
    );
}

#[test]
fn a_slow_call_that_ends_under_newer_rules_does_not_bring_the_old_ones_back() {
    let site = site_with_upstream();
    let server = slow_call(&site, ALICE);
    site.policy(FORBID).line(ALICE, "subject list").denied_by("closed");
    std::fs::remove_file(site.path("hold")).unwrap();
    server.until(|message| message["id"] == 1);
    assert_eq!(history(&site).len(), 2);
}

#[test]
fn settings_and_pins_are_part_of_a_rule_set_and_secrets_are_not_kept() {
    let site = site_with_upstream();
    history(&site);
    let settings =
        json!({"read": ["say"], "args": ["upstream.sh", "--key=hunter2"], "env": {"KEY": "hunter2"}});
    configure_upstream(&site, settings);
    history(&site);
    site.write("description", "Says it again.").line(OPERATOR, "upstream pin").ok();
    let periods = history(&site);
    let changed: Vec<_> = periods.iter().map(|period| period["changed"].clone()).collect();
    assert_eq!(changed, [json!([]), json!([".animus/gate.yaml"]), json!([".animus/upstreams.lock"])]);
    assert_eq!(periods[0]["policy_set_hash"], periods[2]["policy_set_hash"]);
    assert_eq!(crate::store_files::files_holding(&site.path(".animus/state"), "hunter2"), [""; 0]);
}
