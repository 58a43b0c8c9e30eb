//! Macros that declare checked text types and closed sets, with their JSON forms.

use crate::base::error::{Error, Result};
use crate::base::limits;

/// Declares a string type whose every value has passed `check(what, text)`.
macro_rules! text_type {
    ($(#[$meta:meta])* $vis:vis $name:ident, $what:literal) => {
        $crate::base::newtypes::text_type!($(#[$meta])* $vis $name, $what, $crate::base::newtypes::check_id);
    };
    ($(#[$meta:meta])* $vis:vis $name:ident, $what:literal, $check:expr) => {
        $(#[$meta])*
        #[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        #[derive(schemars::JsonSchema)]
        #[serde(try_from = "String")]
        #[schemars(inline, description = "")]
        $vis struct $name(String);

        impl TryFrom<String> for $name {
            type Error = $crate::base::error::Error;
            fn try_from(text: String) -> $crate::base::error::Result<Self> {
                $check($what, text).map(Self)
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::base::error::Error;
            fn from_str(text: &str) -> $crate::base::error::Result<Self> {
                text.to_owned().try_into()
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

/// Declares an enum with one spelling for each value. Input may use any letter case, `_` or `-`.
/// Schemas call it by its name, or by the one after `as`.
macro_rules! closed_set {
    ($(#[$meta:meta])* $vis:vis $name:ident { $($members:tt)+ }) => {
        $crate::base::newtypes::closed_set!($(#[$meta])* $vis $name as (stringify!($name)) { $($members)+ });
    };
    ($(#[$meta:meta])* $vis:vis $name:ident as $shown:tt { $($(#[$doc:meta])* $variant:ident = $text:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        $vis enum $name { $($(#[$doc])* $variant),+ }

        impl $crate::base::newtypes::ClosedSet for $name {
            const NAME: &'static str = $shown;
            const ALL: &'static [Self] = &[$(Self::$variant),+];
            fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text),+ }
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::base::error::Error;
            fn from_str(text: &str) -> $crate::base::error::Result<Self> {
                $crate::base::newtypes::parse_member(text)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str($crate::base::newtypes::ClosedSet::as_str(*self))
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.serialize_str($crate::base::newtypes::ClosedSet::as_str(*self))
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }
            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string", "title": <Self as $crate::base::newtypes::ClosedSet>::NAME, "enum": [$($text),+]})
            }
        }
    };
}

pub(crate) use {closed_set, text_type};

/// An enum declared with [`closed_set`]. In Cedar it is an enumerated entity type of its name.
pub trait ClosedSet: Copy + 'static {
    const NAME: &'static str;
    const ALL: &'static [Self];
    fn as_str(self) -> &'static str;
}

pub fn parse_member<T: ClosedSet>(text: &str) -> Result<T> {
    let fold = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    let same = |member: &T| member.as_str().bytes().map(fold).eq(text.bytes().map(fold));
    T::ALL.iter().copied().find(same).ok_or_else(|| {
        let names: Vec<_> = T::ALL.iter().map(|member| member.as_str()).collect();
        Error::invalid(format!("`{}` is not one of: {}", clip(text, 64), names.join(", ")))
    })
}

/// An id is taken exactly as given: nothing is trimmed or folded.
pub fn check_id(what: &str, text: String) -> Result<String> {
    limits::ID.check(what, text.len())?;
    if text.chars().any(char::is_control) {
        return Err(Error::invalid(format!("{what} holds a control character")));
    }
    check_not_blank(what, text)
}

pub fn check_not_blank(what: &str, text: String) -> Result<String> {
    if text.trim().is_empty() {
        return Err(Error::invalid(format!("{what} is blank")));
    }
    Ok(text)
}

/// At most `bytes` of the text, cut between characters.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
