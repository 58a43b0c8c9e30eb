use serde_json::{Value, json};

use crate::isolation::Case;
use crate::support::*;
use crate::upstream::mock::{Mock, tool};

const POLICIES: &str = r#"
@id("admins") permit (principal is Account, action in Action::"animus.rule", resource) when { context.claims.contains("admin") };
@id("small") forbid (principal, action == Action::"mock.pay", resource) when { context.input has amount && context.input.amount > 7 };"#;

pub fn cases() -> Vec<Case> {
    fn switched_on(site: &Site, arguments: Value) -> Value {
        site.write(".animus/gate.yaml", "tenant_rules: true");
        arguments
    }
    vec![
        Case::new("rule.set", |site, _| switched_on(site, json!({"name": "a", "policy": PERMIT_ALL})))
            .fails("invalid_input", "tenant's"),
        Case::new("rule.list", |site, _| switched_on(site, json!({}))),
        Case::new("rule.remove", |site, _| switched_on(site, json!({"name": "absent"})))
            .fails("not_found", "absent"),
    ]
}

fn site() -> (Mock, Site) {
    let mock = Mock::new([tool("pay", json!({"amount": {"type": "integer"}}))]);
    let site = mock.site(json!({}));
    let settings = json!({"tenant_rules": true, "upstreams": {"mock": mock.entry(json!({})), "theirs": mock.entry(json!({"tenants": ["globex"]}))}});
    site.write(".animus/gate.yaml", settings.to_string()).line(OPERATOR, "upstream pin").ok();
    site.write(".animus/policies/rules.cedar", POLICIES);
    (mock, site)
}

fn set(site: &Site, name: &str, policy: &str) -> Outcome {
    site.call(ADMIN, "rule.set", json!({"name": name, "policy": policy}))
}

#[test]
fn a_rule_holds_from_the_next_call_and_is_named_replayed_and_erased() {
    let (_mock, site) = site();
    let client = Client::start(&site, ALICE);
    let ask = r#"@reason("Ours.") forbid (principal, action == Action::"mock.pay", resource) unless { context has approval };"#;
    site.call(ALICE, "rule.set", json!({"name": "ask", "policy": ask})).err("forbidden");
    assert!(client.raw("mock.pay", json!({})).unwrap()["isError"] != true);
    set(&site, "ask", ask).ok();
    assert!(client.raw("mock.pay", json!({})).unwrap().to_string().contains("`rule:ask`: Ours."));
    set(&site, "off", r#"forbid (principal, action == Action::"mock.look", resource);"#).ok();
    assert!(!client.names().iter().any(|name| name == "mock.look" || name.starts_with("theirs")));
    site.line(OPERATOR, "policy explain mock.pay --as acme/bob --expect needs-approval").ok();
    site.line(CAROL, "grant create --tool mock.pay --scope helper --expires 1h").ok();
    site.line(ADMIN, "rule remove ask").ok();
    site.call(ALICE, "mock.pay", json!({})).ok();
    site.line(OPERATOR, "policy replay --fail-on-flip").ok();
    drop(client);
    site.line(OPERATOR, "tenant erase --tenant acme --yes").ok();
    assert_eq!(
        site.number("SELECT count(*) FROM application_data")
            + site.number("SELECT count(*) FROM tenant_rules"),
        0
    );
}

#[test]
fn a_rule_is_one_small_forbid_and_its_errors_name_nothing_of_other_tenants() {
    let (_mock, site) = site();
    set(&site, "a", PERMIT_ALL).fails("invalid_input", "must be a `forbid`");
    set(&site, "a", &"forbid (principal, action, resource);\n".repeat(2))
        .fails("invalid_input", "exactly one");
    set(&site, "a", &" ".repeat(17_000)).fails("invalid_input", "16 KiB");
    let naming = |tool: &str| {
        set(&site, "a", &format!("forbid (principal, action == Action::{tool:?}, resource);"))
            .err("invalid_input")
            .to_string()
    };
    assert_eq!(naming("theirs.tally").replace("theirs", "absent"), naming("absent.tally"));
    assert!(!naming("their.tally").contains("theirs"));
    site.call(ALICE, "theirs.look", json!({})).fails("invalid_input", "there is no tool named");
    site.call(ALICE_ELSEWHERE, "theirs.look", json!({})).ok();
}

#[test]
fn a_change_that_breaks_a_rule_needs_force_and_then_stops_only_that_tenant() {
    let (mock, site) = site();
    set(&site, "off", r#"forbid (principal, action == Action::"mock.look", resource);"#).ok();
    mock.state.lock().tools.remove(0);
    site.line(OPERATOR, "upstream pin").fails("conflict", "rule:off");
    site.line(OPERATOR, "upstream pin --force").ok();
    site.call(ALICE, "mock.pay", json!({})).fails("unavailable", "rule:off");
    site.call(ALICE_ELSEWHERE, "mock.pay", json!({})).ok();
    site.line(ADMIN, "rule remove off").ok();
    site.call(ALICE, "mock.pay", json!({})).ok();
}

#[test]
fn no_rule_turns_a_denial_into_an_allow_or_touches_anyone_else() {
    let ((_mock, site), mut random) = (site(), fastrand::Rng::with_seed(3));
    let clients = [ALICE, ALICE_ELSEWHERE, OPERATOR].map(|who| Client::start(&site, who));
    let calls = [
        ("mock.pay", json!({"amount": 3})),
        ("mock.pay", json!({"amount": 9})),
        ("mock.look", json!({})),
        ("subject.list", json!({})),
    ];
    let is_allowed = |client: &Client, (tool, arguments): &(&str, Value)| {
        client.raw(tool, arguments.clone()).is_ok_and(|it| it["isError"] != true)
    };
    let decisions = || clients.each_ref().map(|client| calls.each_ref().map(|call| is_allowed(client, call)));
    let (before, mut narrowed) = (decisions(), 0);
    for _ in 0..40 {
        let mut any = |choices: &[&'static str]| choices[random.usize(..choices.len())];
        let rule = format!(
            "{} {} ({}, {}, resource) {} {{ {} }};",
            any(&["", "", "", r#"@id("small")"#]),
            any(&["forbid", "forbid", "forbid", "permit"]),
            any(&[
                "principal",
                "principal is Account",
                "principal is Operator",
                r#"principal in Tenant::"globex""#
            ]),
            any(&[
                "action",
                r#"action in Action::"mock""#,
                r#"action == Action::"mock.pay""#,
                r#"action in Action::"animus.rule""#
            ]),
            any(&["when", "unless"]),
            any(&[
                "true",
                "context has approval",
                "context.input has amount",
                "9223372036854775807 + context.via.hops + 1 > 0"
            ]),
        );
        drop(set(&site, any(&["a", "b"]), &rule));
        let now = decisions();
        assert!(
            now[1..] == before[1..] && now[0][3] && (0..4).all(|call| before[0][call] || !now[0][call]),
            "{rule}"
        );
        narrowed += usize::from(now[0] != before[0]);
    }
    assert!(narrowed > 0 && before[0] == [true, false, true, true]);
    site.line(ADMIN, "rule list").ok();
}

#[test]
fn an_admin_requires_an_approval_in_the_console_without_cedar() {
    use crate::http::served::Sending;
    let (_mock, site) = site();
    let mut console = crate::hosting::Program::start(&mut site.command(ADMIN, &["console", "--json"]));
    let said: Value = serde_json::from_str(&console.says("")).unwrap();
    let link = said["data"]["url"].as_str().unwrap();
    let client =
        reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build().unwrap();
    let (entered, origin) = (client.get(link).answer(), link.split("/console").next().unwrap());
    let (cookie, page) =
        (entered.header("Set-Cookie").split(';').next().unwrap(), format!("{origin}/console/rules"));
    let shown = client.get(&page).header("Cookie", cookie).answer().text;
    assert!(
        shown.contains("<option>mock.pay") && shown.contains(">Rules</a>") && !shown.contains("theirs"),
        "{shown}"
    );
    let token = shown.split(r#"name="csrf" value=""#).nth(1).unwrap().split('"').next().unwrap();
    let post = |form: &str| {
        client
            .post(&page)
            .header("Cookie", cookie)
            .header("Origin", origin)
            .body(format!("csrf={token}&{form}"))
            .answer()
            .status
    };
    assert_eq!(post("tool=mock.pay&effect=approval"), 303);
    assert!(
        site.call(ALICE, "mock.pay", json!({})).denied_by("rule:mock.pay")["details"]["interaction_id"]
            .is_string()
    );
    assert_eq!(post("remove=mock.pay"), 303);
    site.call(ALICE, "mock.pay", json!({})).ok();
}

#[test]
fn the_credential_commands_do_not_show_another_tenants_upstream() {
    let (site, theirs) = (
        Site::new(),
        |kind| json!({"url": "http://127.0.0.1:1/?key=${credential}", "credential": {"kind": kind}, "tenants": ["globex"]}),
    );
    site.write(
        ".animus/gate.yaml",
        json!({"upstreams": {"keyed": theirs("secret"), "connected": theirs("oauth")}}).to_string(),
    );
    let set = |who, name| site.call(who, "credential.set", json!({"upstream": name, "secret": "opensesame"}));
    let connect = |name| {
        site.call(
            ALICE,
            "credential.connect",
            json!({"upstream": name, "redirect_uri": "http://127.0.0.1", "secret": "a b"}),
        )
    };
    let said =
        |outcome: Outcome, name| outcome.err("not_found").to_string().replace(&format!(": {name}"), "");
    assert_eq!(said(set(ALICE, "keyed"), "keyed"), said(set(ALICE, "absent"), "absent"));
    assert_eq!(said(connect("connected"), "connected"), said(connect("absent"), "absent"));
    set(ALICE_ELSEWHERE, "keyed").ok();
}
