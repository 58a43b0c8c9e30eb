//! The `upstreams` section of the gateway's settings.

mod entry;
pub mod records;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::credential::CredentialSource;
use super::protect::Protect;
use super::yaml::or_default;
use crate::base::error::{Error, Result};
use crate::base::newtypes::{clip, closed_set, text_type};
use crate::model::identity::Account;
use crate::model::identity::TenantId;
use crate::model::records::destination::AddressPattern;
pub use crate::model::records::sandbox::{Sandbox, SandboxSetting};
use entry::UpstreamEntry;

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
    pub credential: Option<CredentialSource>,
    pub serve: BTreeSet<Served>,
    pub uris: Vec<String>,
    pub elicitation: bool,
    pub serial: bool,
    pub compatible_changes: CompatibleChanges,
    pub prefix: Option<String>,
    pub rename: BTreeMap<String, String>,
    pub read: BTreeSet<String>,
    pub paths: Option<Paths>,
    pub destinations: Option<Destinations>,
    pub each: BTreeSet<String>,
    pub fill_defaults: BTreeSet<String>,
    pub records: records::Records,
    pub unfiltered: BTreeSet<String>,
    pub tenants: Option<BTreeSet<TenantId>>,
    pub timeout: Duration,
    pub longest_call: Duration,
    pub idle: Duration,
    /// Processes, or for a remote server sessions.
    pub max_connections: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Endpoint {
    Program(Program),
    Remote(Remote),
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Program {
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<VariableName, String>,
    pub pass_env: Vec<VariableName>,
    pub expand_args: bool,
    pub sandbox: SandboxSetting,
    pub seed: Option<PathBuf>,
    pub cwd: Option<PathBuf>,
    pub roots: Vec<String>,
    /// The site's setting, if it binds this program.
    pub protect: Option<Protect>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Remote {
    /// Without its query.
    pub url: reqwest::Url,
    /// As it was written, with any `${NAME}`.
    pub query: Option<String>,
    pub headers: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tenancy {
    /// Each account has a process, a folder, a session and a credential of its own.
    Partitioned,
    /// Each tenant has.
    Tenant,
    /// Every caller reaches the same data.
    Shared,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum CompatibleChanges {
    #[default]
    Deny,
    Allow,
}

closed_set! { pub Served { Tools = "tools", Resources = "resources", Prompts = "prompts" } }

closed_set! { pub Per as "CredentialOwner" { Account = "account", Tenant = "tenant" } }

/// The arguments that are paths.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Paths {
    /// The folder that every path must be in: `{partition_dir}`, or a path from the project root.
    /// Without it the paths are another machine's, and are sent as they came.
    #[serde(default, deserialize_with = "not_left_empty", skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// Their names, in any tool. Each holds a path or a list of paths.
    pub arguments: Vec<ArgumentPath>,
    /// More folders that an absolute path may be in. A path is then seen from the first that holds it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_bases: Vec<String>,
    /// Arguments whose paths start at another argument's, as git's `files` do at `repo_path`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub relative_to: BTreeMap<ArgumentPath, ArgumentPath>,
}

/// A `base:` left empty, as by a template's unset variable, must not free the paths from their folder.
fn not_left_empty<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let base = Option::deserialize(deserializer)?;
    base.map(Some).ok_or_else(|| serde::de::Error::custom("name a folder, or leave `base` out"))
}

/// The arguments that say where data goes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Destinations {
    /// Their names, in any tool. Each holds a mail address, a URL, or a list of those.
    #[serde(deserialize_with = "or_default")]
    pub arguments: Vec<ArgumentPath>,
    /// Arguments of text, in which each link is a destination.
    #[serde(deserialize_with = "or_default")]
    pub in_text: Vec<ArgumentPath>,
    /// The destinations that are known to every account.
    #[serde(deserialize_with = "or_default")]
    pub known: Vec<AddressPattern>,
}

impl Upstream {
    pub fn serves(&self, part: Served) -> bool {
        self.serve.contains(&part)
    }

    /// False if it is for some tenants only, and the account is in none of them.
    pub fn is_offered_to(&self, account: Option<&Account>) -> bool {
        let is_among = |(tenants, account): (&BTreeSet<_>, &Account)| {
            account.tenant_id.as_ref().is_some_and(|it| tenants.contains(it))
        };
        self.tenants.as_ref().zip(account).is_none_or(is_among)
    }

    /// Whether it keeps a folder or a lock there, which every replica must then see.
    pub fn uses_state_folder(&self) -> bool {
        self.serial || self.has_folder()
    }

    pub fn has_folder(&self) -> bool {
        self.program().is_some_and(Program::has_folder)
    }

    pub fn url(&self) -> Option<&reqwest::Url> {
        match &self.endpoint {
            Endpoint::Program(_) => None,
            Endpoint::Remote(remote) => Some(&remote.url),
        }
    }

    pub fn program(&self) -> Option<&Program> {
        match &self.endpoint {
            Endpoint::Program(program) => Some(program),
            Endpoint::Remote(_) => None,
        }
    }

    /// The name of one of its tools as an action, and of a tool or a prompt as clients see it.
    pub fn action_name(&self, name: &UpstreamName, tool: &str) -> String {
        self.prefix.as_ref().map_or_else(|| format!("{name}.{tool}"), |prefix| format!("{prefix}{tool}"))
    }
}

impl Program {
    fn has_folder(&self) -> bool {
        self.args.iter().chain(self.env.values()).any(|text| text.contains(PARTITION_DIR))
    }

    /// The variables in `args` that are sent as those letters, though no shell seems to be there
    /// to expand them.
    pub fn unexpanded_variables(&self) -> impl Iterator<Item = &str> {
        let is_script =
            |position: usize| position > 0 && ["-c", "-lc", "-ec", "-e"].contains(&&*self.args[position - 1]);
        let plain = self
            .args
            .iter()
            .enumerate()
            .filter(move |(position, _)| !self.expand_args && !is_script(*position));
        let names = plain.flat_map(|(_, argument)| {
            argument.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
        });
        // Some programs expand variables of their own environment.
        let is_given = |name: &str| self.env.keys().chain(&self.pass_env).any(|given| **given == *name);
        names.filter(move |name| name.parse::<VariableName>().is_ok() && !is_given(name))
    }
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
