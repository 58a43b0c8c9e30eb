//! Workflows.

use serde::{Deserialize, Serialize};

use crate::identity::Account;
use crate::newtypes::{closed_set, text_type};

closed_set! {
    pub WorkflowStatus {
        Pending = "pending",
        Running = "running",
        Paused = "paused",
        Completed = "completed",
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

text_type!(pub WorkflowRef, "a workflow name");

/// A command phase joins the chain under its id, so a phase id obeys the rules of an agent name.
pub type PhaseId = crate::identity::AgentName;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WorkflowFacts {
    pub owner: Option<Account>,
    pub workflow_ref: WorkflowRef,
    pub status: WorkflowStatus,
    pub current_phase: Option<PhaseId>,
}
