//! Keeps connections open between transactions.

use std::sync::Arc;

use parking_lot::Mutex;

use super::connection::Connection;
use crate::config::Project;
use crate::error::{Error, Result};

/// Busier moments open more, and close them after.
const MOST_IDLE: usize = 12;

pub struct Pool {
    project: Project,
    /// The last one returned is the next one lent, since its cache is the warmest.
    idle: Mutex<Vec<Connection>>,
}

/// A connection on loan. Dropping it rolls back whatever was not committed.
pub struct Lent {
    connection: Option<Connection>,
    pool: Arc<Pool>,
}

impl Pool {
    pub fn new(project: Project) -> Self {
        Self { project, idle: Mutex::default() }
    }

    pub fn lend(self: &Arc<Self>) -> Result<Lent> {
        let idle = self.idle.lock().pop();
        let connection = idle.map_or_else(|| Connection::open(&self.project), Ok)?;
        Ok(Lent { connection: Some(connection), pool: Arc::clone(self) })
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
