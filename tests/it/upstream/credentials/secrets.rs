//! Credentials that people store.

use reqwest::Method;

use super::*;
use crate::hosting::telemetry::receiver;
use crate::store_files::files_holding;
use crate::upstream::mock::Mock;

const CANARY: &str = "canary-9f3a/+&=${HOME}\"x";

#[test]
fn a_caller_without_a_credential_is_told_how_to_give_one_and_nobody_elses_is_used() {
    let service = Service::start();
    let (site, _) = site_with(service.entry(secret(), json!({})));
    set(&site, ALICE, "alices-own").ok();
    set(&site, OPERATOR, "the-operators").ok();
    let before = service.state.lock().seen.len();
    for who in [BOB, ALICE_ELSEWHERE] {
        let needed = look(&site, who).err("forbidden")["details"]["credential_needed"].take();
        assert_eq!([&needed["upstream"], &needed["kind"]], ["notes", "secret"]);
        assert!(needed["how"].as_str().unwrap().contains("animus credential set --upstream notes"));
        assert_eq!(site.line(who, "credential list").ok()["count"], 0);
        assert_eq!(site.line(who, "credential remove --upstream notes").ok()["removed"], false);
    }
    assert_eq!(service.state.lock().seen.len(), before);
    assert_eq!(each(&site.audit("notes.look").into(), "decision"), ["deny"; 2]);

    look(&site, &with(ALICE, &["--hop", "writer"])).ok();
    assert_eq!(service.last_call().bearer, "alices-own");
    assert_eq!(
        each(&site.line(OPERATOR, "credential list").ok()["credentials"], "user_id"),
        ["alice", "null"]
    );
    site.line(OPERATOR, "upstream pin --check").ok();
    site.line(OPERATOR, "credential remove --upstream notes").ok();
    site.line(OPERATOR, "upstream pin").fails("unavailable", "upstream pin notes --credential -");

    set(&site, ALICE, " ").fails("invalid_input", "empty");
    set(&site, ALICE, "a\r\nX-Admin: yes").fails("invalid_input", "line break");
    site.line(ALICE, "credential set --upstream notes --secret shown").fails("invalid_input", "--secret");
    with_stdin(site.command(ALICE, &["credential", "set", "--upstream", "other"]), "x").err("not_found");
    service.state.lock().refused.insert("alices-own".to_owned());
    look(&site, ALICE).fails("unavailable", "refused the stored credential");
}

#[test]
fn a_replaced_or_removed_credential_is_dropped_on_every_replica() {
    let service = Service::start();
    let (site, key) = site_with(service.entry(secret(), json!({})));
    let first = Served::on(site, key);
    let replicas = [first.replica(), first];
    let (site, token) = (&replicas[0].site, replicas[0].token("alice"));
    let mut sessions = Vec::new();
    for version in ["first-secret", "second-secret"] {
        set(site, ALICE, version).ok();
        for replica in replicas.iter().chain(&replicas) {
            replica.outcome(&token, "notes.look", json!({})).ok();
            assert_eq!(service.last_call().bearer, version);
            sessions.push(service.last_call().session);
        }
    }
    assert_eq!(std::collections::BTreeSet::from_iter(&sessions).len(), 4);

    site.line(ALICE, "credential remove --upstream notes").ok();
    for replica in &replicas {
        replica.outcome(&token, "notes.look", json!({})).fails("forbidden", "no credential");
    }
    let ended = || service.state.lock().seen.iter().filter(|seen| seen.method == Method::DELETE).count();
    eventually("the sessions to end, beside the one that pinned", || (ended() == 5).then_some(()));
}

#[test]
fn a_program_gets_its_users_secret_and_is_stopped_when_that_is_removed() {
    let mock = Mock::new([]);
    let (site, _) = site_with(mock.entry(json!({"env": {"TOKEN": "${credential}"}, "credential": secret()})));
    set(&site, ALICE, "line one\nline two").ok();
    let mut server = Wire::start(&site, ALICE);
    let answer = server.request(1, "tools/call", json!({"name": "notes.look"})).to_string();
    assert!(answer.contains("TOKEN=${credential} ${credential}") && !answer.contains("line one"), "{answer}");
    mock.until_running(1);
    site.line(ALICE, "credential remove --upstream notes").ok();
    mock.until_running(0);
}

#[test]
fn a_tenants_credential_is_set_by_the_operator_or_a_permitted_member() {
    let service = Service::start();
    let (site, _) = site_with(service.entry(secret(), json!({"per": "tenant"})));
    set(&site, ADMIN, "not-permitted").fails("forbidden", "no policy permits it");
    site.policy(r#"permit(principal, action in Action::"animus.credential", resource) when { context.claims.contains("admin") };"#);
    set(&site, ALICE, "not-permitted").err("forbidden");
    site.call(ALICE, "credential.set", json!({"upstream": "notes", "secret": "x", "per": "account"}))
        .err("invalid_input");
    assert_eq!(set(&site, ADMIN, "acmes-own").ok()["per"], "tenant");
    let for_globex = |who| {
        with_stdin(
            site.command(who, &["credential", "set", "--upstream", "notes", "--tenant", "globex"]),
            "globexs-own",
        )
    };
    for_globex(ADMIN).fails("invalid_input", "for the operator");
    look(&site, ALICE_ELSEWHERE).fails("forbidden", "stores the tenant's");
    for_globex(OPERATOR).ok();

    for (who, bearer) in [(ALICE, "acmes-own"), (BOB, "acmes-own"), (ALICE_ELSEWHERE, "globexs-own")] {
        look(&site, who).ok();
        assert_eq!(service.last_call().bearer, bearer);
    }
    assert_eq!(each(&site.line(BOB, "credential list").ok()["credentials"], "tenant_id"), ["acme"]);
    site.line(BOB, "credential remove --upstream notes").err("forbidden");
    assert_eq!(site.line(ADMIN, "credential remove --upstream notes").ok()["removed"], true);
}

#[test]
fn a_workflows_agent_calls_with_its_owners_credential() {
    let (service, site) = (Service::start(), Site::with_workflows());
    add_notes(&site, service.entry(secret(), json!({})));
    let keyed = |words: &[&str]| {
        let mut command = site.command(ALICE, words);
        command.env("ANIMUS_SECRET_KEY", "ab".repeat(32));
        command
    };
    with_stdin(keyed(&["credential", "set", "--upstream", "notes"]), "alices-own").ok();
    site.scripts("looks", &["look: env > seen; animus call notes.look"]);
    let workflow =
        with_stdin(keyed(&["workflow", "execute", "--title", "t", "--workflow-ref", "looks"]), "").ok();
    assert_eq!(workflow["status"], "completed");
    assert_eq!(service.last_call().bearer, "alices-own");
    eventually("the key to leave the disk", || {
        files_holding(site.root(), &"ab".repeat(32)).is_empty().then_some(())
    });
}

#[test]
fn a_canary_secret_is_in_no_answer_log_metric_trace_hold_record_or_backup() {
    let (service, (collector, spans)) = (Service::start(), receiver());
    let (site, key) = site_with(
        service.entry(secret(), json!({"url": format!("{}?v=1&key=${{credential}}", service.url)})),
    );
    site.policy(r#"forbid(principal, action in [Action::"animus.credential.set", Action::"notes.note"], resource) unless { context has approval };"#);
    let mut said = Vec::new();
    let approve = |refusal: &Value| {
        site.call(
            ALICE,
            "interactions.answer",
            json!({"id": refusal["details"]["interaction_id"], "decision": "allow"}),
        )
        .ok()
    };
    let held = set(&site, ALICE, CANARY).err("forbidden");
    said.extend([approve(&held), held, set(&site, ALICE, CANARY).ok()]);
    let held = site.call(ALICE, "notes.note", json!({})).err("forbidden");
    said.extend([approve(&held), site.call(ALICE, "notes.note", json!({})).ok()]);
    said.push(
        site.call(ALICE, "credential.set", json!({"upstream": "notes", "secret": [CANARY]}))
            .err("invalid_input"),
    );

    let environment = ["env", &format!("OTEL_EXPORTER_OTLP_ENDPOINT={collector}"), "NO_PROXY=127.0.0.1"];
    let flags = ["--http", "localhost:0", "--metrics", "localhost:0", "--log", "trace"];
    let mut served = Served::launch(&environment, site.into(), key.into(), &flags);
    let token = served.token("alice");
    let echoed = seen(served.outcome(&token, "notes.look", json!({})));
    assert_eq!([&echoed["bearer"], &echoed["query"]], ["${credential}", "v=1&key=${credential}"]);
    let sent = service.last_call();
    let query: Vec<_> =
        url::form_urlencoded::parse(sent.query.as_bytes()).into_owned().map(|(_, value)| value).collect();
    assert_eq!((&*sent.bearer, query), (CANARY, vec!["1".to_owned(), CANARY.to_owned()]));
    service.state.lock().refused.insert(CANARY.to_owned());
    said.push(served.outcome(&token, "notes.look", json!({})).err("unavailable"));
    said.push(served.metrics().text.into());
    served.terminate();
    assert!(served.exit().success() && !spans.lock().is_empty());

    // A transport's error quotes the URL.
    let site = &served.site;
    let gone = format!("http://127.0.0.1:{}/mcp", free_port());
    site.write(".animus/gate.yaml", site.read(".animus/gate.yaml").replace(&service.url, &gone));
    said.push(look(site, ALICE).err("unavailable"));
    said.extend(
        ["audit list --limit 0", "interactions list --all", "credential list"]
            .map(|line| site.line(OPERATOR, line).ok()),
    );
    site.write("said", format!("{said:?}{:?}", spans.lock())).write("backup", site.back_up());
    assert!(site.read("said").contains("key=${credential}"));
    // The canary's start is the same however it is escaped.
    assert_eq!(files_holding(site.root(), "9f3a/"), [""; 0]);
    assert_eq!(files_holding(site.root(), "9f3a%2F"), [""; 0]);
}
