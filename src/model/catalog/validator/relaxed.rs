//! A copy of a schema that refuses only what its server surely would. Formats, and patterns that
//! engines read differently, are left to the server. `nullable: true` admits null, and an argument
//! with a default is never required.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::pattern::{BEYOND_ASCII, Reading, patterns};
use crate::base::json::Object;
use crate::model::catalog::json_type::referent;

const ANNOTATIONS: [&str; 3] = ["format", "contentEncoding", "contentMediaType"];
/// The keywords that can refuse a null.
const FOR_ANY_TYPE: [&str; 11] =
    ["type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"];
/// Relaxing moves parts of a schema, so each `$ref` is pointed at a copy under this key.
const REFERRED: &str = "x-referred";

pub fn relaxed(root: &Object) -> Object {
    let parts = objects(root);
    let starts_a_document =
        |part: &&Object| part.get("$id").and_then(Value::as_str).is_some_and(|id| !id.starts_with('#'));
    let mut relaxer = Relaxer {
        root,
        readings: parts
            .iter()
            .flat_map(|part| patterns(part))
            .map(|text| (text, Reading::of(text)))
            .collect(),
        is_one_document: !parts.iter().skip(1).any(starts_a_document),
        referred: Vec::new(),
    };
    if !parts.iter().any(|part| relaxer.loosens(part)) {
        return root.clone();
    }
    let mut whole = relaxer.schema(root);
    let mut copies = Object::new();
    while let Some(&target) = relaxer.referred.get(copies.len()) {
        copies.insert(copies.len().to_string(), relaxer.schema(target).into());
    }
    whole.insert(REFERRED.to_owned(), copies.into());
    whole
}

struct Relaxer<'a> {
    root: &'a Object,
    readings: HashMap<&'a str, Reading>,
    /// Whether every pointer starts from the root.
    is_one_document: bool,
    referred: Vec<&'a Object>,
}

impl<'a> Relaxer<'a> {
    fn schema(&mut self, schema: &'a Object) -> Object {
        let keyword =
            |(key, value): (&String, &'a Value)| Some((key.clone(), self.keyword(schema, key, value)?));
        let mut relaxed: Object = schema.iter().filter_map(keyword).collect();
        if self.may_loosen(schema.get("oneOf"))
            && let Some(branches) = relaxed.shift_remove("oneOf")
            && let Value::Array(parts) = relaxed.entry("allOf").or_insert(json!([]))
        {
            parts.push(json!({"anyOf": branches}));
        }
        if is_nullable(schema) {
            let taken = FOR_ANY_TYPE.iter().filter_map(|key| relaxed.shift_remove_entry(*key));
            let otherwise: Object = taken.collect();
            relaxed.insert("anyOf".to_owned(), json!([{"type": "null"}, otherwise]));
        }
        relaxed
    }

    /// None for a keyword that is left to the server.
    fn keyword(&mut self, schema: &'a Object, key: &str, value: &'a Value) -> Option<Value> {
        Some(match (key, value) {
            _ if ANNOTATIONS.contains(&key) => return None,
            // These refuse a value for matching, so a looser part would make them stricter.
            ("not", _) if self.may_loosen(Some(value)) => return None,
            ("maxContains", _) if self.may_loosen(schema.get("contains")) => return None,
            ("if" | "then" | "else" | "unevaluatedProperties" | "unevaluatedItems", _)
                if self.may_loosen(schema.get("if")) =>
            {
                return None;
            }
            ("pattern", Value::String(text)) => match self.reading(text) {
                Reading::Same => value.clone(),
                Reading::SameForAscii => format!("{text}|{BEYOND_ASCII}").into(),
                Reading::Unknown => return None,
            },
            ("patternProperties", Value::Object(members)) => self.pattern_properties(members).into(),
            ("required", Value::Array(names)) => {
                let kept: Vec<_> =
                    names.iter().filter(|name| !self.has_default(schema, name)).cloned().collect();
                // Draft 4 has no empty list of them.
                Some(kept).filter(|kept| !kept.is_empty())?.into()
            }
            ("$ref", Value::String(reference)) => self.repointed(reference).unwrap_or_else(|| value.clone()),
            (
                "properties" | "$defs" | "definitions" | "dependentSchemas" | "dependencies",
                Value::Object(members),
            ) => members.iter().map(|(name, member)| (name.clone(), self.schemas(member))).collect(),
            (
                "allOf"
                | "anyOf"
                | "oneOf"
                | "not"
                | "if"
                | "then"
                | "else"
                | "items"
                | "prefixItems"
                | "additionalItems"
                | "unevaluatedItems"
                | "contains"
                | "additionalProperties"
                | "unevaluatedProperties"
                | "propertyNames",
                _,
            ) => self.schemas(value),
            _ => value.clone(),
        })
    }

    /// One schema, or a list of them.
    fn schemas(&mut self, value: &'a Value) -> Value {
        match value {
            Value::Object(schema) => self.schema(schema).into(),
            Value::Array(items) => items.iter().map(|item| self.schemas(item)).collect(),
            _ => value.clone(),
        }
    }

    /// A name that a pattern may have been meant to match is not refused as an additional one.
    fn pattern_properties(&mut self, members: &'a Object) -> Object {
        let mut relaxed = Object::new();
        for (text, member) in members {
            let reading = self.reading(text);
            if reading != Reading::Unknown {
                relaxed.insert(text.clone(), self.schemas(member));
            }
            let doubtful = match reading {
                Reading::Same => continue,
                Reading::SameForAscii => BEYOND_ASCII,
                Reading::Unknown => "^",
            };
            relaxed.entry(doubtful).or_insert(json!({}));
        }
        relaxed
    }

    fn repointed(&mut self, reference: &str) -> Option<Value> {
        let target = referent(self.root, reference).filter(|_| self.is_one_document && reference != "#")?;
        let known = self.referred.iter().position(|known| std::ptr::eq(*known, target));
        let position = known.unwrap_or(self.referred.len());
        self.referred.extend(known.is_none().then_some(target));
        Some(format!("#/{REFERRED}/{position}").into())
    }

    /// Whether the copy of this part, or of what it refers to, may admit more than the part does.
    fn may_loosen(&self, part: Option<&Value>) -> bool {
        match part {
            Some(Value::Array(items)) => items.iter().any(|item| self.may_loosen(Some(item))),
            Some(Value::Object(schema)) => {
                objects(schema).iter().any(|inner| inner.contains_key("$ref") || self.loosens(inner))
            }
            _ => false,
        }
    }

    /// The same for a schema's own keywords.
    fn loosens(&self, schema: &Object) -> bool {
        let mut required = schema.get("required").and_then(Value::as_array).into_iter().flatten();
        is_nullable(schema)
            || ANNOTATIONS.iter().any(|key| schema.get(*key).is_some_and(Value::is_string))
            || patterns(schema).any(|text| self.reading(text) != Reading::Same)
            || required.any(|name| self.has_default(schema, name))
    }

    fn has_default(&self, schema: &Object, name: &Value) -> bool {
        let property = name.as_str().and_then(|name| schema.get("properties")?.get(name)?.as_object());
        let referred = property.and_then(|property| referent(self.root, property.get("$ref")?.as_str()?));
        property
            .into_iter()
            .chain(referred)
            .filter_map(|part| part.get("default"))
            .any(|value| !value.is_null())
    }

    fn reading(&self, pattern: &str) -> Reading {
        self.readings.get(pattern).copied().unwrap_or(Reading::Unknown)
    }
}

fn is_nullable(schema: &Object) -> bool {
    schema.get("nullable") == Some(&Value::Bool(true))
}

/// The schema, and every object within it.
pub fn objects(schema: &Object) -> Vec<&Object> {
    let mut found = vec![schema];
    let mut ahead: Vec<_> = schema.values().collect();
    while let Some(value) = ahead.pop() {
        match value {
            Value::Array(items) => ahead.extend(items),
            Value::Object(object) => {
                found.push(object);
                ahead.extend(object.values());
            }
            _ => {}
        }
    }
    found
}
