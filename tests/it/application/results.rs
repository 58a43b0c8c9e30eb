use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;
use crate::upstream::mock::{Mock, tool};

const POLICIES: &str = r#"
@id("eu") forbid (principal, action == Action::"mock.see.Row", resource) unless { context.record.region == "eu" || context has approval };
@id("no-pay") forbid (principal, action in Action::"animus.result", resource) when { context has field && context.field == "pay" };"#;

/// A site whose tools all answer with the messages that are put in the list.
fn site() -> (Site, Arc<Mutex<Vec<Value>>>) {
    let (mock, next) = (
        Mock::new(["list", "get", "update"].map(|name| tool(name, json!({})))),
        Arc::<Mutex<Vec<Value>>>::default(),
    );
    let places = json!({"list": {"at": "/page/rows/*", "keep": ["cursor"]}, "get": {"at": ""}, "update": {"at": "/row"}});
    let records = json!({"Row": {"attributes": {"region": "string"}, "fields": ["pay"], "in": places}});
    let site = mock.site(json!({"records": records, "unfiltered": ["look"], "read": ["list", "get"]}));
    site.write(".animus/policies/rows.cedar", POLICIES);
    let scripted = Arc::clone(&next);
    mock.state.lock().script = Some(Arc::new(move |request| {
        let addressed = |mut message: Value| {
            message["jsonrpc"] = "2.0".into();
            match message.get_mut("params") {
                Some(params) => params["progressToken"] = request["params"]["_meta"]["progressToken"].clone(),
                None => message["id"] = request["id"].clone(),
            }
            message
        };
        (request["method"] == "tools/call").then(|| scripted.lock().iter().cloned().map(addressed).collect())
    }));
    (site, next)
}

#[test]
fn nothing_that_a_policy_denies_is_in_any_answer_log_or_record() {
    let ((site, next), mut random) = (site(), fastrand::Rng::with_seed(7));
    let mut command = site.command(ALICE, &["--log", "debug", "mcp", "serve"]);
    command.stderr(std::fs::File::create(site.path("log")).unwrap());
    let (mut wire, mut shown) = (Wire::on(command, json!({})), 0);
    for id in 1..300 {
        let mut row = || match random.u8(..6) {
            0 => json!({"region": "us", "name": "CANARY"}),
            1 => json!({"name": "CANARY"}),
            2 => json!({"region": ["eu"], "name": "CANARY"}),
            3 => json!("CANARY"),
            _ => {
                json!({"region": "eu", "name": "visible", "pay": "CANARY", "boss": {"pay": "CANARY"}, "notes": ["CANARY"]})
            }
        };
        let (one, rows) = (row(), [row(), row(), row()]);
        let (tool, data) = match random.u8(..5) {
            0 => ("get", one),
            1 => ("update", json!({"row": one, "before": "CANARY"})),
            2 => ("list", json!({"page": {"rows": {"CANARY": rows}}})),
            _ => ("list", json!({"page": {"rows": rows, "cursor": "c", "total": "CANARY"}, "facets": rows})),
        };
        let text = |text: String| json!({"type": "text", "text": text});
        let link = json!({"type": "resource_link", "uri": "x:CANARY", "name": "CANARY"});
        let answer = match random.u8(..6) {
            0 => json!({"error": {"code": -32000, "message": "CANARY", "data": data}}),
            1 => {
                json!({"result": {"isError": true, "content": [text("CANARY".into())], "structuredContent": data}})
            }
            2 => json!({"result": {"content": [text(data.to_string()), link], "_meta": {"a": "CANARY"}}}),
            3 => json!({"result": {"content": [text(data.to_string()), text("CANARY".into())]}}),
            _ => {
                json!({"result": {"content": [text(data.to_string())], "structuredContent": data, "more": "CANARY"}})
            }
        };
        let progress = json!({"method": "notifications/progress", "params": {"progress": 1, "message": "CANARY", "_meta": {"a": "CANARY"}}});
        *next.lock() = vec![progress, answer];
        let params = json!({"name": format!("mock.{tool}"), "_meta": {"progressToken": id}});
        wire.send(json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}));
        let answer = wire.until(|message| {
            assert!(!message.to_string().contains("CANARY"), "{message}");
            message["id"] == id
        });
        shown += usize::from(answer.to_string().contains("visible"));
    }
    wire.close();
    assert!(shown > 30, "{shown}");
    assert!(!site.read("log").contains("CANARY"), "{}", site.read("log"));
    assert_eq!(
        site.number("SELECT count(*) FROM audit WHERE record LIKE '%CANARY%' OR requests LIKE '%CANARY%'"),
        0
    );
}

#[test]
fn a_denied_record_looks_absent_a_write_says_that_it_ran_and_the_operator_sees_what_was_withheld() {
    let (site, next) = site();
    let call = |tool: &str, result: Value| {
        *next.lock() = vec![json!({"result": result})];
        site.call(ALICE, &format!("mock.{tool}"), json!({}))
    };
    let (theirs, ours) = (json!({"region": "us"}), json!({"region": "eu", "pay": 1}));
    let absent = call("get", json!({"isError": true, "content": []})).err("not_found");
    assert_eq!(call("get", json!({"structuredContent": theirs})).err("not_found"), absent);
    assert!(
        call("update", json!({"structuredContent": {"row": theirs}}))
            .ok()
            .to_string()
            .contains("The tool ran")
    );
    let listed =
        call("list", json!({"structuredContent": {"page": {"rows": [theirs, ours], "cursor": "c"}}})).ok();
    assert_eq!(listed["structuredContent"], json!({"page": {"rows": [{"region": "eu"}], "cursor": "c"}}));
    assert_eq!(
        site.audit("mock.list")[0]["withheld"],
        json!({"records": 1, "fields": ["Row.pay"], "policies": ["eu", "no-pay"]})
    );
    assert!(!site.line(ALICE, "audit mine").ok().to_string().contains("no-pay"));

    call("tally", json!({"content": []})).denied_by("undeclared-result");
    call("look", json!({"content": []})).ok();
    assert!(
        site.line(OPERATOR, "policy validate").ok()["warnings"]
            .to_string()
            .contains("`mock.tally`, so it is denied")
    );
}
