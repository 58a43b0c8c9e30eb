//! The queue, and the daemon's settings.

use super::transaction::{ReadTx, WriteTx};
use super::values::params;
use crate::base::error::Result;
use crate::base::json;
use crate::model::records::dispatch::{Daemon, QueueEntry};
use crate::model::records::subject::SubjectId;

impl ReadTx {
    pub fn queue(&self) -> Result<Vec<QueueEntry>> {
        self.records("SELECT record FROM queue ORDER BY position", &[])
    }

    pub fn queue_entry(&self, subject: &SubjectId) -> Result<Option<QueueEntry>> {
        self.record("SELECT record FROM queue WHERE subject_id = ?1", params![**subject])
    }

    pub fn daemon(&self) -> Result<Daemon> {
        Ok(self.record("SELECT record FROM daemon", &[])?.unwrap_or_default())
    }
}

impl WriteTx {
    /// A new entry goes last; one that is there keeps its place.
    pub fn save_queue_entry(&self, entry: &QueueEntry) -> Result<()> {
        let sql = "INSERT INTO queue (subject_id, record) VALUES (?1, ?2) ON CONFLICT (subject_id) DO UPDATE SET record = ?2";
        self.execute(sql, params![*entry.subject_id, json::text(entry)?])
    }

    pub fn move_to_front(&self, entry: &QueueEntry) -> Result<()> {
        self.execute(
            "UPDATE queue SET position = (SELECT min(position) - 1 FROM queue) WHERE subject_id = ?1",
            params![*entry.subject_id],
        )
    }

    pub fn drop_queue_entry(&self, entry: &QueueEntry) -> Result<()> {
        if self.queue_entry(&entry.subject_id)?.is_some_and(|stored| stored.id == entry.id) {
            self.execute("DELETE FROM queue WHERE subject_id = ?1", params![*entry.subject_id])?;
        }
        Ok(())
    }

    pub fn change_daemon(&self, change: impl FnOnce(&mut Daemon)) -> Result<Daemon> {
        let mut daemon = self.daemon()?;
        change(&mut daemon);
        self.execute(
            "INSERT INTO daemon (one, record) VALUES (1, ?1) ON CONFLICT (one) DO UPDATE SET record = ?1",
            params![json::text(&daemon)?],
        )?;
        Ok(daemon)
    }
}
