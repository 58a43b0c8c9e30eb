//! The `upstreams` section of the gateway's settings.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::yaml::or_default;
use crate::error::{Error, Result};
use crate::newtypes::{clip, text_type};

/// Stands for the folder of the caller's partition.
pub const PARTITION_DIR: &str = "{partition_dir}";

pub type Upstreams = BTreeMap<UpstreamName, Arc<Upstream>>;

text_type!(pub UpstreamName, "an upstream's name", check_name);
text_type!(pub VariableName, "a variable's name", check_variable);
text_type!(
    /// An argument's name, with a dot before each step into an object: `files.path`.
    pub ArgumentPath,
    "an argument's name"
);

#[derive(Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "UpstreamEntry")]
#[schemars(with = "UpstreamEntry")]
pub struct Upstream {
    pub endpoint: Endpoint,
    pub tenancy: Tenancy,
    pub serial: bool,
    pub prefix: Option<String>,
    pub read: BTreeSet<String>,
    pub paths: Option<Paths>,
    pub fill_defaults: BTreeSet<String>,
    pub timeout: Duration,
    pub longest_call: Duration,
    pub idle: Duration,
    pub max_processes: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Endpoint {
    Program(Program),
    Remote(Remote),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Program {
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<VariableName, String>,
    pub pass_env: Vec<VariableName>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Remote {
    pub url: reqwest::Url,
    pub headers: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tenancy {
    /// Each partition has a process and a folder of its own.
    Partitioned,
    /// Every caller reaches the same data.
    Shared,
}

/// The arguments that are paths.
#[derive(Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Paths {
    /// The folder that every path must be in: `{partition_dir}`, or a path from the project root.
    pub base: String,
    /// Their names, in any tool. Each holds a path or a list of paths.
    pub arguments: Vec<ArgumentPath>,
}

/// Another MCP server: a program to start, or a Streamable HTTP address.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct UpstreamEntry {
    /// The program. It starts in the project root, without a shell.
    command: Option<String>,
    /// Its arguments. `{partition_dir}` is the folder of the caller's partition.
    #[serde(deserialize_with = "or_default")]
    args: Vec<String>,
    /// Its environment. Values may hold `{partition_dir}`, and `${NAME}` for a credential.
    #[serde(deserialize_with = "or_default")]
    env: BTreeMap<VariableName, String>,
    /// Variables of the gateway's own that it also gets, such as `PATH`. Not for credentials.
    #[serde(deserialize_with = "or_default")]
    pass_env: Vec<VariableName>,
    /// The address of a Streamable HTTP server.
    url: Option<String>,
    /// Headers for each request. Values may hold `${NAME}` for a credential.
    #[serde(deserialize_with = "or_default")]
    headers: BTreeMap<String, String>,
    /// Every caller reaches the same data. Required unless `{partition_dir}` is used.
    shared: bool,
    /// One call at a time for each partition, across gateway processes.
    serial: bool,
    /// What comes before each tool's name. The default is the upstream's name and a dot.
    prefix: Option<String>,
    /// The tools in the `read` group, by the server's own names. The rest are in `write`.
    #[serde(deserialize_with = "or_default")]
    read: BTreeSet<String>,
    paths: Option<Paths>,
    /// The arguments whose declared default is sent when a call leaves them out, each as
    /// `tool.argument`, by the server's own names.
    #[serde(deserialize_with = "or_default")]
    fill_defaults: BTreeSet<String>,
    /// How long the server may go without an answer or progress. The default is 60.
    timeout_secs: Option<NonZeroU32>,
    /// How long one call may take in all, whatever its progress. The default is a day.
    max_call_secs: Option<NonZeroU32>,
    /// How long an unused process is kept. The default is 300.
    idle_secs: Option<NonZeroU32>,
    /// The most processes that one gateway runs for it, beside a reserve of a quarter as many for
    /// tenants that have none. The default is 16.
    max_processes: Option<NonZeroU32>,
}

impl Upstream {
    /// Whether it keeps a folder or a lock there, which every replica must then see.
    pub fn uses_state_folder(&self) -> bool {
        self.serial || self.tenancy == Tenancy::Partitioned
    }

    /// The name of one of its tools as an action.
    pub fn action_name(&self, name: &UpstreamName, tool: &str) -> String {
        self.prefix.as_ref().map_or_else(|| format!("{name}.{tool}"), |prefix| format!("{prefix}{tool}"))
    }
}

impl TryFrom<UpstreamEntry> for Upstream {
    type Error = Error;

    fn try_from(entry: UpstreamEntry) -> Result<Self> {
        let UpstreamEntry { command, args, env, pass_env, url, headers, paths, .. } = entry;
        let partitioned = args.iter().chain(env.values()).any(|text| text.contains(PARTITION_DIR));
        let starts_nothing = args.is_empty() && env.is_empty() && pass_env.is_empty();
        let endpoint = match (command, url) {
            (Some(command), None) if headers.is_empty() => {
                Endpoint::Program(Program { command, args, env, pass_env })
            }
            (None, Some(url)) if starts_nothing => Endpoint::Remote(Remote { url: address(&url)?, headers }),
            (Some(_), None) => return Err(Error::invalid("`headers` go with a `url`, not a `command`")),
            (None, Some(_)) => {
                return Err(Error::invalid("`args`, `env` and `pass_env` go with a `command`, not a `url`"));
            }
            _ => return Err(Error::invalid("an upstream needs either a `command` or a `url`")),
        };
        let tenancy = tenancy(partitioned, entry.shared)?;
        if !partitioned && paths.as_ref().is_some_and(|paths| paths.base.contains(PARTITION_DIR)) {
            return Err(Error::invalid("`paths.base` uses {partition_dir}, which a shared upstream lacks"));
        }
        let number = |given: Option<NonZeroU32>, default| given.map_or(default, NonZeroU32::get);
        Ok(Self {
            endpoint,
            tenancy,
            serial: entry.serial,
            prefix: entry.prefix,
            read: entry.read,
            paths,
            fill_defaults: entry.fill_defaults,
            timeout: Duration::from_secs(number(entry.timeout_secs, 60).into()),
            longest_call: Duration::from_secs(number(entry.max_call_secs, 86_400).into()),
            idle: Duration::from_secs(number(entry.idle_secs, 300).into()),
            max_processes: number(entry.max_processes, 16) as usize,
        })
    }
}

fn tenancy(partitioned: bool, shared: bool) -> Result<Tenancy> {
    match (partitioned, shared) {
        (true, false) => Ok(Tenancy::Partitioned),
        (false, true) => Ok(Tenancy::Shared),
        (true, true) => Err(Error::invalid("an upstream that uses {partition_dir} cannot be `shared`")),
        (false, false) => Err(Error::invalid(
            "every caller would reach the same data: use {partition_dir} in `args` or `env`, or say `shared: true`",
        )),
    }
}

fn address(text: &str) -> Result<reqwest::Url> {
    let url = reqwest::Url::parse(text).map_err(|error| Error::invalid(error).within("`url`"))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(Error::invalid("`url` must start with http:// or https://"));
    }
    if url.password().is_some() || text.contains("${") {
        return Err(Error::invalid("`url` cannot hold a credential: put it in `headers`, as ${NAME}"));
    }
    Ok(url)
}

/// The name is also a folder's, where case may not count, and the start of Cedar type names.
fn check_name(what: &str, text: String) -> Result<String> {
    let allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
    if text.len() <= 64
        && text.starts_with(|first: char| first.is_ascii_lowercase())
        && text.bytes().all(allowed)
    {
        return Ok(text);
    }
    Err(Error::invalid(format!(
        "`{}` cannot be {what}: use up to 64 of a-z, 0-9, `-` and `_`, starting with a letter",
        clip(&text, 64)
    )))
}

fn check_variable(what: &str, text: String) -> Result<String> {
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Ok(text);
    }
    Err(Error::invalid(format!("{what} may hold only letters, digits and `_`")))
}
