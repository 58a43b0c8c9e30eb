//! The settings that bound a coding agent: `run` and `protect`.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Host;

use super::upstream::VariableName;
use super::yaml::or_default;
use crate::base::error::{Error, Result};
use crate::base::newtypes::clip;

/// What `animus run` gives an agent, beside the system and its working folder.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RunConfig {
    /// Files and folders that it may read and run: from `~`, or from the project root.
    #[serde(deserialize_with = "or_default")]
    pub read: Vec<PathBuf>,
    /// Those that it may also change.
    #[serde(deserialize_with = "or_default")]
    pub write: Vec<PathBuf>,
    /// Variables that it inherits.
    #[serde(deserialize_with = "or_default")]
    pub pass_env: Vec<VariableName>,
    /// Servers on this machine or a private network that a policy may let it reach, as `HOST:PORT`.
    #[serde(deserialize_with = "or_default")]
    pub local: Vec<HostAndPort>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub struct HostAndPort {
    pub host: Host,
    pub port: u16,
}

impl HostAndPort {
    /// Its address, if that takes no lookup.
    pub fn literal_address(&self) -> Option<IpAddr> {
        match &self.host {
            Host::Ipv4(address) => Some((*address).into()),
            Host::Ipv6(address) => Some((*address).into()),
            Host::Domain(name) => (name == "localhost").then_some([127, 0, 0, 1].into()),
        }
    }
}

impl FromStr for HostAndPort {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let read = || {
            let (host, port) = text.rsplit_once(':').filter(|_| !text.contains('*'))?;
            Some(Self { host: Host::parse(host).ok()?, port: port.parse().ok().filter(|port| *port != 0)? })
        };
        read().ok_or_else(|| {
            Error::invalid(format!("`{}` is not a host and a port, such as localhost:5432", clip(text, 128)))
        })
    }
}

impl TryFrom<String> for HostAndPort {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for HostAndPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
