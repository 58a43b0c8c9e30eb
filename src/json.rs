//! JSON at the edge: text with one meaning only, and typed values with errors that name the field.

use std::fmt;

use serde::de::{self, DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::limits;

pub type Object = Map<String, Value>;

/// Parses JSON text. A repeated key is refused: parsers disagree on which one counts.
pub fn parse(text: &str) -> Result<Value> {
    let Unambiguous(value) = serde_json::from_str(text).map_err(|error| {
        if error.to_string().starts_with("recursion limit") {
            limits::JSON_DEPTH.exceeded("the JSON")
        } else {
            Error::invalid(format!("invalid JSON: {error}"))
        }
    })?;
    check_depth(&value)?;
    Ok(value)
}

pub fn check_depth(value: &Value) -> Result<()> {
    fn fits(value: &Value, room: usize) -> bool {
        match value {
            Value::Array(items) => room > 0 && items.iter().all(|item| fits(item, room - 1)),
            Value::Object(map) => room > 0 && map.values().all(|item| fits(item, room - 1)),
            _ => true,
        }
    }
    if fits(value, limits::JSON_DEPTH.max) { Ok(()) } else { Err(limits::JSON_DEPTH.exceeded("the JSON")) }
}

pub fn object(value: Value, what: &str) -> Result<Object> {
    match value {
        Value::Object(object) => Ok(object),
        _ => Err(Error::invalid(format!("{what} must be a JSON object"))),
    }
}

pub fn typed<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(Error::invalid)
}

pub fn value<T: Serialize>(typed: &T) -> Result<Value> {
    serde_json::to_value(typed).map_err(Error::internal)
}

pub fn text<T: Serialize>(typed: &T) -> Result<String> {
    serde_json::to_string(typed).map_err(Error::internal)
}

/// A hash of the value that does not depend on the order of its keys.
pub fn fingerprint(mut value: Value) -> String {
    value.sort_all_objects();
    blake3::hash(value.to_string().as_bytes()).to_string()
}

struct Unambiguous(Value);

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UnambiguousVisitor).map(Self)
    }
}

struct UnambiguousVisitor;

impl<'de> Visitor<'de> for UnambiguousVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(Unambiguous(item)) = seq.next_element()? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut object = Object::new();
        while let Some((key, Unambiguous(item))) = map.next_entry::<String, _>()? {
            if object.contains_key(&key) {
                return Err(de::Error::custom(format!("the key `{key}` is repeated")));
            }
            object.insert(key, item);
        }
        Ok(Value::Object(object))
    }
}
