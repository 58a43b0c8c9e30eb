//! Finds the files that patterns name.

use std::path::{Path, PathBuf};

use glob::Pattern;
use walkdir::{DirEntry, WalkDir};

use crate::base::error::{Error, Result};
use crate::model::config::protect::PathPattern;
use crate::system::process::confine::{Access, FileRules, real_path};

/// A mount in one of these would keep their tools from replacing them.
const NOT_SEARCHED: [&str; 2] = [".git", "node_modules"];

pub fn home() -> Result<PathBuf> {
    let home = std::env::home_dir().filter(|home| home.is_absolute());
    home.ok_or_else(|| Error::unavailable("there is no home folder; set HOME"))
}

/// The path with the home folder in place of a leading `~`, or else from `base`.
pub fn from_home(path: &Path, base: &Path) -> Result<PathBuf> {
    path.strip_prefix("~").map_or_else(|_| Ok(base.join(path)), |rest| Ok(home()?.join(rest)))
}

/// All below the folder that the rules do not hide, without following links.
pub fn walk<'a>(folder: &Path, files: &'a FileRules) -> impl Iterator<Item = DirEntry> + use<'a> {
    let is_searched = |entry: &DirEntry| {
        let holder = entry.path().parent().filter(|_| entry.depth() > 1);
        !holder.is_some_and(|holder| NOT_SEARCHED.iter().any(|name| holder.ends_with(name)))
            && (entry.depth() == 0
                || !entry.file_type().is_dir()
                || files.access(entry.path()) != Access::Hidden)
    };
    WalkDir::new(real_path(folder)).into_iter().filter_entry(is_searched).flatten().skip(1)
}

/// A pattern with no `/` is a name at any depth, as in `.gitignore`.
pub fn expand(patterns: &[PathPattern], base: &Path, files: &FileRules) -> Result<Vec<PathBuf>> {
    let (mut found, mut names) = (Vec::new(), Vec::new());
    for pattern in patterns {
        let (start, rest) = match pattern.strip_prefix("~/") {
            Some(rest) => (home()?, rest),
            None if pattern.contains('/') => (base.to_owned(), &**pattern),
            None => {
                names.push(Pattern::new(pattern).map_err(Error::invalid)?);
                continue;
            }
        };
        // `dir/**` would match only the folders in it.
        let whole = Path::new(&Pattern::escape(&start.to_string_lossy())).join(rest.trim_end_matches("/**"));
        found.extend(glob::glob(&whole.to_string_lossy()).map_err(Error::invalid)?.flatten());
    }
    if !names.is_empty() {
        let is_named =
            |entry: &DirEntry| names.iter().any(|name| name.matches(&entry.file_name().to_string_lossy()));
        found.extend(walk(base, files).filter(is_named).map(DirEntry::into_path));
    }
    Ok(found)
}
