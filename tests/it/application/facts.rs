use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;
use crate::upstream::mock::Mock;
use crate::upstream::outcome;

const POLICIES: &str = r#"
@id("free-plan") forbid (principal, action == Action::"mock.look", resource) when { context has facts && context.facts.plan == "free" };
@id("ask") forbid (principal is Account, action == Action::"mock.steps", resource) unless { context has approval && context.approval.by != principal };"#;

/// What the application answers, and the heads of the requests that it got. Status 0 is no answer at all.
type Application = Arc<Mutex<(u16, String, Vec<String>)>>;

fn site(ttl: &str) -> (Site, Application) {
    let (listener, application) = (TcpListener::bind("127.0.0.1:0").unwrap(), Application::default());
    let (url, served) =
        (format!("http://{}/facts", listener.local_addr().unwrap()), Arc::clone(&application));
    std::thread::spawn(move || {
        let mut unanswered = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty())
                .collect();
            served.lock().2.push(head);
            std::thread::sleep(Duration::from_millis(100));
            match served.lock().clone() {
                (0, ..) => unanswered.push(stream),
                (status, body, _) => {
                    drop(write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{body}"))
                }
            }
        }
    });
    let site = Mock::new([]).site(json!({}));
    let mut settings: Value = serde_json::from_str(&site.read(".animus/gate.yaml")).unwrap();
    settings["facts"] =
        json!({"url": url, "ttl": ttl, "schema": {"plan": "string", "responders": ["string"]}});
    site.write(".animus/gate.yaml", settings.to_string()).write(".animus/policies/facts.cedar", POLICIES);
    (site, application)
}

fn say(application: &Application, plan: &str, responders: &[&str]) {
    let mut application = application.lock();
    (application.0, application.1) = (200, json!({"plan": plan, "responders": responders}).to_string());
}

#[test]
fn facts_are_asked_for_once_with_an_assertion_kept_once_and_erased_with_the_account() {
    let (site, application) = site("1h");
    say(&application, "paid-canary", &[]);
    let mut wire = Wire::start(&site, ALICE);
    outcome(wire.request(1, "tools/call", json!({"name": "mock.tally"}))["result"].take()).ok();
    assert!(application.lock().2.is_empty());
    (2..12).for_each(|id| {
        wire.send(
            json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "mock.look"}}),
        )
    });
    (2..12).for_each(|_| drop(outcome(wire.until(|it| it["id"].is_number())["result"].take()).ok()));
    wire.close();
    let asked = application.lock().2.clone();
    assert!(
        matches!(&asked[..], [one] if one.contains("/facts?tenant_id=acme&user_id=alice") && one.contains("Bearer ey")),
        "{asked:?}"
    );
    assert_eq!(site.number("SELECT count(*) FROM application_data"), 1);

    say(&application, "free", &[]);
    site.line(OPERATOR, "policy explain mock.look --as acme/alice --expect deny").ok();
    site.line(OPERATOR, "policy replay --fail-on-flip").ok();
    site.write(
        "other/site.cedar",
        format!("{PERMIT_ALL}{}", POLICIES.replace("\"free\"", "\"paid-canary\"")),
    );
    assert_eq!(site.line(OPERATOR, "policy replay --policies other").ok()["flipped"], 10);
    site.line(OPERATOR, "account erase --tenant acme --user alice --yes").ok();
    site.call(ALICE, "mock.look", json!({})).denied_by("blocked");
    assert_eq!(site.number("SELECT count(*) FROM application_data"), 0);
}

#[test]
fn a_service_that_is_slow_down_wrong_or_huge_fails_only_the_calls_that_need_it() {
    let (site, application) = site("1s");
    let huge = json!({"plan": "x".repeat(5 << 20), "responders": []}).to_string();
    let answers = [
        (0, "", "timed out"),
        (500, "", "500"),
        (404, "", "does not know the account"),
        (200, "[]", "not a JSON object"),
        (200, r#"{"responders": []}"#, "`plan` is missing"),
        (200, r#"{"plan": 1, "responders": []}"#, "type string"),
        (200, &huge, "4 MiB"),
    ];
    for (status, body, why) in answers {
        *application.lock() = (status, body.to_owned(), Vec::new());
        site.call(ALICE, "mock.look", json!({})).fails("unavailable", why);
        site.call(ALICE, "mock.tally", json!({})).ok();
        site.line(ALICE, "subject list").ok();
    }
}

#[test]
fn the_facts_say_who_approves_and_an_answer_counts_only_while_they_do() {
    let (site, application) = site("1s");
    let approve = |who| {
        let held =
            site.call(ALICE, "mock.steps", json!({})).denied_by("ask")["details"]["interaction_id"].take();
        site.call(who, "interactions.answer", json!({"id": held, "decision": "allow"}))
    };
    say(&application, "paid", &["bob"]);
    approve(CAROL).err("not_found");
    approve(BOB).ok();
    say(&application, "paid", &["carol"]);
    approve(CAROL).ok();
    site.call(ALICE, "mock.steps", json!({})).ok();
}
