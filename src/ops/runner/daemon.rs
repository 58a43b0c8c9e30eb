//! The daemon: one detached process for each project, which dispatches the queue.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{detach, owner};
use crate::base::error::{ErrorCode, Result};
use crate::base::json;
use crate::gate::{Call, Gate};
use crate::model::identity::{IdentityFlags, Surface, WorkflowId};
use crate::model::records::Time;
use crate::model::records::audit::{AuditKind, RequestIds};
use crate::model::records::dispatch::{Breach, EntryStatus, QueueEntry};
use crate::model::records::log::{LogLevel, LogSource};
use crate::model::records::workflow::{Pause, PhaseStatus, Workflow};
use crate::store::{Journal, Lease, Lock, Reach, ReadTx, WriteTx};
use crate::system::process::leftovers;

pub const LEASE: &str = "daemon";
/// Nobody watches what the daemon starts, so to policies it is a schedule.
const SCOPE: &str = "schedule:queue";
const TICK: Duration = Duration::from_millis(150);
const RETRY: Duration = Duration::from_secs(3);

/// Whether a daemon holds the lease. One known to be dead does not, however long the lease has left.
pub fn is_running(store: &ReadTx) -> Result<bool> {
    Ok(store.is_leased(LEASE)? && store.daemon()?.process.is_none_or(leftovers::may_be_running))
}

/// The body of the daemon's process. It returns when its lease is taken away.
pub fn run(gate: &Gate, lease: &Lease) -> Result<()> {
    detach::holding(gate, lease, LogSource::Daemon, || {
        let dispatcher = Dispatcher { gate, lease };
        let process = leftovers::group_led_by(rustix::process::getpid());
        dispatcher.change(|store| store.change_daemon(|daemon| daemon.process = Some(process)))?;
        // A project that has been deleted has nobody left to stop its daemon.
        while dispatcher.read()?.holds(lease)?
            && gate.project().path(crate::model::config::Project::STATE).exists()
        {
            std::thread::sleep(match dispatcher.tick() {
                Ok(()) => TICK,
                Err(error) => {
                    dispatcher
                        .change(|store| log(store, LogLevel::Error, format!("dispatch failed: {error}")))?;
                    RETRY
                }
            });
        }
        Ok(())
    })
}

struct Dispatcher<'a> {
    gate: &'a Gate,
    lease: &'a Lease,
}

impl Dispatcher<'_> {
    fn tick(&self) -> Result<()> {
        let queue = self.read()?.queue()?;
        let mut at_work = 0;
        for entry in queue.iter().filter(|entry| entry.status == EntryStatus::Assigned) {
            at_work += u32::from(self.follow(entry)?);
        }
        while queue.iter().any(|entry| entry.status == EntryStatus::Pending) {
            let Some(entry) = self.change(|store| self.claim(store, at_work))? else { break };
            at_work += u32::from(self.dispatch(&entry)?);
        }
        Ok(())
    }

    /// Looks after an assigned entry, and says whether it takes a place in the pool.
    fn follow(&self, entry: &QueueEntry) -> Result<bool> {
        let workflow = entry
            .workflow_id
            .as_ref()
            .map(|id| self.read()?.workflow(Reach::Everything, id))
            .transpose()?
            .flatten();
        match workflow {
            // An earlier daemon died between claiming it and noting its workflow.
            None => self.dispatch(entry),
            Some(workflow) if workflow.status.is_over() => self.change(|store| {
                store.drop_queue_entry(entry)?;
                log(store, LogLevel::Info, format!("{} is {}", entry.subject_id, workflow.status))
                    .map(|()| false)
            }),
            Some(workflow) if self.never_began(&workflow)? => {
                owner::resume(self.gate, &workflow).map(|()| true)
            }
            Some(workflow) => Ok(workflow.status.is_active()),
        }
    }

    /// Its runner never started, so resuming it repeats nothing. It is tried once.
    fn never_began(&self, workflow: &Workflow) -> Result<bool> {
        let untouched = workflow.pause == Some(Pause::RunnerDied)
            && workflow.phases.iter().all(|phase| phase.status == PhaseStatus::Pending);
        Ok(untouched && self.read()?.decisions(&workflow.id)?.is_empty())
    }

    /// Takes the next entry, if the pool, the budget and the operator allow it.
    fn claim(&self, store: &WriteTx, at_work: u32) -> Result<Option<QueueEntry>> {
        let daemon = store.daemon()?;
        if daemon.paused || at_work >= daemon.pool_size.get() || !store.holds(self.lease)? {
            return Ok(None);
        }
        let Some(next) = store.queue()?.into_iter().find(|entry| entry.status == EntryStatus::Pending) else {
            return Ok(None);
        };
        let (now, spent_usd) = (Time::now(), store.spent_since(Time::now().start_of_day())?);
        if let Some(max_daily_usd) = daemon.max_daily_usd.filter(|_| daemon.is_over_budget(spent_usd)) {
            let last = store.entries::<Breach>(Journal::Breaches)?.pop();
            if last.is_none_or(|last| last.time < now.start_of_day() || last.max_daily_usd != max_daily_usd) {
                store.append(Journal::Breaches, &Breach { time: now, spent_usd, max_daily_usd })?;
                log(
                    store,
                    LogLevel::Warn,
                    format!(
                        "dispatch is held: ${spent_usd:.2} spent today, and the cap is ${max_daily_usd:.2}"
                    ),
                )?;
            }
            return Ok(None);
        }
        let claimed = QueueEntry { status: EntryStatus::Assigned, ..next };
        store.save_queue_entry(&claimed).map(|()| Some(claimed))
    }

    /// Starts the entry's workflow, as the operator and through the gate. The entry's id is the
    /// idempotency key, so doing this again finds the same workflow.
    fn dispatch(&self, entry: &QueueEntry) -> Result<bool> {
        #[derive(Deserialize)]
        struct Started {
            id: WorkflowId,
        }
        let caller = IdentityFlags { grant_scope: Some(SCOPE.to_owned()), ..IdentityFlags::default() }
            .caller(Surface::Cli, None)?;
        let arguments = json!({"subject_id": entry.subject_id, "workflow_ref": entry.workflow_ref});
        let ids = RequestIds { idempotency_key: Some(entry.id.clone()), ..RequestIds::default() };
        let reply = self.gate.invoke(
            &caller,
            Call { ids, ..Call::new(AuditKind::Runner, "animus.workflow.run", Ok(arguments)) },
        );
        let started = match reply.and_then(|reply| reply.data.into_value()) {
            Err(error) if error.code() == ErrorCode::Unavailable => return Err(error),
            Err(error) => Err(error.to_string()),
            Ok(Value::Null) => Err("its workflow started, but a policy hides it from the daemon".to_owned()),
            Ok(workflow) => Ok(json::typed::<Started>(workflow)?.id),
        };
        self.change(|store| {
            let (entry, level, message) = match started {
                Ok(id) => (
                    QueueEntry { workflow_id: Some(id.clone()), ..entry.clone() },
                    LogLevel::Info,
                    format!("dispatched as {id}"),
                ),
                Err(why) => (
                    QueueEntry { status: EntryStatus::Held, error: Some(why.clone()), ..entry.clone() },
                    LogLevel::Warn,
                    format!("is held: {why}"),
                ),
            };
            store.save_queue_entry(&entry)?;
            log(store, level, format!("{} {message}", entry.subject_id)).map(|()| entry.workflow_id.is_some())
        })
    }

    fn read(&self) -> Result<ReadTx> {
        self.gate.store().read()
    }

    fn change<T>(&self, work: impl FnOnce(&WriteTx) -> Result<T>) -> Result<T> {
        self.gate.store().change(Lock::Project, work)
    }
}

fn log(store: &WriteTx, level: LogLevel, message: String) -> Result<()> {
    store.log(level, LogSource::Daemon, message)
}
