//! The requests of a client's own tool call: one for each command, file or address in it.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use super::client_action::ClientAction;
use super::upstream::parts::crossed;
use super::{Action, Audience};
use crate::base::error::Result;
use crate::base::json::Object;
use crate::base::limits;
use crate::model::config::Project;
use crate::model::records::access::{AccessRequest, PathFacts};
use crate::model::records::destination::{Address, AddressPattern, Destination};
use crate::model::records::shell::Script;

/// What a call's text does not say. A review has no disk, and knows only a list of destinations.
pub trait Surroundings {
    fn known_destinations(&self) -> Result<Vec<AddressPattern>>;

    /// Where an absolute path leads.
    fn follow_links(&self, path: &Path) -> PathBuf {
        without_dots(path)
    }

    /// Whether it is one of the gateway's files that the settings name, wherever those are.
    fn is_protected(&self, _path: &Path, _from: ClientAction) -> Result<bool> {
        Ok(false)
    }
}

impl Surroundings for Vec<AddressPattern> {
    fn known_destinations(&self) -> Result<Vec<AddressPattern>> {
        Ok(self.clone())
    }
}

impl Action {
    pub fn of_client(&self) -> Option<ClientAction> {
        match self.declaration?.audience {
            Audience::Client(action) => Some(action),
            _ => None,
        }
    }
}

impl ClientAction {
    /// What its context has beyond that of any action, as a Cedar schema says it.
    pub(super) fn context_schema(self) -> &'static str {
        match self {
            Self::Shell => " command: Command,",
            Self::Read | Self::Write => " path: LocalPath,",
            Self::Fetch => " destination?: Destination,",
            Self::Connect => " destination: Destination,",
            Self::Other => "",
        }
    }

    pub fn requests(self, whole: AccessRequest, around: &dyn Surroundings) -> Result<Vec<AccessRequest>> {
        let input = std::sync::Arc::clone(&whole.input);
        let whole = vec![AccessRequest { command: None, path: None, destination: None, ..whole }];
        let addressed = |whole, argument: &str, urls: Vec<&str>| {
            limits::PATHS.check("the call", urls.len())?;
            let own_list = around.known_destinations()?;
            let found = urls.into_iter().flat_map(Address::read).map(|address| {
                let known = own_list.iter().any(|pattern| pattern.matches(&address));
                Destination {
                    address,
                    argument: argument.to_owned(),
                    known,
                    is_trusted: known,
                    is_hashed: false,
                }
            });
            Ok(crossed(whole, &Vec::from_iter(found), |request, it| request.destination = Some(it)))
        };
        match self {
            Self::Shell => {
                let commands = Script::parse(text(&input["command"]))?.commands;
                Ok(crossed(whole, &commands, |request, it| request.command = Some(it.into())))
            }
            Self::Read | Self::Write => {
                Ok(crossed(whole, &self.paths(&input, around)?, |request, it| request.path = Some(it)))
            }
            Self::Fetch => addressed(whole, "urls", texts(&input["urls"])),
            Self::Connect => addressed(
                whole,
                "host",
                vec![&format!("https://{}:{}/", text(&input["host"]), input["port"])],
            ),
            Self::Other => Ok(whole),
        }
    }

    /// The input of this read or write for each of a shell command's redirections.
    pub fn redirected_by(self, shell: &Value) -> Result<Vec<Object>> {
        let Script { reads, writes, .. } = Script::parse(text(&shell["command"]))?;
        let mut shared = shell.as_object().cloned().unwrap_or_default();
        shared.retain(|name, value| !["command", "arguments"].contains(&&**name) && !value.is_null());
        let of = |path: &PathBuf| {
            let own = ("paths".to_owned(), vec![path.to_string_lossy()].into());
            shared.clone().into_iter().chain([own]).collect()
        };
        Ok(if self == Self::Read { reads } else { writes }.iter().map(of).collect())
    }

    /// Each path as it is written, and where its links lead. With none, the call is about `cwd`.
    fn paths(self, input: &Value, around: &dyn Surroundings) -> Result<Vec<PathFacts>> {
        let folder = Path::new("/").join(text(&input["folder"]));
        let (cwd, folders) =
            (folder.join(text(&input["cwd"])), [without_dots(&folder), around.follow_links(&folder)]);
        let (mut written, mut found) = (texts(&input["paths"]), Vec::new());
        limits::PATHS.check("the call", written.len())?;
        written.extend(written.is_empty().then_some("."));
        for text in written {
            limits::PATH.check("the path", text.len())?;
            let from_home = Path::new(text).strip_prefix("~").ok().zip(std::env::home_dir());
            let whole = from_home.map_or_else(|| cwd.join(text), |(rest, home)| home.join(rest));
            // Clients drop dots before they follow links, and the kernel does so after.
            let plain = without_dots(&whole);
            for path in [plain.clone(), around.follow_links(&plain), around.follow_links(&whole)] {
                let in_a_project = path.iter().any(|name| name.eq_ignore_ascii_case(Project::FOLDER));
                let gateway = in_a_project || around.is_protected(&path, self)?;
                let facts = PathFacts { gateway, ..facts(&path, &folders) };
                found.extend((!found.contains(&facts)).then_some(facts));
            }
        }
        Ok(found)
    }
}

fn facts(path: &Path, folders: &[PathBuf]) -> PathFacts {
    let inner = folders.iter().find_map(|folder| path.strip_prefix(folder).ok());
    let names = inner.unwrap_or(path).iter().filter(|name| *name != "/");
    let facts = PathFacts::from(Vec::from_iter(names.map(|name| name.to_string_lossy().nfc().collect())));
    match inner {
        Some(_) => facts,
        None => PathFacts { relative: format!("/{}", facts.relative), outside: true, ..facts },
    }
}

fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut plain, step| {
        match step {
            Component::ParentDir => drop(plain.pop()),
            step => plain.push(step),
        }
        plain
    })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().map(text).collect()
}
