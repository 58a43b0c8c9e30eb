//! What a waiting call waits for, and how a process learns that any process has written.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::pool::{Connection, PooledConnection};
use super::transaction::ReadTx;
use super::values::params;
use super::{Store, postgres};
use crate::base::error::{Error, Result};
use crate::model::identity::WorkflowId;
use crate::model::records::RunId;
use crate::model::records::interaction::InteractionId;

#[derive(Debug, Clone)]
pub enum Awaited {
    /// The interaction is answered, or is withdrawn.
    Answer(InteractionId),
    /// The workflow pauses or ends, or its runner dies.
    Standstill(WorkflowId),
    /// The run's transcript has an event after this one.
    Event { run: RunId, after: u32 },
    /// A server has sent a signal about a session, after the one with this number.
    SessionSignal { after: i64 },
}

/// Follows the store's changes, on a connection of its own.
pub struct Changes(Source);

enum Source {
    /// SQLite only counts the commits of other connections.
    Counter { lent: PooledConnection, version: Option<i64> },
    /// PostgreSQL says what has changed.
    Notifications { connection: postgres::Connection, keys: Arc<Mutex<HashSet<String>>> },
}

/// What may have happened since last time.
pub enum Changed {
    Anything,
    Only(HashSet<String>),
}

impl Store {
    pub fn changes(&self) -> Result<Changes> {
        let Some(server) = self.pool.postgres() else {
            return Ok(Changes(Source::Counter { lent: self.lend()?, version: None }));
        };
        let keys = Arc::<Mutex<HashSet<String>>>::default();
        let noted = Arc::clone(&keys);
        let connection = server.listen(move |key| _ = noted.lock().insert(key.to_owned()))?;
        Ok(Changes(Source::Notifications { connection, keys }))
    }
}

impl Changes {
    pub fn take(&mut self) -> Result<Changed> {
        match &mut self.0 {
            Source::Counter { lent, version } => {
                let Connection::Sqlite(sqlite) = lent.get()? else { return Ok(Changed::Anything) };
                let now = sqlite.commits_of_others()?;
                Ok(if version.replace(now) == Some(now) {
                    Changed::Only(HashSet::new())
                } else {
                    Changed::Anything
                })
            }
            Source::Notifications { connection, keys } if connection.is_open() => {
                Ok(Changed::Only(std::mem::take(&mut keys.lock())))
            }
            Source::Notifications { .. } => {
                Err(Error::unavailable("the store cannot be used: PostgreSQL has closed the connection"))
            }
        }
    }
}

impl Changed {
    /// The keys are those that the triggers of the PostgreSQL schema announce.
    pub fn may_include(&self, awaited: &Awaited) -> bool {
        let Self::Only(keys) = self else { return true };
        !keys.is_empty()
            && keys.contains(match awaited {
                Awaited::Answer(id) => &**id,
                Awaited::Standstill(id) => id,
                Awaited::Event { run, .. } => run,
                Awaited::SessionSignal { .. } => "session_signals",
            })
    }
}

impl Awaited {
    /// A lease runs out with no write at all.
    pub fn can_happen_without_a_write(&self) -> bool {
        matches!(self, Self::Standstill(_))
    }
}

impl ReadTx {
    pub fn has_happened(&self, awaited: &Awaited) -> Result<bool> {
        Ok(match awaited {
            Awaited::Answer(id) => !self
                .exists("SELECT 1 FROM interactions WHERE id = ?1 AND status = 'pending'", params![**id])?,
            // A workflow has a live lease exactly while a runner is at work on it.
            Awaited::Standstill(id) => !self.is_leased(id)? && !self.is_waiting_for_a_runner(id)?,
            Awaited::Event { run, after } => self.exists(
                "SELECT 1 FROM events WHERE run_id = ?1 AND seq > ?2 LIMIT 1",
                params![**run, *after],
            )?,
            Awaited::SessionSignal { after } => self.newest_session_signal()? != *after,
        })
    }
}
