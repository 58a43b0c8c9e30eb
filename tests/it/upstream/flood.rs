//! A server whose client stops reading, or that is told to stop, while an upstream is at work.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use super::mock::Mock;
use crate::support::*;

fn hang(id: u64) -> Value {
    let params = json!({"name": "mock.hang", "_meta": {"progressToken": "mine"}});
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
}

#[test]
fn progress_that_a_client_does_not_read_is_coalesced() {
    const REPORTS: usize = 5000;
    let mock = Mock::new([]);
    let site = mock.site(json!({}));
    let mut server =
        site.command(&["mcp", "serve"], ALICE).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let hello = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": "2025-06-18"}});
    writeln!(server.stdin.as_ref().unwrap(), "{hello}\n{}", hang(1)).unwrap();
    let call = eventually("the call", || mock.calls().pop());
    for step in 2..=REPORTS {
        let report = json!({"progressToken": call["params"]["_meta"]["progressToken"], "progress": step, "message": "x".repeat(500)});
        mock.tell(json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": report}));
    }
    mock.tell(json!({"jsonrpc": "2.0", "id": call["id"], "result": {"content": []}}));
    eventually("the call to end", || (site.audit("mock.hang")[0]["outcome"] == "ok").then_some(()));

    let lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let messages = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let steps: Vec<_> = messages
        .take_while(|message| message["id"] != 1)
        .filter_map(|message| message["params"]["progress"].as_u64())
        .collect();
    assert!(steps.len() < REPORTS / 10 && steps.contains(&(REPORTS as u64)), "{steps:?}");
    drop(server.stdin.take());
    assert!(server.wait().unwrap().success());
}

#[test]
fn on_sigterm_a_call_in_flight_gets_a_protocol_error_and_its_outcome_is_recorded() {
    let mock = Mock::new([]);
    let site = mock.site(json!({}));
    let mut wire = Wire::start(&site, ALICE);
    wire.send(hang(1));
    wire.until(|message| message["method"] == "notifications/progress");
    let pid = rustix::process::Pid::from_child(&wire.server);
    rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();

    let answer = wire.until(|message| message["id"] == 1);
    assert_eq!(answer["error"]["data"]["code"], "unavailable", "{answer}");
    assert!(wire.server.wait().unwrap().success());
    assert_eq!(each(&site.audit("mock.hang").into(), "outcome"), ["unavailable"]);
    mock.until_running(0);
}
