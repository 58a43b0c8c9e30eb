use serde_json::{Value, json};

use crate::support::*;

const MIB: usize = 1 << 20;

fn nested(depth: usize) -> Value {
    (1..depth).fold(json!({}), |inner, _| json!({"a": inner}))
}

#[test]
fn input_at_a_limit_is_taken_and_input_past_it_is_refused_by_name() {
    let site = Site::new();
    let names = |count: usize| (0..count).map(|number| number.to_string()).collect::<Vec<_>>();
    let create = |arguments| site.call(ALICE, "subject.create", arguments);
    let list = |flags: Who| site.line(flags, "subject list");
    type Attempt<'a> = &'a dyn Fn(usize) -> Outcome;
    let attempts: [(&str, usize, Attempt); 9] = [
        ("256 bytes", 256, &|size| {
            list(&["--actor-json", &json!({"user_id": "u".repeat(size)}).to_string()])
        }),
        ("256 claims", 256, &|size| {
            list(&["--actor-json", &json!({"user_id": "u", "claims": names(size)}).to_string()])
        }),
        ("16 agents", 16, &|size| list(&["--hop", "a"].repeat(size))),
        ("1 KiB", 1024, &|size| create(json!({"title": "t".repeat(size)}))),
        ("1 MiB", MIB, &|size| create(json!({"title": "t", "body": "b".repeat(size)}))),
        ("1 MiB", MIB, &|size| {
            create(json!({"title": "t", "data": {"k": "d".repeat(size - r#"{"k":""}"#.len())}}))
        }),
        ("100 labels", 100, &|size| create(json!({"title": "t", "labels": names(size)}))),
        ("64 levels", 64, &|size| create(json!({"title": "t", "data": nested(size - 1)}))),
        ("100 items", 100, &|size| {
            site.call(ALICE, "subject.batch-create", json!({"items": vec![json!({"title": "t"}); size]}))
        }),
    ];
    for (limit, size, attempt) in attempts {
        attempt(size).ok();
        attempt(size + 1).fails("invalid_input", limit);
    }
    site.call_raw(ALICE, "subject.create", "[".repeat(100_000)).fails("invalid_input", "64 levels");
    site.call_raw(ALICE, "subject.create", " ".repeat(8 * MIB + 1)).fails("invalid_input", "8 MiB");
}

#[test]
fn merging_cannot_grow_data_past_its_limit() {
    let site = Site::new();
    let id = site.task(ALICE, "t");
    let merge =
        |key: &str| site.call(ALICE, "subject.update", json!({"id": id, "data": {key: "d".repeat(MIB / 2)}}));
    merge("a").ok();
    merge("b").fails("invalid_input", "1 MiB");
}

#[test]
fn an_oversized_policy_or_config_file_is_named() {
    for file in [".animus/policies/big.cedar", ".animus/gate.yaml"] {
        let site = Site::new();
        site.write(file, " ".repeat(4 * MIB + 1));
        site.line(OPERATOR, "subject list")
            .fails("unavailable", &format!("{file} is over the limit of 4 MiB"));
    }
}

#[test]
fn a_server_logs_a_bad_message_and_goes_on() {
    let site = Site::new();
    let mut wire = Wire::start(&site, ALICE);
    let create = |arguments| json!({"name": "animus.subject.create", "arguments": arguments});
    wire.send("not JSON");
    wire.send("[".repeat(100_000));
    let oversized = wire.request(1, "tools/call", create(json!({"title": "t", "body": "b".repeat(8 * MIB)})));
    assert!(oversized["error"].is_object(), "{oversized}");
    let deep = wire.request(2, "tools/call", create(json!({"title": "t", "data": nested(70)})));
    assert!(deep["result"]["structuredContent"]["error"]["message"].as_str().unwrap().contains("64 levels"));
    assert_eq!(wire.request(3, "tools/call", create(json!({"title": "t"})))["result"]["isError"], false);

    assert_eq!(each(&site.audit("subject.create").into(), "outcome"), ["invalid_input", "ok"]);
    let log = site.read("server.log");
    assert!(log.contains("invalid JSON") && log.contains("over the limit of 8 MiB"), "{log}");
}
