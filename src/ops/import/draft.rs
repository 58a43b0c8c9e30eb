//! One server's settings, worked out from its entry and from trying it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::entry::{Server, Text};
use super::secrets::{MovedSecrets, may_hold_secret};
use crate::base::error::{Error, Result};
use crate::model::config::upstream::Served;
use crate::model::config::upstream::{Destinations, Paths};
use crate::model::records::conversation::LabelName;
use crate::system::process::confine::real_path;

/// They fetch and start the real server, and write wherever they keep it.
const LAUNCHERS: [&str; 11] =
    ["npx", "npm", "pnpm", "pnpx", "yarn", "bunx", "uvx", "uv", "pipx", "docker", "podman"];

/// An upstream as `gate.yaml` has it.
#[derive(Default, Clone, Serialize)]
pub struct UpstreamDraft {
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    args: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    expand_args: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pass_env: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Sandbox>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<serde_json::Value>,
    pub shared: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout_secs: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub serial: bool,
    pub serve: BTreeSet<Served>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paths: Option<Paths>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destinations: Option<Destinations>,
    /// Its tools for each label, by the server's own names. They go in the site's `labels`.
    #[serde(skip)]
    pub labels: BTreeMap<LabelName, Vec<String>>,
}

#[derive(Default, Clone, Serialize)]
pub struct Sandbox {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    read: BTreeSet<PathBuf>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub write: BTreeSet<PathBuf>,
    pub network: bool,
}

impl UpstreamDraft {
    pub fn of(name: &str, server: &Server, moved: &mut MovedSecrets) -> Result<Self> {
        let mut draft = Self {
            shared: true,
            timeout_secs: server.timeout_secs(),
            serve: [Served::Tools, Served::Resources, Served::Prompts].into(),
            ..Self::default()
        };
        if let Some(url) = &server.url {
            let (base, query) =
                url.split_once('?').map_or((&**url, None), |(base, query)| (base, Some(query)));
            if may_hold_secret(base) {
                return Err(Error::invalid(
                    "its URL may hold a secret outside its query, where no variable can stand",
                ));
            }
            draft.url = Some(
                query.map_or_else(|| base.to_owned(), |query| format!("{base}?{}", moved.query(name, query))),
            );
            draft.headers = server
                .headers
                .iter()
                .map(|(key, Text(value))| (key.clone(), moved.header(name, key, value)))
                .collect();
        }
        if let Some(command) = &server.command {
            let before =
                std::iter::once(None).chain(server.args.iter().map(|Text(flag)| Some(flag.as_str())));
            draft.env = server
                .env
                .iter()
                .map(|(key, Text(value))| (key.clone(), moved.variable(name, key, value)))
                .collect();
            let in_folder =
                server.cwd.as_ref().filter(|_| command.contains('/')).map(|folder| folder.join(command));
            draft.command =
                Some(in_folder.map_or_else(|| command.clone(), |path| path.to_string_lossy().into_owned()));
            draft.args =
                before.zip(&server.args).map(|(before, Text(it))| moved.argument(name, before, it)).collect();
            draft.expand_args =
                draft.args.iter().zip(&server.args).any(|(now, Text(written))| now != written);
            if draft.expand_args {
                // The gateway then expands every argument, so it fills in the server's own variables too.
                for (key, value) in &draft.env {
                    draft
                        .args
                        .iter_mut()
                        .for_each(|argument| *argument = argument.replace(&format!("${{{key}}}"), value));
                }
            }
            draft.pass_env =
                ["PATH", "HOME"].map(str::to_owned).into_iter().chain(server.env_vars.clone()).collect();
            draft.cwd = server.cwd.clone();
        }
        Ok(draft)
    }

    /// Its command line, or its URL.
    pub fn words(&self) -> impl Iterator<Item = &String> {
        self.command.iter().chain(&self.args).chain(&self.url)
    }

    /// The folders among its arguments.
    pub fn folders(&self) -> Vec<PathBuf> {
        let named = self
            .args
            .iter()
            .filter_map(|it| on_disk(self.cwd.as_deref(), it.rsplit('=').next().unwrap_or(it)));
        named.filter(|path| path.is_dir()).collect()
    }

    pub fn is_program(&self) -> bool {
        self.command.is_some()
    }

    /// The same, confined to the paths that its entry names. It may still use the network.
    pub fn sandboxed(&self) -> Result<Self> {
        let program = Path::new(self.command.as_deref().unwrap_or_default()).file_name().unwrap_or_default();
        if let Some(launcher) = LAUNCHERS.iter().find(|launcher| program == **launcher) {
            return Err(Error::invalid(format!(
                "`{launcher}` starts it; install the server and name its own command"
            )));
        }
        let mut sandbox = Sandbox {
            network: true,
            read: self.interpreter_folders().unwrap_or_default(),
            ..Sandbox::default()
        };
        let named = self
            .args
            .iter()
            .map(|it| it.rsplit('=').next().unwrap_or(it))
            .chain(self.env.values().map(String::as_str));
        for path in named.filter_map(|text| on_disk(self.cwd.as_deref(), text)) {
            if crate::base::files::has_extension(&path, &["js", "mjs", "cjs", "ts", "py"]) {
                sandbox.read.extend(package_of(&path).map(Path::to_owned));
            } else if path.is_dir() || path.parent().is_some_and(holds_home_folder) {
                sandbox.write.insert(path);
            } else {
                // Programs replace a file by renaming another beside it.
                sandbox.write.extend(path.parent().map(Path::to_owned));
            }
        }
        sandbox.read.extend(
            self.cwd.clone().filter(|folder| !holds_home_folder(folder) && !sandbox.write.contains(folder)),
        );
        let pass_env = self.pass_env.iter().filter(|name| *name != "HOME").cloned().collect();
        Ok(Self { sandbox: Some(sandbox), pass_env, ..self.clone() })
    }

    /// A virtual environment's Python is a link to one that is installed somewhere else.
    fn interpreter_folders(&self) -> Option<BTreeSet<PathBuf>> {
        let command = self.command.as_ref()?;
        let program = std::env::split_paths(&std::env::var_os("PATH")?)
            .map(|folder| folder.join(command))
            .find(|it| it.is_file())?;
        let mut opening = Vec::new();
        std::fs::File::open(&program).ok()?.take(512).read_to_end(&mut opening).ok()?;
        let named = opening.strip_prefix(b"#!").and_then(|rest| {
            std::str::from_utf8(rest.trim_ascii_start().split(u8::is_ascii_whitespace).next()?).ok()
        });
        let interpreter = named.map_or(program, PathBuf::from);
        let places = [interpreter.canonicalize().ok()?, interpreter];
        let prefixes =
            places.iter().filter_map(|it| it.parent().filter(|folder| folder.ends_with("bin"))?.parent());
        let own = prefixes
            .filter(|prefix| !["/", "/usr", "/usr/local"].iter().any(|system| *prefix == Path::new(system)));
        Some(
            own.flat_map(|prefix| ["bin", "lib", "pyvenv.cfg"].map(|name| prefix.join(name)))
                .filter(|it| it.exists())
                .collect(),
        )
    }
}

/// A path that exists, or a file that could be made.
fn on_disk(folder: Option<&Path>, text: &str) -> Option<PathBuf> {
    let path = match text.strip_prefix("~/") {
        Some(rest) => std::env::home_dir()?.join(rest),
        None => folder
            .map(|it| it.join(text).components().collect::<PathBuf>())
            .filter(|it| !text.is_empty() && it.exists())
            .unwrap_or_else(|| text.into()),
    };
    (path.is_absolute() && path.parent()?.is_dir()).then_some(path)
}

fn holds_home_folder(folder: &Path) -> bool {
    std::env::home_dir().is_some_and(|home| real_path(&home).starts_with(real_path(folder)))
}

/// The folder that holds a script and what it loads.
fn package_of(script: &Path) -> Option<&Path> {
    let has_manifest =
        |folder: &&Path| ["package.json", "pyproject.toml"].iter().any(|name| folder.join(name).exists());
    let installed = script.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    installed.or_else(|| script.ancestors().find(has_manifest)).or(script.parent())
}
