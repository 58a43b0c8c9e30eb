//! Each item of a list, remote paths, and arguments of several types.

use super::*;
use crate::upstream::PERMIT_UPSTREAMS;
use crate::upstream::mock::{Mock, tool};

fn site_with(properties: Value, settings: Value, condition: &str) -> (Mock, Site) {
    let mock = Mock::new([tool("push", properties)]);
    let site = mock.site(settings);
    forbid(&site, condition);
    (mock, site)
}

fn forbid(site: &Site, condition: &str) {
    site.policy(&format!(
        r#"{PERMIT_UPSTREAMS} @id("no") forbid (principal, action == Action::"mock.push", resource) when {{ {condition} }};"#
    ));
}

fn push(site: &Site, arguments: Value) -> Outcome {
    site.call(ALICE, "mock.push", arguments)
}

#[test]
fn a_call_is_decided_for_each_item_of_each_list() {
    let file = json!({"type": "object", "properties": {"name": {"type": "string"}, "mode": {"type": ["integer", "null"], "default": 1}}, "required": ["name"]});
    let properties = json!({
        "files": {"type": "array", "items": file},
        "recipients": {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]},
    });
    let (mock, site) = site_with(
        properties,
        json!({"each": ["files", "recipients"]}),
        r#"context has item.files && context.item.files.name like "*.key" && context.item.files.mode > 0
           && context has item.recipients && !(context.item.recipients like "*@acme.example")"#,
    );
    let files = json!([{"name": "a.md"}, {"name": "b.key"}]);
    push(&site, json!({"files": files, "recipients": ["a@acme.example", "b@acme.example"]})).ok();
    push(&site, json!({"files": [{"name": "a.md"}], "recipients": [STRANGER]})).ok();
    push(&site, json!({"files": [], "recipients": []})).ok();
    push(&site, json!({"files": files, "recipients": ["a@acme.example", STRANGER]})).denied_by("no");
    push(&site, json!({"files": files, "recipients": STRANGER})).denied_by("no");
    push(&site, json!({"files": [{"name": "b.key", "mode": null}], "recipients": STRANGER})).denied_by("no");
    push(&site, json!({"files": vec![json!({"name": "a"}); 40], "recipients": vec!["a"; 40]}))
        .fails("invalid_input", "1,024");
    assert_eq!(mock.calls().len(), 3);
    assert_eq!(site.line(OPERATOR, "policy replay --fail-on-flip").ok()["undecidable"], 0);

    forbid(&site, "context has item.recipents");
    site.call(OPERATOR, "mock.push", json!({})).fails("unavailable", "did you mean `recipients`");
}

#[test]
fn a_remote_path_is_normalized_for_policies_and_sent_as_it_came() {
    let (mock, site) = site_with(
        json!({"path": {"type": "string"}}),
        json!({"paths": {"arguments": ["path"]}}),
        r#"context has path && context.path.relative like ".github/*""#,
    );
    for path in [".github/a", "/.github/a", "docs/../.github//a", "./.github/./a"] {
        push(&site, json!({"path": path})).denied_by("no");
    }
    for path in ["../.github/a", "%2Egithub/a", ".github\\a"] {
        push(&site, json!({"path": path})).err("invalid_input");
    }
    push(&site, json!({"path": "/docs/./100%.md"})).ok();
    assert_eq!(mock.calls()[0]["params"]["arguments"], json!({"path": "/docs/./100%.md"}));

    let left_empty =
        json!({"upstreams": {"mock": mock.entry(json!({"paths": {"base": null, "arguments": ["path"]}}))}});
    site.write(".animus/gate.yaml", left_empty.to_string())
        .call(OPERATOR, "mock.push", json!({}))
        .fails("unavailable", "leave `base` out");
}

#[test]
fn an_argument_of_several_types_is_a_record_with_an_attribute_for_each() {
    let object =
        |name: &str| json!({"type": "object", "properties": {name: {"type": "integer"}}, "required": [name]});
    let properties = json!({
        "parent": {"anyOf": [object("page"), object("database"), {"type": "string"}]},
        "body": {"oneOf": [{"type": "object"}, {"type": "string"}]},
        "size": {"type": ["integer", "number", "boolean", "null"]},
        "pair": {"type": "array", "maxItems": 2, "prefixItems": [{"type": "string"}, {"type": "integer"}]},
    });
    let (_mock, site) = site_with(
        properties,
        json!({}),
        r#"(context.input has parent.string && context.input.parent.string == "root")
           || (context.input has parent.object.database && context.input.parent.object.database == 7)
           || context.input has body.string
           || (context.input has size.number && context.input.size.number.greaterThan(decimal("9.0")))"#,
    );
    let listed = site.line(OPERATOR, "upstream list").ok();
    let push_tool =
        listed["upstreams"][0]["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "mock.push");
    assert_eq!(push_tool.unwrap()["unreadable"], json!(["context.input.body.object"]));
    for denied in [
        json!({"parent": "root"}),
        json!({"parent": {"database": 7.0}}),
        json!({"body": "a"}),
        json!({"size": 10}),
    ] {
        push(&site, denied).denied_by("no");
    }
    let allowed =
        json!({"parent": {"page": 7, "other": 1}, "body": {"any": []}, "size": true, "pair": ["a", 1]});
    assert_eq!(push(&site, allowed.clone()).ok()["structuredContent"]["arguments"], allowed);
    push(&site, json!({"parent": {"page": 1, "Database": 7}})).fails("invalid_input", "must be spelt");
}
