use std::collections::BTreeSet;

use serde_json::json;

use super::mock::Mock;
use super::*;

#[test]
fn each_partition_has_a_process_and_a_folder_of_its_own() {
    let site = Mock::new([]).site(json!({}));
    let sly: Who = &["--actor-json", r#"{"user_id":"../../..","tenant_id":"/"}"#];
    let folder = |who| seen(site.call(who, "mock.look", json!({})))["folder"].as_str().unwrap().to_owned();
    let folders: BTreeSet<_> = [ALICE, BOB, ALICE_ELSEWHERE, OPERATOR, sly].map(folder).into();
    assert_eq!(folders.len(), 5);
    assert!(folders.contains(&folder(&with(ALICE, &["--hop", "writer"]))));
    let parent = site.path(".animus/state/upstreams/mock").canonicalize().unwrap();
    for folder in folders {
        assert_eq!(std::fs::canonicalize(folder).unwrap().parent().unwrap(), parent);
    }
}

#[test]
fn a_shared_upstream_is_a_resource_of_its_own() {
    let site = Mock::new([]).site(json!({"shared": true}));
    site.policy(r#"permit(principal in Tenant::"acme", action, resource == SharedUpstream::"mock");"#);
    site.call(BOB, "mock.look", json!({})).ok();
    site.call(ALICE_ELSEWHERE, "mock.look", json!({})).err("forbidden");
    assert_eq!(each(&site.audit("mock.look").into(), "resource"), [r#"SharedUpstream::"mock""#; 2]);
}

#[test]
fn the_upstream_gets_the_real_actor_and_no_other_meta() {
    let site = Mock::new([]).site(json!({}));
    let meta = json!({"animus/actor": {"user_id": "bob"}, "actor": "bob", "animus/request_id": "r-1", "traceparent": "00-1"});
    let sent = |who| {
        let answer =
            Wire::start(&site, who).request(1, "tools/call", json!({"name": "mock.look", "_meta": meta}));
        let mut sent = answer["result"]["structuredContent"]["meta"].clone();
        sent.as_object_mut().unwrap().remove("progressToken");
        sent
    };
    let root = json!({"user_id": "root", "tenant_id": "acme", "claims": ["admin"]});
    assert_eq!(sent(ADMIN), json!({"animus/actor": root, "animus/request_id": "r-1", "traceparent": "00-1"}));
    assert_eq!(sent(OPERATOR)["animus/actor"], json!(null));
}

#[test]
fn an_upstream_is_offered_no_roots_sampling_or_elicitation() {
    let mock = Mock::new([]);
    let site = mock.site(json!({}));
    let offers = json!({"roots": {"listChanged": true}, "sampling": {}, "elicitation": {}});
    let mut wire = Wire::on(site.command(ALICE, &["mcp", "serve"]), offers);
    wire.request(1, "tools/call", json!({"name": "mock.look"}));
    assert_eq!(mock.received("initialize").last().unwrap()["params"]["capabilities"], json!({}));
    mock.tell(json!({"jsonrpc": "2.0", "id": "r", "method": "roots/list"}));
    let answer =
        eventually("an answer", || mock.state.lock().received.iter().find(|sent| sent["id"] == "r").cloned());
    assert_eq!(answer["error"]["code"], -32601);
}

#[test]
fn a_child_gets_only_the_listed_environment_and_its_credential_is_never_shown() {
    let mock = Mock::new([]);
    let settings =
        json!({"env": {"TOKEN": "${MOCK_TOKEN}", "DATA": "{partition_dir}/db"}, "pass_env": ["KEPT"]});
    let site = configured(json!({"mock": mock.entry(settings)}));
    site.policy(PERMIT_UPSTREAMS)
        .line(OPERATOR, "upstream pin")
        .fails("unavailable", "MOCK_TOKEN is not set");
    mock.state.lock().tools[0]["description"] = json!("Uses hunter2-hunter2.");

    let run = |who, words: &[&str]| {
        let mut command = site.command(who, words);
        command.args(["--log", "trace"]).envs([
            ("MOCK_TOKEN", "hunter2-hunter2"),
            ("KEPT", "yes"),
            ("OTHER", "no"),
        ]);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let pinning = run(OPERATOR, &["upstream", "pin"]);
    let call = run(ALICE, &["call", "mock.look", "--json"]);
    for shown in ["TOKEN=${MOCK_TOKEN}", "KEPT=yes", "/db", "starting with token ${MOCK_TOKEN}"] {
        assert!(call.contains(shown), "no {shown} in {call}");
    }
    assert!(["OTHER=", "PATH=", "HOME="].iter().all(|unlisted| !call.contains(unlisted)), "{call}");
    let others = [["upstream", "list"], ["audit", "list"]].map(|words| run(OPERATOR, &words)).concat();
    assert!(![pinning, call, others, site.read(".animus/upstreams.lock")].concat().contains("hunter2"));
}

#[test]
fn serial_calls_from_two_gateways_never_overlap() {
    let mock = Mock::new([]);
    let site = mock.site(json!({"serial": true}));
    let gateways = [Client::start(&site, ALICE), Client::start(&site, ALICE)];
    std::thread::scope(|scope| {
        for gateway in gateways.iter().cycle().take(20) {
            scope.spawn(|| ask(gateway, "mock.tally", json!({})).ok());
        }
    });
    assert_eq!(mock.state.lock().tally, 20);
}
