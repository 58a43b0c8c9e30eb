//! The schema mapper, on schemas as servers write them and as nobody should.

use cedar_policy::Schema;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::cedar_type::CedarType;
use super::{validator, with_one_tool};
use crate::base::json::Object;
use crate::policy::input::{Hashes, expression};
use crate::surfaces::fuzzing::lacks_only_nulls;

/// The Cedar type of `context.input` for a tool with this one required argument.
fn mapped(argument: Value) -> String {
    let defs = json!({"a/b": {"type": "integer"}, "pair": {"properties": {"x": {"type": "string"}}}});
    let schema = json!({"type": "object", "properties": {"a": argument}, "required": ["a"], "$defs": defs});
    let text = with_one_tool(&schema).unwrap().cedar_schema();
    text.rsplit_once("input: ").unwrap().1.lines().next().unwrap().replace('"', "")
}

#[test]
fn schemas_map_to_the_types_that_policies_expect() {
    let y = json!({"properties": {"y": {"type": "boolean", "default": false}}});
    for (argument, expected) in [
        (json!({"type": "number"}), "a: decimal"),
        (json!({"$ref": "#/$defs/a~1b"}), "a: Long"),
        (json!({"type": ["string", "null"]}), "a?: String"),
        (json!({"type": "string", "nullable": true}), "a?: String"),
        (json!({"anyOf": [{"$ref": "#/$defs/pair"}, {"type": "null"}], "default": null}), "a?: {x?: String}"),
        (json!({"anyOf": [{"type": "integer"}, {"type": "null"}], "default": 3}), "a: Long"),
        (json!({"anyOf": [{"type": "integer"}, {"type": "number"}]}), "a: decimal"),
        (json!({"oneOf": [{"const": "x"}, {"const": "y"}]}), "a: server_a"),
        (json!({"anyOf": [{"const": "x"}, {"type": "string"}]}), "a: String"),
        (json!({"enum": [1, 2]}), "a: Long"),
        (json!({"allOf": [{"$ref": "#/$defs/pair"}, y]}), "a: {x?: String, y: Bool}"),
        (json!({"type": "array", "items": {"enum": ["x"]}}), "a: Set<server_a>"),
        (json!({"type": "array", "items": [{"type": "string"}]}), ""),
        (json!({"type": "array", "items": {"type": ["string", "null"]}}), ""),
        (json!({"type": ["string", "integer"]}), "a: {integer?: Long, string?: String}"),
        (json!({"type": ["string", "object"]}), "a: {string?: String}"),
        (json!({"anyOf": [{"$ref": "#/$defs/pair"}, y]}), "a: {x?: String, y?: Bool}"),
        (json!({"type": "array", "prefixItems": [{"type": "string"}], "items": false}), "a: Set<String>"),
        (json!({"type": "integer", "default": "3"}), ""),
        (json!({"type": "object"}), ""),
        (json!({"$ref": "#"}), ""),
        (json!(true), ""),
    ] {
        assert_eq!(mapped(argument.clone()), format!("{{{expected}}},"), "{argument}");
    }
}

#[test]
fn references_that_double_at_each_step_stay_bounded() {
    let doubling = |pair: fn(Value) -> Value| {
        let step =
            |level: usize| (level.to_string(), pair(json!({"$ref": format!("#/$defs/{}", level + 1)})));
        let mut defs: Object = (0..60).map(step).collect();
        defs.insert("60".to_owned(), json!({"type": "string"}));
        json!({"$ref": "#/$defs/0", "$defs": defs})
    };
    let wide = doubling(|next| json!({"properties": {"left": next, "right": next}}));
    let repeated = doubling(|next| json!({"allOf": [next, next]}));
    for schema in [&wide, &repeated] {
        let text = with_one_tool(schema).unwrap().cedar_schema();
        assert!(text.len() < 1 << 20);
        assert!(Schema::from_cedarschema_str(&text).is_ok());
    }
    assert!(validator::compile(repeated.as_object().unwrap()).unwrap_err().message().contains("$ref"));
}

fn names() -> impl Strategy<Value = String> {
    prop::sample::select(&["a", "b", "A", "", "in", "__cedar", "\"}", "\\", "\0\n", "\u{202e}é", "$hash"][..])
        .prop_map(String::from)
}

fn values() -> impl Strategy<Value = Value> {
    let numbers = prop::sample::select(vec![
        json!(0),
        json!(-0.0),
        json!(1.5),
        json!(1e-7),
        json!(1e15),
        json!(u64::MAX),
    ]);
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        numbers,
        names().prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((names(), inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

fn schemas() -> impl Strategy<Value = Value> {
    let kind =
        || prop::sample::select(&["string", "integer", "number", "boolean", "null", "object", "odd"][..]);
    let leaf = prop_oneof![
        kind().prop_map(|kind| json!({"type": kind})),
        (kind(), kind(), values())
            .prop_map(|(one, two, default)| json!({"type": [one, two], "default": default})),
        prop::collection::vec(values(), 0..3).prop_map(|members| json!({"enum": members})),
        prop::sample::select(&["#", "#/properties/a", "#/items", "#/%", "x"][..])
            .prop_map(|to| json!({"$ref": to})),
        values(),
    ];
    leaf.prop_recursive(4, 24, 4, |inner| {
        let combinator = prop::sample::select(&["allOf", "anyOf", "oneOf"][..]);
        let properties = prop::collection::vec((names(), inner.clone()), 0..4).prop_map(Value::from_iter);
        prop_oneof![
            1 => inner.clone().prop_map(|items| json!({"type": "array", "items": items})),
            1 => (combinator, prop::collection::vec(inner, 0..3)).prop_map(|(key, parts)| json!({key: parts})),
            3 => (properties, prop::collection::vec(names(), 0..2))
                .prop_map(|(properties, required)| json!({"properties": properties, "required": required})),
        ]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn cedar_accepts_the_mapping_of_any_schema(schema in schemas()) {
        let text = with_one_tool(&schema).unwrap().cedar_schema();
        prop_assert!(Schema::from_cedarschema_str(&text).is_ok(), "{text}");
    }

    #[test]
    fn checked_arguments_lose_only_nulls_and_have_their_cedar_type(
        argument in schemas(),
        candidates in prop::collection::vec(values(), 16),
    ) {
        let catalog = with_one_tool(&json!({"properties": {"a": argument}})).unwrap();
        let action = catalog.actions().next().unwrap();
        let tool = catalog.upstream_tool(action).unwrap();
        let CedarType::Record(fields) = &*action.input_type else { panic!("{:?}", *action.input_type) };
        for given in candidates.into_iter().map(|value| json!({"a": value})).chain([json!({})]) {
            if let Ok(sent) = tool.check(given.as_object().unwrap().clone()) {
                prop_assert!(lacks_only_nulls(&sent, &given), "{} became {}", given, sent);
                let input = tool.input(&sent).unwrap();
                prop_assert!(expression(&action.input_type, &input, Hashes::Literal).is_ok());
                let promised = fields[0].required && !matches!(fields[0].cedar_type, CedarType::Opaque(_));
                prop_assert!(!promised || input.get("a").is_some());
            }
        }
    }
}
