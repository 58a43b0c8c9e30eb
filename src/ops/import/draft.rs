//! One server's settings, worked out from its entry and from trying it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::client::{Server, Text};
use super::secrets::{MovedSecrets, may_hold_secret};
use crate::base::error::{Error, Result};
use crate::model::config::upstream::Served;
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
    pass_env: Vec<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Sandbox>,
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    headers: BTreeMap<String, String>,
    shared: bool,
    pub serve: BTreeSet<Served>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<String>,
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
            // The gateway starts a server in the project's root.
            let located = |text: &str| {
                let found = server
                    .cwd
                    .as_ref()
                    .map(|folder| folder.join(text))
                    .filter(|path| text.contains(['/', '.']) && path.exists());
                found.and_then(|path| Some(path.to_str()?.to_owned())).unwrap_or_else(|| text.to_owned())
            };
            let before =
                std::iter::once(None).chain(server.args.iter().map(|Text(flag)| Some(flag.as_str())));
            draft.env = server
                .env
                .iter()
                .map(|(key, Text(value))| (key.clone(), moved.variable(name, key, value)))
                .collect();
            draft.command = Some(located(command));
            draft.args = before
                .zip(&server.args)
                .map(|(before, Text(it))| moved.argument(name, before, &located(it)))
                .collect();
            draft.expand_args = draft.args.iter().any(|argument| argument.contains("${"));
            draft.pass_env = vec!["PATH", "HOME"];
        }
        Ok(draft)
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
        for path in named.filter_map(on_disk) {
            if crate::base::files::has_extension(&path, &["js", "mjs", "cjs", "ts", "py"]) {
                sandbox.read.extend(package_of(&path).map(Path::to_owned));
            } else if path.is_dir() || path.parent().is_some_and(holds_home_folder) {
                sandbox.write.insert(path);
            } else {
                // Programs replace a file by renaming another beside it.
                sandbox.write.extend(path.parent().map(Path::to_owned));
            }
        }
        Ok(Self { sandbox: Some(sandbox), pass_env: vec!["PATH"], ..self.clone() })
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
fn on_disk(text: &str) -> Option<PathBuf> {
    let path = match text.strip_prefix("~/") {
        Some(rest) => std::env::home_dir()?.join(rest),
        None => PathBuf::from(text),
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
