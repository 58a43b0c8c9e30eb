//! An upstream as it is written, and which of its settings go together.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::CompatibleChanges;
use super::{
    Destinations, Endpoint, PARTITION_DIR, Paths, Per, Program, Remote, SandboxSetting, Served, Tenancy,
    Upstream, VariableName,
};
use crate::base::error::{Error, Result};
use crate::model::config::credential::{CREDENTIAL, CredentialSource};
use crate::model::config::yaml::or_default;
use crate::model::identity::TenantId;

/// Another MCP server: a program to start, or a Streamable HTTP address.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UpstreamEntry {
    /// The program. It starts without a shell.
    command: Option<String>,
    /// Its arguments. `{partition_dir}` is the folder of the caller's partition.
    #[serde(deserialize_with = "or_default")]
    args: Vec<String>,
    /// Put the gateway's variables in place of `${NAME}` in `args`, where `ps` shows them.
    expand_args: bool,
    /// Its environment. Values may hold `{partition_dir}`, `${credential}`, and `${NAME}` for a secret.
    #[serde(deserialize_with = "or_default")]
    env: BTreeMap<VariableName, String>,
    /// Variables of the gateway's own that it also gets, such as `PATH`. Not for credentials.
    #[serde(deserialize_with = "or_default")]
    pass_env: Vec<VariableName>,
    /// All that the program may reach, or `off`. By default it is kept only from the gateway's files.
    sandbox: SandboxSetting,
    /// A folder, from the project root, that each new `{partition_dir}` starts as a copy of.
    seed: Option<PathBuf>,
    /// The folder that the program starts in. The default is the project root.
    cwd: Option<PathBuf>,
    /// The folders that it gets when it asks for its roots, from the project root. A client's are never passed on.
    #[serde(deserialize_with = "or_default")]
    roots: Vec<String>,
    /// The address of a Streamable HTTP server. Its query may hold `${credential}` and `${NAME}`.
    url: Option<String>,
    /// Headers for each request. Values may hold `${credential}`, and `${NAME}` for a secret.
    #[serde(deserialize_with = "or_default")]
    headers: BTreeMap<String, String>,
    /// Who shares one process, folder, session and credential. The default is `account`.
    per: Option<Per>,
    /// What `${credential}` stands for.
    credential: Option<CredentialSource>,
    /// Every caller reaches the same data. Required unless `{partition_dir}` or a credential says whose it is.
    shared: bool,
    /// What of it is offered to clients. The default is `[tools]`.
    serve: Option<BTreeSet<Served>>,
    /// What the URIs of its resources start with. The default is the schemes that it was pinned with.
    #[serde(deserialize_with = "or_default")]
    uris: Vec<String>,
    /// It may ask questions of the client whose call it is serving. Each account then has its own process.
    elicitation: bool,
    /// One call at a time for each partition, across gateway processes.
    serial: bool,
    /// With `allow`, a tool that has only gained optional arguments is still served as it is pinned.
    compatible_changes: CompatibleChanges,
    /// What comes before each tool's name. The default is the upstream's name and a dot.
    prefix: Option<String>,
    /// Whole names for some of its tools, by the server's own names.
    #[serde(deserialize_with = "or_default")]
    rename: BTreeMap<String, String>,
    /// The tools in the `read` group, by the server's own names. The rest are in `write`.
    #[serde(deserialize_with = "or_default")]
    read: BTreeSet<String>,
    /// Which arguments are paths, for policies to see as `context.path`.
    paths: Option<Paths>,
    /// Which arguments are addresses, for policies to see as `context.destination`.
    destinations: Option<Destinations>,
    /// List arguments, in any tool, for each of whose items a call is decided.
    #[serde(deserialize_with = "or_default")]
    each: BTreeSet<String>,
    /// The arguments whose declared default is sent when a call leaves them out, each as
    /// `tool.argument`, by the server's own names.
    #[serde(deserialize_with = "or_default")]
    fill_defaults: BTreeSet<String>,
    /// The types of record in its results, which policies then filter.
    #[serde(deserialize_with = "or_default")]
    records: super::records::Records,
    /// With `records`: the tools whose results are passed on whole, and `resources` or `prompts`.
    #[serde(deserialize_with = "or_default")]
    unfiltered: BTreeSet<String>,
    /// The only tenants that have it. The default is all of them.
    #[serde(deserialize_with = "tenants")]
    tenants: Option<BTreeSet<TenantId>>,
    /// How long the server may go without an answer or progress. The default is 60.
    timeout_secs: Option<NonZeroU32>,
    /// How long one call may take in all, whatever its progress. The default is a day.
    max_call_secs: Option<NonZeroU32>,
    /// How long an unused process is kept. The default is 300.
    idle_secs: Option<NonZeroU32>,
    /// The most processes that one gateway runs for it, beside a reserve of a quarter as many for
    /// tenants that have none. The default is 16.
    max_processes: Option<NonZeroU32>,
    /// The same for its sessions with a remote server. The default is 4096.
    max_sessions: Option<NonZeroU32>,
}

impl TryFrom<UpstreamEntry> for Upstream {
    type Error = Error;

    fn try_from(mut entry: UpstreamEntry) -> Result<Self> {
        let is_placed = entry.headers.values().chain(&entry.url).any(|text| text.contains(CREDENTIAL));
        if entry.url.is_some() && !is_placed && matches!(entry.credential, Some(CredentialSource::Oauth(_))) {
            entry.headers.entry("Authorization".to_owned()).or_insert(format!("Bearer {CREDENTIAL}"));
        }
        let endpoint = entry.take_endpoint()?;
        let (has_folder, max_connections) = match &endpoint {
            Endpoint::Program(program) => {
                (program.has_folder(), entry.max_processes.map_or(16, NonZeroU32::get))
            }
            Endpoint::Remote(_) => (false, entry.max_sessions.map_or(4096, NonZeroU32::get)),
        };
        let tenancy = entry.tenancy(has_folder)?;
        if let Some(source) = &entry.credential {
            check_credential(source, &endpoint, tenancy)?;
        }
        if !has_folder
            && entry.paths.iter().flat_map(|paths| &paths.base).any(|base| base.contains(PARTITION_DIR))
        {
            return Err(Error::invalid("`paths.base` uses {partition_dir}, which `args` and `env` do not"));
        }
        let mut filtered = entry.records.values().flat_map(|record| record.places.keys());
        if let Some(tool) = filtered.find(|tool| entry.unfiltered.contains(*tool)) {
            return Err(Error::invalid(format!("`{tool}` has records, so it cannot be in `unfiltered`")));
        }
        let serve = entry.serve.unwrap_or_else(|| [Served::Tools].into());
        if !entry.uris.is_empty() && !serve.contains(&Served::Resources) {
            return Err(Error::invalid("`uris` needs `resources` in `serve`"));
        }
        if let Some(start) = entry.uris.iter().find(|start| !start.contains(':')) {
            return Err(Error::invalid(format!(
                "`uris`: {start:?} must start with a scheme, such as `file:`"
            )));
        }
        let seconds = |given: Option<NonZeroU32>, default| {
            Duration::from_secs(given.map_or(default, NonZeroU32::get).into())
        };
        Ok(Self {
            endpoint,
            tenancy,
            credential: entry.credential,
            serve,
            uris: entry.uris,
            elicitation: entry.elicitation,
            serial: entry.serial,
            compatible_changes: entry.compatible_changes,
            prefix: entry.prefix,
            rename: entry.rename,
            read: entry.read,
            paths: entry.paths,
            destinations: entry.destinations,
            each: entry.each,
            fill_defaults: entry.fill_defaults,
            records: entry.records,
            unfiltered: entry.unfiltered,
            tenants: entry.tenants,
            timeout: seconds(entry.timeout_secs, 60),
            longest_call: seconds(entry.max_call_secs, 86_400),
            idle: seconds(entry.idle_secs, 300),
            max_connections: max_connections as usize,
        })
    }
}

impl UpstreamEntry {
    fn take_endpoint(&mut self) -> Result<Endpoint> {
        use std::mem::take;
        let program = Program {
            command: String::new(),
            protect: None,
            args: take(&mut self.args),
            env: take(&mut self.env),
            pass_env: take(&mut self.pass_env),
            expand_args: self.expand_args,
            sandbox: take(&mut self.sandbox),
            seed: self.seed.take(),
            cwd: self.cwd.take(),
            roots: take(&mut self.roots),
        };
        let fault = match (self.command.take(), self.url.take()) {
            (Some(_), None) if !self.headers.is_empty() => "`headers` go with a `url`, not a `command`",
            (Some(_), None) if self.max_sessions.is_some() => {
                "`max_sessions` goes with a `url`; a `command` has `max_processes`"
            }
            (Some(_), None) if program.seed.is_some() && !program.has_folder() => {
                "`seed` needs {partition_dir} in `args` or `env`"
            }
            (Some(_), None)
                if !program.has_folder() && program.roots.iter().any(|root| root.contains(PARTITION_DIR)) =>
            {
                "`roots` uses {partition_dir}, which `args` and `env` do not"
            }
            (Some(command), None) => return Ok(Endpoint::Program(Program { command, ..program })),
            (None, Some(url)) if program == Program::default() => {
                return remote(&url, take(&mut self.headers));
            }
            (None, Some(_)) => {
                "`args`, `env` and `pass_env` go with a `command`, not a `url`, as do `expand_args`, `cwd`, `roots`, `sandbox` and `seed`"
            }
            (None, None) => "an upstream needs either a `command` or a `url`, indented below its name",
            (Some(_), Some(_)) => "an upstream needs either a `command` or a `url`, and not both",
        };
        Err(Error::invalid(fault))
    }

    fn tenancy(&self, has_folder: bool) -> Result<Tenancy> {
        let names_the_owner = self.credential.as_ref().is_some_and(CredentialSource::names_the_owner);
        let fault = match (self.shared, self.per) {
            (true, _) if has_folder => "an upstream that uses {partition_dir} cannot be `shared`",
            (true, _) if names_the_owner => {
                "a credential that is each caller's own cannot be `shared`; for one key in all, use ${NAME}"
            }
            (true, Some(_)) => "an upstream is either `shared` or `per` account or tenant",
            (true, None) => return Ok(Tenancy::Shared),
            _ if !has_folder && !names_the_owner => {
                "every caller would reach the same data: use {partition_dir} in `args` or `env`, or a \
                 `credential` that names its owner, or say `shared: true`"
            }
            (false, Some(Per::Tenant)) => return Ok(Tenancy::Tenant),
            (false, Some(Per::Account) | None) => return Ok(Tenancy::Partitioned),
        };
        Err(Error::invalid(fault))
    }
}

fn check_credential(source: &CredentialSource, endpoint: &Endpoint, tenancy: Tenancy) -> Result<()> {
    let names_it = |text: &String| text.contains(CREDENTIAL);
    let is_used = match endpoint {
        Endpoint::Program(program) => program.env.values().any(names_it),
        Endpoint::Remote(remote) => remote.headers.values().chain(&remote.query).any(names_it),
    };
    let fault = match (source, endpoint) {
        (_, Endpoint::Program(program)) if program.args.iter().any(names_it) => {
            "`args` cannot hold ${credential}, which `ps` would show; use `env`"
        }
        _ if !is_used => {
            "nothing uses the credential: put ${credential} in `headers`, `env` or the URL's query"
        }
        (CredentialSource::Exchange(_), _) if tenancy != Tenancy::Partitioned => {
            "an exchanged token needs `per: account`"
        }
        (CredentialSource::Oauth(_), _) if tenancy != Tenancy::Partitioned => {
            "a user's grant needs `per: account`"
        }
        (CredentialSource::Assertion(_), Endpoint::Program(_)) if tenancy == Tenancy::Tenant => {
            "a program keeps the assertion that it starts with, which names one user, so it needs `per: account`"
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(fault))
}

fn remote(text: &str, headers: BTreeMap<String, String>) -> Result<Endpoint> {
    let text = text.split('#').next().unwrap_or(text);
    let (base, query) =
        text.split_once('?').map_or((text, None), |(base, query)| (base, Some(query.to_owned())));
    let url = reqwest::Url::parse(base).map_err(|error| Error::invalid(error).within("`url`"))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(Error::invalid("`url` must start with http:// or https://"));
    }
    if url.password().is_some() || base.contains("${") {
        return Err(Error::invalid(
            "`url` can hold a credential only in its query; better, put it in `headers`, as ${NAME}",
        ));
    }
    Ok(Endpoint::Remote(Remote { url, query, headers }))
}

/// A `tenants:` left empty, as by a template's unset variable, means none and not all.
fn tenants<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<BTreeSet<TenantId>>, D::Error> {
    or_default(deserializer).map(Some)
}
