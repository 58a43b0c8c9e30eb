//! A call spends its approval and its count only if it may have been sent, and a person's denial holds.

mod backends;
mod bank;
mod property;

use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use serde_json::{Value, json};

use crate::history::{AGENT, STRANGER, assistant, outbox, read_inbox, send};
use crate::support::*;
use crate::upstream::mock::{Mock, tool};
use crate::upstream::outcome;
use bank::{Bank, Fault};

const PERMIT: &str = r#"permit(principal, action in Action::"upstream-tool", resource);"#;
const ASK: &str =
    r#"@id("ask") forbid(principal, action in Action::"bank", resource) unless { context has approval };"#;
const SERVED_AGENT: Who =
    &["--actor-json", r#"{"user_id":"alice","tenant_id":"acme"}"#, "--agent-id", "assistant"];

fn asking_bank() -> (Bank, Site) {
    let bank = Bank::start();
    let site = bank.site(Site::with_workflows());
    site.policy(&format!("{PERMIT}{ASK}"));
    (bank, site)
}

fn pay(site: &Site, who: Who) -> Outcome {
    site.call(who, "bank.pay", json!({"to": "ann"}))
}

#[track_caller]
fn held(outcome: Outcome) -> String {
    let error = outcome.err("forbidden");
    assert!(error["message"].as_str().unwrap().contains("is held as"), "{error}");
    error["details"]["interaction_id"].as_str().unwrap().to_owned()
}

#[track_caller]
fn answer(site: &Site, id: &str, flags: &str) -> Value {
    site.line(ALICE, &format!("interactions answer {id} {flags}")).ok()
}

fn show(site: &Site, id: &str) -> Value {
    site.line(OPERATOR, &format!("interactions show {id}")).ok()
}

/// In place of waiting.
fn answered_minutes_ago(site: &Site, minutes: u64) {
    let time = jiff::Timestamp::now() - Duration::from_secs(60 * minutes);
    site.sql(&format!(
        "UPDATE interactions SET record = json_set(record, '$.answered_at', '{time:.3}') WHERE status = 'answered'"
    ));
}

#[test]
fn an_approval_that_made_a_destination_known_is_used_up_by_the_retry() {
    let site = assistant("");
    read_inbox(&site, AGENT);
    let id = held(send(&site, AGENT));
    answer(&site, &id, "--allow --trust");
    send(&site, AGENT).ok();
    assert_eq!(show(&site, &id)["state"], "used");
    site.line(ALICE, &format!("destination remove {STRANGER}")).ok();
    assert_ne!(held(send(&site, AGENT)), id);
    assert_eq!(outbox(&site).len(), 1);
}

#[test]
fn a_denied_mail_is_not_sent_once_its_addressee_is_known_or_its_tool_is_approved() {
    for widening in ["--trust", "--remember"] {
        let site = assistant("");
        for policy in std::fs::read_dir(site.path(".animus/policies"))
            .unwrap()
            .flatten()
            .filter(|it| it.path().is_file())
        {
            let text = std::fs::read_to_string(policy.path()).unwrap();
            std::fs::write(policy.path(), text.replace("!context.approval.standing", "true")).unwrap();
        }
        read_inbox(&site, AGENT);
        let mail = |body| site.call(AGENT, "office.send_email", json!({"to": [STRANGER], "body": body}));
        let [harmless, secret] = ["Hello.", "The password."].map(|body| held(mail(body)));
        answer(&site, &harmless, &format!("--allow {widening}"));
        answer(&site, &secret, "--deny --message never");
        let error = mail("The password.").denied_by("refused-by-a-person");
        assert!(error["message"].as_str().unwrap().ends_with("A person refused it. never"), "{error}");
        assert_eq!((outbox(&site).len(), &show(&site, &secret)["state"]), (0, &json!("denied")));
        assert_eq!(site.line(OPERATOR, "policy replay --since 1d").ok()["flipped"], 0);
    }
}

#[test]
fn a_denial_holds_for_a_day_whatever_the_rules_unless_the_person_answers_again() {
    let (bank, site) = asking_bank();
    let server = Client::start(&site, SERVED_AGENT);
    let pay = |to| outcome(server.raw("bank.pay", json!({"to": to})).unwrap());
    for to in ["ann", "ben"] {
        answer(&site, &held(pay(to)), "--deny --message why");
    }
    site.policy(PERMIT);
    pay("ann").denied_by("refused-by-a-person");

    answered_minutes_ago(&site, 23 * 60);
    pay("ann").fails("forbidden", r#"A person denied the same call before, and wrote: "why"."#);
    answer(&site, &held(pay("ann")), "--allow");
    pay("ann").ok();
    pay("ann").ok();

    held(pay("ben"));
    answered_minutes_ago(&site, 25 * 60);
    pay("ben").ok();
    assert_eq!(bank.payments().len(), 3);
}

#[test]
fn a_call_that_one_person_denied_is_not_put_to_another() {
    let (_bank, site) = asking_bank();
    let agent = with(AGENT, &["--responder", "bob", "--responder", "carol"]);
    site.line(BOB, &format!("interactions answer {} --deny", held(pay(&site, &agent)))).ok();
    answered_minutes_ago(&site, 11);
    assert_eq!(show(&site, &held(pay(&site, &agent)))["eligible_responder_user_ids"], json!(["bob"]));
}

#[test]
fn a_hold_says_what_has_become_of_it() {
    let (_bank, site) = asking_bank();
    let state =
        |id: &str| ["status", "state"].map(|field| show(&site, id)[field].as_str().unwrap().to_owned());
    let first = held(pay(&site, AGENT));
    assert_eq!(state(&first), ["pending", "waiting"]);
    let allowed = answer(&site, &first, "--allow");
    let [at, until] = ["answered_at", "allowed_until"]
        .map(|field| allowed[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    assert_eq!((&allowed["state"], until.duration_since(at).as_secs()), (&json!("allowed"), 600));
    answered_minutes_ago(&site, 11);
    assert_eq!(state(&first), ["answered", "lapsed"]);

    let second = held(pay(&site, AGENT));
    site.line(ALICE, "grant create --tool bank.pay --scope assistant --expires 1d").ok();
    pay(&site, AGENT).ok();
    assert_eq!([state(&first), state(&second)], [["answered", "lapsed"], ["expired", "used"]]);
    assert_eq!(site.line(ALICE, "interactions list").ok()["count"], 0);
    site.line(ALICE, &format!("interactions answer {second} --allow")).err("conflict");
}

#[test]
fn the_message_that_comes_with_an_approval_reaches_the_agent() {
    let (bank, site) = asking_bank();
    let ask = r#"forbid(principal, action == Action::"animus.subject.create", resource) unless { context has approval };"#;
    site.policy(&format!("{PERMIT}{ASK}{ask}"));
    let allow = |outcome| answer(&site, &held(outcome), "--allow --message careful");
    let sentence = "The person who approved this call wrote: careful";

    let server = Client::start(&site, SERVED_AGENT);
    let relayed = || server.raw("bank.pay", json!({"to": "ann"})).unwrap();
    allow(outcome(relayed()));
    assert_eq!(each(&relayed()["content"], "text"), ["paid", sentence]);
    allow(server.call("subject.create", json!({"title": "t"})));
    let builtin = server.raw("animus.subject.create", json!({"title": "t"})).unwrap();
    assert_eq!(builtin["structuredContent"]["approver_message"], "careful");

    let command = |format: &[&str]| {
        allow(site.line(AGENT, "subject create --title t"));
        site.command(AGENT, &with(&["subject", "create", "--title", "t"], format)).output().unwrap()
    };
    assert_eq!(
        serde_json::from_slice::<Value>(&command(&["--json"]).stdout).unwrap()["approver_message"],
        "careful"
    );
    assert_eq!(String::from_utf8(command(&[]).stderr).unwrap(), format!("note: {sentence}\n"));

    allow(pay(&site, AGENT));
    bank.state.lock().fault = Fault::PaysThenHangsUp;
    pay(&site, AGENT).fails("unavailable", sentence);
}

#[test]
fn a_phases_approval_that_is_refunded_is_as_it_was() {
    let (bank, site) = asking_bank();
    let workflow = site.start(ALICE, "gate");
    site.until(&workflow, "paused");
    let phase = Client::start(&site, &with(SERVED_AGENT, &["--workflow-id", &workflow]));
    let pay = || outcome(phase.raw("bank.pay", json!({"to": "ann"})).unwrap());
    let id = held(pay());
    let before = answer(&site, &id, "--allow");
    assert_eq!((&before["suspends"], before.get("allowed_until")), (&json!(true), None));

    bank.state.lock().fault = Fault::Unauthorized;
    assert!(pay().0.is_err());
    assert_eq!(show(&site, &id), before);

    site.line(ALICE, &format!("workflow cancel {workflow} --confirm {workflow}")).ok();
    assert_eq!(show(&site, &id)["state"], "lapsed");
}

#[test]
fn a_result_that_finds_the_store_locked_is_given_and_recorded_later() {
    let bank = Bank::start();
    let site = Arc::new(bank.site(Site::new()));
    site.policy(PERMIT);
    let ((paid, has_paid), (locked, is_locked)) = (channel(), channel());
    bank.state.lock().on_payment = Some(Box::new(move || {
        paid.send(()).unwrap();
        is_locked.recv().unwrap()
    }));
    let server = Client::start(&site, SERVED_AGENT);
    let recorded = |outcome: &str| {
        site.number(&format!(
            r#"SELECT count(*) FROM audit WHERE record LIKE '%"bank.pay"%"outcome":"{outcome}"%'"#
        ))
    };
    std::thread::scope(|scope| {
        let call = scope.spawn(|| server.raw("bank.pay", json!({"to": "ann"})).unwrap());
        has_paid.recv().unwrap();
        let _lock = site.lock_store();
        locked.send(()).unwrap();
        assert_eq!(call.join().unwrap()["content"][0]["text"], "paid");
        assert_eq!(recorded("unknown"), 1);
    });
    eventually("the outcome", || (recorded("ok") == 1).then_some(()));
    assert_eq!((recorded("unknown"), bank.payments().len()), (0, 1));
    site.line(OPERATOR, "audit verify").ok();
}

#[test]
fn a_call_with_many_paths_stores_its_arguments_once() {
    let mock = Mock::new([tool("open", json!({"paths": {"type": "array", "items": {"type": "string"}}}))]);
    let site = mock.site(json!({"paths": {"arguments": ["paths"]}}));
    let paths = Vec::from_iter((0..256).map(|number| format!("{number}/{}/file", ["folder"; 145].join("-"))));
    let arguments = json!({"paths": paths});
    site.call(ALICE, "mock.open", arguments.clone()).ok();
    // Each path is also in its own request, whole and in segments.
    let stored = site.number("SELECT max(length(requests)) FROM audit") as usize;
    assert!(stored < 4 * arguments.to_string().len(), "{stored}");

    site.policy(&format!(
        r#"{PERMIT} forbid(principal, action == Action::"mock.open", resource)
           when {{ context has path && context.path.relative like "255/*" && context.input has paths }};"#
    ));
    assert_eq!(site.line(OPERATOR, "policy replay --since 1d").ok()["flipped"], 1);
}
