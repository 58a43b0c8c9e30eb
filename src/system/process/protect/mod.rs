//! The `protect` setting: further files that a confined program cannot read, or cannot change.

pub mod git;
mod patterns;
mod watch;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{File, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::confine::{Access, FileRules, real_path};
use crate::base::error::{Error, Result};
use crate::model::config::Project;
use crate::model::config::protect::Protect;
pub use patterns::{from_home, home, walk};
use watch::{Watch, Watched};

/// What one program is kept from. It must live as long as the program does.
pub struct Protection {
    /// Holds the files that stand in for hidden ones, and git's list of those.
    folder: TempDir,
    hidden: BTreeSet<PathBuf>,
    watched: Vec<Watched>,
    watch: Option<Watch>,
}

impl Protection {
    /// Takes what the settings name out of the rules. Patterns are looked up below `base`.
    pub fn new(project: &Project, settings: &Protect, base: &Path, files: &mut FileRules) -> Result<Self> {
        let folder = TempDir::new_in(project.state_folder("protected")?).map_err(unwritable)?;
        let mut protection = Self { folder, hidden: BTreeSet::new(), watched: Vec::new(), watch: None };
        for path in patterns::expand(&settings.read_only, base, files)? {
            protection.keep_read_only(&path, files);
        }
        for path in patterns::expand(settings.hide.as_deref().unwrap_or_default(), base, files)? {
            protection.hide(&path, files)?;
        }
        Ok(protection)
    }

    pub fn keep_read_only(&mut self, path: &Path, files: &mut FileRules) {
        let real = real_path(path);
        self.watched.extend(Watched::of(&real).filter(|_| files.access(&real) == Access::Write));
        files.limit(&real, Access::Read);
    }

    pub fn hide(&mut self, path: &Path, files: &mut FileRules) -> Result<()> {
        let real = real_path(path);
        let Some(found) = real.metadata().ok().filter(|_| files.access(&real) != Access::Hidden) else {
            return Ok(());
        };
        if found.is_file() {
            let cover = self.folder.path().join(self.hidden.len().to_string());
            make_cover(&cover, &found).map_err(unwritable)?;
            files.hide_behind(&real, cover);
        } else {
            files.hide(&real);
        }
        self.watched.extend(Watched::of(&real));
        self.hidden.insert(real);
        Ok(())
    }

    /// The variables with which `git add .` passes over the hidden files.
    pub fn git_variables(&self, files: &mut FileRules) -> Result<Vec<(OsString, OsString)>> {
        let list = self.folder.path().join("ignore");
        std::fs::write(&list, git::ignore_list(&self.hidden)).map_err(unwritable)?;
        files.allow(&list, Access::Read);
        Ok(git::passing_over_hidden_files(&files.seen_as(&list)))
    }

    /// A mount covers a file and not its name, so a file that is replaced from outside is uncovered.
    /// `stop` is called then, and must stop the program at once.
    pub fn when_replaced(&mut self, stop: impl Fn(&Path) + Send + 'static) -> Result<()> {
        if !self.watched.is_empty() {
            self.watch = Some(Watch::start(std::mem::take(&mut self.watched), Box::new(stop))?);
        }
        Ok(())
    }
}

/// It has the hidden file's size and time, so git takes a tracked file for unchanged.
fn make_cover(cover: &Path, hidden: &Metadata) -> std::io::Result<()> {
    let file = File::create_new(cover)?;
    file.set_len(hidden.len())?;
    file.set_modified(hidden.modified()?)?;
    file.set_permissions(Permissions::from_mode(hidden.mode() & 0o100))
}

fn unwritable(error: std::io::Error) -> Error {
    Error::io("write", Project::STATE.as_ref())(error)
}
