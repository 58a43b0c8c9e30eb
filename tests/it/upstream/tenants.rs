//! An upstream that each tenant's members share, its seeded folder, and variables in its arguments.

use super::mock::Mock;
use super::*;

const ALONE: Who = &["--actor-json", r#"{"user_id":"alice"}"#];

#[test]
fn a_tenants_members_share_a_folder_and_callers_without_a_tenant_are_not_pooled() {
    let site = Mock::new([]).site(json!({"per": "tenant"}));
    let [alice, bob, elsewhere, operator] = [ALICE, BOB, ALICE_ELSEWHERE, OPERATOR]
        .map(|who| seen(site.call(who, "mock.look", json!({})))["folder"].take());
    assert!(alice == bob && alice != elsewhere && operator != alice && operator != elsewhere);
    site.policy(PERMIT_ALL).call(ALONE, "mock.look", json!({})).denied_by("tenant-members-only");
    assert!(!Client::start(&site, ALONE).names().contains(&"mock.look".to_owned()));
    assert!(Client::start(&site, ALICE).names().contains(&"mock.look".to_owned()));
    let resources = each(&site.audit("mock.look").into(), "resource");
    assert_eq!(resources[1..4], [r#"Tenant::"acme""#, r#"Tenant::"globex""#, r#"Project::"project""#]);
}

#[test]
fn the_review_commands_understand_a_tenants_upstream() {
    let site = Mock::new([]).site(json!({"per": "tenant"}));
    site.policy(r#"@id("acme") permit(principal, action in Action::"mock", resource == Tenant::"acme");"#);
    site.line(OPERATOR, "policy validate --strict").ok();
    site.call(ALICE, "mock.look", json!({})).ok();
    site.call(ALICE_ELSEWHERE, "mock.look", json!({})).err("forbidden");

    let matrix = site.line(OPERATOR, "policy matrix").ok();
    let row = matrix["rows"].as_array().unwrap().iter().find(|row| row["action"] == "mock.look").unwrap();
    assert_eq!(each(&row["cells"], "answer")[..3], ["allow", "allow", "deny"]);
    let ways = |tenant| site.text(OPERATOR, &["policy", "who-can", "mock.look", "--tenant", tenant]);
    assert!(
        ways("acme").contains("by acme") && !ways("globex").contains("by acme"),
        "{}{}",
        ways("acme"),
        ways("globex")
    );
    let replay = site.policy("").line(OPERATOR, "policy replay --since 1h").ok();
    assert!(replay.to_string().contains("mock.look"), "{replay}");
    site.line(
        OPERATOR,
        &format!("policy who-can mock.look --at {}", site.audit("mock.look")[0]["time"].as_str().unwrap()),
    )
    .ok();
}

#[test]
#[ignore = "needs cvc5"]
fn upstreams_for_each_account_or_tenant_are_inside_the_proof_and_the_unconfined_are_named() {
    let mock = Mock::new([]);
    let teams = mock.entry(json!({"per": "tenant", "sandbox": "off"}));
    let site = pinned(json!({"teams": teams, "confined": mock.entry(json!({}))}));
    let proofs = site.policy(PERMIT_ALL).line(OPERATOR, "policy prove").ok();
    assert!(each(&proofs["invariants"], "id").contains(&"no-cross-tenant".to_owned()));
    let said = site.text(OPERATOR, &["policy", "prove"]);
    assert!(
        said.contains("teams keep to") && said.contains("trusted") && !said.contains("confined"),
        "{said}"
    );
    assert!(!said.contains("all tenants share"), "{said}");
}

#[test]
fn each_new_folder_starts_as_a_copy_of_the_seed() {
    let mock = Mock::new([]);
    let site = configured(json!({"mock": mock.entry(json!({"seed": "seed"}))}));
    site.policy(PERMIT_UPSTREAMS).line(OPERATOR, "upstream pin").fails("unavailable", "cannot read seed");
    site.write("seed/.hidden/notes.md", "Welcome.").line(OPERATOR, "upstream pin").ok();
    let notes = |who| {
        let folder = seen(site.call(who, "mock.look", json!({})))["folder"].take();
        format!("{}/.hidden/notes.md", folder.as_str().unwrap())
    };
    assert!(race(4, |_| site.read(&notes(ALICE))).iter().all(|text| text == "Welcome."));
    site.write(&notes(ALICE), "Changed.");
    assert_eq!([site.read(&notes(ALICE)), site.read(&notes(BOB))], ["Changed.", "Welcome."]);

    configure(&site, json!({"mock": mock.entry(json!({"seed": "."}))}));
    site.call(CAROL, "mock.look", json!({})).fails("unavailable", "did not start");
}

#[test]
fn a_variable_in_args_is_warned_of_or_else_expanded_and_masked() {
    let mock = Mock::new([]);
    let site = mock.site(json!({"shared": true}));
    let argument = |expand_args: bool| {
        let mut entry =
            mock.entry_after(r#"echo "$2" > argument;"#, json!({"shared": true, "expand_args": expand_args}));
        entry["args"][1] = json!(entry["args"][1].as_str().unwrap().replace("${TOKEN:-none}", ""));
        entry["args"][4] = json!("--key=${KEY}");
        configure(&site, json!({"mock": entry}));
        let mut call = site.command(ALICE, &["call", "mock.look", "--json"]);
        assert_eq!(
            seen(Outcome::of(call.env("KEY", "opensesame").output().unwrap()))["folder"],
            "--key=${KEY}"
        );
        (
            site.read("argument"),
            site.line(OPERATOR, "policy validate").ok()["warnings"].to_string().contains("expand_args"),
        )
    };
    assert_eq!(argument(false), ("--key=${KEY}\n".to_owned(), true));
    assert_eq!(argument(true), ("--key=opensesame\n".to_owned(), false));
}
