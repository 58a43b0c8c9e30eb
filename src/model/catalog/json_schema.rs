//! The JSON Schemas of a built-in operation, derived from its types.

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use super::declaration::{ALIAS_KEY, Declaration};
use crate::base::error::Error;
use crate::base::json::Object;
use crate::base::secret::Secret;

/// What a client may send: the input's fields, their aliases and `project_root`.
pub fn input<T: JsonSchema>(declaration: &Declaration) -> Object {
    let mut schema = derive::<T>(SchemaSettings::draft2020_12());
    let mut properties = schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    declaration.advertise_aliases(&mut properties);
    require_in_any_spelling(&mut schema, &mut properties, declaration);
    let root = json!({"type": ["string", "null"], "description": "If given, it must be this server's own project root."});
    properties.insert("project_root".into(), root);
    schema.insert("properties".into(), properties.into());
    let mut schema = Schema::from(schema);
    // Strict validators refuse keywords that they do not know.
    RecursiveTransform(|schema: &mut Schema| drop(schema.remove(ALIAS_KEY))).transform(&mut schema);
    std::mem::take(schema.ensure_object())
}

/// A required argument may come under an alias, which `required` alone would have a strict client
/// refuse. Many clients refuse `anyOf` at the top of a schema, so the choice is put in an `if`.
fn require_in_any_spelling(schema: &mut Object, properties: &mut Object, declaration: &Declaration) {
    let Some(Value::Array(required)) = schema.get_mut("required") else { return };
    let aliases_of = |name: &Value| -> Vec<_> {
        declaration.aliases.iter().filter(|(_, argument)| name == argument).map(|(alias, _)| *alias).collect()
    };
    let aliased: Vec<_> = required.extract_if(.., |name| !aliases_of(name).is_empty()).collect();
    if aliased.is_empty() {
        return;
    }
    let mut choices = Vec::new();
    for name in &aliased {
        let (argument, aliases) = (name.as_str().unwrap_or_default(), aliases_of(name));
        if let Some(Value::String(about)) =
            properties.get_mut(argument).and_then(|it| it.get_mut("description"))
        {
            about.push_str(&format!(" Give it, or its alias `{}`.", aliases.join("` or `")));
        }
        let spellings = [argument].into_iter().chain(aliases).map(|spelling| json!({"required": [spelling]}));
        choices.push(json!({"anyOf": spellings.collect::<Vec<_>>()}));
    }
    schema.insert("if".into(), json!({"allOf": choices}));
    schema.insert("else".into(), json!({"required": aliased}));
}

/// Whether a schema made by [`input`] requires the argument, under its own name or an alias.
pub fn requires(schema: &Object, argument: &str) -> bool {
    let lists = [schema.get("required"), schema.get("else").and_then(|aliased| aliased.get("required"))];
    lists.into_iter().flatten().filter_map(Value::as_array).flatten().any(|name| name == argument)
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
    if schema.get("format").is_some_and(|format| format != "date-time" && format != Secret::FORMAT) {
        schema.remove("format");
    }
}
