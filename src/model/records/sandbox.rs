//! The `sandbox` of a local server, a command phase or a provider.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::base::json::or_default;

#[derive(Debug, Clone, Default, PartialEq, Eq, JsonSchema)]
#[schemars(rename_all = "lowercase", inline)]
pub enum SandboxSetting {
    /// It is kept from the gateway's files, and keeps its other access.
    #[default]
    #[schemars(skip)]
    Unset,
    /// It is not confined at all, so it can read and change the gateway's files.
    Off,
    #[schemars(untagged)]
    Only(#[schemars(with = "Option<Sandbox>")] Sandbox),
}

/// What a program may reach, beside the system's programs and its own folder.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sandbox {
    /// Files and folders that it may read and run, from the project root.
    #[serde(deserialize_with = "or_default")]
    pub read: Vec<PathBuf>,
    /// Those that it may also change, and Unix sockets that it may connect to.
    #[serde(deserialize_with = "or_default")]
    pub write: Vec<PathBuf>,
    /// Whether it may use the network.
    pub network: bool,
}

impl SandboxSetting {
    pub fn is_unset(&self) -> bool {
        *self == Self::Unset
    }
}

impl Serialize for SandboxSetting {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Unset => Err(serde::ser::Error::custom("a sandbox that is not set must be left out")),
            Self::Off => serializer.serialize_str("off"),
            Self::Only(sandbox) => sandbox.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for SandboxSetting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SettingVisitor)
    }
}

struct SettingVisitor;

impl<'de> Visitor<'de> for SettingVisitor {
    type Value = SandboxSetting;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("`off`, or a map with `read`, `write` and `network`")
    }

    fn visit_str<E: Error>(self, word: &str) -> Result<Self::Value, E> {
        (word == "off")
            .then_some(SandboxSetting::Off)
            .ok_or_else(|| E::invalid_value(Unexpected::Str(word), &self))
    }

    /// YAML reads a bare `off` as false.
    fn visit_bool<E: Error>(self, is_on: bool) -> Result<Self::Value, E> {
        (!is_on)
            .then_some(SandboxSetting::Off)
            .ok_or_else(|| E::invalid_value(Unexpected::Bool(is_on), &self))
    }

    /// A `sandbox:` with nothing under it is the strictest one, and not none.
    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(SandboxSetting::Only(Sandbox::default()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        Sandbox::deserialize(MapAccessDeserializer::new(map)).map(SandboxSetting::Only)
    }
}
