//! YAML text to typed values, with errors that give the file and line.

use std::fmt;
use std::path::Path;

use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::{Spanned, UserMessageFormatter};

use crate::base::error::{Error, Result};
use crate::base::json;
pub use crate::base::json::or_default;

/// The keys, and positions in lists, that lead to a value.
pub type Keys = Vec<String>;

/// A file with nothing but comments is the default value.
pub fn parse<T: DeserializeOwned + Default>(text: &str, file: &Path) -> Result<T> {
    read(text).map_err(|(line, message)| {
        Error::invalid(message).within(format!("{}:{line}", file.display())).in_settings()
    })
}

/// The value and the keys that its type does not know, or the line and cause of an error.
pub fn parse_leniently<T: DeserializeOwned + Default>(text: &str) -> Result<(T, Vec<Keys>), (u64, String)> {
    read(text).map(|Lenient(value, unknown)| (value, unknown))
}

fn read<T: DeserializeOwned + Default>(text: &str) -> Result<T, (u64, String)> {
    // Without the snippet: the lines around a mistake may hold secrets.
    let explain = |error: serde_saphyr::Error| {
        let message = error.without_snippet().render_with_formatter(&UserMessageFormatter);
        (error.location().map_or(1, |location| location.line()), json::without_rust_names(&message))
    };
    serde_saphyr::from_str::<Option<T>>(text).map(Option::unwrap_or_default).map_err(explain)
}

#[derive(Default)]
struct Lenient<T>(T, Vec<Keys>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        fn keys(path: &serde_ignored::Path<'_>) -> Keys {
            use serde_ignored::Path::{Map, NewtypeStruct, NewtypeVariant, Root, Seq, Some};
            match path {
                Root => Keys::new(),
                Seq { parent, index } => [keys(parent), vec![index.to_string()]].concat(),
                Map { parent, key } => [keys(parent), vec![key.clone()]].concat(),
                Some { parent } | NewtypeStruct { parent } | NewtypeVariant { parent } => keys(parent),
            }
        }
        let mut unknown = Vec::new();
        let value = serde_ignored::deserialize(deserializer, |path| unknown.push(keys(&path)))?;
        Ok(Self(value, unknown))
    }
}

/// The line of each key and list item in a document.
#[derive(Default)]
pub struct Lines(Vec<(String, u64, Lines)>);

impl Lines {
    pub fn of(text: &str) -> Self {
        read(text).unwrap_or_default()
    }

    /// The line of the deepest of these keys that the document has.
    pub fn find(&self, keys: &[String]) -> u64 {
        let found = keys
            .split_first()
            .and_then(|(first, rest)| Some((self.0.iter().find(|(key, ..)| key == first)?, rest)));
        found.map_or(1, |((_, line, below), rest)| below.find(rest).max(*line))
    }
}

impl<'de> Deserialize<'de> for Lines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($visit:ident($($value:ty)?)),+) => {
        $(fn $visit<E>(self $(, _: $value)?) -> Result<Self, E> { Ok(self) })+
    };
}

impl<'de> Visitor<'de> for Lines {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    scalars!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((self.0.len().to_string(), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((key, below)) = members.next_entry::<Spanned<String>, Self>()? {
            self.0.push((key.value, key.referenced.line(), below));
        }
        Ok(self)
    }
}
