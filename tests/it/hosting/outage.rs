//! PostgreSQL is killed under load.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use serde_json::json;

use super::*;
use crate::http::issuer::Key;
use crate::http::served::*;
use crate::upstream::mock::{Mock, tool};

#[test]
#[ignore = "needs PostgreSQL"]
fn while_postgresql_is_down_calls_are_unavailable_and_nothing_is_lost_or_unrecorded() {
    let mut postgres = Postgres::start();
    let (site, key) = (Site::on_postgres(&postgres.url()), Key::new("first"));
    let mock = Mock::new([tool("note", json!({"text": {"type": "string"}}))]);
    configure(&site, &key, json!({}));
    add_upstreams(&site, json!({"mock": mock.entry(json!({"shared": true, "read": ["note"]}))}));
    let first = Served::on(site, key);
    let replicas = [first.replica(), first];
    let (site, token) = (&replicas[0].site, replicas[0].token("alice"));

    let (acknowledged, refusals) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
    let (count, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    let keep_calling = |worker: usize| {
        let (tool, argument) = [("animus.subject.create", "title"), ("mock.note", "text")][worker / 2 % 2];
        while !is_over.load(Ordering::Relaxed) {
            let text = format!("call-{}", count.fetch_add(1, Ordering::Relaxed));
            match replicas[worker % 2].outcome(&token, tool, json!({argument: text})).0 {
                Ok(_) => acknowledged.lock().push((worker, text)),
                Err(error) => refusals.lock().push(error),
            }
        }
    };
    let everyone_succeeds = || {
        let before = acknowledged.lock().len();
        eventually("a success of each worker", || {
            (BTreeSet::from_iter(acknowledged.lock()[before..].iter().map(|(worker, _)| *worker)).len() == 8)
                .then_some(())
        });
    };
    let until_health = |status| {
        replicas
            .iter()
            .for_each(|replica| eventually("health", || (replica.health().status == status).then_some(())));
    };
    std::thread::scope(|scope| {
        let upsets = scope.spawn(|| {
            for _ in 0..3 {
                everyone_succeeds();
                postgres.kill();
                until_health(503);
                refusals.lock().push(site.line(ALICE, "subject list").err("unavailable"));
                postgres.resume(&[]);
                until_health(200);
            }
            everyone_succeeds();
        });
        (0..8).for_each(|worker| drop(scope.spawn(move || keep_calling(worker))));
        let upset = upsets.join();
        is_over.store(true, Ordering::Relaxed);
        upset.unwrap();
    });

    let refusals = refusals.into_inner();
    assert!(
        refusals.len() > 3 && refusals.iter().all(|error| error["code"] == "unavailable"),
        "{refusals:?}"
    );
    let all = |column: &str, table: &str| {
        site.query(&format!("SELECT string_agg({column}, '') FROM {table}")).unwrap()
    };
    let (subjects, requests) = (all("record", "subjects"), all("requests", "audit"));
    for (worker, text) in acknowledged.into_inner() {
        let text = json!(text).to_string();
        assert!(
            requests.contains(&text) && (worker / 2 % 2 == 1 || subjects.contains(&text)),
            "{text} was lost"
        );
    }
    let sent: Vec<_> =
        mock.calls().iter().map(|call| call["params"]["arguments"]["text"].to_string()).collect();
    assert!(sent.iter().all(|text| requests.contains(text)), "a call reached the upstream unrecorded");
    assert_eq!(BTreeSet::from_iter(&sent).len(), sent.len());
    assert_eq!(site.line(OPERATOR, "audit verify").ok()["intact"], true);
    let said = format!("{refusals:?}{}{}", site.read("server.log"), all("record", "audit"));
    assert!(said.contains("not healthy") && !said.contains(PASSWORD));
}
