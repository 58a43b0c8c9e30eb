//! Replaces the site's policy folder in one step.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use tempfile::TempDir;

use super::candidate::Folder;
use crate::config::Project;
use crate::error::{Error, Result};
use crate::files;

/// Where the replaced set is kept. Applying it undoes the change.
pub const PREVIOUS: &str = Project::PREVIOUS_POLICIES;

/// A copy of a candidate, beside the site's folder. The copy is what is checked and swapped in,
/// so an edit of the original meanwhile cannot get in unchecked.
pub struct Staged {
    pub folder: Folder,
    scratch: TempDir,
}

impl Staged {
    pub fn copy(candidate: &Folder, project: &Project) -> Result<Self> {
        let Folder { path, shown } = candidate;
        if files::find(path, shown, &["cedar"])?.is_empty() {
            return Err(Error::invalid(format!(
                "`{}` holds no .cedar file; to remove every site policy, apply a folder with an empty one",
                shown.display()
            )));
        }
        let parent = project.path(Project::FOLDER);
        let scratch = files::keeping_time_of(&parent, || {
            tempfile::Builder::new().prefix(".apply-").tempdir_in(&parent)
        });
        let scratch = scratch.map_err(Error::io("write to", Path::new(Project::FOLDER)))?;
        let folder = Folder { path: scratch.path().join("policies"), shown: shown.clone() };
        for file in files::find(path, shown, &["cedar", "yaml", "yml", "md"])? {
            let text = files::read(&path.join(&file), &shown.join(&file))?;
            let text = text.ok_or_else(|| Error::io("read", &shown.join(&file))("it was removed"))?;
            files::replace(&folder.path.join(file), text.as_bytes())?;
        }
        files::walk(&folder.path).flatten().for_each(|entry| files::mark_complete(entry.path()));
        Ok(Self { folder, scratch })
    }

    /// Says whether there was a set before, which is now at [`PREVIOUS`].
    pub fn swap_in(self, project: &Project) -> Result<bool> {
        let (staged, live, previous) =
            (&self.folder.path, project.path(Project::POLICIES), project.path(PREVIOUS));
        let swap = || -> std::io::Result<bool> {
            let parent = File::open(project.path(Project::FOLDER))?;
            parent.lock()?;
            if live.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                fs::rename(staged, &live)?;
                return parent.sync_all().map(|()| false);
            }
            // The new set waits where the old one is to end up, so one exchange does both and a
            // crash at any point loses neither.
            if previous.symlink_metadata().is_ok() {
                fs::rename(&previous, staged.with_file_name("discarded"))?;
            }
            fs::rename(staged, &previous)?;
            if let Err(error) = renameat_with(CWD, &previous, CWD, &live, RenameFlags::EXCHANGE) {
                fs::rename(&previous, staged)?;
                return Err(error.into());
            }
            parent.sync_all().map(|()| true)
        };
        let swapped = files::keeping_time_of(&project.path(Project::FOLDER), || {
            let swapped = swap();
            drop(self.scratch);
            swapped
        });
        swapped.map_err(Error::io("replace", Path::new(Project::POLICIES)))
    }
}
