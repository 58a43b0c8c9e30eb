//! A workflow as callers see it: without its stored identity's claims, its programs or its paths.

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::error::Result;
use crate::base::newtypes::closed_set;
use crate::gate::ReadOnlyCall;
use crate::model::identity::{Account, AgentName, TenantId, UserId, WorkflowId};
use crate::model::records::subject::SubjectId;
use crate::model::records::workflow::{PhaseState, Workflow, WorkflowRef, WorkflowStatus};
use crate::model::records::{PhaseId, Time, Title};

closed_set! {
    pub Visibility { Private = "private", Global = "global" }
}

#[derive(Serialize, JsonSchema)]
pub struct View {
    pub id: WorkflowId,
    workflow_ref: WorkflowRef,
    subject_id: Option<SubjectId>,
    title: Title,
    status: WorkflowStatus,
    pause_reason: Option<&'static str>,
    /// Whether it will pause, or stay paused, until it is resumed.
    pause_requested: bool,
    current_phase: Option<PhaseId>,
    current_phase_index: usize,
    /// Present only while the current phase is an agent's.
    #[serde(skip_serializing_if = "Option::is_none")]
    agent_id: Option<AgentName>,
    phases: Vec<PhaseState>,
    started_at: Time,
    completed_at: Option<Time>,
    failure_reason: Option<String>,
    actor: Option<Account>,
    workspace_id: Option<TenantId>,
    initiated_by: Option<UserId>,
    visibility: Visibility,
    /// The users who may see it.
    audience: Vec<UserId>,
}

impl View {
    /// For the result of a change: null if the change has put the workflow out of sight.
    pub fn if_visible(cx: &ReadOnlyCall, workflow: Workflow) -> Result<Option<Self>> {
        Ok(cx.visible([workflow])?.pop().map(Self::from))
    }
}

impl From<Workflow> for View {
    fn from(workflow: Workflow) -> Self {
        let (actor, current) = (workflow.owner(), workflow.current_phase().cloned());
        let user = actor.as_ref().map(|actor| actor.user_id.clone());
        Self {
            pause_reason: workflow.pause_reason(),
            id: workflow.id,
            workflow_ref: workflow.workflow_ref,
            subject_id: workflow.subject_id,
            title: workflow.title,
            status: workflow.status,
            pause_requested: workflow.pause_requested,
            current_phase: current.as_ref().map(|phase| phase.phase_id.clone()),
            current_phase_index: workflow.current_phase_index,
            agent_id: current.and_then(|phase| phase.agent_id),
            phases: workflow.phases,
            started_at: workflow.started_at,
            completed_at: workflow.completed_at,
            failure_reason: workflow.failure_reason,
            workspace_id: actor.as_ref().and_then(|actor| actor.tenant_id.clone()),
            visibility: if actor.is_some() { Visibility::Private } else { Visibility::Global },
            audience: user.iter().cloned().collect(),
            initiated_by: user,
            actor,
        }
    }
}

pub const COLUMNS: &[&str] =
    &["id", "workflow_ref", "phase_id", "status", "current_phase", "run_id", "subject_id", "title"];
