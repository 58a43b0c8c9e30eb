//! What each run of a phase leaves behind.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::workflow::PhaseStatus;
use super::{PhaseId, RunId, Time};
use crate::base::newtypes::closed_set;
use crate::model::identity::{Account, WorkflowId};

/// Ties a run to its workflow, from the moment that it starts.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Checkpoint {
    pub workflow_id: WorkflowId,
    pub phase_id: PhaseId,
    pub run_id: RunId,
    pub status: PhaseStatus,
    pub started_at: Time,
    pub completed_at: Option<Time>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PhaseOutput {
    pub phase_id: PhaseId,
    pub run_id: RunId,
    pub status: PhaseStatus,
    /// The program's stdout, an agent's result, or a gate's feedback.
    pub output: String,
    /// Whether `output` is only the start. The transcript has more.
    pub truncated: bool,
    pub exit_code: Option<i32>,
    pub failure_reason: Option<String>,
    pub cost_usd: Option<f64>,
}

closed_set! {
    pub DecisionKind {
        Advance = "advance",
        Fail = "fail",
        Approve = "approve",
        Reject = "reject",
        Suspend = "suspend",
        Interrupt = "interrupt",
        Pause = "pause",
        Resume = "resume",
        Cancel = "cancel",
        /// Something done for the owner, such as moving the subject's status, was refused.
        Refused = "refused",
    }
}

/// A step in a workflow's history.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct WorkflowDecision {
    pub time: Time,
    pub phase_id: Option<PhaseId>,
    pub run_id: Option<RunId>,
    pub decision: DecisionKind,
    pub reason: Option<String>,
    /// The account that decided. None for the runner or the operator.
    pub by: Option<Account>,
}

closed_set! {
    pub EventKind {
        Started = "started",
        Stdout = "stdout",
        Stderr = "stderr",
        /// The transcript has reached its limit and takes no more output.
        Truncated = "truncated",
        Finished = "finished",
    }
}

/// One entry of a run's transcript.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// Its position in the transcript, from 1.
    pub seq: u32,
    pub run_id: RunId,
    pub time: Time,
    pub kind: EventKind,
    pub text: String,
}
