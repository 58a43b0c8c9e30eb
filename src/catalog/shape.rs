//! Maps a JSON Schema to the Cedar type of `context.input`.

use serde_json::Value;

use crate::json::Object;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Shape {
    Bool,
    Long,
    String,
    /// An enumerated entity type, so that a misspelt member fails validation.
    Enum {
        name: String,
        members: Vec<String>,
    },
    Set(Box<Shape>),
    Record(Vec<Field>),
    /// Cedar cannot represent it. It is left out, and a policy that reads it is refused.
    Opaque(&'static str),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    pub shape: Shape,
    pub required: bool,
}

impl Shape {
    pub fn of_builtin(schema: &Object) -> Self {
        let inner =
            |schema: Option<&Value>| schema.and_then(Value::as_object).map_or(FREE_FORM, Self::of_builtin);
        let texts =
            |key| schema.get(key).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
        match (
            types(schema).filter(|name| *name != "null").collect::<Vec<_>>().as_slice(),
            schema.get("title"),
        ) {
            (["string"], Some(Value::String(name))) if schema.contains_key("enum") => {
                Self::Enum { name: name.clone(), members: texts("enum").map(str::to_owned).collect() }
            }
            (["string"], _) => Self::String,
            (["boolean"], _) => Self::Bool,
            (["integer"], _) => Self::Long,
            (["number"], _) => Self::Opaque("it is a fraction"),
            (["array"], _) => match inner(schema.get("items")) {
                opaque @ Self::Opaque(_) => opaque,
                item => Self::Set(Box::new(item)),
            },
            (["object"], _) if schema.get("additionalProperties") == Some(&Value::Bool(false)) => {
                let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
                let field = |(name, property): (&String, &Value)| Field {
                    name: name.clone(),
                    shape: inner(Some(property)),
                    required: texts("required").any(|required| required == name)
                        && !property
                            .as_object()
                            .is_some_and(|property| types(property).any(|name| name == "null")),
                };
                Self::Record(properties.map(field).collect())
            }
            _ => FREE_FORM,
        }
    }

    /// What lies at a path of attribute names. An opaque value hides everything below it.
    pub fn at(&self, path: &[String]) -> Option<&Self> {
        match (self, path) {
            (_, []) | (Self::Opaque(_), _) => Some(self),
            (Self::Record(fields), [name, rest @ ..]) => {
                fields.iter().find(|field| field.name == *name)?.shape.at(rest)
            }
            _ => None,
        }
    }
}

const FREE_FORM: Shape = Shape::Opaque("it is free-form JSON");

/// The names in a schema's `type`, which is one name or a list.
pub fn types(schema: &Object) -> impl Iterator<Item = &str> {
    let names = match schema.get("type") {
        Some(Value::Array(names)) => names.as_slice(),
        Some(name) => std::slice::from_ref(name),
        None => &[],
    };
    names.iter().filter_map(Value::as_str)
}
