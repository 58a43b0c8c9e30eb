//! The API's OpenAPI document, made from the registry.

use serde_json::{Value, json};

use crate::base::json::Object;
use crate::gate::{ENVELOPE_SCHEMA, Reply};
use crate::model::catalog::{Action, Audience};

const FAILURES: [(u16, &str); 10] = [
    (400, "`invalid_input`: the request is malformed, or past a limit."),
    (401, "There is no valid token for the API."),
    (403, "`forbidden`: a policy denied the call. If it is held, `details` has its `interaction_id`."),
    (404, "`not_found`: there is no such record, or the caller may not know of it."),
    (408, "The body did not arrive in time."),
    (409, "`conflict`: the record's state does not permit the call, or a part of it failed."),
    (413, "The body is too large."),
    (429, "The account or its tenant has too many calls in flight."),
    (500, "`internal`: a fault of the gateway's."),
    (503, "`unavailable`: something that the gateway needs is broken or out of reach."),
];

/// The operator's actions are left out, since the API has no operator.
pub fn document(actions: &[Action]) -> Value {
    let is_for_users = |action: &&Action| {
        action.declaration.is_some_and(|it| matches!(it.audience, Audience::ActorBound | Audience::Person))
    };
    let (mut paths, mut schemas) = (Object::new(), Object::new());
    for action in actions.iter().filter(is_for_users) {
        let id = action.name.trim_start_matches("animus.").replace(['.', '-'], "_");
        let envelope = action.output_schema.as_ref().and_then(|schema| schema.get("properties"));
        let mut input = Value::Object(Object::clone(&action.input_schema));
        input["properties"].as_object_mut().map(|properties| properties.shift_remove("project_root"));
        schemas.insert(format!("{id}_input"), for_generators(input));
        schemas.insert(
            format!("{id}_answer"),
            success(for_generators(envelope.map_or(json!({}), |it| it["result"].clone()))),
        );
        paths.insert(
            format!("/v1/call/{}", action.name),
            operation(&id, action.family().trim_start_matches("animus."), &action.description),
        );
    }
    let mut any = operation("call", "upstreams", "Call any tool by its name, such as an upstream's.");
    any["parameters"] = json!([{"name": "tool", "in": "path", "required": true, "schema": {"type": "string", "pattern": "^[A-Za-z0-9_][A-Za-z0-9_.-]*$"}}]);
    paths.insert("/v1/call/{tool}".to_owned(), any);
    schemas.extend([
        ("call_input".to_owned(), json!({"type": "object"})),
        ("call_answer".to_owned(), success(json!({}))),
    ]);

    let error = actions
        .iter()
        .find_map(|action| Some(action.output_schema.as_ref()?.get("properties")?["error"].clone()));
    let properties = json!({"schema": {"const": ENVELOPE_SCHEMA}, "ok": {"type": "boolean"}, "error": error.map(for_generators)});
    schemas.insert(
        "failure".to_owned(),
        json!({"type": "object", "properties": properties, "required": ["schema", "ok", "error"]}),
    );
    let responses =
        Object::from_iter(FAILURES.map(|(status, about)| (status.to_string(), with_json(about, "failure"))));
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Animus Gate", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}},
            "schemas": schemas,
            "responses": responses,
        },
    })
}

fn operation(id: &str, tag: &str, summary: &str) -> Value {
    let mut responses = json!({"200": with_json("The call succeeded.", &format!("{id}_answer"))});
    for (status, _) in FAILURES {
        responses[status.to_string()] = json!({"$ref": format!("#/components/responses/{status}")});
    }
    let key = json!({
        "name": "Idempotency-Key",
        "in": "header",
        "description": "Repeating a write with this key gives its first result.",
        "schema": {"type": "string", "minLength": 1, "maxLength": 256},
    });
    let body = with_json("The arguments.", &format!("{id}_input"));
    json!({"post": {"operationId": id, "tags": [tag], "summary": summary, "parameters": [key], "requestBody": body, "responses": responses}})
}

fn with_json(description: &str, schema: &str) -> Value {
    json!({"description": description, "content": {"application/json": {"schema": {"$ref": format!("#/components/schemas/{schema}")}}}})
}

fn success(data: Value) -> Value {
    let properties = json!({"schema": {"const": ENVELOPE_SCHEMA}, "ok": {"type": "boolean"}, "data": data, Reply::APPROVER_MESSAGE: {"type": "string"}});
    json!({"type": "object", "properties": properties, "required": ["schema", "ok", "data"]})
}

/// Generators name types by their titles, and fail where one is used twice, or where `true` is a schema.
fn for_generators(schema: Value) -> Value {
    match schema {
        Value::Array(items) => items.into_iter().map(for_generators).collect(),
        Value::Object(mut members) => {
            let open = |schema: &mut Value| {
                if *schema == true {
                    *schema = json!({});
                }
            };
            members
                .get_mut("properties")
                .and_then(Value::as_object_mut)
                .into_iter()
                .flat_map(Object::values_mut)
                .for_each(open);
            members.get_mut("items").into_iter().for_each(open);
            let kept = members.into_iter().filter(|(name, value)| !(name == "title" && value.is_string()));
            Value::Object(kept.map(|(name, value)| (name, for_generators(value))).collect())
        }
        other => other,
    }
}
