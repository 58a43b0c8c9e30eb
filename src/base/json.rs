//! JSON at the edge: text with one meaning only, and typed values with errors that name the field.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::base::error::{Error, Result};
use crate::base::limits;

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
    serde_path_to_error::deserialize(value)
        .map_err(|error| Error::invalid(without_rust_names(&error.to_string())))
}

/// A message of serde's, which says what it expected by the name of a Rust type.
pub fn without_rust_names(message: &str) -> String {
    if let Some((before, _)) = message.split_once("data did not match any variant of untagged enum") {
        return format!("{before}it has none of the forms that it may have");
    }
    let numbers = ["u8", "u16", "u32", "u64", "usize", "i8", "i16", "i32", "i64", "f32", "f64"];
    let message = &numbers.iter().fold(message.to_owned(), |message, kind| {
        message.replace(&format!("invalid {kind}"), &format!("expected {kind}"))
    });
    let Some((before, expected)) = message.rsplit_once("expected ") else { return message.to_owned() };
    let (expected, place) = expected.split_at(expected.find(" at line ").unwrap_or(expected.len()));
    let plain = match expected.split(' ').collect::<Vec<_>>()[..] {
        ["struct", ..] | ["a", "map"] | [_, "tagged", "enum", _] => "an object",
        ["enum", _] | ["variant", "identifier"] => "one of its named values",
        ["a", "sequence"] => "a list",
        ["a", "nonzero", _] => "a whole number above 0",
        ["u8" | "u16" | "u32" | "u64" | "usize"] => "a whole number from 0, within its range",
        ["i8" | "i16" | "i32" | "i64"] => "a whole number",
        ["f32" | "f64"] => "a number",
        _ => expected,
    };
    format!("{before}expected {plain}{place}")
}

/// JSON text with U+FFFD for each part that is no character: bytes that are not UTF-8, and half of
/// a surrogate pair, as JavaScript leaves when it cuts a string.
pub fn mended(bytes: &[u8]) -> Cow<'_, [u8]> {
    let mut text = match std::str::from_utf8(bytes) {
        Ok(_) => Cow::Borrowed(bytes),
        Err(_) => Cow::Owned(String::from_utf8_lossy(bytes).into_owned().into_bytes()),
    };
    let escaped_at = |text: &[u8], at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut at = 0;
    while let Some(ahead) = text.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += ahead;
        at += match escaped_at(&text, at) {
            Some(0xd800..=0xdbff) if matches!(escaped_at(&text, at + 6), Some(0xdc00..=0xdfff)) => 12,
            Some(0xd800..=0xdfff) => {
                text.to_mut()[at..at + 6].copy_from_slice(b"\\ufffd");
                6
            }
            _ => 2,
        };
    }
    text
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
    pub fn set(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.0.insert(name.to_owned(), serde_json::value::to_raw_value(value).map_err(Error::internal)?);
        Ok(())
    }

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

/// For `deserialize_with`: a key with nothing under it means the same as no key.
pub fn or_default<'de, D: serde::Deserializer<'de>, T: serde::Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    <Option<T> as serde::Deserialize>::deserialize(deserializer).map(Option::unwrap_or_default)
}
