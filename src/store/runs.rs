//! Runs of phases: checkpoints, outputs, transcripts and what they spent.

use super::transaction::{ReadTx, WriteTx, decode};
use super::values::params;
use crate::base::error::Result;
use crate::base::json;
use crate::model::identity::WorkflowId;
use crate::model::records::run::{Checkpoint, Event, EventKind, PhaseOutput};
use crate::model::records::{RunId, Time};

impl ReadTx {
    pub fn checkpoint(&self, run: &RunId) -> Result<Option<Checkpoint>> {
        self.record("SELECT record FROM checkpoints WHERE run_id = ?1", params![**run])
    }

    /// Oldest first.
    pub fn checkpoints(&self, id: &WorkflowId) -> Result<Vec<Checkpoint>> {
        self.records("SELECT record FROM checkpoints WHERE workflow_id = ?1 ORDER BY rowid", params![**id])
    }

    pub fn phase_outputs(&self, id: &WorkflowId) -> Result<Vec<PhaseOutput>> {
        self.records(
            "SELECT output FROM checkpoints WHERE workflow_id = ?1 AND output IS NOT NULL ORDER BY rowid",
            params![**id],
        )
    }

    pub fn events(&self, run: &RunId, after: u32, limit: Option<u32>) -> Result<Vec<Event>> {
        self.events_while(run, after, limit, |_| Ok(true))
    }

    /// The events before the first that is not wanted.
    pub fn events_while(
        &self,
        run: &RunId,
        after: u32,
        limit: Option<u32>,
        mut wanted: impl FnMut(&Event) -> Result<bool>,
    ) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        self.each_while(
            "SELECT record FROM events WHERE run_id = ?1 AND seq > ?2 ORDER BY seq LIMIT ?3",
            params![**run, after, limit.map_or(i64::MAX, i64::from)],
            |row| {
                let event = decode(row.text(0)?)?;
                let more = wanted(&event)?;
                events.extend(more.then_some(event));
                Ok(more)
            },
        )?;
        Ok(events)
    }

    pub fn spent_since(&self, since: Time) -> Result<f64> {
        Ok(self
            .scalar("SELECT coalesce(sum(usd), 0.0) FROM spend WHERE time >= ?1", params![since])?
            .unwrap_or_default())
    }
}

impl WriteTx {
    pub fn save_checkpoint(&self, checkpoint: &Checkpoint, output: Option<&PhaseOutput>) -> Result<()> {
        if let Some(usd) = output.and_then(|output| output.cost_usd) {
            self.execute(
                "INSERT INTO spend (time, run_id, usd) VALUES (?1, ?2, ?3)",
                params![Time::now(), *checkpoint.run_id, usd],
            )?;
        }
        self.execute(
            "INSERT INTO checkpoints (run_id, workflow_id, record, output) VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT (run_id) DO UPDATE SET record = ?3, output = ?4",
            params![
                *checkpoint.run_id,
                *checkpoint.workflow_id,
                json::text(checkpoint)?,
                output.map(json::text).transpose()?
            ],
        )
    }

    pub fn add_event(&self, run: &RunId, kind: EventKind, text: String) -> Result<()> {
        let last = self.scalar::<u32>(
            "SELECT seq FROM events WHERE run_id = ?1 ORDER BY seq DESC LIMIT 1",
            params![**run],
        )?;
        let event = Event { seq: last.unwrap_or(0) + 1, run_id: run.clone(), time: Time::now(), kind, text };
        self.execute(
            "INSERT INTO events (run_id, seq, record) VALUES (?1, ?2, ?3)",
            params![**run, event.seq, json::text(&event)?],
        )
    }
}
