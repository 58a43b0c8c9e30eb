//! A project's root and the paths below it.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};
use crate::base::files;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Project {
    root: PathBuf,
    /// The gateway's files that the host named, and not the settings.
    host_files: Vec<PathBuf>,
}

impl Project {
    pub const FOLDER: &'static str = ".animus";
    pub const GATE_CONFIG: &'static str = ".animus/gate.yaml";
    pub const UPSTREAM_LOCK: &'static str = ".animus/upstreams.lock";
    pub const POLICIES: &'static str = ".animus/policies";
    /// Where `policy apply` keeps the set that it replaced.
    pub const PREVIOUS_POLICIES: &'static str = ".animus/policies.previous";
    /// The same for `config apply`.
    pub const PREVIOUS_CONFIG: &'static str = ".animus/config.previous";
    /// While this file exists, the settings, pins and policies may not belong together.
    pub const APPLYING: &'static str = ".animus/applying";
    pub const INVARIANTS: &'static str = ".animus/invariants";
    pub const STATE: &'static str = ".animus/state";
    /// `animus init` writes it. Git ignores it, so it does not come with a clone.
    pub const INITIALIZED: &'static str = ".animus/state/initialized";

    pub fn at(root: &Path) -> Result<Self> {
        let unusable = |why: &dyn std::fmt::Display| {
            Error::invalid(format!("the project root {} {why}", root.display()))
        };
        let resolved =
            root.canonicalize().map_err(|error| unusable(&format_args!("cannot be opened: {error}")))?;
        if !resolved.is_dir() {
            return Err(unusable(&"is not a folder"));
        }
        Ok(Self { root: resolved, host_files: Vec::new() })
    }

    /// The nearest folder at or above the current one that has `.animus`, else the current one.
    pub fn discover() -> Result<Self> {
        let here = Self::at(Path::new("."))?;
        let found = here.root.ancestors().find(|folder| {
            let own = folder.join(Self::FOLDER);
            own.is_dir() && !files::is_placeholder(&own)
        });
        Ok(found.map_or_else(|| here.clone(), |root| Self { root: root.to_owned(), ..here.clone() }))
    }

    /// The folder of the project that `animus setup` makes, away from those that servers are given.
    pub fn personal_folder() -> Option<PathBuf> {
        let data = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        Some(data.or_else(|| Some(std::env::home_dir()?.join(".local/share")))?.join("animus-gate"))
    }

    /// Relative paths are from the current folder.
    pub fn with_host_files(mut self, files: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        self.host_files.extend(files.into_iter().filter_map(|file| std::path::absolute(file).ok()));
        self
    }

    pub fn host_files(&self) -> &[PathBuf] {
        &self.host_files
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.join(relative)
    }

    /// The loopback port that its console and its sign-ins try first, so that their addresses stay the same.
    pub fn usual_port(&self) -> u16 {
        let [high, low, ..] = *blake3::hash(self.root.as_os_str().as_encoded_bytes()).as_bytes();
        20_000 + u16::from_be_bytes([high, low]) % 10_000
    }

    /// Reads a file of the project. Errors name it by its path within the project.
    pub fn read(&self, relative: impl AsRef<Path>) -> Result<Option<String>> {
        files::read(&self.path(&relative), relative.as_ref())
    }

    /// A private folder below the state folder, made if need be.
    pub fn state_folder(&self, relative: impl AsRef<Path>) -> Result<PathBuf> {
        let shown = Path::new(Self::STATE).join(relative);
        let make = || -> std::io::Result<()> {
            let ignore = self.path(Self::STATE).join(".gitignore");
            DirBuilder::new().recursive(true).create(self.path(Self::FOLDER))?;
            DirBuilder::new().recursive(true).mode(0o700).create(self.path(&shown))?;
            if ignore.exists() { Ok(()) } else { std::fs::write(ignore, "*\n") }
        };
        let is_new = !self.path(Self::STATE).exists();
        let made = if is_new { files::keeping_time_of(&self.path(Self::FOLDER), make) } else { make() };
        made.map_err(Error::io("create", &shown))?;
        Ok(self.path(shown))
    }
}
