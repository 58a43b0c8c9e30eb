//! The flags that work before or after any subcommand.
//!
//! clap's own global flags let a later value replace an earlier one in silence, which would lose
//! a hop or swap an actor. So each level has its own copy, and they are gathered here.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command};
use tracing_subscriber::filter::LevelFilter;

use super::connection::Connection;
use super::logging::{self, LogFormat};
use super::output::Format;
use crate::base::error::{Error, Result};
use crate::gate::{Gate, HostSecrets};
use crate::model::config::Project;
use crate::model::identity::{Actor, IdentityFlags, Surface};
use crate::model::records::audit::RequestIds;
use crate::ops;
use crate::store::DatabaseUrl;
use crate::store::vault;
use crate::surfaces::socket::{self, SocketClient};
use crate::system::process::protect::git;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Takes {
    Nothing,
    One(&'static str),
    Many(&'static str),
}

const FLAGS: &[(&str, Takes, &str)] = &[
    ("json", Takes::Nothing, "Print one line of JSON: the result on stdout, or the error on stderr"),
    ("jsonl", Takes::Nothing, "Print a list as JSON lines, one record each"),
    (
        "project-root",
        Takes::One("DIR"),
        "The project's folder [default: the nearest with .animus, else this one]",
    ),
    (
        "database-url-file",
        Takes::One("FILE"),
        "A file that holds the store's postgres:// URL [default: $ANIMUS_DATABASE_URL, else SQLite]",
    ),
    (
        "actor-json",
        Takes::One("JSON"),
        "The authenticated actor: {\"user_id\", \"tenant_id\", \"claims\"}. Without it you are the operator",
    ),
    ("require-actor", Takes::Nothing, "Fail if there is no actor"),
    ("agent-account", Takes::One("NAME"), "The actor is this agent's own account, not a person's"),
    ("origin", Takes::One("ORIGIN"), "What set the work off, such as portal, chat or schedule"),
    (
        "grant-scope",
        Takes::One("SCOPE"),
        "The scope that standing approvals must match, such as schedule:nightly",
    ),
    ("hop", Takes::Many("AGENT"), "An agent that the work passed through; repeat it for a chain"),
    ("responder", Takes::Many("USER"), "A user who may answer this caller's interactions; repeatable"),
    (
        "conversation",
        Takes::One("ID"),
        "The conversation that this call is part of, for policies on its history",
    ),
    ("request-id", Takes::One("ID"), "Your id for this request, kept in its audit record"),
    ("correlation-id", Takes::One("ID"), "Your id for related requests"),
    ("idempotency-key", Takes::One("KEY"), "Repeating a write with this key returns its first result"),
    ("log", Takes::One("LEVEL"), "Log to stderr: error, warn, info, debug or trace"),
    ("log-format", Takes::One("FORMAT"), "text, or json, which also logs one line for each call"),
];

/// Adds the flags, except any that the command has as an argument of its own.
pub fn add(mut command: Command) -> Command {
    for (name, takes, help) in FLAGS {
        if command.get_arguments().any(|own| own.get_long() == Some(name)) {
            continue;
        }
        let flag = Arg::new(id(name)).long(name).help(help).help_heading("Global options");
        command = command.arg(match takes {
            Takes::Nothing => flag.action(ArgAction::SetTrue).overrides_with(id(name)),
            Takes::One(value) | Takes::Many(value) => flag.value_name(value).action(ArgAction::Append),
        });
    }
    command
}

fn id(name: &str) -> String {
    format!("--{name}")
}

/// Each flag given, in order, with its value.
pub struct Globals(Vec<(&'static str, String)>);

impl Globals {
    pub fn gather(matches: &ArgMatches) -> Result<Self> {
        let mut given = Vec::new();
        for level in std::iter::successors(Some(matches), |level| level.subcommand().map(|(_, inner)| inner))
        {
            for (name, takes, _) in FLAGS {
                if *takes == Takes::Nothing {
                    let present = matches!(level.try_get_one::<bool>(&id(name)), Ok(Some(true)));
                    given.extend(present.then(|| (*name, String::new())));
                } else {
                    let values = level.try_get_many::<String>(&id(name)).ok().flatten();
                    given.extend(values.into_iter().flatten().map(|value| (*name, value.clone())));
                }
            }
        }
        let globals = Self(given);
        match FLAGS
            .iter()
            .find(|(name, takes, _)| matches!(takes, Takes::One(_)) && globals.all(name).count() > 1)
        {
            Some((name, ..)) => Err(Error::invalid(format!("--{name} was given more than once"))),
            None => Ok(globals),
        }
    }

    /// Removes a flag that the chosen operation has as an argument of its own.
    pub fn take(&mut self, name: &str) -> Vec<String> {
        self.0.extract_if(.., |(given, _)| *given == name).map(|(_, value)| value).collect()
    }

    /// Outside any project, a person's own commands use the one that `animus setup` makes.
    pub fn default_to_personal_project(&mut self, command: &[&str]) -> Result<()> {
        let folder =
            Project::personal_folder().filter(|_| self.one("project-root").is_none() && !Self::is_pinned());
        let Some(folder) = folder else { return Ok(()) };
        if command == ["setup"] {
            std::fs::create_dir_all(&folder).map_err(Error::io("create", &folder))?;
        } else if matches!(command, ["upstream", "import"] | ["subject" | "workflow" | "mcp" | "call", ..])
            || !folder.join(Project::GATE_CONFIG).exists()
        {
            return Ok(());
        } else if command == ["init"] || Project::discover()?.path(Project::FOLDER).is_dir() {
            let nearest = Project::discover()?;
            if matches!(command, ["init" | "run" | "console"])
                && self.format() == Format::Text
                && nearest.root() != folder
            {
                let [nearest, folder] = [nearest.root(), &folder].map(Path::display);
                let note = format!(
                    "This uses the rules and servers of {nearest}. For those of `animus setup`, add --project-root {folder}"
                );
                writeln!(std::io::stderr(), "{note}").map_err(Error::internal)?;
            }
            return Ok(());
        }
        self.0.push(("project-root", folder.to_string_lossy().into_owned()));
        let is_a_persons = matches!(
            command,
            ["console"]
                | ["interactions" | "grant" | "destination", ..]
                | ["history", "show" | "reset"]
                | ["audit", "mine"]
        );
        if is_a_persons && self.one("actor-json").is_none() {
            self.0.push(("actor-json", serde_json::json!({"user_id": ops::PERSONAL_USER}).to_string()));
        }
        Ok(())
    }

    /// A project's settings say what an agent may reach, and which programs start. So one that came
    /// with a repository guards an agent only once the person has accepted it.
    pub fn refuse_a_repositorys_project(&self) -> Result<()> {
        if self.one("project-root").is_some() || Self::is_pinned() {
            return Ok(());
        }
        let project = Project::discover()?;
        // A submodule's files are tracked by its own repository.
        let tracked = git::ask(&project.path(Project::FOLDER), &["-c", "core.fsmonitor=", "ls-files", "-z"]);
        let is_accepted = project.path(Project::INITIALIZED).exists()
            && !tracked.iter().any(|file| Path::new(file).starts_with("state"));
        if tracked.is_empty() || is_accepted {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "git tracks {}, so its rules may not be yours. Read them, and run `animus init` there to accept them",
            project.path(Project::FOLDER).display()
        )))
    }

    pub fn format(&self) -> Format {
        match (self.one("jsonl"), self.one("json")) {
            (Some(_), _) => Format::JsonLines,
            (None, Some(_)) => Format::Json,
            (None, None) => Format::Text,
        }
    }

    pub fn start_logging(&self, is_server: bool) -> Result<()> {
        let format = self.parsed("log-format")?.pop().unwrap_or(LogFormat::Text);
        let level = match self.one("log") {
            Some(level) => level.parse().map_err(|error| Error::invalid(error).within("--log"))?,
            None if format == LogFormat::Json || (is_server && self.format() == Format::Text) => {
                LevelFilter::WARN
            }
            None => return Ok(()),
        };
        logging::start(format, level)
    }

    pub fn identity(&self) -> Result<IdentityFlags> {
        Ok(IdentityFlags {
            actor: self.one("actor-json").map(Actor::from_json).transpose()?,
            require_actor: self.one("require-actor").is_some(),
            agent_account: self.parsed("agent-account")?.pop(),
            origin: self.parsed("origin")?.pop(),
            grant_scope: self.one("grant-scope").map(str::to_owned),
            hops: self.parsed("hop")?,
            responders: self.parsed("responder")?,
            conversation: self.parsed("conversation")?.pop(),
            ..IdentityFlags::default()
        })
    }

    pub fn request_ids(&self) -> Result<RequestIds> {
        RequestIds::read(|name| Ok(self.one(&name.replace('_', "-")).map(str::to_owned)))
    }

    /// Whether this process is part of a phase or a run, whose identity it then has.
    pub fn is_pinned() -> bool {
        socket::is_pinned()
    }

    /// The way to the gate for a command's calls.
    pub fn connect(&self, identity: IdentityFlags) -> Result<Connection> {
        self.connect_on(identity, Surface::Cli)
    }

    /// Who is calling is settled before anything is opened.
    pub fn connect_on(&self, identity: IdentityFlags, surface: Surface) -> Result<Connection> {
        let Some(client) = SocketClient::from_environment()? else {
            let caller = identity.caller(surface, None)?;
            return Ok(Connection::Direct(self.gate()?, Box::new(caller)));
        };
        // The socket takes no notice of flags, so one that would be ignored is refused.
        identity.caller(surface, Some(client.identity()))?;
        if self.named_project()?.is_some_and(|named| named.root() != client.project_root()) {
            return Err(Error::invalid(
                "--project-root differs from the project of this phase or run; leave the flag out",
            ));
        }
        if self.one("database-url-file").is_some() {
            return Err(Error::invalid(
                "--database-url-file is refused inside a phase or a run, whose calls another process makes",
            ));
        }
        Ok(Connection::Socket(Box::new(client)))
    }

    /// A gate in this process, which a phase or a run cannot have.
    pub fn gate(&self) -> Result<Gate> {
        self.gate_with(Vec::new())
    }

    /// `host_files` are those of the gateway's files that were named to whoever started this process.
    pub fn gate_with(&self, host_files: Vec<PathBuf>) -> Result<Gate> {
        let project = self.named_project()?.map_or_else(Project::discover, Ok)?;
        let url_file = self.one("database-url-file");
        let database = match url_file {
            Some(file) => Some(DatabaseUrl::from_file(file.as_ref())?),
            None => DatabaseUrl::from_environment()?,
        };
        ops::gate(
            project.with_host_files(host_files).with_host_files(url_file),
            HostSecrets { database, keys: vault::keys_from_environment()? },
            &std::env::current_exe()
                .map_err(|error| Error::internal(error).within("cannot find this program"))?,
        )
    }

    fn named_project(&self) -> Result<Option<Project>> {
        self.one("project-root").map(|root| Project::at(Path::new(root))).transpose()
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(given, _)| *given == name).map(|(_, value)| value.as_str())
    }

    fn one(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    fn parsed<T: std::str::FromStr<Err = Error>>(&self, name: &str) -> Result<Vec<T>> {
        self.all(name).map(str::parse).collect::<Result<_>>().map_err(|error| error.within(id(name)))
    }
}
