//! The gateway refuses a value only if the schema's author surely meant to.

use serde_json::{Value, json};

use super::super::mock::{Mock, tool};
use super::super::*;

/// Each row is an argument's schema, a value that is sent, and maybe one that is refused.
fn check(rows: Value) {
    let rows = rows.as_array().unwrap();
    let drafts = ["http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2020-12/schema"];
    let cases = || rows.iter().flat_map(|row| drafts.map(|draft| (row, draft))).enumerate();
    let mock = Mock::new(cases().map(|(number, (row, draft))| {
        let mut tool = tool(&format!("t{number}"), json!({"a": row[0]}));
        tool["inputSchema"]["$schema"] = json!(draft);
        tool["inputSchema"]["definitions"] = json!({
            "word": {"type": "string", "pattern": r"^\w+$"},
            "point": {"type": "object", "properties": {"x": {"type": "integer", "minimum": 0}}},
        });
        tool
    }));
    let site = mock.site(json!({}));
    let client = Client::start(&site, ALICE);
    for (number, (row, draft)) in cases() {
        println!("{row} in {draft}");
        let call = |value: &Value| ask(&client, &format!("mock.t{number}"), json!({"a": value}));
        assert_eq!(seen(call(&row[1]))["arguments"], json!({"a": row[1]}));
        if let Some(refused) = row.get(2) {
            call(refused).err("invalid_input");
        }
    }
    assert_eq!(mock.calls().len(), cases().count());
}

#[test]
fn a_format_is_left_to_the_server() {
    let text = |format: &str| json!({"type": "string", "format": format});
    check(json!([
        [text("uri"), "https://x.example/Köln", 1],
        [text("date-time"), "2026-01-05 12:00"],
        [{"type": "string", "contentEncoding": "base64", "contentMediaType": "application/json"}, "-_"],
        [{"oneOf": [text("date"), text("email")]}, "2026-01-05", 1],
        [{"type": "string", "not": {"format": "ipv4"}}, "host"],
        [{"type": "string", "if": {"format": "uuid"}, "then": {"minLength": 36}}, "name"],
        // These are an argument's name and a value, not keywords.
        [{"properties": {"format": {"type": "string", "maxLength": 3}}}, {"format": "png"}, {"format": "jpeg"}],
        [{"const": {"format": "uri"}}, {"format": "uri"}, {}],
    ]));
}

#[test]
fn a_pattern_is_checked_only_as_far_as_all_engines_agree_on_it() {
    let text = |pattern: &str| json!({"type": "string", "pattern": pattern});
    let named = |pattern: &str| json!({"type": "object", "patternProperties": {pattern: {"type": "integer"}}, "additionalProperties": false});
    check(json!([
        [text("^[a-z]+(?:-[a-z]+)*$"), "a-b", "é"],
        [text(r"^\w+$"), "José", "a b"],
        [text(r"^\d{3}$"), "١٢٣", "12"],
        [text(r"^\w+$|^-$"), "-", "+"],
        [text("^.+$"), "a\rb", ""],
        [text(r"^[\w-.]+$"), "a-b.c"],
        [text(r"^\p{Alnum}+$"), "a1"],
        [text(r"(?P<year>\d+)\Z"), "2026"],
        [text(r"(?i)\Aabc"), "ABC"],
        [text("^[[:alpha:]]+$"), "abc"],
        [text("^a{,3}$"), "aa"],
        [text("^[]a]$"), "]"],
        [text("/^abc$/i"), "abc"],
        [text("(unclosed"), "x"],
        [{"$ref": "#/definitions/word"}, "José", "a b"],
        [{"type": "array", "items": text(r"^\w+$")}, ["José"], ["a b"]],
        [{"oneOf": [text(r"^\d+$"), text(r"^\D+$")]}, "é", "a1"],
        [{"type": "string", "not": text(r"\W")}, "José"],
        [{"type": "object", "propertyNames": {"pattern": r"^\w+$"}}, {"José": 1}, {"a b": 1}],
        [named("^x-"), {"x-a": 1}, {"y": 1}],
        [named(r"^\w+$"), {"José": 1}, {"a b": 1}],
        [named(r"^[\w-.]+$"), {"a.b": 1}],
    ]));
}

#[test]
fn a_null_is_sent_however_the_schema_allows_it() {
    let point = json!({"$ref": "#/definitions/point"});
    check(json!([
        [{"type": "string", "nullable": true}, null, 1],
        [{"type": "string", "enum": ["x"], "nullable": true}, null, "y"],
        [{"type": "integer", "minimum": 1, "default": 5, "nullable": true}, null, 0],
        [{"allOf": [point], "nullable": true}, null, {"x": -1}],
        [{"$ref": "#/definitions/point", "nullable": true}, null, {"x": -1}],
        [{"oneOf": [{"type": "string", "nullable": true}, {"type": "integer", "nullable": true}]}, null, true],
        [{"type": "array", "items": {"type": "string", "nullable": true}}, ["a", null], [1]],
        [{"properties": {"b": {"type": "string", "nullable": true}}, "required": ["b"]}, {"b": null}, {}],
        [
            {"properties": {
                "b": {"allOf": [{"type": "string", "maxLength": 1}], "nullable": true},
                "c": {"$ref": "#/properties/a/properties/b/allOf/0"},
            }},
            {"b": null, "c": "x"},
            {"c": "xx"},
        ],
        [{"enum": ["x", null]}, null],
        [{"description": "Anything."}, null],
        [{"properties": {"x": {"type": "string"}}}, null],
    ]));
}

#[test]
fn a_refusal_quotes_the_pattern_as_the_server_wrote_it() {
    let site =
        Mock::new([tool("tag", json!({"name": {"type": "string", "pattern": r"^\w+$"}}))]).site(json!({}));
    site.call(ALICE, "mock.tag", json!({"name": "a b"})).fails("invalid_input", r#"does not match "^\w+$""#);
}

#[test]
fn an_output_schema_that_clients_could_not_compile_is_kept_from_them_and_its_tool_is_served() {
    let with_output = |name, pattern| {
        let mut tool = tool(name, json!({}));
        tool["outputSchema"] = json!({"type": "object", "properties": {"id": {"pattern": pattern}}});
        tool
    };
    let patterns = [("plain", r"^\p{L}\w+$"), ("loose", r"^[\w-.]+$"), ("python", "(?P<id>a)")];
    let site = Mock::new(patterns.map(|(name, pattern)| with_output(name, pattern))).site(json!({}));
    let client = Client::start(&site, ALICE);
    let tools = client.tools();
    for (name, _) in patterns {
        let listed = tools.iter().find(|tool| tool.name == format!("mock.{name}")).unwrap();
        assert_eq!(listed.output_schema.is_some(), name == "plain", "{name}");
        ask(&client, &listed.name, json!({})).ok();
    }
}
