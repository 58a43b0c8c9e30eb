//! Replaces the site's policy folder in one step, alone or with the settings and pins.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use tempfile::TempDir;

use super::candidate::Folder;
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::model::config::Project;

/// Where the replaced set is kept. Applying it undoes the change.
pub const PREVIOUS: &str = Project::PREVIOUS_POLICIES;

pub const SETTINGS: &str = "gate.yaml";
const PINS: &str = "upstreams.lock";

/// A copy of a candidate, beside the site's folder. The copy is what is checked and swapped in,
/// so an edit of the original meanwhile cannot get in unchecked.
pub struct Staged {
    pub folder: Folder,
    scratch: TempDir,
}

impl Staged {
    pub fn copy(candidate: &Folder, project: &Project) -> Result<Self> {
        let Folder { path, shown, .. } = candidate;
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
        let folder = Folder { path: scratch.path().join("policies"), shown: shown.clone(), settings: None };
        copy_policies(candidate, &folder.path)?;
        files::walk(&folder.path).flatten().for_each(|entry| files::mark_complete(entry.path()));
        Ok(Self { folder, scratch })
    }

    /// `folder` is laid out as `.animus` is, and `policies` is the folder of that name in it.
    pub fn with_settings(folder: &Path, policies: &Folder, project: &Project) -> Result<Self> {
        let mut staged = Self::copy(policies, project)?;
        copy_settings(folder, &staged.scratch.path().join(Project::FOLDER))?;
        staged.folder.settings = Some(Project::at(staged.scratch.path())?);
        Ok(staged)
    }

    /// Three files cannot be renamed at once, so no call is decided while the mark says that they are
    /// being replaced. What was there is kept at [`Project::PREVIOUS_CONFIG`].
    pub fn swap_in_with_settings(self, project: &Project) -> Result<()> {
        let (own, mark) = (project.path(Project::FOLDER), project.path(Project::APPLYING));
        let failed = || Error::io("replace", Path::new(Project::FOLDER));
        let parent = File::open(&own).and_then(|parent| parent.lock().map(|()| parent)).map_err(failed())?;
        // After an apply that was cut off, the files are a mix, and the copy that it made still stands.
        if !mark.exists() {
            let kept = self.scratch.path().join("previous");
            copy_settings(&own, &kept)?;
            if copy_policies(&Folder::or_own(None, project, Project::POLICIES)?, &kept.join("policies"))? == 0
            {
                files::replace(&kept.join("policies/site.cedar"), b"")?;
            }
            self.put(&kept, &project.path(Project::PREVIOUS_CONFIG)).map_err(failed())?;
        }
        let swap = || -> std::io::Result<()> {
            File::create(&mark)?;
            parent.sync_all()?;
            for name in [Project::GATE_CONFIG, Project::UPSTREAM_LOCK] {
                self.put(&self.scratch.path().join(name), &project.path(name))?;
            }
            self.put(&self.folder.path, &project.path(Project::POLICIES))?;
            parent.sync_all()?;
            fs::remove_file(&mark)?;
            parent.sync_all()
        };
        swap().map_err(failed())
    }

    /// What is replaced ends up in the scratch folder. If there is nothing to put, it is only removed.
    fn put(&self, new: &Path, place: &Path) -> std::io::Result<()> {
        match (new.exists(), place.symlink_metadata().is_ok()) {
            (true, true) => Ok(renameat_with(CWD, new, CWD, place, RenameFlags::EXCHANGE)?),
            (true, false) => fs::rename(new, place),
            (false, true) => fs::rename(place, new),
            (false, false) => Ok(()),
        }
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

/// Gives the number of policy files.
fn copy_policies(Folder { path, shown, .. }: &Folder, to: &Path) -> Result<usize> {
    let found = files::find(path, shown, &["cedar", "yaml", "yml", "md"])?;
    for file in &found {
        let text = files::read(&path.join(file), &shown.join(file))?;
        let text = text.ok_or_else(|| Error::io("read", &shown.join(file))("it was removed"))?;
        files::replace(&to.join(file), text.as_bytes())?;
    }
    Ok(found.iter().filter(|file| files::has_extension(file, &["cedar"])).count())
}

/// No settings are the same as empty ones, and the copy has those, so that it can be applied.
fn copy_settings(from: &Path, to: &Path) -> Result<()> {
    let read = |name: &str| files::read(&from.join(name), &from.join(name));
    files::replace(&to.join(SETTINGS), read(SETTINGS)?.unwrap_or_default().as_bytes())?;
    read(PINS)?.map_or(Ok(()), |pins| files::replace(&to.join(PINS), pins.as_bytes()))
}
