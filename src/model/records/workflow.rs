//! Workflows: who owns each and how far it has come.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::plan::Plan;
use super::subject::{SubjectId, SubjectStatus};
use super::{PhaseId, RunId, Time, Title};
use crate::base::error::{Error, Result};
use crate::base::newtypes::{closed_set, text_type};
use crate::model::identity::{Account, AgentName, Caller, StoredCaller, WorkflowId};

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

closed_set! {
    pub PhaseStatus {
        Pending = "pending",
        Running = "running",
        /// A manual gate, waiting for a person.
        Waiting = "waiting",
        /// It asked a person, and runs again with the answer.
        Suspended = "suspended",
        /// Its runner died, and it runs again on resume.
        Interrupted = "interrupted",
        Completed = "completed",
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

closed_set! {
    pub Pause { Requested = "requested", Gate = "gate", Interaction = "interaction", RunnerDied = "runner_died" }
}

text_type!(pub WorkflowRef, "a workflow name");

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Workflow {
    pub id: WorkflowId,
    pub workflow_ref: WorkflowRef,
    pub subject_id: Option<SubjectId>,
    pub title: Title,
    /// Whoever started it, as they were then. Every phase goes on as this identity.
    pub identity: StoredCaller,
    pub status: WorkflowStatus,
    pub pause: Option<Pause>,
    /// Somebody paused it, and it stays so until somebody resumes it.
    pub pause_requested: bool,
    /// Past the last phase once all are done.
    pub current_phase_index: usize,
    pub phases: Vec<PhaseState>,
    /// The running phase's processes, for whoever must end them after its runner.
    pub processes: Option<ProcessGroup>,
    pub started_at: Time,
    pub completed_at: Option<Time>,
    pub failure_reason: Option<String>,
    /// A status that its subject is not to be given, because whoever caused it may not set it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld_status: Option<SubjectStatus>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PhaseState {
    pub phase_id: PhaseId,
    /// The agent of an agent phase, from its definition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_id: Option<AgentName>,
    pub status: PhaseStatus,
    /// Its latest run.
    pub run_id: Option<RunId>,
    pub started_at: Option<Time>,
    pub completed_at: Option<Time>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ProcessGroup {
    pub id: i32,
    /// When its leader started, by the kernel's clock. It tells a reused id apart.
    pub started: Option<u64>,
    /// Stands for the running kernel and the container, outside which the id means nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WorkflowFacts {
    pub owner: Option<Account>,
    pub workflow_ref: WorkflowRef,
    pub status: WorkflowStatus,
    pub current_phase: Option<PhaseId>,
}

impl WorkflowStatus {
    /// Whether a runner should be at work on it.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }

    pub fn is_over(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

impl Workflow {
    /// The `workflow_ref` of an agent that is run once, with a prompt.
    pub const AD_HOC: &'static str = "agent-run";

    pub fn new(
        caller: &Caller,
        workflow_ref: WorkflowRef,
        title: Title,
        plan: &Plan,
        now: Time,
    ) -> Result<Self> {
        let phases = plan.phases.iter().map(|phase| PhaseState {
            phase_id: phase.id.clone(),
            agent_id: phase.agent().cloned(),
            status: PhaseStatus::Pending,
            run_id: None,
            started_at: None,
            completed_at: None,
        });
        Ok(Self {
            id: super::ids::new_id("wf").try_into()?,
            workflow_ref,
            subject_id: None,
            title,
            identity: StoredCaller::of(caller),
            status: WorkflowStatus::Pending,
            pause: None,
            pause_requested: false,
            current_phase_index: 0,
            phases: phases.collect(),
            processes: None,
            started_at: now,
            completed_at: None,
            failure_reason: None,
            withheld_status: None,
        })
    }

    pub fn owner(&self) -> Option<Account> {
        self.identity.account()
    }

    pub fn current_phase(&self) -> Option<&PhaseState> {
        self.phases.get(self.current_phase_index)
    }

    pub fn phase(&self, id: &PhaseId) -> Result<&PhaseState> {
        let found = self.phases.iter().find(|phase| phase.phase_id == *id);
        found.ok_or_else(|| Error::invalid(format!("the workflow has no phase `{id}`")))
    }

    /// The status that a runner would give its subject before running any phase.
    pub fn imminent_subject_status(&self) -> Option<SubjectStatus> {
        match self.current_phase() {
            _ if self.failure_reason.is_some() => Some(SubjectStatus::Blocked),
            None => Some(SubjectStatus::Done),
            Some(_) => {
                self.phases.iter().all(|phase| phase.run_id.is_none()).then_some(SubjectStatus::InProgress)
            }
        }
    }

    pub fn is_at_gate(&self) -> bool {
        self.current_phase().is_some_and(|phase| phase.status == PhaseStatus::Waiting)
    }

    pub fn paused(&mut self, pause: Pause) {
        (self.status, self.pause) = (WorkflowStatus::Paused, Some(pause));
    }

    pub fn pause_reason(&self) -> Option<&'static str> {
        self.pause.map(|pause| match pause {
            Pause::Requested => "paused on request",
            Pause::Gate => "waiting for approval of a manual phase",
            Pause::Interaction => "waiting for the answer to an interaction",
            Pause::RunnerDied => "its runner died; resume it to run the current phase again",
        })
    }
}

impl PhaseState {
    /// The name under which the phase joins the chain.
    pub fn hop(&self) -> &AgentName {
        self.agent_id.as_ref().unwrap_or(&self.phase_id)
    }
}
