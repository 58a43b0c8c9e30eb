//! Each account's own session with a remote upstream.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

#[test]
fn fifty_accounts_call_at_once_each_with_its_own_credential_and_session() {
    let service = Service::start();
    let (site, key) = site_with(service.entry(secret(), json!({"per": "account", "max_processes": 1})));
    let first = Served::on(site, key);
    let replicas = [first.replica(), first];
    let account = |number: usize| (format!("user-{}", number / 5), format!("tenant-{}", number % 5));
    let secret_of = |number| format!("secret-of-{number}");
    let tokens = Vec::from_iter((0..50).map(|number| {
        let (user, tenant) = account(number);
        set(
            &replicas[0].site,
            &["--actor-json", &json!({"user_id": user, "tenant_id": tenant}).to_string()],
            &secret_of(number),
        )
        .ok();
        replicas[0].key.token(json!({"sub": user, "org": tenant}))
    }));
    race(50, |number| {
        for round in 0..4 {
            replicas[round % 2]
                .outcome(&tokens[number], "notes.note", json!({"text": secret_of(number)}))
                .ok();
        }
    });

    let calls = service.calls();
    assert_eq!(calls.len(), 200);
    assert!(calls.iter().all(|call| call.message["params"]["arguments"]["text"] == call.bearer));
    let mut users_of = BTreeMap::<_, BTreeSet<_>>::new();
    for seen in service.state.lock().seen.iter().filter(|seen| seen.bearer != "for-pinning") {
        assert!(tokens.iter().all(|token| !seen.whole.contains(token.rsplit('.').next().unwrap())));
        users_of.entry(seen.session.clone()).or_default().insert(seen.bearer.clone());
    }
    assert_eq!(users_of.len(), 100, "one session for each account on each replica");
    assert!(users_of.values().all(|users| users.len() == 1));
}

#[test]
fn even_a_shared_remote_upstream_has_a_session_for_each_account() {
    let service = Service::start();
    let (site, key) = site_with(json!({"url": service.url, "shared": true}));
    let served = Served::on(site, key);
    let sessions =
        [("alice", "acme"), ("alice", "globex"), ("bob", "acme"), ("alice", "acme")].map(|(user, tenant)| {
            served
                .outcome(&served.key.token(json!({"sub": user, "org": tenant})), "notes.look", json!({}))
                .ok();
            service.last_call().session
        });
    assert_eq!((BTreeSet::from_iter(&sessions).len(), &sessions[0]), (3, &sessions[3]));
}

#[test]
fn a_call_that_is_refused_for_a_lost_session_is_sent_once_more_under_the_same_approval() {
    let service = Service::start();
    let (site, _) = site_with(json!({"url": service.url, "shared": true}));
    site.policy(
        r#"forbid(principal, action == Action::"notes.look", resource) unless { context has approval };"#,
    );
    let hold = look(&site, ALICE).err("forbidden")["details"]["interaction_id"].take();
    site.call(ALICE, "interactions.answer", json!({"id": hold, "decision": "allow"})).ok();

    service.state.lock().forgetful = 3;
    look(&site, ALICE).fails("unavailable", "nothing was done");
    assert_eq!(service.calls().len(), 2);
    look(&site, ALICE).ok();
    assert_eq!((service.calls().len(), service.state.lock().ran), (4, 1));
    look(&site, ALICE).err("forbidden");
    assert_eq!(
        each(&site.audit("notes.look").into(), "outcome"),
        ["forbidden", "unavailable", "ok", "forbidden"]
    );
}
