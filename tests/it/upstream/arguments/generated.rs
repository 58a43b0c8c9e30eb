//! Generated schemas and arguments, through the real binary. Each value is generated together with
//! what the upstream must get for it, so nothing here reads a schema as the gateway does.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Map, Value, json};

use super::super::mock::{Mock, tool};
use super::super::*;

const TOOLS: usize = 120;
const CALLS_FOR_EACH: usize = 8;
const NAMES: [&str; 7] = ["limit", "archived", "format", "pattern", "default", "größe", "a.b"];
/// Stands for the caller's folder in what the upstream must get.
const BASE: &str = "<base>";

/// A value as the client sends it, and as the upstream must get it.
type Pair = (Value, Value);

#[derive(Debug, Clone)]
struct Shape {
    schema: Value,
    /// None of them is null.
    values: BoxedStrategy<Pair>,
    takes_null: bool,
}

#[test]
fn an_upstream_receives_what_was_sent_apart_from_declared_paths_and_forbidden_nulls() {
    let mut runner = TestRunner::deterministic();
    let strategy = tools();
    let shapes: Vec<_> = (0..TOOLS).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect();
    let mock = Mock::new(shapes.iter().enumerate().map(|(number, shape)| {
        let mut tool = tool(&format!("t{number}"), json!({}));
        tool["inputSchema"] = shape.schema.clone();
        tool
    }));
    let site = mock.site(json!({"paths": {"base": "{partition_dir}", "arguments": ["path"]}}));
    let client = Client::start(&site, ALICE);
    let folder = seen(ask(&client, "mock.look", json!({})))["folder"].take();

    let (mut kept_nulls, mut dropped_nulls, mut paths) = (0, 0, 0);
    for (number, shape) in shapes.iter().enumerate() {
        for _ in 0..CALLS_FOR_EACH {
            let (sent, expected) = shape.values.new_tree(&mut runner).unwrap().current();
            let case = format!("schema {}\nsent {sent}", shape.schema);
            let outcome = ask(&client, &format!("mock.t{number}"), sent.clone());
            assert!(outcome.0.is_ok(), "{case}\n{outcome:?}");
            // As text, so that the order of keys counts, and `7.0` is not `7`.
            let [sent, expected, received] =
                [&sent, &expected, &seen(outcome)["arguments"]].map(Value::to_string);
            assert_eq!(received, expected.replace(BASE, folder.as_str().unwrap()), "{case}");

            kept_nulls += expected.matches("null").count();
            dropped_nulls += sent.matches("null").count() - expected.matches("null").count();
            paths += expected.matches(BASE).count();
        }
    }
    assert_eq!(mock.calls().len(), 1 + TOOLS * CALLS_FOR_EACH);
    assert!(kept_nulls.min(dropped_nulls).min(paths) > 100, "{kept_nulls}, {dropped_nulls}, {paths}");
}

/// The arguments of a tool. Some have the declared path, with or without a default.
fn tools() -> impl Strategy<Value = Shape> {
    let draft = select(
        &["http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2020-12/schema"][..],
    );
    (objects(shapes()), draft, any::<bool>(), any::<bool>()).prop_map(
        |(mut tool, draft, has_path, has_default)| {
            tool.schema["$schema"] = json!(draft);
            let mut definitions = Map::new();
            move_to_definitions(&mut tool.schema, &mut definitions);
            tool.schema["definitions"] = definitions.into();
            if !has_path {
                return tool;
            }
            tool.schema["properties"]["path"] = if has_default {
                json!({"type": "string", "default": "out/."})
            } else {
                json!({"type": "string"})
            };
            let path = select(vec![None, Some(("a/../b.txt", "b.txt")), Some(("c/d/", "c/d"))]);
            let values = (tool.values, path).prop_map(move |((mut sent, mut expected), path)| {
                if let Some((given, _)) = path {
                    sent["path"] = json!(given);
                }
                if let Some(resolved) = path.map(|(_, resolved)| resolved).or(has_default.then_some("out")) {
                    expected["path"] = json!(format!("{BASE}/{resolved}"));
                }
                (sent, expected)
            });
            Shape { values: values.boxed(), ..tool }
        },
    )
}

/// Puts a `$ref` in place of each part that has a `title`.
fn move_to_definitions(part: &mut Value, definitions: &mut Map<String, Value>) {
    match part {
        Value::Array(items) => items.iter_mut().for_each(|item| move_to_definitions(item, definitions)),
        Value::Object(members) => {
            members.values_mut().for_each(|member| move_to_definitions(member, definitions))
        }
        _ => {}
    }
    if part.get("title").is_some() {
        let name = format!("d{}", definitions.len());
        let reference = json!({"$ref": format!("#/definitions/{name}")});
        definitions.insert(name, std::mem::replace(part, reference));
    }
}

fn shapes() -> impl Strategy<Value = Shape> {
    varied(leaves()).prop_recursive(3, 16, 4, |inner| {
        let lists = inner.clone().prop_map(|item| {
            let null = Just((Value::Null, Value::Null));
            let items = if item.takes_null { prop_oneof![item.values, null].boxed() } else { item.values };
            let values = vec(items, 0..3).prop_map(|pairs| {
                let (sent, expected): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
                (Value::from(sent), Value::from(expected))
            });
            Shape {
                schema: json!({"type": "array", "items": item.schema}),
                values: values.boxed(),
                takes_null: false,
            }
        });
        varied(prop_oneof![lists, objects(inner)])
    })
}

fn leaves() -> impl Strategy<Value = Shape> {
    let rows = json!([
        [{"type": "boolean"}, [true, false]],
        [{"type": "integer", "minimum": 1}, [1, 7.0, 9_007_199_254_740_991_i64]],
        [{"type": "number"}, [0, -0.0, 1.5, 0.123_456_789, 1e300]],
        [{"type": "string"}, ["", "e\u{301}", "\"\\\n\u{202e}\u{1f600}", "../x", "${HOME}"]],
        [{"type": "string", "format": "uri"}, ["https://x.example/Köln", "not one"]],
        [{"type": "string", "pattern": r"^\w+$"}, ["Jose", "José"]],
        [{"type": "string", "pattern": r"^[\w-.]+\Z"}, ["a-b.c"]],
        [{"enum": ["wire", "cheque"]}, ["wire", "cheque"]],
        [{"type": ["string", "integer"]}, ["7", 7]],
        [{"oneOf": [{"type": "string", "format": "date"}, {"type": "string", "format": "email"}]}, ["2026-01-05"]],
        [{"type": "object"}, [{}, {"z": null, "a": [null, 2.0], "big": u64::MAX}]],
        [{}, [1, "a", [null], {"k": null}]],
    ]);
    select(rows.as_array().unwrap().clone()).prop_map(|row| Shape {
        schema: row[0].clone(),
        values: select(row[1].as_array().unwrap().clone()).prop_map(|value| (value.clone(), value)).boxed(),
        takes_null: row[0] == json!({}),
    })
}

/// The same with a way to allow null, with a default that may break the schema, or to be referred to.
fn varied(shapes: impl Strategy<Value = Shape>) -> impl Strategy<Value = Shape> {
    let defaults = select(json!([true, 0, 10, "wire", [], {}, null]).as_array().unwrap().clone());
    (shapes, 0..6, prop::option::of(defaults), any::<bool>()).prop_map(
        |(mut shape, null, default, referred)| {
            match null {
                0 => shape.schema = json!({"anyOf": [shape.schema, {"type": "null"}]}),
                1 => shape.schema["nullable"] = json!(true),
                2 if shape.schema["type"].is_string() => {
                    shape.schema["type"] = json!([shape.schema["type"], "null"])
                }
                _ => {}
            }
            shape.takes_null |= null < 2 || shape.schema["type"][1] == "null";
            if let Some(default) = default {
                shape.schema["default"] = default;
            }
            if referred {
                shape.schema["title"] = json!("Part");
            }
            shape
        },
    )
}

fn objects(members: impl Strategy<Value = Shape>) -> impl Strategy<Value = Shape> {
    let names = Just(NAMES.to_vec()).prop_shuffle();
    (names, vec((members, prop::bool::weighted(0.25)), 1..5), any::<bool>()).prop_map(
        |(names, members, closed)| {
            let mut schema = json!({"type": "object", "properties": {}, "required": []});
            if closed {
                schema["additionalProperties"] = json!(false);
            }
            let mut choices = Vec::new();
            for (name, (member, required)) in names.into_iter().zip(members) {
                schema["required"].as_array_mut().unwrap().extend(required.then(|| json!(name)));
                schema["properties"][name] = member.schema.clone();
                choices.push((Just(name), member_values(member, required)));
            }
            let values = choices.prop_shuffle().prop_map(|members| {
                let (mut sent, mut expected) = (Map::new(), Map::new());
                for (name, (given, kept)) in members {
                    sent.extend(given.map(|value| (name.to_owned(), value)));
                    expected.extend(kept.map(|value| (name.to_owned(), value)));
                }
                (Value::from(sent), Value::from(expected))
            });
            Shape { schema, values: values.boxed(), takes_null: false }
        },
    )
}

/// A member is given, left out or null, as far as its schema allows. None is left out.
fn member_values(member: Shape, required: bool) -> BoxedStrategy<(Option<Value>, Option<Value>)> {
    let given = member.values.prop_map(|(sent, expected)| (Some(sent), Some(expected)));
    let null = Just((Some(Value::Null), member.takes_null.then_some(Value::Null)));
    match (required, member.takes_null) {
        (true, false) => given.boxed(),
        (true, true) => prop_oneof![given, null].boxed(),
        (false, _) => prop_oneof![2 => given, 1 => null, 1 => Just((None, None))].boxed(),
    }
}
