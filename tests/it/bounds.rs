//! No account fills the store, the server or the machine, and a wrong clock does no lasting harm.

use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};

use crate::history::{AGENT, assistant, read_inbox};
use crate::http::issuer::Key;
use crate::http::served::Sending;
use crate::http::served::{Served, add_upstreams, configured, message};
use crate::support::*;
use crate::upstream::mock::{Mock, answer, tool};

fn long_mail(number: usize, lines: usize) -> Value {
    json!({"padding": std::iter::repeat_n("x".repeat(4000), lines).chain([number.to_string()]).collect::<Vec<_>>()})
}

fn holding_site() -> (Mock, Site) {
    let mock = Mock::new([tool("send", json!({"padding": {"type": "array", "items": {"type": "string"}}}))]);
    let site = mock.site(json!({}));
    site.write(
        ".animus/policies/ask.cedar",
        r#"@id("ask") forbid (principal, action == Action::"mock.send", resource) unless { context has approval };"#,
    );
    (mock, site)
}

#[test]
fn a_refused_call_keeps_little_and_an_accounts_holds_have_a_limit() {
    let (_mock, site) = holding_site();
    let send = |who, number| site.call(who, "mock.send", long_mail(number, 1400)).denied_by("ask");
    for number in 0..2 {
        assert!(send(AGENT, number)["details"]["interaction_id"].is_string());
    }
    let refused = send(AGENT, 2);
    assert!(
        refused["details"]["interaction_id"].is_null() && refused.to_string().contains("16 MiB"),
        "{refused}"
    );
    assert!(send(BOB, 2)["details"]["interaction_id"].is_string());
    assert!(site.number("SELECT max(length(requests)) FROM audit") < 65_536);
    assert_eq!(each(&site.audit("mock.send").into(), "arguments_cut"), ["true"; 4]);
}

/// Runs the command with its clock moved.
fn at(site: &Site, offset: &str, who: Who, line: &str) -> Outcome {
    let own = site.command(who, &Vec::from_iter(line.split(' ').chain(["--json"])));
    let mut moved = Command::new("faketime");
    moved.args(["-f", offset]).arg(own.get_program()).args(own.get_args()).envs(site.environment());
    Outcome::of(moved.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("NO_FAKE_STAT", "1").output().unwrap())
}

#[test]
#[ignore = "needs faketime"]
fn pruning_removes_holds_that_ended_over_a_day_ago() {
    let (_mock, site) = holding_site();
    at(&site, "-5d", AGENT, "call mock.send").denied_by("ask");
    site.call(BOB, "mock.send", json!({})).denied_by("ask");
    assert_eq!(site.line(OPERATOR, "audit prune --before 1s --holds").ok()["holds"], 1);
    assert_eq!(
        each(&site.line(OPERATOR, "interactions list --all").ok()["interactions"], "initiated_by"),
        ["bob"]
    );
}

#[test]
#[ignore = "needs faketime"]
fn one_call_a_year_ahead_does_not_hold_a_counters_window_or_the_history_of_rules() {
    let site = assistant("");
    at(&site, "+1y", AGENT, "call office.read_notes").ok();
    (0..2).for_each(|_| read_inbox(&site, AGENT));
    let this_year = |time: &Value| {
        time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
            < jiff::Timestamp::now().as_second() + 2 * 86_400
    };
    assert!(this_year(&site.line(ALICE, "history show").ok()["usage"]["calls"]["frees_at"]));
    let hash = site.line(OPERATOR, "policy hash").ok()["rule_set_hash"].take();
    assert!(site.line(OPERATOR, "policy history").ok().to_string().contains(hash.as_str().unwrap()));
}

#[test]
fn a_full_tenant_can_delete_and_others_go_on() {
    let site = Site::new();
    site.write(".animus/gate.yaml", "limits: {storage_per_tenant: 100KiB}");
    let create = |who| site.call(who, "subject.create", json!({"title": "t", "body": "x".repeat(60_000)}));
    create(ALICE).ok();
    create(BOB).fails("conflict", "limits.storage_per_tenant");
    create(ALICE_ELSEWHERE).ok();
    site.line(ALICE, "subject delete TASK-001 --yes").ok();
    create(BOB).ok();
}

#[test]
fn workflows_past_a_limit_wait_and_start_in_turn_and_a_waiting_parent_holds_no_place() {
    let site = Site::with_workflows();
    site.write(".animus/gate.yaml", "limits: {workflows: 2, workflows_per_account: 1}");
    site.scripts("wait", &["wait: until [ -e go ] || [ ! -d .animus ]; do sleep 0.05; done"])
        .scripts("child", &["child: true"]);
    site.scripts("parent", &["parent: animus workflow execute --title t --workflow-ref child"]);
    let ids = [ALICE, ALICE, BOB, CAROL].map(|who| site.start(who, "wait"));
    for started in [&ids[0], &ids[2]] {
        eventually("it to run", || {
            (site.line(OPERATOR, &format!("workflow get {started}")).ok()["status"] == "running")
                .then_some(())
        });
    }
    for waiting in [&ids[1], &ids[3]] {
        assert_eq!(site.line(OPERATOR, &format!("workflow get {waiting}")).ok()["status"], "pending");
    }
    site.write("go", "");
    ids.iter().for_each(|id| drop(site.until(id, "completed")));
    site.until(&site.start(ALICE, "parent"), "completed");
}

#[test]
fn an_idle_session_of_the_largest_tenant_gives_way_to_a_newcomer() {
    let served = Served::start(json!({"limits": {"sessions": 4}}));
    let token =
        |user: usize, tenant: &str| served.key.token(json!({"sub": format!("u{user}"), "org": tenant}));
    for (user, tenant) in (0..12).map(|user| (user, ["acme", "globex"][user / 8])) {
        assert!(!served.session(&token(user, tenant)).is_empty());
    }
}

#[test]
fn large_results_that_nobody_reads_count_against_their_account() {
    let mock = Mock::scripted(|request| {
        let text = (request["method"] == "tools/call").then(|| "x".repeat(7 << 20))?;
        answer(request, json!({"content": [{"type": "text", "text": text}]}))
    });
    let key = Key::new("first");
    let site = configured(&key, json!({}));
    add_upstreams(&site, json!({"mock": mock.entry(json!({"shared": true}))}));
    let served = Served::on(site, key);
    let (token, call) = (served.token("alice"), message(1, "tools/call", json!({"name": "mock.hang"})));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut unread = Vec::new();
    while unread.last().is_none_or(|last: &reqwest::Response| last.status() == 200) {
        assert!(unread.len() < 12, "they were not counted");
        unread.push(
            runtime
                .block_on(async {
                    served.stateless(&token, call.clone()).header("Mcp-Name", "mock.hang").send().await
                })
                .unwrap(),
        );
        let done = unread.iter().filter(|response| response.status() == 200).count();
        eventually("the result", || {
            (served.site.audit("mock.hang").iter().filter(|it| it["outcome"] == "ok").count() == done)
                .then_some(())
        });
    }
    assert_eq!(unread.last().unwrap().status(), 429);
    served.call(&served.token("bob"), "animus.subject.list", json!({})).result();
}

#[test]
#[ignore = "needs bubblewrap"]
fn on_a_full_disk_the_operator_reads_backs_up_prunes_and_erases() {
    let site = Site::on_sqlite();
    let script = r#"set -e; cd disk; mkdir .animus
        for n in 1 2 3; do "$0" "$1" "$2" subject create --title "t$n"; done
        cat /dev/zero > filler || true
        if "$0" "$1" "$2" subject create --title "$(printf %1000s x)" --body "$(printf %99999s x)"; then exit 1; fi
        "$0" audit list; "$0" backup ../copy.db; "$0" audit prune --before 1s; "$0" tenant erase --tenant acme --yes"#;
    let mut bwrap = Command::new("bwrap");
    bwrap.args(["--dev-bind", "/", "/", "--size", "41943040", "--tmpfs"]).arg(site.path("disk"));
    let output =
        bwrap.args(["sh", "-c", script]).arg(binary()).args(ALICE).current_dir(site.root()).output().unwrap();
    assert!(output.status.success() && site.path("copy.db").exists(), "{output:?}");
}

#[test]
fn an_erased_account_that_calls_again_is_in_no_record() {
    let site = Site::new();
    let canary = ["--actor-json", r#"{"user_id":"canary","tenant_id":"acme"}"#];
    site.policy(r#"forbid (principal == Account::"acme/canary", action, resource);"#)
        .line(&canary, "subject list")
        .err("forbidden");
    let erased = site.line(OPERATOR, "account erase --user canary --tenant acme --yes").ok();
    assert_eq!(erased["named_by_rule_sets"].as_array().unwrap().len(), 1);
    site.line(&canary, "subject list").denied_by("blocked");
    assert_eq!(
        site.number("SELECT count(*) FROM audit WHERE record LIKE '%canary%' OR requests LIKE '%canary%'"),
        0
    );
}

#[test]
fn health_shows_the_hash_only_while_all_of_it_is_in_force() {
    let served = Served::start(json!({}));
    let expected = served.site.line(OPERATOR, "policy hash").ok()["rule_set_hash"].take();
    assert_eq!(served.health().json()["rule_set_hash"], expected);
    crate::http::served::configure(&served.site, &served.key, json!({"tenants": ["acme"]}));
    eventually("the notice", || served.site.read("server.log").contains("a restart is needed").then_some(()));
    assert_eq!(served.health().json(), json!({"status": "ok", "restart_needed": ["http"]}));

    served.site.write(".animus/policies/globex-secret-plan.cedar", "forbid(");
    let error = served.site.line(ALICE, "subject list").err("unavailable");
    assert!(!error.to_string().contains("globex"), "{error}");
    eventually("503", || (served.health().status == 503).then_some(()));
    assert_eq!(served.request(Method::GET, "/live").open().status(), 200);
}

#[test]
fn with_compatible_changes_a_new_optional_argument_stops_no_call_and_is_not_sent() {
    let (_mock, site) = holding_site();
    std::fs::remove_file(site.path(".animus/policies/ask.cedar")).unwrap();
    let mut lock: Value = serde_json::from_str(&site.read(".animus/upstreams.lock")).unwrap();
    lock["upstreams"]["mock"]["send"]["inputSchema"]["properties"] = json!({});
    site.write(".animus/upstreams.lock", lock.to_string());
    site.call(ALICE, "mock.send", json!({})).fails("forbidden", "as it was pinned");
    let mut settings: Value = serde_saphyr::from_str(&site.read(".animus/gate.yaml")).unwrap();
    settings["upstreams"]["mock"]["compatible_changes"] = json!("allow");
    site.write(".animus/gate.yaml", settings.to_string());
    site.call(ALICE, "mock.send", json!({})).ok();
    site.call(ALICE, "mock.send", json!({"padding": []})).fails("invalid_input", "padding");
}
