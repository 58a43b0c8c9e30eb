//! Blocking, exporting and erasing.

use std::process::Command;

use super::*;
use crate::history::{edit, mail_to};
use crate::upstream::credentials::with_stdin;

#[test]
fn a_block_holds_from_the_next_call_on_every_surface_under_a_permit_all() {
    let site = Site::new();
    site.policy(PERMIT_ALL);
    let served = serve(site);
    let (site, list) = (&served.site, "animus.subject.list");
    let mut stdio = Wire::start(site, ALICE);
    let mut everywhere = || {
        let over_http = served.outcome(&served.token("alice"), list, json!({}));
        [
            site.call(ALICE, list, json!({})),
            stdio.call(list, json!({})),
            over_http,
            call(&served, ALICE, list, json!({})),
        ]
    };
    for (holder, flags, spared) in
        [("account", "--user alice --tenant acme", BOB), ("tenant", "--tenant acme", ALICE_ELSEWHERE)]
    {
        everywhere().into_iter().for_each(|outcome| drop(outcome.ok()));
        site.line(OPERATOR, &format!("{holder} block {flags}")).ok();
        everywhere().into_iter().for_each(|outcome| drop(outcome.denied_by("blocked")));
        call(&served, spared, list, json!({})).ok();
        site.line(OPERATOR, &format!("{holder} unblock {flags}")).ok();
    }
    everywhere().into_iter().for_each(|outcome| drop(outcome.ok()));
}

#[test]
fn a_block_stops_a_running_workflow() {
    let site = Site::with_workflows();
    site.scripts("slow", &[&format!("wait: echo $$ > {}/pid; exec sleep 600", site.root().display())]);
    let (id, pid) = (site.start(ALICE, "slow"), site.pid("pid"));
    assert_eq!(site.line(OPERATOR, "tenant block --tenant acme").ok()["workflows_stopped"], 1);
    eventually("the phase to end", || (!is_alive(pid)).then_some(()));
    site.until(&id, "paused");
}

/// Leaves `word` in each kind of record and folder that a user can have.
fn leave_traces(site: &Site, tenant: &str, word: &str) {
    let actor = json!({"user_id": word, "tenant_id": tenant}).to_string();
    let (who, agent) = (&["--actor-json", &actor], &["--actor-json", &actor, "--hop", "assistant"]);
    site.run(who, &["subject", "create", "--title", word, "--idempotency-key", word]).ok();
    site.call(who, "workflow.execute", json!({"title": word, "workflow_ref": "leave"})).ok();
    ask(site, who, word);
    site.call(who, "grant.create", json!({"tool": "animus.subject.get", "scope": word, "expires": "1d"}))
        .ok();
    with_stdin(site.command(who, &["credential", "set", "--upstream", "notes"]), word).ok();
    site.line(who, &format!("destination add {word}.example")).ok();
    site.call(agent, "office.send_email", mail_to(&format!("{word}@acme.example"))).ok();
    read_inbox(site, agent);
    site.call(agent, "office.send_email", mail_to(&format!("{word}@stranger.example"))).denied_by(ASKS);
}

/// The files, and the store, that hold `word`.
fn holding(site: &Site, word: &str) -> Vec<String> {
    let has = |bytes: &[u8]| String::from_utf8_lossy(bytes).contains(word);
    let entries = walkdir::WalkDir::new(site.root()).into_iter().flatten().map(|entry| entry.into_path());
    let found = entries.filter(|path| {
        has(path.as_os_str().as_encoded_bytes()) || has(&std::fs::read(path).unwrap_or_default())
    });
    found
        .map(|path| path.display().to_string())
        .chain(has(&site.back_up()).then(|| "the store".to_owned()))
        .collect()
}

#[test]
fn an_export_holds_one_tenant_and_an_erase_leaves_nothing_of_it() {
    let site =
        assistant("webhooks: [{url: 'http://127.0.0.1/unused', secret: '${UNUSED}', arguments: true}]\n");
    edit(
        &site,
        "upstreams:\n",
        "upstreams:\n  notes: {command: x, env: {KEY: '${credential}'}, credential: {kind: secret}}\n",
    );
    site.scripts(
        "leave",
        &["leave: animus subject list --json | tee $WORK/left.txt $ANIMUS_ARTIFACTS/left.txt"],
    );
    leave_traces(&site, "acme", "canary");
    leave_traces(&site, "acme-2", "bystander");
    let export = |tenant: &str| {
        let file = tempfile::tempdir().unwrap();
        let path = file.path().join("all.tar");
        let mut rows =
            site.call(OPERATOR, "tenant.export", json!({"tenant": tenant, "file": path})).ok()["rows"].take();
        rows.as_object_mut().unwrap().remove("audit");
        let unpacked = Command::new("tar").arg("-xOf").arg(path).output().unwrap();
        assert!(unpacked.status.success());
        (rows, String::from_utf8(unpacked.stdout).unwrap())
    };
    let ((rows, text), (others, _)) = (export("acme"), export("acme-2"));
    assert!(text.contains("canary@acme.example") && !text.contains("bystander"));
    for table in [
        "subjects",
        "workflows",
        "events",
        "interactions",
        "grants",
        "destinations",
        "conversations",
        "deliveries",
        "credentials",
        "idempotency",
        "tallies",
    ] {
        assert!(rows[table].as_u64() > Some(0), "{table}: {rows}");
    }
    let before = holding(&site, "canary");
    for place in ["left.txt", "outbox.jsonl", "the store"] {
        assert!(before.iter().any(|found| found.ends_with(place)), "{before:?}");
    }

    site.line(OPERATOR, "tenant erase --tenant acme").fails("invalid_input", "--yes");
    site.line(OPERATOR, "tenant erase --tenant acme --yes").ok();
    assert_eq!(holding(&site, "canary"), Vec::<String>::new());
    assert_eq!((export("acme").0, export("acme-2").0), (json!({}), others));
    assert_eq!(outbox(&site).len(), 1);
    assert_eq!(site.line(OPERATOR, "audit verify").ok()["intact"], true);
    site.line(ALICE, "subject list").denied_by("blocked");
    assert_eq!(site.line(OPERATOR, "tenant erase --tenant acme --yes").ok()["rows"], 0);
}

#[test]
fn erasing_an_account_spares_one_whose_id_begins_alike() {
    let (site, alice2) = (Site::new(), &["--actor-json", r#"{"user_id":"alice2","tenant_id":"acme"}"#]);
    for (who, title) in [(ALICE, "canary"), (alice2, "t"), (ALICE_ELSEWHERE, "t")] {
        site.task(who, title);
    }
    site.line(OPERATOR, "account erase --user alice --tenant acme --yes").ok();
    assert_eq!(holding(&site, "canary"), Vec::<String>::new());
    for who in [alice2, ALICE_ELSEWHERE] {
        assert_eq!(site.line(who, "subject list").ok()["result"]["total"], 1);
    }
}
