//! The JSON Schemas of a built-in operation, derived from its types.

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use super::declaration::{ALIAS_KEY, Declaration};
use crate::error::Error;
use crate::json::Object;

/// What a client may send: the input's fields, their aliases and `project_root`.
pub fn input<T: JsonSchema>(declaration: &Declaration) -> Object {
    let mut schema = derive::<T>(SchemaSettings::draft2020_12());
    let mut properties = schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    declaration.advertise_aliases(&mut properties);
    // Either spelling will do, and many clients refuse `anyOf` at the top of a schema.
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|name| !declaration.aliases.iter().any(|(_, argument)| name == argument));
    }
    let root = json!({"type": ["string", "null"], "description": "If given, it must be this server's own project root."});
    properties.insert("project_root".into(), root);
    schema.insert("properties".into(), properties.into());
    let mut schema = Schema::from(schema);
    // Strict validators refuse keywords that they do not know.
    RecursiveTransform(|schema: &mut Schema| drop(schema.remove(ALIAS_KEY))).transform(&mut schema);
    std::mem::take(schema.ensure_object())
}

/// The input once it is parsed: arguments with defaults are always there, and aliases are gone.
pub fn parsed<T: JsonSchema>() -> Object {
    derive::<T>(
        SchemaSettings::draft2020_12().for_serialize().with_transform(RecursiveTransform(drop_aliases)),
    )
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

fn drop_aliases(schema: &mut Schema) {
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.retain(|_, property| property.get(ALIAS_KEY).is_none());
    }
}

/// Validators warn of formats such as `uint32`, which only Rust knows.
fn drop_rust_formats(schema: &mut Schema) {
    if schema.get("format").is_some_and(|format| format != "date-time") {
        schema.remove("format");
    }
}
