//! Calls that wait, calls that never end, and answers that would be too large.

use std::sync::Arc;

use animus_gate::{ActingIdentity, Actor, Caller, Gate, Origin};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::mock::Mock;
use super::*;

const FORBID_ALICE: &str = r#"@id("closed") forbid(principal == Account::"acme/alice", action, resource);"#;

fn begin(wire: &mut Wire, id: u64, tool: &str) {
    wire.send(json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool}}));
}

#[track_caller]
fn answer(wire: &Wire, id: u64) -> Outcome {
    outcome(wire.until(|message| message["id"] == id)["result"].take())
}

/// Returns once this server denies by the forbid.
fn forbid_alice(site: &Site, wire: &mut Wire) {
    restrict(site, FORBID_ALICE);
    eventually("the forbid", || {
        wire.call("subject.list", json!({})).0.err().filter(|error| error["code"] == "forbidden")
    });
}

#[test]
fn a_queued_serial_call_is_denied_by_a_forbid_that_came_while_it_waited() {
    let mock = Mock::new([]);
    let site = mock.site(json!({"serial": true}));
    let mut wire = Wire::start(&site, ALICE);
    begin(&mut wire, 1, "mock.hang");
    let long = eventually("the long call", || mock.calls().pop());
    begin(&mut wire, 2, "mock.look");
    wire.call("subject.list", json!({})).ok();

    forbid_alice(&site, &mut wire);
    mock.tell(json!({"jsonrpc": "2.0", "id": long["id"], "result": {"content": []}}));
    answer(&wire, 2).denied_by("closed");
    assert_eq!(mock.calls().len(), 1);
    assert_eq!(each(&site.audit("mock.look").into(), "decision"), ["deny"]);
}

#[test]
fn a_call_is_denied_by_a_forbid_that_came_while_its_upstream_started() {
    let mock = Mock::new([]);
    let slowly = "while [ -e slow ]; do touch starting; sleep 0.1; done";
    let site = pinned(json!({"mock": mock.entry_after(slowly, json!({}))}));
    let mut wire = Wire::start(site.write("slow", ""), ALICE);
    begin(&mut wire, 1, "mock.look");
    eventually("the process", || site.path("starting").exists().then_some(()));

    forbid_alice(&site, &mut wire);
    std::fs::remove_file(site.path("slow")).unwrap();
    answer(&wire, 1).denied_by("closed");
    assert_eq!(mock.calls().len(), 0);
}

#[test]
fn an_approval_outlasts_an_upstream_that_fails_to_start() {
    let mock = Mock::new([]);
    let site = pinned(json!({"mock": mock.entry_after("[ -e broken ] && exit 1", json!({}))}));
    let held = r#"@id("ask") forbid(principal, action in Action::"mock", resource) unless { context has approval };"#;
    restrict(&site, held);
    let client = Client::start(&site, &with(ALICE, &["--agent-id", "writer"]));
    let look = || ask(&client, "mock.look", json!({}));
    let id = look().denied_by("ask")["details"]["interaction_id"].take();
    site.call(ALICE, "interactions.answer", json!({"id": id, "decision": "allow"})).ok();

    site.write("broken", "");
    look().fails("unavailable", "did not start");
    std::fs::remove_file(site.path("broken")).unwrap();
    look().ok();
    assert_ne!(look().denied_by("ask")["details"]["interaction_id"], id);
    assert_eq!(mock.calls().len(), 1);
}

/// One gate for many tenants, whose upstream has two processes and a reserve of one.
struct Crowded {
    mock: Mock,
    gate: Arc<Gate>,
    runtime: tokio::runtime::Runtime,
    _site: Site,
}

impl Crowded {
    fn new() -> Self {
        let mock = Mock::new([]);
        let site = mock.site(json!({"max_processes": 2, "timeout_secs": 600}));
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
        Self { mock, gate: Arc::new(site.gate()), runtime, _site: site }
    }

    /// Aborting the task cancels the call.
    fn begin(&self, tenant: &str, user: &str, tool: &'static str) -> JoinHandle<Value> {
        let actor = Actor::new(user, Some(tenant), &[]).unwrap();
        let caller = Caller::from(ActingIdentity::person(actor, Origin::Portal));
        let gate = Arc::clone(&self.gate);
        self.runtime.spawn(async move { gate.call_async(&caller, tool, json!({})).await.unwrap() })
    }

    #[track_caller]
    fn end(&self, call: JoinHandle<Value>) {
        eventually("the call to end", || call.is_finished().then_some(()));
        self.runtime.block_on(call).unwrap();
    }

    #[track_caller]
    fn hold_a_process(&self, tenant: &str, user: &str) -> JoinHandle<Value> {
        let before = self.mock.calls().len();
        let call = self.begin(tenant, user, "mock.hang");
        eventually("the call", || (self.mock.calls().len() > before).then_some(()));
        call
    }

    /// A call that gets no process, as one made after it has passed it.
    fn queue(&self, tenant: &str, user: &str) -> JoinHandle<Value> {
        let call = self.begin(tenant, user, "mock.look");
        self.end(self.begin(tenant, user, "animus.subject.list"));
        assert!(!call.is_finished());
        call
    }
}

#[test]
fn a_tenant_that_holds_all_of_an_upstreams_processes_holds_up_only_itself() {
    let crowded = Crowded::new();
    let [first, _second] = ["ann", "ben"].map(|user| crowded.hold_a_process("acme", user));
    let third = crowded.queue("acme", "cat");
    for tenant in ["globex", "initech"] {
        crowded.end(crowded.begin(tenant, "ann", "mock.look"));
    }
    assert!(!third.is_finished());
    first.abort();
    crowded.end(third);
}

#[test]
fn a_tenant_that_waits_for_the_reserve_gets_it_ahead_of_one_that_has_every_process() {
    let crowded = Crowded::new();
    let _all = ["ann", "ben"].map(|user| crowded.hold_a_process("acme", user));
    let first_in_line = crowded.queue("acme", "cat");
    let in_the_reserve = crowded.hold_a_process("globex", "ann");
    let second_in_line = crowded.queue("initech", "ann");
    in_the_reserve.abort();
    crowded.end(second_in_line);
    assert!(!first_in_line.is_finished());
}

#[test]
fn max_call_secs_ends_a_call_whatever_its_progress() {
    let mock = Mock::new([]);
    let site = mock.site(json!({"max_call_secs": 2, "timeout_secs": 600}));
    let mut wire = Wire::start(&site, ALICE);
    begin(&mut wire, 1, "mock.hang");
    let token = eventually("the call", || mock.calls().pop())["params"]["_meta"]["progressToken"].take();
    let mut step = 1;
    eventually("the call to be cancelled", || {
        step += 1;
        let report = json!({"progressToken": token, "progress": step});
        mock.tell(json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": report}));
        mock.received("notifications/cancelled").pop()
    });
    answer(&wire, 1).fails("unavailable", "did not answer within 2 s");
    assert_eq!(site.audit("mock.hang")[0]["outcome"], "unavailable");
}

#[test]
fn max_call_secs_does_not_cut_an_upstreams_start_short() {
    let mock = Mock::new([]);
    // Pinning starts it, and calls no tool.
    let site = pinned(json!({"mock": mock.entry_after("sleep 1.5", json!({"max_call_secs": 1}))}));
    assert!(site.read(".animus/upstreams.lock").contains("look"));
}

#[test]
fn a_list_of_large_subjects_comes_in_shorter_pages_that_lead_through_all_of_them() {
    let site = Site::new();
    let mut wire = Wire::start(&site, ALICE);
    let titles = ["a", "b", "c"];
    for title in titles {
        wire.call("subject.create", json!({"title": title, "body": title.repeat(1 << 20)})).ok();
    }
    let mut listed = Vec::new();
    let mut cursor = json!("");
    while !cursor.is_null() {
        let mut page =
            wire.call("subject.list", json!({"limit": 200, "cursor": cursor})).ok()["result"].take();
        let subjects = page["subjects"].as_array().unwrap();
        assert_eq!((subjects.len(), &page["total"]), (1, &json!(titles.len())));
        assert_eq!(subjects[0]["description"].as_str().unwrap().len(), 1 << 20);
        listed.extend(each(&page["subjects"], "title"));
        cursor = page["next_cursor"].take();
    }
    assert_eq!(listed, titles);
}
