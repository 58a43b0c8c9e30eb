//! Each workflow's work folder, which is its environment node. Folders are named by a hash, so no
//! id is ever part of a path.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};
use crate::model::config::Project;
use crate::model::identity::WorkflowId;
use crate::model::records::RunId;

const WORK: &str = "work";

pub fn work(project: &Project, id: &WorkflowId) -> PathBuf {
    project.path(Project::STATE).join(WORK).join(hashed(id))
}

pub fn artifacts(project: &Project, id: &WorkflowId, run: &RunId) -> PathBuf {
    work(project, id).join("artifacts").join(hashed(run))
}

/// Where a provider keeps its own settings and caches, in place of the operator's home. Each run has
/// a new one, so that nothing an earlier phase left there is taken for a setting.
pub fn provider_state(project: &Project, id: &WorkflowId, run: &RunId) -> PathBuf {
    work(project, id).join(".provider").join(hashed(run))
}

pub fn prepare(project: &Project, id: &WorkflowId, run: &RunId) -> Result<()> {
    project.state_folder(WORK)?;
    let artifacts = artifacts(project, id, run);
    // An earlier phase could have left a link, to have a folder made where it cannot write.
    let link = artifacts.parent().filter(|all| all.is_symlink());
    link.map_or(Ok(()), std::fs::remove_file)
        .and_then(|()| std::fs::create_dir_all(&artifacts))
        .map_err(Error::io("create", "the work folder".as_ref()))
}

/// Whether the path is reached from the state folder without following a link.
pub fn is_inside(project: &Project, path: &Path) -> bool {
    let state = project.path(Project::STATE);
    path.ancestors()
        .take_while(|step| *step != state)
        .all(|step| step.symlink_metadata().is_ok_and(|step| !step.is_symlink()))
}

/// The workflow's folder, if it has one that is really within the state folder.
pub fn existing(project: &Project, id: &WorkflowId) -> Option<PathBuf> {
    Some(work(project, id)).filter(|folder| {
        folder.symlink_metadata().is_ok() && folder.parent().is_some_and(|parent| is_inside(project, parent))
    })
}

/// Removes the folder. Links in it, or in its place, are removed and not followed.
pub fn tear_down(project: &Project, id: &WorkflowId) -> Result<()> {
    match existing(project, id).map(std::fs::remove_dir_all) {
        Some(Err(error)) if error.kind() != ErrorKind::NotFound => {
            Err(Error::io("remove", "the work folder".as_ref())(error))
        }
        _ => Ok(()),
    }
}

fn hashed(id: &str) -> String {
    blake3::hash(id.as_bytes()).to_hex()[..32].to_owned()
}
