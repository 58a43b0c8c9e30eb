//! The reference for `gate.yaml` is made from its schema. `UPDATE_EXPECT=1 cargo test` writes it again.

use std::fmt::Write;

use serde_json::Value;

use crate::support::*;

const OPENING: &str = "# Settings: `gate.yaml`\n\n\
    Every key of `.animus/gate.yaml`. The file is optional, and `animus policy validate` checks it. \
    This page is made from [the schema](../../schema/gate.schema.json), which editors can use too; do not edit it.\n";

#[test]
fn the_settings_page_is_current() {
    let text = std::fs::read_to_string(repository("schema/gate.schema.json")).unwrap();
    let schema: Value = serde_json::from_str(&text).unwrap();
    let mut page = OPENING.to_owned();
    table(&schema, &mut page);
    for (name, definition) in schema["$defs"].as_object().unwrap() {
        write!(page, "\n## {name}\n").unwrap();
        if definition["description"].is_string() {
            write!(page, "\n{}\n", meaning(definition)).unwrap();
        }
        table(definition, &mut page);
    }
    expect_test::expect_file![repository("docs/reference/settings.md")].assert_eq(&page);
}

fn table(schema: &Value, page: &mut String) {
    let Some(keys) = schema["properties"].as_object() else {
        write!(page, "\nIts value is: {}.\n", kind(schema)).unwrap();
        return;
    };
    page.push_str("\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n");
    for (name, key) in keys {
        let is_required = schema["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name));
        let default = match &key["default"] {
            _ if is_required => "required".to_owned(),
            Value::Null | Value::Object(_) => String::new(),
            Value::Array(items) if items.is_empty() => String::new(),
            default => format!("`{default}`"),
        };
        writeln!(page, "| `{name}` | {} | {default} | {} |", kind(key), meaning(key)).unwrap();
    }
}

fn meaning(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|")
}

fn kind(schema: &Value) -> String {
    if let Some(name) = schema["$ref"].as_str().and_then(|target| target.strip_prefix("#/$defs/")) {
        return format!("[{name}](#{})", name.to_lowercase());
    }
    let word = |value: &Value| value.as_str().map(|word| format!("`{word}`"));
    let mut kinds: Vec<String> =
        if let Some(forms) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
            forms.iter().map(kind).collect()
        } else if let Some(members) = schema["enum"].as_array() {
            members.iter().filter_map(word).collect()
        } else if let Some(only) = word(&schema["const"]) {
            vec![only]
        } else if schema["items"].is_object() {
            vec![format!("list of {}", kind(&schema["items"]))]
        } else if schema["additionalProperties"].is_object() {
            vec![format!("map of {}", kind(&schema["additionalProperties"]))]
        } else {
            let names = schema["type"].as_array().into_iter().flatten().chain([&schema["type"]]);
            names.filter_map(Value::as_str).map(str::to_owned).collect()
        };
    kinds.retain(|name| !name.is_empty() && name != "null");
    kinds.join(" or ")
}
