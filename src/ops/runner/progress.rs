//! The steps by which a workflow moves, whether a runner or a caller takes them. Each is part of
//! the transaction that it is taken in.

use crate::base::error::{Error, Result};
use crate::model::identity::Account;
use crate::model::records::RunId;
use crate::model::records::Time;
use crate::model::records::interaction::{HoldState, Interaction, InteractionStatus};
use crate::model::records::log::{LogLevel, LogSource};
use crate::model::records::run::{Checkpoint, DecisionKind, EventKind, PhaseOutput, WorkflowDecision};
use crate::model::records::workflow::{Pause, PhaseState, PhaseStatus, Workflow, WorkflowStatus};
use crate::store::WriteTx;

pub struct Progress<'a> {
    store: &'a WriteTx,
    pub workflow: Workflow,
    /// The account that takes the steps, if one does.
    by: Option<&'a Account>,
}

/// How a run of a phase ended.
#[derive(Debug, Clone)]
pub struct Ending {
    pub status: PhaseStatus,
    pub reason: Option<String>,
    pub output: String,
    pub truncated: bool,
    pub exit_code: Option<i32>,
    pub cost_usd: Option<f64>,
}

impl Ending {
    pub fn completed(output: String) -> Self {
        Self {
            status: PhaseStatus::Completed,
            reason: None,
            output,
            truncated: false,
            exit_code: None,
            cost_usd: None,
        }
    }

    pub fn failed(status: PhaseStatus, reason: impl ToString) -> Self {
        Self { status, reason: Some(reason.to_string()), ..Self::completed(String::new()) }
    }
}

impl<'a> Progress<'a> {
    pub fn new(store: &'a WriteTx, workflow: Workflow, by: Option<&'a Account>) -> Self {
        Self { store, workflow, by }
    }

    pub fn begin_phase(&mut self, status: PhaseStatus, announcement: &str) -> Result<()> {
        let (run, phase) = (RunId::new(), self.phase()?);
        (phase.status, phase.run_id, phase.started_at, phase.completed_at) =
            (status, Some(run.clone()), Some(Time::now()), None);
        self.store.save_checkpoint(&self.checkpoint()?, None)?;
        self.store.add_event(&run, EventKind::Started, announcement.to_owned())
    }

    /// Leaves the run's checkpoint, output and decision, and moves on if it completed.
    pub fn end_phase(&mut self, ending: Ending, decision: DecisionKind) -> Result<()> {
        let Ending { status, reason, output, truncated, exit_code, cost_usd } = ending;
        let phase = self.phase()?;
        (phase.status, phase.completed_at) = (status, Some(Time::now()));
        let checkpoint = self.checkpoint()?;
        let Checkpoint { phase_id, run_id, .. } = checkpoint.clone();

        let feedback = (decision == DecisionKind::Approve && !output.is_empty()).then(|| output.clone());
        self.decide(decision, reason.clone().or(feedback))?;
        let summary = reason.as_ref().map_or(status.to_string(), |reason| format!("{status}: {reason}"));
        self.store.add_event(&run_id, EventKind::Finished, summary.clone())?;
        match status {
            PhaseStatus::Completed => {
                self.workflow.current_phase_index += 1;
                self.end_phase_approvals()?;
            }
            PhaseStatus::Failed => self.workflow.failure_reason = Some(format!("phase {phase_id} {summary}")),
            _ => {}
        }
        self.workflow.processes = None;
        let output = PhaseOutput {
            phase_id,
            run_id,
            status,
            output,
            truncated,
            exit_code,
            failure_reason: reason,
            cost_usd,
        };
        self.store.save_checkpoint(&checkpoint, Some(&output))
    }

    pub fn decide(&self, decision: DecisionKind, reason: Option<String>) -> Result<()> {
        let phase = self.workflow.current_phase();
        let (phase_id, run_id) =
            (phase.map(|phase| phase.phase_id.clone()), phase.and_then(|phase| phase.run_id.clone()));
        self.store.add_decision(
            &self.workflow.id,
            &WorkflowDecision { time: Time::now(), phase_id, run_id, decision, reason, by: self.by.cloned() },
        )
    }

    /// Has the workflow wait for a new runner.
    pub fn hand_over(&mut self) -> Result<()> {
        (self.workflow.status, self.workflow.pause) = (WorkflowStatus::Running, None);
        self.store.queue_workflow(&self.workflow, None)
    }

    pub fn pause(&mut self, pause: Pause) -> Result<()> {
        self.workflow.paused(pause);
        self.stop(self.workflow.pause_reason().map(str::to_owned))
    }

    /// Ends the workflow. Nobody is left to use an answer, so what it asked expires.
    pub fn conclude(&mut self, status: WorkflowStatus) -> Result<()> {
        let workflow = &mut self.workflow;
        (workflow.status, workflow.pause, workflow.pause_requested, workflow.completed_at) =
            (status, None, false, Some(Time::now()));
        for mut interaction in self.store.interactions_of(&workflow.id)? {
            if interaction.status == InteractionStatus::Pending && interaction.belongs_to(workflow) {
                interaction.status = InteractionStatus::Expired;
                self.store.save_interaction(&interaction)?;
            }
        }
        self.end_phase_approvals()?;
        self.stop(self.workflow.failure_reason.clone())
    }

    /// An approval that a phase has not used lapses with the phase.
    fn end_phase_approvals(&self) -> Result<()> {
        let mut unused = self.awaited()?.into_iter().filter(|hold| hold.state == Some(HoldState::Allowed));
        unused.try_for_each(|hold| self.store.save_interaction(&hold.ended(HoldState::Lapsed)))
    }

    /// What the workflow has asked that it waits for.
    pub fn awaited(&self) -> Result<Vec<Interaction>> {
        let mut asked = self.store.interactions_of(&self.workflow.id)?;
        asked.retain(|interaction| interaction.suspends);
        Ok(asked)
    }

    pub fn save(self) -> Result<Workflow> {
        self.store.save_workflow(&self.workflow)?;
        Ok(self.workflow)
    }

    fn stop(&self, why: Option<String>) -> Result<()> {
        let Workflow { id, status, .. } = &self.workflow;
        let level = if *status == WorkflowStatus::Failed { LogLevel::Error } else { LogLevel::Info };
        self.store.log(
            level,
            LogSource::Runner,
            format!("workflow {id} {status}{}", why.map(|why| format!(": {why}")).unwrap_or_default()),
        )?;
        self.store.stop_workflow(id)
    }

    fn phase(&mut self) -> Result<&mut PhaseState> {
        self.workflow.phases.get_mut(self.workflow.current_phase_index).ok_or_else(no_run)
    }

    fn checkpoint(&self) -> Result<Checkpoint> {
        let PhaseState { phase_id, status, run_id, started_at, completed_at, .. } =
            self.workflow.current_phase().ok_or_else(no_run)?.clone();
        let (run_id, started_at) = run_id.zip(started_at).ok_or_else(no_run)?;
        Ok(Checkpoint {
            workflow_id: self.workflow.id.clone(),
            phase_id,
            run_id,
            status,
            started_at,
            completed_at,
        })
    }
}

fn no_run() -> Error {
    Error::internal("the workflow has no phase under way")
}
