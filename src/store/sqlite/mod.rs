//! What is particular to SQLite: its files and its one write lock.

mod connection;
mod files;
pub mod format;
mod presence;
pub mod reserve;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

pub use connection::{Connection, Durability, WhenLocked};

use crate::base::error::{Error, Result};
use crate::model::config::Project;
use files::Files;
use presence::Presence;

/// Opens a process's connections to the project's file.
pub struct Opener {
    project: Project,
    /// The files that it opened. It never turns to others that have taken their place.
    files: Mutex<Option<Arc<Files>>>,
    presence: OnceLock<Presence>,
}

impl Opener {
    pub fn new(project: Project) -> Self {
        Self { project, files: Mutex::default(), presence: OnceLock::new() }
    }

    pub fn open(&self) -> Result<Connection> {
        let mut opened = self.files.lock();
        match opened.as_ref() {
            Some(files) if Arc::strong_count(files) > 1 => return Connection::join(Arc::clone(files)),
            // With no connection left, another process may rightly have folded the log in and made a new one.
            Some(files) => files.database.check()?,
            None => {}
        }
        let connection = Connection::open(&self.project)?;
        *opened = Some(Arc::clone(&connection.files));
        Ok(connection)
    }

    /// The name under which this process marks the audit records that it has yet to finish.
    pub fn writer_name(&self) -> Result<&str> {
        if let Some(presence) = self.presence.get() {
            return Ok(&presence.name);
        }
        let shown = Path::new(Project::STATE).join(presence::FOLDER);
        let announced = Presence::announce(&self.writers_folder()).map_err(Error::io("write in", &shown))?;
        Ok(&self.presence.get_or_init(|| announced).name)
    }

    pub fn writer_is_gone(&self, name: &str) -> bool {
        Presence::is_gone(&self.writers_folder(), name)
    }

    fn writers_folder(&self) -> PathBuf {
        self.project.path(Project::STATE).join(presence::FOLDER)
    }
}
