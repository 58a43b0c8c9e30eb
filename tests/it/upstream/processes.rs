use animus_gate::{ActingIdentity, Actor, Caller, Origin};
use serde_json::json;

use super::mock::Mock;
use super::*;

#[test]
fn a_hung_upstream_is_replaced_and_leaves_other_tools_working() {
    let (mock, other) = (Mock::new([]), Mock::new([]));
    let site = pinned(
        json!({"mock": mock.stubborn_entry(json!({"timeout_secs": 2})), "other": other.entry(json!({}))}),
    );
    let client = Client::start(&site, ALICE);
    std::thread::scope(|scope| {
        let hung = scope.spawn(|| ask(&client, "mock.hang", json!({})));
        ask(&client, "other.look", json!({})).ok();
        client.call("subject.list", json!({})).ok();
        hung.join().unwrap().fails("unavailable", "did not answer within 2 s");
    });
    mock.until_running(0);
    ask(&client, "mock.look", json!({})).ok();
    assert_eq!(mock.calls().len(), 2);
}

#[test]
fn a_killed_upstream_fails_its_call_which_is_not_sent_again() {
    let mock = Mock::new([]);
    let site = mock.site(json!({}));
    let client = Client::start(&site, ALICE);
    let first = seen(ask(&client, "mock.look", json!({})))["pid"].take();
    std::thread::scope(|scope| {
        let call = scope.spawn(|| ask(&client, "mock.hang", json!({})));
        eventually("the call", || (mock.calls().len() == 2).then_some(()));
        kill(&first);
        call.join().unwrap().fails("unavailable", "failed before it answered");
    });
    mock.until_running(0);

    // One that dies between calls costs no call at all.
    kill(&seen(ask(&client, "mock.look", json!({})))["pid"]);
    mock.until_running(0);
    ask(&client, "mock.look", json!({})).ok();
    assert_eq!(mock.calls().len(), 4);
}

#[test]
fn no_child_outlives_the_gateway_however_it_ends() {
    let mock = Mock::new([]);
    let site = pinned(json!({"mock": mock.stubborn_entry(json!({}))}));
    site.call(ALICE, "mock.look", json!({})).ok();
    mock.until_running(0);
    for killed in [false, true] {
        let mut wire = Wire::start(&site, ALICE);
        wire.request(1, "tools/call", json!({"name": "mock.look"}));
        mock.until_running(1);
        if killed {
            wire.server.kill().unwrap();
        } else {
            assert!(wire.close().success());
        }
        mock.until_running(0);
    }
}

#[test]
fn an_idle_child_is_stopped_and_started_again() {
    let mock = Mock::new([]);
    let site = mock.site(json!({"idle_secs": 1}));
    let client = Client::start(&site, ALICE);
    for _ in 0..2 {
        ask(&client, "mock.look", json!({})).ok();
        mock.until_running(0);
    }
    assert_eq!(mock.state.lock().starts, 2);
}

#[test]
fn many_partitions_share_a_capped_number_of_children_but_never_a_child() {
    let mock = Mock::new([]);
    let site = mock.site(json!({"max_processes": 2}));
    let gate = site.gate();
    let look = |user: usize| {
        let actor = Actor::new(&format!("user{user}"), Some("acme"), &[]).unwrap();
        let caller = Caller::from(ActingIdentity::person(actor, Origin::Portal));
        gate.call(&caller, "mock.look", json!({})).unwrap()["structuredContent"].take()
    };
    let sights: Vec<_> = std::thread::scope(|scope| {
        let calls: Vec<_> = (0..8).map(|user| scope.spawn(move || look(user))).collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    });
    for field in ["pid", "folder"] {
        assert_eq!(each(&json!(sights), field).iter().collect::<std::collections::HashSet<_>>().len(), 8);
    }
    mock.until_running(2);
    drop(gate);
    mock.until_running(0);
}

#[test]
fn a_serial_call_that_is_cancelled_takes_its_process_with_it() {
    let mock = Mock::new([]);
    let site = mock.site(json!({"serial": true}));
    let mut wire = Wire::start(&site, ALICE);
    wire.send(json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "mock.hang"}}));
    eventually("the call", || mock.calls().pop());
    wire.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}));
    outcome(wire.request(2, "tools/call", json!({"name": "mock.look"}))["result"].take()).ok();
    assert_eq!(mock.state.lock().starts, 2);
}

#[test]
fn why_an_upstream_did_not_start_is_for_the_operator_alone() {
    let site = Mock::new([]).site(json!({}));
    for (command, why) in [("sh", "no database at /srv/db"), ("no-such-program", "is not on PATH")] {
        let args = ["-c", "echo no database at /srv/db >&2", "{partition_dir}"];
        configure(&site, json!({"mock": {"command": command, "args": args}}));
        let told = site.call(ALICE, "mock.look", json!({})).err("unavailable");
        assert_eq!(told["message"], "the upstream `mock` did not start");
        assert!(site.audit("mock.look").pop().unwrap()["cause"].as_str().unwrap().contains(why));
        site.call(OPERATOR, "mock.look", json!({})).fails("unavailable", why);
    }
}

#[tokio::test]
async fn a_host_can_call_an_upstream_and_drop_the_gate_inside_an_async_task() {
    let mock = Mock::new([]);
    let site = mock.site(json!({}));
    let result = site.gate().call(&Caller::operator(), "mock.steps", json!({})).unwrap();
    assert_eq!(result["content"][0]["text"], "done");
    mock.until_running(0);
}

#[test]
fn an_upstream_that_keeps_failing_to_start_is_tried_less_often_and_logged() {
    let (mock, counted) = (Mock::new([]), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let port = counted.local_addr().unwrap().port();
    let fail = format!("if [ -e broken ]; then : >/dev/tcp/127.0.0.1/{port}; sleep 0.1; exit 1; fi\n");
    let site = pinned(json!({"mock": mock.entry_after(&fail, json!({}))}));
    let mut wire = Wire::start(site.write("broken", ""), ALICE);
    let mut look = || outcome(wire.request(1, "tools/call", json!({"name": "mock.look"}))["result"].take());
    for _ in 0..40 {
        look().fails("unavailable", "did not start");
    }
    counted.set_nonblocking(true).unwrap();
    let starts = counted.incoming().map_while(Result::ok).count();
    assert!((3..20).contains(&starts), "{starts}");
    assert!(site.read("server.log").contains("3 starts in a row have failed"));
    std::fs::remove_file(site.path("broken")).unwrap();
    eventually("a start", || look().0.ok());
}
