//! JSON at the edge: text with one meaning only, and typed values with errors that name the field.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::limits;

pub type Object = Map<String, Value>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RepeatedKeys {
    /// Parsers disagree on which one counts.
    Refused,
    /// For text that nothing but the gateway reads.
    LastCounts,
}

/// Parses JSON text that has one meaning and is within the limits.
pub fn parse(text: &str) -> Result<Value> {
    let value = parse_any_depth(text.as_bytes(), RepeatedKeys::Refused)?;
    check_depth(&value)?;
    Ok(value)
}

/// The depth is still bounded by the parser's own limit, which is above ours.
pub fn parse_any_depth(bytes: &[u8], repeated: RepeatedKeys) -> Result<Value> {
    let mut parser = serde_json::Deserializer::from_slice(bytes);
    let value = Builder { values_left: &mut { limits::JSON_VALUES.max }, repeated }.deserialize(&mut parser);
    value.and_then(|value| parser.end().map(|()| value)).map_err(|error| {
        if error.to_string().starts_with("recursion limit") {
            limits::JSON_DEPTH.exceeded("the JSON")
        } else {
            Error::invalid(format!("invalid JSON: {error}"))
        }
    })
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

/// A JSON object whose members are kept as the text that they came in.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RawObject(pub BTreeMap<String, Box<RawValue>>);

impl RawObject {
    /// A member, if it is there and has this type.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.0.get(name)?.get()).ok()
    }

    pub fn parse(&self) -> Result<Value> {
        let members = self.0.iter().map(|(name, raw)| Ok((name.clone(), serde_json::from_str(raw.get())?)));
        members
            .collect::<serde_json::Result<Object>>()
            .map(Value::Object)
            .map_err(|error| Error::unavailable(format!("the upstream's result cannot be read: {error}")))
    }

    pub fn bytes(&self) -> usize {
        self.0.values().map(|raw| raw.get().len()).sum()
    }
}

/// Whether work in proportion to the value would hold up an async worker. It looks no further than
/// it must.
pub fn is_large(value: &Value) -> bool {
    fn room_after(value: &Value, room: usize) -> Option<usize> {
        // A value costs about as much to handle as a few dozen bytes of text.
        let room = room.checked_sub(32)?;
        match value {
            Value::String(text) => room.checked_sub(text.len()),
            Value::Array(items) => items.iter().try_fold(room, |room, item| room_after(item, room)),
            Value::Object(members) => members
                .iter()
                .try_fold(room, |room, (name, member)| room_after(member, room.checked_sub(name.len())?)),
            _ => Some(room),
        }
    }
    room_after(value, limits::SMALL_MESSAGE).is_none()
}

pub fn count_values(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(members) => members.values().map(count_values).sum(),
        _ => 0,
    }
}

/// Builds a value, counting each one against what is left of [`limits::JSON_VALUES`].
struct Builder<'a> {
    values_left: &'a mut usize,
    repeated: RepeatedKeys,
}

impl Builder<'_> {
    fn inner(&mut self) -> Builder<'_> {
        Builder { values_left: self.values_left, repeated: self.repeated }
    }
}

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        let too_many = || de::Error::custom(limits::JSON_VALUES.exceeded("the JSON"));
        *self.values_left = self.values_left.checked_sub(1).ok_or_else(too_many)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_> {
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

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut seq: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element_seed(self.inner())? {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Value, A::Error> {
        let mut object = Object::new();
        while let Some(key) = map.next_key::<String>()? {
            let item = map.next_value_seed(self.inner())?;
            if self.repeated == RepeatedKeys::Refused && object.contains_key(&key) {
                return Err(de::Error::custom(format!("the key `{key}` is repeated")));
            }
            object.insert(key, item);
        }
        Ok(Value::Object(object))
    }
}
