use serde_json::{Value, json};

use super::mock::Mock;
use super::paths::{NO_DOTENV, files};
use super::*;

fn guarded() -> (Mock, Site) {
    let (mock, site, _) = files();
    let held = r#"@id("ask") forbid(principal, action in Action::"mock", resource) unless { context has approval };"#;
    restrict(&site, &format!("{NO_DOTENV}{held}"));
    (mock, site)
}

#[track_caller]
fn held(outcome: Outcome) -> Value {
    let id = outcome.denied_by("ask")["details"]["interaction_id"].take();
    assert!(id.is_string());
    id
}

#[test]
fn a_held_upstream_write_runs_once_after_approval_and_only_as_approved() {
    let (mock, site) = guarded();
    let writer = Client::start(&site, &with(ALICE, &["--agent-id", "writer"]));
    let reviewer = Client::start(&site, &with(ALICE, &["--agent-id", "reviewer"]));
    let write = |client, path| ask(client, "mock.open", json!({"paths": ["a", path]}));
    let id = held(write(&writer, "b"));
    assert_eq!(held(write(&writer, "docs/../b")), id);

    let answer = json!({"id": id, "decision": "allow"});
    writer.call("interactions.answer", answer.clone()).denied_by("no-self-approval");
    Client::start(&site, ALICE).call("interactions.answer", answer.clone()).denied_by("person-approves");
    site.call(ALICE, "interactions.answer", answer).ok();
    assert_ne!(held(write(&writer, "c")), id);
    assert_ne!(held(write(&reviewer, "b")), id);
    assert_eq!(mock.calls().len(), 0);

    let mut outcomes = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| write(&writer, "b"))).map(|call| call.join().unwrap())
    })
    .to_vec();
    outcomes.retain(|outcome| outcome.0.is_err());
    assert_eq!((outcomes.len(), mock.calls().len()), (3, 1));
    assert!(outcomes.into_iter().all(|outcome| held(outcome) != id));
}

#[test]
fn nobody_is_asked_to_approve_a_call_with_a_forbidden_path() {
    let (_mock, site) = guarded();
    let error = site.call(ALICE, "mock.open", json!({"paths": ["a", ".env"]})).denied_by("no-dotenv");
    assert_eq!(error["details"].get("interaction_id"), None);
    assert_eq!(site.call(ALICE, "interactions.list", json!({})).ok()["count"], 0);
}

#[test]
fn a_remembered_upstream_approval_covers_one_agent_until_it_is_revoked() {
    let (mock, site) = guarded();
    let write = |flags| site.call(&with(ALICE, flags), "mock.open", json!({"path": "a"}));
    let writer = &["--hop", "writer"];
    let id = held(write(writer));
    site.call(ALICE, "interactions.answer", json!({"id": id, "decision": "allow", "remember": true})).ok();
    for _ in 0..3 {
        write(writer).ok();
    }
    held(write(&["--hop", "reviewer"]));
    held(write(&["--hop", "writer", "--grant-scope", "schedule:nightly"]));
    site.call(&with(ALICE, writer), "mock.open", json!({"path": ".env"})).denied_by("no-dotenv");

    let grant = site.call(ALICE, "grant.list", json!({})).ok()["grants"][0]["id"].take();
    assert_eq!(site.audit("mock.open")[3]["approval_id"], grant);
    site.call(ALICE, "grant.revoke", json!({"id": grant})).ok();
    held(write(writer));
    assert_eq!(mock.calls().len(), 3);
}

#[test]
fn a_standing_upstream_approval_ends_when_it_expires() {
    let (_mock, site) = guarded();
    let write = || site.call(&with(ALICE, &["--hop", "writer"]), "mock.open", json!({"path": "a"}));
    let grant = |expires| json!({"tool": "mock.open", "scope": "writer", "expires": expires});
    // A slow machine may miss the grant's one second, so it is given until a call has used it.
    eventually("a call under the grant", || {
        site.call(ALICE, "grant.create", grant("1s")).0.ok()?;
        write().0.ok()
    });
    held(eventually("its expiry", || Some(write()).filter(|outcome| outcome.0.is_err())));
}
