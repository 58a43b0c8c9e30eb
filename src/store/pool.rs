//! Keeps connections open between transactions.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::postgres::{self, DatabaseUrl};
use super::sqlite;
use crate::base::error::{Error, Result};
use crate::model::config::Project;

/// Busier moments open more, and close them after.
const MOST_IDLE: usize = 12;
/// A PostgreSQL server takes only so many connections, and other replicas need theirs.
const MOST_TO_POSTGRES: usize = 24;
const CONNECTION_WAIT: Duration = Duration::from_secs(10);

pub struct Pool {
    pub project: Project,
    pub sqlite: sqlite::Opener,
    /// If this is set, the SQLite file is not used.
    postgres: OnceLock<postgres::Server>,
    connections: Mutex<Connections>,
    returned: Condvar,
}

#[derive(Default)]
struct Connections {
    /// The last one returned is the next one lent, since its cache is the warmest.
    idle: Vec<Connection>,
    lent: usize,
}

pub enum Connection {
    Sqlite(sqlite::Connection),
    Postgres(postgres::Connection),
}

/// A connection on loan. Dropping it rolls back whatever was not committed.
pub struct PooledConnection {
    connection: Option<Connection>,
    pub pool: Arc<Pool>,
}

impl Pool {
    pub fn new(project: Project, database: Option<DatabaseUrl>) -> Self {
        Self {
            sqlite: sqlite::Opener::new(project.clone()),
            postgres: database.map(postgres::Server::new).map_or_else(OnceLock::new, OnceLock::from),
            project,
            connections: Mutex::default(),
            returned: Condvar::new(),
        }
    }

    pub fn postgres(&self) -> Option<&postgres::Server> {
        self.postgres.get()
    }

    /// For a store that has been copied to this server.
    pub fn move_to(&self, server: postgres::Server) {
        self.postgres.get_or_init(|| server);
    }

    /// How many connections are in use, and how many are idle.
    pub fn usage(&self) -> (usize, usize) {
        let connections = self.connections.lock();
        (connections.lent, connections.idle.len())
    }

    pub fn lend(self: &Arc<Self>) -> Result<PooledConnection> {
        let mut connections = self.connections.lock();
        let is_full = |connections: &mut Connections| connections.lent >= MOST_TO_POSTGRES;
        if self.postgres().is_some()
            && self.returned.wait_while_for(&mut connections, is_full, CONNECTION_WAIT).timed_out()
        {
            return Err(Error::unavailable("the store cannot be used: every connection is busy").fatal());
        }
        connections.lent += 1;
        let idle = std::iter::from_fn(|| connections.idle.pop()).find(|idle| self.can_use(idle));
        drop(connections);
        let mut lent = PooledConnection { connection: idle, pool: Arc::clone(self) };
        if lent.connection.is_none() {
            lent.connection = Some(self.open()?);
        }
        Ok(lent)
    }

    fn can_use(&self, connection: &Connection) -> bool {
        match connection {
            Connection::Sqlite(_) => self.postgres().is_none(),
            Connection::Postgres(postgres) => postgres.is_open(),
        }
    }

    fn open(&self) -> Result<Connection> {
        match self.postgres() {
            Some(server) => server.connect_for(&self.project).map(Connection::Postgres),
            None => self.sqlite.open().map(Connection::Sqlite),
        }
    }
}

impl PooledConnection {
    pub fn get_mut(&mut self) -> Result<&mut Connection> {
        self.connection.as_mut().ok_or_else(returned)
    }

    pub fn get(&self) -> Result<&Connection> {
        self.connection.as_ref().ok_or_else(returned)
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        let mut reusable = self.connection.take().filter(|connection| match connection {
            Connection::Sqlite(sqlite) => sqlite.roll_back().is_ok(),
            Connection::Postgres(postgres) => postgres.roll_back().is_ok(),
        });
        let mut connections = self.pool.connections.lock();
        connections.lent -= 1;
        if connections.idle.len() < MOST_IDLE {
            connections.idle.extend(reusable.take());
        }
        drop(connections);
        self.pool.returned.notify_one();
    }
}

fn returned() -> Error {
    Error::internal("the connection has been returned")
}
