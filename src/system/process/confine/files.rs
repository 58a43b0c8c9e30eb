//! Which files a confined program may read and write, and which are hidden from it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

/// As many as the kernel follows in one path.
const MOST_LINKS: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    Hidden,
    /// Reading, listing and running.
    Read,
    Write,
}

/// The rule of the nearest path at or above a file applies to it. With no rule it is hidden.
/// Methods take absolute paths, and a later call overrides an earlier one.
#[derive(Default, Serialize, Deserialize)]
pub struct FileRules {
    /// No path here leads through a link.
    pub(super) rules: BTreeMap<PathBuf, Access>,
    /// The links on the way to what is allowed.
    pub(super) links: BTreeSet<PathBuf>,
    /// Hidden folders in whose place bubblewrap puts an empty, writable one.
    #[serde(skip)]
    pub(super) scratch: BTreeSet<PathBuf>,
    /// For a hidden file, the unreadable file that bubblewrap shows in its place.
    #[serde(skip)]
    pub(super) covers: BTreeMap<PathBuf, PathBuf>,
    /// A hidden folder, and the path at which bubblewrap shows what is allowed in it.
    #[serde(skip)]
    moved: Option<(PathBuf, PathBuf)>,
}

impl FileRules {
    /// Gives at least this access to all that is at the path, if it exists.
    pub fn allow(&mut self, path: &Path, least: Access) {
        let (real, links) = resolve(path);
        if real.exists() {
            self.links.extend(links);
            self.adjust(real, |access| access.max(least));
        }
    }

    pub fn limit(&mut self, path: &Path, most: Access) {
        self.adjust(real_path(path), |access| access.min(most));
    }

    /// Hides what is at the path or is made there, and keeps the path from being led elsewhere.
    pub fn hide(&mut self, path: &Path) {
        let (real, links) = resolve(path);
        links.into_iter().chain([real]).for_each(|path| self.adjust(path, |_| Access::Hidden));
    }

    pub fn hide_behind(&mut self, real: &Path, cover: PathBuf) {
        self.hide(real);
        self.covers.insert(real.to_owned(), cover);
    }

    /// What is allowed in the hidden folder appears in another place. So the folder itself can stay
    /// closed, and git passes over it.
    pub fn show_elsewhere(&mut self, hidden: &Path, place: &Path) {
        self.moved = Some((real_path(hidden), place.to_owned()));
    }

    /// The path by which the program reaches a file.
    pub fn seen_as(&self, path: &Path) -> PathBuf {
        let moved = self.moved.as_ref().and_then(|(hidden, place)| {
            let inner = real_path(path).strip_prefix(hidden).ok()?.to_owned();
            (inner != Path::new("")).then(|| place.join(inner))
        });
        moved.unwrap_or_else(|| path.to_owned())
    }

    /// Gives the program an empty folder of its own at the path.
    pub fn replace_with_scratch(&mut self, path: &Path) {
        let (real, links) = resolve(path);
        self.links.extend(links);
        self.hide(&real);
        self.scratch.insert(real);
    }

    /// Makes a program read-only. A `bin` folder is protected whole, for the links in it.
    pub fn protect_program(&mut self, program: &Path) {
        let real = real_path(program);
        if !real.is_file() {
            return;
        }
        let is_bin = |folder: &&Path| ["bin", "sbin", ".bin"].iter().any(|name| folder.ends_with(name));
        let folders = [program, &real].into_iter().filter_map(Path::parent).filter(is_bin);
        for path in folders.chain([&*real]) {
            self.limit(path, Access::Read);
        }
    }

    pub fn access(&self, real: &Path) -> Access {
        real.ancestors().find_map(|path| self.rules.get(path).copied()).unwrap_or(Access::Hidden)
    }

    /// The access to the folder that holds the path.
    pub(super) fn access_around(&self, real: &Path) -> Access {
        real.parent().map_or(Access::Hidden, |folder| self.access(folder))
    }

    /// The rules for what is inside the folder.
    pub(super) fn inside<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Access)> {
        let from_here = self.rules.range(folder.to_owned()..);
        from_here
            .take_while(move |(path, _)| path.starts_with(folder))
            .filter(move |(path, _)| *path != folder)
    }

    fn adjust(&mut self, real: PathBuf, change: impl Fn(Access) -> Access) {
        let before = self.access(&real);
        let from_here = self.rules.range_mut(real.clone()..).take_while(|(path, _)| path.starts_with(&real));
        from_here.for_each(|(_, access)| *access = change(*access));
        if change(before) != before {
            self.rules.insert(real, change(before));
        }
    }
}

/// Where an absolute path leads, whether or not anything is there.
pub fn real_path(path: &Path) -> PathBuf {
    resolve(path).0
}

/// Also gives each link on the way.
fn resolve(path: &Path) -> (PathBuf, Vec<PathBuf>) {
    fn follow(path: &Path, real: &mut PathBuf, links: &mut Vec<PathBuf>) {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(real.pop()),
                name => real.push(name),
            }
            if let Some(target) = real.read_link().ok().filter(|_| links.len() < MOST_LINKS) {
                links.push(real.clone());
                real.pop();
                follow(&target, real, links);
            }
        }
    }
    let (mut real, mut links) = (PathBuf::new(), Vec::new());
    follow(path, &mut real, &mut links);
    (real, links)
}
