//! Runs a workflow's phases, in a detached process that holds the workflow's lease.

pub mod contract;
pub mod daemon;
pub mod detach;
pub mod folders;
pub mod launch;
pub mod owner;
pub mod progress;
pub mod socket;
mod supervise;
pub mod turns;

use crate::base::error::{Error, Result};
use crate::gate::Gate;
use crate::model::identity::{Account, WorkflowId};
use crate::model::records::interaction::{Interaction, InteractionStatus};
use crate::model::records::log::LogSource;
use crate::model::records::plan::{Phase, Plan, Work};
use crate::model::records::run::DecisionKind;
use crate::model::records::subject::SubjectStatus;
use crate::model::records::workflow::{Pause, PhaseStatus, Workflow, WorkflowStatus};
use crate::store::{Lease, Lock, Reach};
use crate::system::process::leftovers;
use progress::{Ending, Progress};
use socket::OpenSocket;

/// The body of a detached process: the daemon, or a workflow's runner, which returns when the
/// workflow pauses or ends, or the lease is lost.
pub fn run(gate: &Gate, lease: &Lease, open_socket: OpenSocket) -> Result<()> {
    if lease.name == daemon::LEASE {
        return daemon::run(gate, lease);
    }
    let ran = detach::holding(gate, lease, LogSource::Runner, || {
        let id: WorkflowId = lease.name.parse()?;
        let snapshot = gate.store().read()?;
        let owner = snapshot.workflow(Reach::Everything, &id)?.and_then(|workflow| workflow.owner());
        let plan = snapshot.plan(&id)?;
        drop(snapshot);
        Runner { gate, lease, owner, plan, id, open_socket }.run()
    });
    // The phases' calls were made here, and may have started upstreams.
    ran.and(turns::start_waiting(gate, &[])).and(gate.shut_down())
}

struct Runner<'a> {
    gate: &'a Gate,
    lease: &'a Lease,
    id: WorkflowId,
    owner: Option<Account>,
    plan: Plan,
    open_socket: OpenSocket,
}

impl Runner<'_> {
    fn run(&self) -> Result<()> {
        let Some(found) = self.change(|progress| Ok(progress.workflow.clone()))? else { return Ok(()) };
        if found.current_phase().is_some_and(|phase| phase.status == PhaseStatus::Running) {
            leftovers::end_phase(&found);
            let interrupted = Ending::failed(PhaseStatus::Interrupted, "its runner died");
            self.change(|progress| progress.end_phase(interrupted, DecisionKind::Interrupt))?;
        }
        if found.phases.iter().all(|phase| phase.run_id.is_none()) {
            owner::move_subject(self.gate, &found, SubjectStatus::InProgress)?;
        }
        while let Some((workflow, phase)) = self.change(|progress| self.begin(progress))?.flatten() {
            let ending = match phase {
                Some(phase) => self.work(&workflow, phase)?,
                None => return self.finish(&workflow),
            };
            let Some(ending) = ending else { break };
            self.change(|progress| self.end(progress, ending))?;
        }
        self.tidy_if_cancelled()
    }

    /// Begins the next phase. None if the workflow pauses; no phase if it has come to its end.
    fn begin(&self, progress: &mut Progress<'_>) -> Result<Option<(Workflow, Option<&Phase>)>> {
        let awaited =
            progress.awaited()?.iter().any(|interaction| interaction.status == InteractionStatus::Pending);
        let failed = progress.workflow.failure_reason.is_some();
        let phase = self.plan.phases.get(progress.workflow.current_phase_index).filter(|_| !failed);
        match phase {
            _ if awaited && !failed => progress.pause(Pause::Interaction)?,
            None => return Ok(Some((progress.workflow.clone(), None))),
            Some(_) if progress.workflow.pause_requested => progress.pause(Pause::Requested)?,
            Some(Phase { work: Work::Manual { instructions }, .. }) => {
                progress.begin_phase(
                    PhaseStatus::Waiting,
                    instructions.as_deref().unwrap_or("waiting for approval"),
                )?;
                progress.pause(Pause::Gate)?;
            }
            Some(phase) => {
                progress.begin_phase(PhaseStatus::Running, &format!("phase {} started", phase.id))?;
                return Ok(Some((progress.workflow.clone(), Some(phase))));
            }
        }
        Ok(None)
    }

    /// How the phase ended, or none if the lease was lost first.
    fn work(&self, workflow: &Workflow, phase: &Phase) -> Result<Option<Ending>> {
        let started = launch::start(self.gate, workflow, &self.plan, phase, self.open_socket);
        let running = match started {
            Ok(running) => running,
            Err(error) => return Ok(Some(Ending::failed(PhaseStatus::Failed, error))),
        };
        let group = running.group();
        self.change(|progress| Ok(progress.workflow.processes.replace(group)))?;
        let ending = running.watch(
            self.gate.store(),
            Lock::of(self.owner.as_ref()),
            self.lease,
            phase.timeout_secs,
        )?;
        Ok(ending.map(|ending| if phase.agent().is_some() { launch::read_result(ending) } else { ending }))
    }

    /// A phase that asked a person is run again with the answer, however its program exited.
    fn end(&self, progress: &mut Progress<'_>, ending: Ending) -> Result<()> {
        let phase = progress
            .workflow
            .current_phase()
            .ok_or_else(|| Error::internal("a phase ended that had not begun"))?;
        let own = |asked: &Interaction| {
            Some(asked.created_at) >= phase.started_at && asked.agent_id.as_ref() == Some(phase.hop())
        };
        if progress.awaited()?.iter().any(own) {
            let suspended = Ending {
                status: PhaseStatus::Suspended,
                reason: Some("it asked a person".to_owned()),
                ..ending
            };
            return progress.end_phase(suspended, DecisionKind::Suspend);
        }
        let decision =
            if ending.status == PhaseStatus::Completed { DecisionKind::Advance } else { DecisionKind::Fail };
        progress.end_phase(ending, decision)
    }

    /// The subject moves first, so whoever sees the workflow over sees its subject settled.
    fn finish(&self, workflow: &Workflow) -> Result<()> {
        let (status, subject) = match workflow.failure_reason {
            Some(_) => (WorkflowStatus::Failed, SubjectStatus::Blocked),
            None => (WorkflowStatus::Completed, SubjectStatus::Done),
        };
        owner::move_subject(self.gate, workflow, subject)?;
        self.change(|progress| progress.conclude(status)).map(drop)
    }

    /// A phase that cancels its own workflow is ended by that, before it can tear anything down.
    fn tidy_if_cancelled(&self) -> Result<()> {
        let workflow = self.gate.store().read()?.workflow(Reach::Everything, &self.id)?;
        match workflow {
            Some(workflow) if workflow.status == WorkflowStatus::Cancelled => {
                folders::tear_down(self.gate.project(), &self.id)
            }
            _ => Ok(()),
        }
    }

    /// Changes the workflow in one transaction. None, and no change, if the lease is lost.
    fn change<T>(&self, change: impl FnOnce(&mut Progress<'_>) -> Result<T>) -> Result<Option<T>> {
        self.gate.store().change(Lock::of(self.owner.as_ref()), |store| {
            if !store.renew(self.lease)? {
                return Ok(None);
            }
            let mut workflow = store
                .workflow(Reach::Everything, &self.id)?
                .ok_or_else(|| Error::not_found("workflow", &self.id))?;
            // A stall longer than the lease reads as a death, and may have been saved as one.
            (workflow.status, workflow.pause) = (WorkflowStatus::Running, None);
            let mut progress = Progress::new(store, workflow, None);
            let result = change(&mut progress)?;
            progress.save()?;
            Ok(Some(result))
        })
    }
}
