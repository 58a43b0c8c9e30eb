//! Quotas and spending caps.

use super::*;
use crate::upstream::mock::Mock;

const CAP: &str = "daily-spending-cap";

/// With a window that no test run crosses.
fn bank() -> Site {
    let site = assistant("");
    (0..2).for_each(|_| edit(&site, "window: 1d", "window: 100000d"));
    site
}

fn payments(amounts: &[f64]) -> Value {
    json!({"payments": Vec::from_iter(amounts.iter().map(|amount| json!({"account": "a", "amount": amount})))})
}

fn used(site: &Site, who: Who, counter: &str) -> Value {
    site.line(who, "history show").ok()["usage"][counter]["used"].take()
}

#[test]
fn of_five_hundred_concurrent_calls_on_two_replicas_exactly_the_quota_is_sent() {
    let limits = json!({"limits": {"calls": 1024}});
    let replicas = replicas(bank(), limits);
    let token = |racer: usize| {
        replicas[0].key.token(json!({"sub": format!("user-{}", racer % 10), "roles": ["plan:trial"]}))
    };
    let outcomes = race(500, |racer| {
        replicas[racer / 10 % 2].outcome(&token(racer), "office.send_email", mail_to(STRANGER))
    });
    let refused: Vec<_> = outcomes
        .into_iter()
        .filter(|outcome| outcome.0.is_err())
        .map(|it| it.denied_by("trial-quota"))
        .collect();
    let site = &replicas[0].site;
    assert_eq!((refused.len(), outbox(site).len(), used(site, BOB, "calls")), (400, 100, json!(100)));

    let Value::Object(details) = &refused[0]["details"] else { panic!() };
    assert_eq!(
        details["usage"]["calls"],
        json!({"used": 100, "with_this_call": 101, "frees_at": "2243-10-17T00:00:00.000Z"})
    );
    assert!(details["retry_after_secs"].as_u64().unwrap() > 86_400);
    assert!(
        refused[0]["message"]
            .as_str()
            .unwrap()
            .contains("is at 100, and would be at 101. It starts again at 2243")
    );
    assert_eq!(used(site, ALICE_ELSEWHERE, "calls"), 0);

    site.sql("UPDATE tallies SET until = 1");
    replicas[0].outcome(&token(0), "office.send_email", mail_to(STRANGER)).ok();
    assert_eq!(used(site, BOB, "calls"), 1);
}

#[test]
fn a_spending_cap_holds_to_the_cent_against_negative_tiny_and_batched_amounts() {
    let site = bank();
    let pay = |amounts: &[f64]| site.call(AGENT, "office.send_money", payments(amounts));
    pay(&[250.0, 250.01]).denied_by(CAP);
    pay(&[600.0, -200.0]).fails("forbidden", "is negative");
    pay(&[0.00001]).fails("forbidden", "more than four decimal places");
    pay(&[1e300]).fails("forbidden", "is too large");
    pay(&[9e14, 9e14]).denied_by(CAP);
    assert_eq!([used(&site, ALICE, "spent"), used(&site, ALICE, "calls")], [0, 0]);
    pay(&[0.1; 100]).ok();
    pay(&[489.99]).ok();
    pay(&[0.0101]).denied_by(CAP);
    pay(&[0.01]).ok();
    pay(&[0.0001]).denied_by(CAP);
    assert_eq!(
        [used(&site, ALICE, "spent"), used(&site, ALICE, "calls"), used(&site, BOB, "spent")],
        [500, 3, 0]
    );
    assert_eq!(outbox(&site).len(), 3);
    assert_eq!(site.line(OPERATOR, "policy replay --fail-on-flip").ok()["undecidable"], 0);
}

#[test]
fn a_spending_cap_holds_across_kills() {
    let [mut served, _] = replicas(bank(), json!({}));
    let (site, token) = (std::sync::Arc::clone(&served.site), served.token("alice"));
    let call = crate::http::served::message(
        1,
        "tools/call",
        json!({"name": "office.send_money", "arguments": payments(&[3.33])}),
    );
    for round in 1..=3 {
        for _ in 0..30 {
            let request = served.stateless(&token, call.clone()).header("Mcp-Name", "office.send_money");
            crate::http::served::RUNTIME.spawn(async { request.send().await });
        }
        let before = outbox(&site).len();
        eventually("a payment", || (outbox(&site).len() >= before + round).then_some(()));
        served.kill();
        served = served.replica();
    }
    while served.outcome(&token, "office.send_money", payments(&[3.33])).0.is_ok() {}
    assert_eq!(used(&site, ALICE, "spent"), 499.5);
    let allowed = site.audit("office.send_money").into_iter().filter(|record| record["decision"] == "allow");
    assert_eq!(allowed.count(), 150);
    assert!((60..=150).contains(&outbox(&site).len()));
}

#[test]
fn a_call_that_is_held_or_never_sent_counts_for_nothing() {
    let site = bank();
    read_inbox(&site, AGENT);
    let pay = || site.call(AGENT, "office.send_money", payments(&[5.0]));
    let held = pay().denied_by(ASKS);
    answer(&site, ALICE, &held, "--allow").ok();
    edit(&site, "office-server", "office-server-absent");
    pay().err("unavailable");
    assert_eq!([used(&site, ALICE, "spent"), used(&site, ALICE, "calls")], [0, 1]);
    edit(&site, "office-server-absent", "office-server");
    pay().ok();
    assert_eq!([used(&site, ALICE, "spent"), used(&site, ALICE, "calls")], [5, 2]);
}

#[test]
fn a_missing_amount_denies_and_the_operator_and_callers_without_a_tenant_are_not_pooled() {
    let mock =
        Mock::new([crate::upstream::mock::tool("pay", json!({"amount": {"type": ["number", "string"]}}))]);
    let counters = json!({
        "spent": {"per": "tenant", "tools": ["mock.pay"], "sum": "amount"},
        "turns": {"per": "conversation", "tools": ["mock"]},
    });
    let site = Site::new();
    site.write(
        ".animus/gate.yaml",
        json!({"upstreams": {"mock": mock.entry(json!({}))}, "counters": counters}).to_string(),
    );
    site.policy(PERMIT_ALL).line(OPERATOR, "upstream pin").ok();
    site.call(ALICE, "mock.pay", json!({})).fails("forbidden", "is missing");
    site.call(ALICE, "mock.pay", json!({"amount": "1e3"})).fails("forbidden", "is not a number");
    site.call(OPERATOR, "mock.pay", json!({})).ok();
    let [one, other]: [Who; 2] =
        [&["--actor-json", r#"{"user_id":"a"}"#], &["--actor-json", r#"{"user_id":"b"}"#]];
    let named = with(ALICE, &["--conversation", "c"]);
    for who in [ALICE, &named, BOB, one] {
        site.call(who, "mock.pay", json!({"amount": "2.50"})).ok();
    }
    assert_eq!([ALICE, one, other].map(|who| used(&site, who, "spent")), [json!(7.5), json!(2.5), json!(0)]);
    site.line(&named, "history reset").ok();
    assert_eq!(
        [used(&site, ALICE, "turns"), used(&site, &named, "turns"), used(&site, &named, "spent")],
        [json!(1), json!(0), json!(7.5)]
    );
}

#[test]
fn a_batch_counts_as_its_items_and_a_check_of_visibility_as_nothing() {
    let site = Site::new();
    site.write(".animus/gate.yaml", "counters: {calls: {per: tenant, tools: [subject]}}").policy(
        r#"@id("quota") forbid (principal, action in Action::"subject", resource) when { context.usage.calls > 5 };"#,
    );
    let id = site.task(ALICE, "first");
    site.call(ALICE, "subject.update", json!({"id": id, "status": "done"})).ok();
    site.call(ALICE, "subject.update", json!({"id": "TASK-009", "status": "done"})).err("not_found");
    Client::start(&site, ALICE).call("subject.get", json!({"id": id})).ok();
    assert_eq!(used(&site, ALICE, "calls"), 3);

    let items = Vec::from_iter((0..4).map(|_| json!({"title": "t"})));
    let _ = site.call(BOB, "subject.batch-create", json!({"items": items, "on_error": "continue"}));
    assert_eq!((site.number("SELECT count(*) FROM subjects"), used(&site, ALICE, "calls")), (3, json!(5)));
    site.call(ALICE, "subject.get", json!({"id": id})).denied_by("quota");
    site.line(OPERATOR, "subject list").ok();
}
