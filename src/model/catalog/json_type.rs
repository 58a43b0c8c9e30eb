//! Reads a JSON Schema as the forms that its values have. It is total and bounded:
//! what is free-form, recursive or too large to follow, is opaque.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::base::json::Object;

const DEEPEST: usize = 32;
/// Roughly the bytes that one schema's forms may take, however often its parts are referred to.
const BUDGET: usize = 256 * 1024;
const NODE_COST: usize = 32;

pub(super) const FREE_FORM: Kind = Kind::Opaque("it is free-form JSON");
pub(super) const FREE_OBJECT: Kind = Kind::Opaque("it is an object of free-form JSON");
const TOO_LARGE: Kind = Kind::Opaque("its schema is too large or too deep");

#[derive(Debug, Clone, PartialEq)]
pub struct JsonType {
    pub kind: Kind,
    /// Whether null is one of its forms, which makes its Cedar attribute optional.
    pub nullable: bool,
    /// False only if the schema surely refuses a null. One that names no `type` does not.
    pub takes_null: bool,
    pub default: Option<Value>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    Null,
    Bool,
    Integer,
    Number,
    Text,
    Choice {
        title: Option<String>,
        members: Vec<String>,
    },
    List(Box<JsonType>),
    /// `open` if the schema invites members that it does not name.
    Object {
        members: Vec<Member>,
        open: bool,
    },
    /// At most one form for each of JSON's types.
    Several(Vec<JsonType>),
    Opaque(&'static str),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub name: String,
    pub json_type: JsonType,
    pub required: bool,
}

impl JsonType {
    pub fn of(schema: &Object) -> Self {
        Reader { root: schema, budget: BUDGET, within: Vec::new() }.object(schema)
    }
}

impl Kind {
    /// JSON Schema's name for it, if it is of one type.
    pub fn name(&self) -> Option<&'static str> {
        Some(match self {
            Self::Bool => "boolean",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::Text | Self::Choice { .. } => "string",
            Self::List(_) => "array",
            Self::Object { .. } => "object",
            opaque if *opaque == FREE_OBJECT => "object",
            Self::Null | Self::Several(_) | Self::Opaque(_) => return None,
        })
    }
}

/// The names in a schema's `type`, which is one name or a list.
pub fn types(schema: &Object) -> impl Iterator<Item = &str> {
    let names = match schema.get("type") {
        Some(Value::Array(names)) => names.as_slice(),
        Some(name) => std::slice::from_ref(name),
        None => &[],
    };
    names.iter().filter_map(Value::as_str)
}

/// Whether a value is of the type that has this name. Any number may be meant as an integer.
pub fn is_of_type(value: &Value, name: &str) -> bool {
    type_of(value) == name || (value.is_number() && ["integer", "number"].contains(&name))
}

/// The one of several forms that a value has.
pub fn form_of<'a>(forms: &'a [JsonType], value: &Value) -> Option<&'a JsonType> {
    forms.iter().find(|form| form.kind.name().is_some_and(|name| is_of_type(value, name)))
}

impl From<Kind> for JsonType {
    fn from(kind: Kind) -> Self {
        let nullable = matches!(kind, Kind::Null | Kind::Opaque(_)) && kind != FREE_OBJECT;
        Self { kind, nullable, takes_null: nullable, default: None }
    }
}

/// What a `$ref` names, if it is a JSON pointer into the same schema.
pub fn referent<'a>(root: &'a Object, reference: &str) -> Option<&'a Object> {
    let pointer = percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?;
    if pointer.is_empty() {
        return Some(root);
    }
    let pointer = pointer.strip_prefix('/')?;
    let (first, rest) = pointer.split_at(pointer.find('/').unwrap_or(pointer.len()));
    root.get(&first.replace("~1", "/").replace("~0", "~"))?.pointer(rest)?.as_object()
}

struct Reader<'a> {
    root: &'a Object,
    budget: usize,
    /// The schemas being read, outermost first.
    within: Vec<&'a Object>,
}

impl<'a> Reader<'a> {
    fn value(&mut self, schema: &'a Value) -> JsonType {
        match schema {
            Value::Object(schema) => self.object(schema),
            _ => JsonType { takes_null: *schema != false, ..FREE_FORM.into() },
        }
    }

    fn object(&mut self, schema: &'a Object) -> JsonType {
        if self.within.iter().any(|outer| std::ptr::eq(*outer, schema)) {
            return Kind::Opaque("its schema is recursive").into();
        }
        if self.within.len() >= DEEPEST || self.budget == 0 || !self.spend(cost(schema)) {
            return TOO_LARGE.into();
        }
        self.within.push(schema);
        let mut json_type = JsonType { takes_null: takes_null(schema), ..self.own(schema) };
        if let Some(reference) = schema.get("$ref").and_then(Value::as_str) {
            let unknown = Kind::Opaque("its `$ref` is not a pointer into the same schema");
            json_type =
                json_type.and(referent(self.root, reference).map_or(unknown.into(), |to| self.object(to)));
        }
        for part in list(schema, "allOf") {
            json_type = json_type.and(self.value(part));
        }
        for key in ["anyOf", "oneOf"] {
            if let Some(either) =
                list(schema, key).iter().map(|branch| self.value(branch)).reduce(JsonType::or)
            {
                json_type = json_type.and(either);
            }
        }
        self.within.pop();
        if let Some(default) = schema.get("default").filter(|default| !default.is_null()) {
            json_type.default = Some(default.clone());
        }
        if schema.get("nullable") == Some(&Value::Bool(true)) {
            json_type.nullable = true;
            json_type.takes_null = true;
        }
        json_type
    }

    /// What the schema says by itself, apart from the schemas that it combines.
    fn own(&mut self, schema: &'a Object) -> JsonType {
        let listed = schema.get("const").map_or(list(schema, "enum"), std::slice::from_ref);
        let mut names: Vec<&str> = types(schema).collect();
        if names.is_empty() {
            names = listed.iter().map(type_of).collect();
        }
        if names.is_empty() && schema.contains_key("properties") {
            names.push("object");
        }
        names.sort_unstable();
        names.dedup();
        let kind = |name: &str| match name {
            "null" => Kind::Null,
            "boolean" => Kind::Bool,
            "integer" => Kind::Integer,
            "number" => Kind::Number,
            "string" if listed.iter().any(Value::is_string) => Kind::Choice {
                title: schema.get("title").and_then(Value::as_str).map(str::to_owned),
                members: listed.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
            },
            "string" => Kind::Text,
            "array" => Kind::List(Box::new(self.items(schema))),
            "object" => self.members(schema),
            _ => FREE_FORM,
        };
        names.into_iter().map(kind).map(JsonType::from).reduce(JsonType::or).unwrap_or(FREE_FORM.into())
    }

    /// A tuple is a list whose items have any of its forms.
    fn items(&mut self, schema: &'a Object) -> JsonType {
        let (first, rest) = match schema.get("items") {
            Some(Value::Array(first)) => (first.as_slice(), schema.get("additionalItems")),
            rest => (list(schema, "prefixItems"), rest),
        };
        let longest = schema.get("maxItems").and_then(Value::as_u64);
        let is_closed = !first.is_empty()
            && (rest == Some(&Value::Bool(false)) || longest.is_some_and(|most| most <= first.len() as u64));
        let rest = (!is_closed).then(|| rest.map_or(FREE_FORM.into(), |rest| self.value(rest)));
        first.iter().map(|form| self.value(form)).chain(rest).reduce(JsonType::or).unwrap_or(FREE_FORM.into())
    }

    fn members(&mut self, schema: &'a Object) -> Kind {
        let properties = schema.get("properties").and_then(Value::as_object);
        let others = schema.get("additionalProperties");
        let closed = others == Some(&Value::Bool(false)) && !schema.contains_key("patternProperties");
        // At the top, `properties: {}` is a tool without arguments. Below, it is any object.
        let is_top = self.within.len() == 1;
        if !closed && properties.is_none_or(|properties| properties.is_empty() && !is_top) {
            return FREE_OBJECT;
        }
        let required: HashSet<_> = list(schema, "required").iter().filter_map(Value::as_str).collect();
        let invites = others.is_some()
            || ["patternProperties", "anyOf", "oneOf", "if", "dependentSchemas"]
                .iter()
                .any(|key| schema.contains_key(*key))
            || required.iter().any(|name| properties.is_none_or(|known| !known.contains_key(*name)));
        let member = |(name, property): (&String, &'a Value)| Member {
            name: name.clone(),
            json_type: self.value(property),
            required: required.contains(name.as_str()),
        };
        Kind::Object {
            members: properties.into_iter().flatten().map(member).collect(),
            open: invites && !closed,
        }
    }

    fn spend(&mut self, cost: usize) -> bool {
        let enough = cost <= self.budget;
        self.budget = self.budget.saturating_sub(cost);
        enough
    }
}

/// Whether the schema's own keywords let a null through.
fn takes_null(schema: &Object) -> bool {
    let excluded = schema.get("not").is_some_and(|not| *not == json!({}) || *not == json!({"type": "null"}));
    !excluded
        && (!schema.contains_key("type") || types(schema).any(|name| name == "null"))
        && (!schema.contains_key("enum") || list(schema, "enum").contains(&Value::Null))
        && schema.get("const").is_none_or(Value::is_null)
}

/// What reading this schema copies and visits, apart from the schemas below it.
fn cost(schema: &Object) -> usize {
    let copied = ["type", "title", "enum", "const", "default", "required", "$ref"].map(|key| schema.get(key));
    let names = schema.get("properties").and_then(Value::as_object).into_iter().flat_map(Object::keys);
    NODE_COST
        + copied.into_iter().flatten().map(|value| value.to_string().len()).sum::<usize>()
        + names.map(|name| NODE_COST + name.len()).sum::<usize>()
        + ["allOf", "anyOf", "oneOf", "prefixItems", "items"]
            .iter()
            .map(|key| list(schema, key).len())
            .sum::<usize>()
}

fn list<'a>(schema: &'a Object, key: &str) -> &'a [Value] {
    schema.get(key).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
