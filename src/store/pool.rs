//! Keeps connections open between transactions.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::connection::Connection;
use super::files::Files;
use super::presence::{self, Presence};
use crate::config::Project;
use crate::error::{Error, Result};

/// Busier moments open more, and close them after.
const MOST_IDLE: usize = 12;

pub struct Pool {
    project: Project,
    /// The last one returned is the next one lent, since its cache is the warmest.
    idle: Mutex<Vec<Connection>>,
    /// The files that it opened. It never turns to others that have taken their place.
    files: Mutex<Option<Arc<Files>>>,
    presence: OnceLock<Presence>,
}

/// A connection on loan. Dropping it rolls back whatever was not committed.
pub struct Lent {
    connection: Option<Connection>,
    pub pool: Arc<Pool>,
}

impl Pool {
    pub fn new(project: Project) -> Self {
        Self { project, idle: Mutex::default(), files: Mutex::default(), presence: OnceLock::new() }
    }

    pub fn lend(self: &Arc<Self>) -> Result<Lent> {
        let idle = self.idle.lock().pop();
        let connection = idle.map_or_else(|| self.open(), Ok)?;
        Ok(Lent { connection: Some(connection), pool: Arc::clone(self) })
    }

    pub fn writers_folder(&self) -> PathBuf {
        self.project.path(Project::STATE).join(presence::FOLDER)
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

    fn open(&self) -> Result<Connection> {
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
}

impl Lent {
    pub fn get_mut(&mut self) -> Result<&mut Connection> {
        self.connection.as_mut().ok_or_else(returned)
    }

    pub fn get(&self) -> Result<&Connection> {
        self.connection.as_ref().ok_or_else(returned)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take().filter(|connection| connection.roll_back().is_ok()) {
            let mut idle = self.pool.idle.lock();
            if idle.len() < MOST_IDLE {
                idle.push(connection);
            }
        }
    }
}

fn returned() -> Error {
    Error::internal("the connection has been returned")
}
