//! What a phase is told about its workflow. It is one JSON object, so that tenants' text arrives
//! as data.

use serde::Serialize;
use serde_json::Value;

use crate::base::error::Result;
use crate::base::json;
use crate::model::identity::{AgentName, WorkflowId};
use crate::model::records::interaction::{Content, InteractionAnswer, InteractionId};
use crate::model::records::plan::{Phase, Plan};
use crate::model::records::subject::SubjectId;
use crate::model::records::workflow::{PhaseStatus, Workflow};
use crate::model::records::{Body, PhaseId, Title};
use crate::store::ReadTx;

#[derive(Serialize)]
pub struct PhaseInput {
    workflow_id: WorkflowId,
    phase_id: PhaseId,
    pub subject_id: Option<SubjectId>,
    title: Option<Title>,
    description: Option<Body>,
    input: Option<Value>,
    earlier_phases: Vec<EarlierPhase>,
    answers: Vec<Answered>,
}

#[derive(Serialize)]
struct EarlierPhase {
    phase_id: PhaseId,
    output: String,
}

#[derive(Serialize)]
struct Answered {
    id: InteractionId,
    asked: Content,
    answer: InteractionAnswer,
    #[serde(skip)]
    asked_by: Option<AgentName>,
}

impl PhaseInput {
    pub fn load(store: &ReadTx, workflow: &Workflow, plan: &Plan, phase: &Phase) -> Result<Self> {
        let earlier_phases = store
            .phase_outputs(&workflow.id)?
            .into_iter()
            .filter(|earlier| earlier.status == PhaseStatus::Completed)
            .map(|earlier| EarlierPhase { phase_id: earlier.phase_id, output: earlier.output });
        let answers = store
            .interactions_of(&workflow.id)?
            .into_iter()
            .filter(|asked| asked.belongs_to(workflow))
            .filter_map(|asked| {
                let answer = asked.answer?;
                Some(Answered { id: asked.id, asked: asked.content, answer, asked_by: asked.agent_id })
            });
        Ok(Self {
            workflow_id: workflow.id.clone(),
            phase_id: phase.id.clone(),
            subject_id: workflow.subject_id.clone(),
            title: Some(workflow.title.clone()),
            description: plan.description.clone(),
            input: plan.input.clone(),
            earlier_phases: earlier_phases.collect(),
            answers: answers.collect(),
        })
    }

    /// Leaves out the subject, and what other phases wrote or asked, which may quote it. The agent
    /// keeps the answers to its own questions: without them it would ask for ever.
    pub fn withhold_subject(&mut self, agent: &AgentName) {
        self.subject_id = None;
        self.title = None;
        self.description = None;
        self.earlier_phases.clear();
        self.answers.retain(|answered| answered.asked_by.as_ref() == Some(agent));
    }

    pub fn line(&self) -> Result<String> {
        Ok(json::text(self)? + "\n")
    }
}
