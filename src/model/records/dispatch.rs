//! The queue, and the daemon that dispatches it.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use super::audit::RequestId;
use super::subject::SubjectId;
use super::workflow::{ProcessGroup, WorkflowRef};
use crate::base::error::Result;
use crate::base::newtypes::closed_set;
use crate::model::identity::WorkflowId;

closed_set! {
    pub EntryStatus { Pending = "pending", Held = "held", Assigned = "assigned" }
}

/// An entry stays in the queue until its workflow is over.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct QueueEntry {
    pub subject_id: SubjectId,
    /// The idempotency key of its dispatch, which therefore happens once.
    pub id: RequestId,
    pub workflow_ref: WorkflowRef,
    pub status: EntryStatus,
    pub workflow_id: Option<WorkflowId>,
    /// Why the daemon held it.
    pub error: Option<String>,
    pub enqueued_at: Time,
}

impl QueueEntry {
    pub fn new(subject_id: SubjectId, workflow_ref: WorkflowRef, now: Time) -> Result<Self> {
        let id = super::ids::new_id("queued").try_into()?;
        Ok(Self {
            id,
            subject_id,
            workflow_ref,
            status: EntryStatus::Pending,
            workflow_id: None,
            error: None,
            enqueued_at: now,
        })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Daemon {
    /// How many queued workflows may be at work at once.
    pub pool_size: NonZeroU32,
    pub max_daily_usd: Option<f64>,
    pub paused: bool,
    /// The process that last held the daemon's lease.
    pub process: Option<ProcessGroup>,
}

impl Default for Daemon {
    fn default() -> Self {
        Self {
            pool_size: NonZeroU32::MIN.saturating_add(1),
            max_daily_usd: None,
            paused: false,
            process: None,
        }
    }
}

impl Daemon {
    pub fn is_over_budget(&self, spent_today_usd: f64) -> bool {
        self.max_daily_usd.is_some_and(|cap| spent_today_usd >= cap)
    }
}

/// The daily cap held dispatch.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Breach {
    pub time: Time,
    pub spent_usd: f64,
    pub max_daily_usd: f64,
}
