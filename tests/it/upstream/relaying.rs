use rmcp::model::ProtocolVersion;
use serde_json::{Value, json};

use super::mock::{Mock, tool};
use super::*;

pub fn results() -> [Value; 4] {
    let image = json!({"type": "image", "data": "aGk=", "mimeType": "image/png", "annotations": {"audience": ["user"], "priority": 0.7}});
    let resource =
        json!({"type": "resource", "resource": {"uri": "mock://a", "mimeType": "text/plain", "text": "a"}});
    [
        json!({"content": [{"type": "text", "text": "h\u{e9}llo\n"}], "_meta": {"mock/cost": 3}}),
        json!({"content": [image, resource, {"type": "resource_link", "uri": "mock://b", "name": "b"}], "isError": false}),
        json!({"content": [], "structuredContent": {"big": u64::MAX, "fine": 0.1234567890123, "none": null}}),
        json!({"content": [{"type": "text", "text": "no such file"}], "isError": true}),
    ]
}

#[test]
fn results_and_errors_pass_through_unchanged() {
    let site = Mock::new([]).site(json!({}));
    let mut wire = Wire::start(&site, ALICE);
    let error = json!({"code": -32042, "message": "out of paper", "data": {"tray": 2}});
    let answers =
        results().map(|result| json!({"result": result})).into_iter().chain([json!({"error": error})]);
    for (id, mut answer) in (1..).zip(answers) {
        let got =
            wire.request(id, "tools/call", json!({"name": "mock.say", "arguments": {"answer": answer}}));
        (answer["jsonrpc"], answer["id"]) = (json!("2.0"), json!(id));
        assert_eq!(got, answer);
    }

    let say = |answer| site.call(ALICE, "mock.say", json!({"answer": answer}));
    let [text, .., failure] = results();
    assert_eq!(say(json!({"result": text})).ok(), text);
    assert_eq!(say(json!({"result": failure})).err("conflict")["details"], failure);
    assert_eq!(say(json!({"error": error})).err("unavailable")["details"]["upstream_error"], error);
    say(json!({"result": {"content": 1}})).fails("unavailable", "something other than");
}

#[test]
fn clients_and_upstreams_of_either_protocol_era_work_together() {
    for newest_only in [false, true] {
        let mock = Mock::new([]);
        mock.state.lock().newest_only = newest_only;
        let site = mock.site(json!({}));
        for version in [ProtocolVersion::V_2025_06_18, ProtocolVersion::V_2026_07_28] {
            let result = ask(&Client::speaking(&site, ALICE, version), "mock.steps", json!({})).ok();
            assert_eq!(result["content"][0]["text"], "done");
        }
    }
}

/// The next messages are three reports under the client's own token, and then the result.
pub fn assert_progress(wire: &mut Wire, tool: &str) {
    let params = json!({"name": tool, "_meta": {"progressToken": "mine"}});
    wire.send(json!({"jsonrpc": "2.0", "id": 70, "method": "tools/call", "params": params}));
    for step in 1..=3 {
        let report =
            json!({"progressToken": "mine", "progress": step, "total": 3, "message": format!("step {step}")});
        assert_eq!(wire.until(|_| true)["params"], report);
    }
    assert_eq!(wire.until(|_| true)["result"]["content"][0]["text"], "done");
}

#[test]
fn progress_arrives_in_order_and_only_when_asked_for() {
    let site = Mock::new([]).site(json!({}));
    let mut wire = Wire::start(&site, ALICE);
    assert_progress(&mut wire, "mock.steps");
    wire.send(json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "mock.steps"}}));
    assert_eq!(wire.until(|_| true)["id"], 2);
}

#[test]
fn a_cancellation_reaches_the_upstream_and_a_waiting_call_holds_up_no_other() {
    let mock = Mock::new([]);
    let site = mock.site(json!({}));
    let mut wire = Wire::start(&site, ALICE);
    wire.send(json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "mock.hang"}}));
    let hanging = eventually("the call", || mock.calls().pop());
    outcome(wire.request(2, "tools/call", json!({"name": "mock.look"}))["result"].take()).ok();
    assert_eq!(site.audit("mock.hang")[0]["outcome"], "unknown");

    wire.send(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}));
    let notice = eventually("the cancellation", || mock.received("notifications/cancelled").pop());
    assert_eq!(notice["params"]["requestId"], hanging["id"]);
    eventually("its outcome", || {
        (site.audit("mock.hang")[0]["cause"] == "the call was cancelled; the call may have taken effect")
            .then_some(())
    });
    outcome(wire.request(3, "tools/call", json!({"name": "mock.look"}))["result"].take()).ok();
    assert_eq!(mock.state.lock().starts, 1);
}

#[test]
fn an_oversized_result_fails_that_call_alone() {
    let mock = Mock::new([]);
    let site = mock.site(json!({}));
    let client = Client::start(&site, ALICE);
    ask(&client, "mock.huge", json!({})).fails("unavailable", "8 MiB");
    ask(&client, "mock.look", json!({})).ok();
    assert_eq!(mock.state.lock().starts, 1);
}

#[test]
fn a_refusal_never_contradicts_a_tools_output_schema() {
    let mut typed = tool("typed", json!({}));
    typed["outputSchema"] = json!({"type": "object", "required": ["pid"]});
    let site = Mock::new([typed.clone()]).site(json!({}));
    let client = Client::start(&site, ALICE);
    let listed = client.tools().into_iter().find(|tool| tool.name == "mock.typed").unwrap();
    assert_eq!(json!(listed.output_schema), typed["outputSchema"]);
    let refusal = client.raw("mock.typed", json!({"x": 1})).unwrap();
    assert_eq!(refusal.get("structuredContent"), None);
    outcome(refusal).err("invalid_input");
    client.call("mock.look", json!({"x": 1})).err("invalid_input");

    site.policy("broken");
    let refusal = eventually("the broken policy", || {
        Some(client.raw("mock.typed", json!({})).unwrap()).filter(|result| result["isError"] == true)
    });
    assert_eq!(refusal.get("structuredContent"), None);
}

#[test]
fn a_banner_on_an_upstreams_stdout_does_no_harm() {
    let site = Mock::new([]).site(json!({}));
    let mut wire = Wire::start(&site, ALICE);
    outcome(wire.request(1, "tools/call", json!({"name": "mock.look"}))["result"].take()).ok();
    assert_eq!(site.read("server.log"), "");

    // Such a line from the gateway's own client is still logged.
    wire.send("not JSON");
    wire.request(2, "ping", json!({}));
    assert!(site.read("server.log").contains("invalid JSON"));
}
