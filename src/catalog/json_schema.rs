//! The JSON Schemas of a built-in operation, derived from its types.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use super::Declaration;
use crate::error::Error;
use crate::json::Object;

/// What a client may send: the input's fields, their aliases and `project_root`.
pub fn input<T: JsonSchema>(declaration: &Declaration) -> Object {
    let mut schema = derive::<T>(SchemaSettings::draft2020_12());
    let mut properties = schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    for (alias, argument) in declaration.aliases {
        let mut same = properties.get(*argument).and_then(Value::as_object).cloned().unwrap_or_default();
        same.insert("description".into(), format!("Alias of `{argument}`.").into());
        properties.insert((*alias).to_owned(), same.into());
        // Either spelling will do, and many clients refuse `anyOf` at the top of a schema.
        if let Some(Value::Array(required)) = schema.get_mut("required") {
            required.retain(|name| name != argument);
        }
    }
    let root = json!({"type": ["string", "null"], "description": "If given, it must be this server's own project root."});
    properties.insert("project_root".into(), root);
    schema.insert("properties".into(), properties.into());
    schema
}

/// The input once it is parsed: arguments with defaults are always there, and aliases are gone.
pub fn parsed<T: JsonSchema>() -> Object {
    derive::<T>(SchemaSettings::draft2020_12().for_serialize())
}

/// A tool's structured content. Clients check failures against it too.
pub fn envelope<T: JsonSchema>() -> Object {
    let properties = json!({
        "tool": {"type": "string"},
        "result": parsed::<T>(),
        "exit_code": {"type": "integer"},
        "error": parsed::<Error>(),
    });
    let either = json!([{"required": ["result"]}, {"required": ["exit_code", "error"]}]);
    [("type", json!("object")), ("properties", properties), ("required", json!(["tool"])), ("oneOf", either)]
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value))
        .collect()
}

fn derive<T: JsonSchema>(settings: SchemaSettings) -> Object {
    let settings = settings.with_transform(RecursiveTransform(drop_rust_formats)).with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    let mut object = std::mem::take(schema.ensure_object());
    object.shift_remove("title");
    object.shift_remove("description");
    object
}

/// Validators warn of formats such as `uint32`, which only Rust knows.
fn drop_rust_formats(schema: &mut Schema) {
    if schema.get("format").is_some_and(|format| format != "date-time") {
        schema.remove("format");
    }
}
