//! A project's rules as a git revision has them.

use std::fs;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::base::error::{Error, Result};
use crate::model::config::Project;

/// More than any project has, and an end to a loop of them.
const MOST_LINKS: usize = 256;
const LINK_MODE: &str = "120000";
const SUBMODULE_MODE: &str = "160000";

/// A copy of the files that the rules are made from. It is removed when this is dropped.
pub struct Checkout {
    pub project: Project,
    _folder: TempDir,
}

struct Entry {
    mode: String,
    object: String,
    /// From the top of the repository.
    path: PathBuf,
}

impl Checkout {
    /// Reads the objects themselves, so the work tree and the index stay as they are and no filter runs.
    pub fn of(project: &Project, revision: &str) -> Result<Self> {
        let git = Git(project.root());
        let prefix = PathBuf::from(git.text(&["rev-parse", "--show-prefix"])?.trim_end_matches('\n'));
        let tree = git
            .text(&["rev-parse", "--verify", "--end-of-options", &format!("{revision}^{{tree}}")])
            .map_err(|_| {
                Error::invalid(format!("the project's git repository has no revision `{revision}`"))
            })?;
        let listing = git.text(&["ls-tree", "-r", "-z", "--full-tree", tree.trim()])?;
        let entries: Vec<_> = listing.split('\0').filter_map(Entry::parse).collect();

        let folder = tempfile::tempdir().map_err(Error::io("create", Path::new("a temporary folder")))?;
        let mut wanted = [Project::GATE_CONFIG, Project::UPSTREAM_LOCK, Project::POLICIES]
            .map(|path| prefix.join(path))
            .to_vec();
        let mut links = 0;
        while let Some(path) = wanted.pop() {
            for entry in
                entries.iter().filter(|entry| entry.path.starts_with(&path) || path.starts_with(&entry.path))
            {
                let Some(target) = entry.copy(&git, folder.path()).map_err(|error| error.within(revision))?
                else {
                    continue;
                };
                links += 1;
                if links > MOST_LINKS {
                    return Err(Error::invalid(format!(
                        "{revision}: {} is in a loop of links",
                        entry.path.display()
                    )));
                }
                wanted.push(target.join(path.strip_prefix(&entry.path).unwrap_or(Path::new(""))));
            }
        }
        let root = folder.path().join(&prefix);
        fs::create_dir_all(&root).map_err(Error::io("create", &prefix))?;
        Ok(Self { project: Project::at(&root)?, _folder: folder })
    }
}

impl Entry {
    fn parse(line: &str) -> Option<Self> {
        let (facts, path) = line.split_once('\t')?;
        let (mode, object) = (facts.split(' ').next()?, facts.rsplit(' ').next()?);
        let is_plain = Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
        is_plain.then(|| Self { mode: mode.to_owned(), object: object.to_owned(), path: path.into() })
    }

    /// Writes it below `top`. For a link, gives the path that it leads to.
    fn copy(&self, git: &Git<'_>, top: &Path) -> Result<Option<PathBuf>> {
        let unreadable = |why: &str| {
            Error::invalid(format!("{} {why}; compare two checkouts instead", self.path.display()))
        };
        if self.mode == SUBMODULE_MODE {
            return Err(unreadable("is a submodule"));
        }
        let content = git.bytes(&["cat-file", "blob", &self.object])?;
        let copy = top.join(&self.path);
        fs::create_dir_all(copy.parent().unwrap_or(top)).map_err(Error::io("copy", &self.path))?;
        if self.mode != LINK_MODE {
            return fs::write(copy, content).map(|()| None).map_err(Error::io("copy", &self.path));
        }
        let mut target = self.path.parent().unwrap_or(Path::new("")).to_owned();
        for part in Path::new(&*String::from_utf8_lossy(&content)).components() {
            match part {
                Component::Normal(name) => target.push(name),
                Component::CurDir => {}
                Component::ParentDir if target.pop() => {}
                _ => return Err(unreadable("is a link out of the repository")),
            }
        }
        if !copy.is_symlink() {
            std::os::unix::fs::symlink(top.join(&target), copy).map_err(Error::io("copy", &self.path))?;
        }
        Ok(Some(target))
    }
}

struct Git<'a>(&'a Path);

impl Git<'_> {
    fn bytes(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let output = Command::new("git").arg("-C").arg(self.0).args(arguments).stdin(Stdio::null()).output();
        let output = output.map_err(|error| {
            Error::unavailable(format!("`rev` needs git, which cannot be started: {error}"))
        })?;
        if !output.status.success() {
            let why = String::from_utf8_lossy(&output.stderr);
            return Err(Error::invalid(format!("git cannot read the project's repository: {}", why.trim())));
        }
        Ok(output.stdout)
    }

    fn text(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(arguments)?).into_owned())
    }
}
