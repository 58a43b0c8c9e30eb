//! What a waiting call waits for, and how a process learns that any process has written.

use super::pool::Lent;
use super::transaction::ReadTx;
use crate::error::Result;
use crate::identity::WorkflowId;
use crate::records::RunId;
use crate::records::interaction::InteractionId;

#[derive(Debug, Clone)]
pub enum Awaited {
    /// The interaction is answered, or is withdrawn.
    Answer(InteractionId),
    /// The workflow pauses or ends, or its runner dies.
    Standstill(WorkflowId),
    /// The run's transcript has an event after this one.
    Event { run: RunId, after: u32 },
}

/// A connection of its own, which sees SQLite count the commits of every other.
pub struct Changes {
    lent: Lent,
    version: Option<i64>,
}

impl Changes {
    pub(super) fn new(lent: Lent) -> Self {
        Self { lent, version: None }
    }

    /// Whether anything was committed since this was last asked.
    pub fn any(&mut self) -> Result<bool> {
        let mut statement = self.lent.get()?.sqlite.prepare_cached("PRAGMA data_version")?;
        let version = statement.query_row([], |row| row.get(0))?;
        Ok(self.version.replace(version) != Some(version))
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
            Awaited::Answer(id) => self
                .scalar::<bool>("SELECT status = 'pending' FROM interactions WHERE id = ?1", [&**id])?
                .is_none_or(|pending| !pending),
            // A workflow has a live lease exactly while a runner is at work on it.
            Awaited::Standstill(id) => !self.is_leased(id)?,
            Awaited::Event { run, after } => self
                .scalar::<bool>(
                    "SELECT 1 FROM events WHERE run_id = ?1 AND seq > ?2 LIMIT 1",
                    (&**run, after),
                )?
                .is_some(),
        })
    }
}
