//! The mark of a project that has run on PostgreSQL. Without it, a command that had lost the URL
//! would answer from an empty or outdated SQLite file.

use std::path::PathBuf;

use crate::base::error::{Error, Result};
use crate::model::config::Project;

const FILE: &str = "on-postgresql";

pub struct PostgresMarker(PathBuf);

impl PostgresMarker {
    pub fn of(project: &Project) -> Self {
        Self(project.path(Project::STATE).join(FILE))
    }

    pub fn set(project: &Project) -> Result<()> {
        let Self(path) = Self::of(project);
        // Where the mark cannot be written, no SQLite file can be either.
        let folder = path.ancestors().find(|above| above.is_dir());
        if path.exists()
            || folder.is_some_and(|it| rustix::fs::access(it, rustix::fs::Access::WRITE_OK).is_err())
        {
            return Ok(());
        }
        project.state_folder("")?;
        crate::base::files::replace(&path, b"This project's store is in PostgreSQL.\n")
    }

    pub fn refuse_sqlite(&self) -> Result<()> {
        if !self.0.exists() {
            return Ok(());
        }
        Err(Error::unavailable(format!(
            "this project's store is in PostgreSQL, as {}/{FILE} says, so it does not run on SQLite; \
             set ANIMUS_DATABASE_URL or give --database-url-file",
            Project::STATE
        ))
        .fatal())
    }
}
