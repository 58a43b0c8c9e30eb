//! Webhooks.

use std::process::Command;
use std::sync::Arc;

use super::*;
use crate::history::STRANGER;
use crate::hosting::Program;

pub const SECRET: &str = "whsec_b25seS1mb3ItdGVzdHMtb25seS1mb3ItdGVzdHM=";

#[test]
#[ignore = "needs Node.js and `npm ci` in tests/node"]
fn a_signed_message_outlives_a_kill_of_the_receiver_and_of_the_gateway() {
    let port = free_port().to_string();
    let receiver = |mode| {
        let mut node = Program::start(
            Command::new("node").arg(repository("tests/node/webhooks.mjs")).args([&port, SECRET, mode]),
        );
        node.says("ready");
        node
    };
    let next = |node: &mut Program| serde_json::from_str::<Value>(&node.says("got ")).unwrap();
    let site = assistant(&format!("webhooks: [{{url: 'http://127.0.0.1:{port}/', secret: '${{HOOK}}'}}]\n"));
    let (mut node, environment) = (receiver("hang"), ["env", &format!("HOOK={SECRET}")]);
    let mut served = serve_under(&environment, site);
    let id = hold(&served.site);
    let held = next(&mut node);
    assert_eq!(
        [&held["type"], &held["data"]["id"], &held["data"]["tool"]],
        ["interaction.held", &id, "office.send_email"]
    );
    assert!(!held.to_string().contains(STRANGER));

    drop(node);
    node = receiver("hang");
    assert_eq!(next(&mut node), held);
    served.kill();
    drop(node);
    node = receiver("answer");
    served = Served::launch(
        &environment,
        Arc::clone(&served.site),
        Arc::clone(&served.key),
        &["--http", "localhost:0"],
    );
    assert_eq!(next(&mut node), held);

    call(&served, ALICE, "interactions.answer", json!({"id": id, "decision": "deny"})).ok();
    let answered = next(&mut node);
    assert_eq!([&answered["type"], &answered["data"]["decision"]], ["interaction.answered", "deny"]);
    eventually("no message to be left", || {
        (served.site.number("SELECT count(*) FROM deliveries") == 0).then_some(())
    });
}

#[test]
fn a_message_is_kept_while_its_secret_is_unset_and_a_written_secret_does_not_load() {
    let site = Site::new();
    add_settings(
        &site,
        "webhooks: [{url: 'http://127.0.0.1/unused', secret: '${UNSET}', events: [interaction.asked]}]",
    );
    let id = ask(&site, ALICE, "?");
    site.call(ALICE, "interactions.answer", json!({"id": id, "text": "yes"})).ok();
    site.line(OPERATOR, "webhook deliver").fails("unavailable", "UNSET");
    assert_eq!(site.number("SELECT count(*) FROM deliveries"), 1);
    site.write(
        ".animus/gate.yaml",
        format!("webhooks: [{{url: 'http://127.0.0.1/unused', secret: '{SECRET}'}}]"),
    );
    let refusal = site.line(OPERATOR, "webhook deliver").0.unwrap_err().to_string();
    assert!(refusal.contains("${NAME}"), "{refusal}");
}

#[test]
fn a_receiver_that_takes_six_seconds_gets_its_message_once() {
    use std::io::{Read, Write};
    let receiver = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let site = Site::new();
    add_settings(
        &site,
        &format!("webhooks: [{{url: 'http://{}/', secret: '${{HOOK}}'}}]", receiver.local_addr().unwrap()),
    );
    ask(&site, ALICE, "?");
    let slow = std::thread::spawn(move || {
        let (mut stream, _) = receiver.accept().unwrap();
        assert!(stream.read(&mut [0; 8192]).unwrap() > 0);
        std::thread::sleep(std::time::Duration::from_secs(6));
        stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        stream
    });
    let sent = Outcome::of(
        site.command(OPERATOR, &["webhook", "deliver", "--json"]).env("HOOK", SECRET).output().unwrap(),
    );
    assert_eq!(sent.ok(), json!({"delivered": 1, "failed": 0, "waiting": 0}));
    drop(slow.join().unwrap());
}
