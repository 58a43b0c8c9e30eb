//! Two servers and short commands on one store, with no affinity.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::{Value, json};

use super::issuer::Key;
use super::served::*;
use crate::audit_chain::follow::Follower;
use crate::interactions::pending;
use crate::support::*;
use crate::upstream::mock::Mock;

const RACERS: usize = 12;

struct Replicas([Served; 2]);

impl Replicas {
    fn on(site: Site, upstreams: Value) -> Self {
        let key = Key::new("first");
        configure(&site, &key, json!({}));
        add_upstreams(&site, upstreams);
        let first = Served::on(site, key);
        Self([first.replica(), first])
    }

    fn site(&self) -> &Site {
        &self.0[0].site
    }

    /// As alice. Of three racers, two go to the servers and one runs a command.
    fn call(&self, racer: usize, tool: &str, arguments: Value) -> Outcome {
        match self.0.get(racer % 3) {
            Some(server) => server.outcome(&server.token("alice"), tool, arguments),
            None => self.site().call(&with(ALICE, &["--origin", "external_mcp"]), tool, arguments),
        }
    }
}

fn winners(outcomes: Vec<Outcome>) -> Vec<Value> {
    outcomes.into_iter().filter_map(|outcome| outcome.0.ok()).collect()
}

#[test]
fn an_approval_is_spent_once_and_the_first_answer_wins() {
    let mock = Mock::new([]);
    let replicas = Replicas::on(Site::new(), json!({"mock": mock.entry(json!({"shared": true}))}));
    let site = replicas.site();
    site.policy(
        r#"forbid(principal, action == Action::"mock.look", resource) unless { context has approval };"#,
    );
    for round in 1..=3 {
        let held = race(RACERS, |racer| replicas.call(racer, "mock.look", json!({})).err("forbidden"));
        let holds =
            BTreeSet::from_iter(held.iter().map(|error| error["details"]["interaction_id"].to_string()));
        assert_eq!(holds.len(), 1);
        let id = &held[0]["details"]["interaction_id"];

        let allow = |racer: usize| json!({"id": id, "decision": "allow", "message": racer.to_string()});
        let answered = winners(race(6, |racer| site.call(ALICE, "interactions.answer", allow(racer))));
        assert_eq!(answered.len(), 1);
        let stored = site.call(ALICE, "interactions.show", json!({"id": id})).ok();
        assert!(answered[0].to_string().contains(&stored["answer"].to_string()), "{stored} {answered:?}");

        assert_eq!(winners(race(RACERS, |racer| replicas.call(racer, "mock.look", json!({})))).len(), 1);
        assert_eq!(mock.calls().len(), round);
    }
}

#[test]
fn numbers_are_distinct_the_chain_verifies_and_a_follower_misses_nothing() {
    let replicas = Replicas::on(Site::new(), json!({}));
    let follower = Follower::start(replicas.site());
    let create = |racer| {
        replicas.call(racer, "animus.subject.create", json!({"title": "t"})).ok()["result"]["id"].take()
    };
    let ids = race(RACERS, |racer| [(); 5].map(|()| create(racer).to_string())).concat();
    assert_eq!(BTreeSet::from_iter(&ids).len(), 5 * RACERS);

    let mut unseen = BTreeSet::from_iter(each(&replicas.site().audit("subject.create").into(), "seq"));
    assert_eq!(unseen.len(), ids.len());
    while !unseen.is_empty() {
        unseen.remove(&follower.next("animus.subject.create")["seq"].to_string());
    }
    assert_eq!(replicas.site().line(OPERATOR, "audit verify").ok()["intact"], true);
}

#[test]
fn an_idempotency_key_makes_one_record_and_one_runner_runs_a_workflow() {
    let site = Site::with_workflows();
    site.scripts("counted", &["review", "count: echo ran >> ran"]);
    let replicas = Replicas::on(site, json!({}));
    let site = replicas.site();
    let once = |tool: &str, key: &str, arguments: Value| {
        let results = race(RACERS, |racer| match replicas.0.get(racer % 3) {
            Some(server) => {
                let params =
                    json!({"name": tool, "arguments": arguments, "_meta": {"animus/idempotency_key": key}});
                let request = server.stateless(&server.token("alice"), message(1, "tools/call", params));
                request.header("Mcp-Name", tool).answer().result()["structuredContent"]["result"].take()
            }
            None => site.call(&with(ALICE, &["--idempotency-key", key]), tool, arguments.clone()).ok(),
        });
        results[0].clone()
    };
    once("animus.subject.create", "first", json!({"title": "t"}));
    assert_eq!(site.line(ALICE, "subject list").ok()["result"]["total"], 1);
    let workflow = once("animus.workflow.run", "second", json!({"title": "t", "workflow_ref": "counted"}));
    assert_eq!(each(&site.line(ALICE, "workflow list").ok(), "id").len(), 1);

    let id = workflow["id"].as_str().unwrap();
    site.until(id, "paused");
    site.call(ALICE, "workflow.pause", json!({"id": id, "confirm": id})).ok();
    site.call(ALICE, "workflow.phase.approve", json!({"workflow_id": id, "phase_id": "review"})).ok();
    site.until(id, "paused");
    let resumed =
        winners(race(RACERS, |racer| replicas.call(racer, "animus.workflow.resume", json!({"id": id}))));
    assert_eq!(resumed.len(), 1);
    site.until(id, "completed");
    assert_eq!(site.read("ran"), "ran\n");
}

#[test]
fn a_question_asked_of_one_server_is_woken_by_an_answer_elsewhere() {
    let replicas = Replicas::on(Site::new(), json!({}));
    std::thread::scope(|scope| {
        let asked =
            scope.spawn(|| replicas.call(0, "animus.agent.ask", json!({"question": "?", "wait": "block"})));
        let id = pending(replicas.site(), ALICE);
        // No token may answer, so the other replica's portal does.
        replicas.site().call(ALICE, "interactions.answer", json!({"id": id, "text": "over here"})).ok();
        assert!(asked.join().unwrap().ok().to_string().contains("over here"));
    });
}

#[test]
fn a_session_goes_on_at_another_server_where_it_can_be_cancelled_and_ended() {
    let mock = Mock::new([]);
    let Replicas([first, second]) =
        Replicas::on(Site::new(), json!({"mock": mock.entry(json!({"shared": true}))}));
    let token = first.token("alice");
    let session = first.session(&token);
    let post = |server: &Served, token: &str, message: Value| {
        server.in_session(Method::POST, token, &session).json(&message)
    };
    let ping =
        |server: &Served, token: &str| post(server, token, message(1, "ping", json!({}))).answer().status;
    assert_eq!([ping(&second, &first.token("bob")), ping(&second, &token)], [404, 200]);

    let hang = |id| {
        let params = json!({"name": "mock.hang", "_meta": {"progressToken": 1}});
        post(&first, &token, message(id, "tools/call", params)).open()
    };
    let [cancelled, other] = [7, 8].map(hang);
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}});
    assert_eq!(post(&second, &token, cancel).answer().status, 202);
    assert!(Answer::of(cancelled).text.contains("cancelled"));
    assert_eq!(each(&first.site.audit("mock.hang").into(), "outcome"), ["unavailable", "unknown"]);

    assert_eq!(second.in_session(Method::DELETE, &token, &session).answer().status, 204);
    assert!(Answer::of(other).text.contains("cancelled"));
    assert_eq!([ping(&first, &token), ping(&second, &token)], [404, 404]);
}

#[test]
fn health_fails_while_the_store_cannot_be_written_and_the_log_says_why() {
    let served = Served::start(json!({}));
    assert_eq!(served.health().status, 200);
    served.site.break_inserts("audit");
    eventually("health to fail", || (served.health().status == 503).then_some(()));
    served.outcome(&served.token("alice"), "animus.subject.list", json!({})).err("unavailable");
    let log = served.site.read("server.log");
    assert!(log.contains("not healthy: the store") && log.contains("a call failed: the store"), "{log}");

    served.site.mend("audit");
    eventually("health", || (served.health().status == 200).then_some(()));
    assert_eq!(served.site.line(OPERATOR, "audit verify").ok()["intact"], true);
}

#[test]
fn health_fails_on_a_corrupt_file() {
    let (site, key) = (Site::on_sqlite(), Key::new("first"));
    configure(&site, &key, json!({}));
    site.task(ALICE, "t");
    let page = site.number("SELECT rootpage FROM sqlite_schema WHERE name = 'subjects'");
    site.sql("PRAGMA wal_checkpoint(TRUNCATE)");
    let mut file = std::fs::read(site.path(".animus/state/animus.db")).unwrap();
    file[(page as usize - 1) * 4096..][..4096].fill(0xff);
    std::fs::write(site.path(".animus/state/animus.db"), file).unwrap();

    let served = Served::on(site, key);
    served
        .outcome(&served.token("alice"), "animus.subject.get", json!({"id": "TASK-001"}))
        .err("unavailable");
    assert_eq!(served.health().status, 503);
}
