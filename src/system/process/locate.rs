//! Finds the program that a setting names.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::base::error::{Error, Result};
use crate::model::config::Project;

/// A bare name is looked up on the gateway's `PATH`, which the child need not have.
pub fn locate(project: &Project, command: &Path) -> Result<PathBuf> {
    locate_on(&std::env::var_os("PATH").unwrap_or_default(), project, command)
}

pub fn locate_on(path: &OsStr, project: &Project, command: &Path) -> Result<PathBuf> {
    if command.parent() != Some("".as_ref()) {
        return Ok(project.path(command));
    }
    let runs = |file: &PathBuf| {
        file.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let mut candidates =
        std::env::split_paths(path).filter_map(|folder| std::path::absolute(folder.join(command)).ok());
    candidates.find(runs).ok_or_else(|| Error::unavailable(format!("`{}` is not on PATH", command.display())))
}
