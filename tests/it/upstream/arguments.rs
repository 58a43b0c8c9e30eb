mod defaults;
mod dialects;
mod generated;

use serde_json::{Value, json};

use super::mock::{Mock, tool};
use super::*;

const LIMITS: &str = r#"
@id("no-force") forbid(principal, action == Action::"mock.pay", resource) when { context.input.force };
@id("small") forbid(principal, action == Action::"mock.pay", resource)
when { context.input has amount && context.input.amount.greaterThan(decimal("100.0")) };
@id("frozen") forbid(principal, action == Action::"mock.pay", resource)
when { context.input has account && [7, 9007199254740992].contains(context.input.account) };
@id("no-wire") forbid(principal, action in Action::"mock", resource)
when { context.input has to && context.input.to.by == mock_by::"wire" };
"#;

fn payments() -> (Mock, Site) {
    let mut pay = tool(
        "pay",
        json!({
            "force": {"type": ["boolean", "null"], "default": true},
            "amount": {"type": "number"},
            "rate": {"type": "number"},
            "account": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
            "to": {"$ref": "#/$defs/payee"},
            "memo": {"type": "string", "maxLength": 8},
            "extra": {"anyOf": [{"type": "string"}, {"type": "array"}]},
        }),
    );
    let by = json!({"enum": ["wire", "cheque"], "default": "wire"});
    pay["inputSchema"]["$defs"] =
        json!({"payee": {"type": "object", "properties": {"by": by}, "additionalProperties": true}});
    let mock = Mock::new([pay]);
    let site = mock.site(json!({}));
    restrict(&site, LIMITS);
    (mock, site)
}

#[test]
fn a_forbid_on_an_argument_holds_however_the_argument_is_spelt() {
    let (mock, site) = payments();
    let mut wire = Wire::start(&site, ALICE);
    // Each is denied by the named policy, or refused with the quoted words.
    for (id, (arguments, verdict)) in [
        (r#"{"force":true}"#, Ok("no-force")),
        (r#"{}"#, Ok("no-force")),
        (r#"{"force":null}"#, Ok("no-force")),
        (r#"{"force":false,"Force":true}"#, Err("must be spelt `force`")),
        (r#"{"force":false,"forced":true}"#, Err("unknown argument `forced`")),
        (r#"{"force":"true"}"#, Err("force: it must be true or false")),
        (r#"{"force":false,"amount":"101"}"#, Err("amount: it must be a number")),
        (r#"{"force":false,"amount":100.0001}"#, Ok("small")),
        (r#"{"force":false,"amount":100.00001}"#, Ok("small")),
        (r#"{"force":false,"amount":1e300}"#, Ok("small")),
        (r#"{"force":false,"account":7.0}"#, Ok("frozen")),
        (r#"{"force":false,"account":7.2}"#, Err("whole number")),
        (r#"{"force":false,"account":9007199254740993}"#, Err("may round")),
        (r#"{"force":false,"to":{}}"#, Ok("no-wire")),
        (r#"{"force":false,"to":{"by":"WIRE"}}"#, Err("one of: wire, cheque")),
        (r#"{"force":false,"to":{"by":"cheque","BY":"wire"}}"#, Err("must be spelt `by`")),
        (r#"{"force":false,"memo":"far too long"}"#, Err("memo: value is longer than 8")),
    ]
    .into_iter()
    .enumerate()
    {
        println!("{arguments}");
        for outcome in [site.call_raw(ALICE, "mock.pay", arguments), send(&mut wire, id + 1, arguments)] {
            match verdict {
                Ok(policy) => drop(outcome.denied_by(policy)),
                Err(words) => outcome.fails("invalid_input", words),
            }
        }
    }
    let repeated = r#"{"force":false,"force":true}"#;
    site.call_raw(ALICE, "mock.pay", repeated).fails("invalid_input", "repeated");
    send(&mut wire, 100, repeated).denied_by("no-force");
    assert_eq!((mock.calls().len(), mock.state.lock().starts), (0, 0));

    // The upstream gets one key, with the value that was decided.
    assert_eq!(
        seen(send(&mut wire, 101, r#"{"force":true,"force":false}"#))["arguments"],
        json!({"force": false})
    );
}

fn send(wire: &mut Wire, id: usize, arguments: &str) -> Outcome {
    wire.send(format!(
        r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"mock.pay","arguments":{arguments}}}}}"#
    ));
    outcome(wire.until(|message| message["id"] == id)["result"].take())
}

#[test]
fn the_upstream_gets_exactly_the_value_that_was_decided() {
    let (_mock, site) = payments();
    site.policy(PERMIT_UPSTREAMS);
    let given = json!({"amount": 99.5, "account": 8.0, "memo": null, "to": {"iban": "x"}, "extra": [1]});
    let sent = json!({"amount": 99.5, "account": 8.0, "to": {"iban": "x"}, "extra": [1]});
    assert_eq!(seen(site.call(ALICE, "mock.pay", given))["arguments"], sent);

    // A number that no decimal can hold is no obstacle while no policy orders it.
    restrict(&site, LIMITS);
    let precise = json!({"force": false, "amount": 100, "rate": 37.774929, "account": Value::Null});
    assert_eq!(seen(site.call(ALICE, "mock.pay", precise.clone()))["arguments"], precise);
}

#[test]
fn a_policy_that_could_never_match_an_argument_is_refused() {
    let (_mock, site) = payments();
    let listed = site.line(OPERATOR, "upstream list").ok();
    let pay =
        listed["upstreams"][0]["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "mock.pay");
    assert_eq!(pay.unwrap()["unreadable"], json!(["context.input.extra.array"]));
    for (condition, complaint) in [
        ("context.input has extra.array", "free-form"),
        ("context.input has amuont", "amuont"),
        (r#"context.input has to && context.input.to.by == mock_by::"wired""#, "wired"),
        (r#"context.input has to && context.input.to.by == "wire""#, "not compatible"),
    ] {
        restrict(
            &site,
            &format!(r#"forbid(principal, action == Action::"mock.pay", resource) when {{ {condition} }};"#),
        );
        site.call(OPERATOR, "mock.pay", json!({})).fails("unavailable", complaint);
    }
}
