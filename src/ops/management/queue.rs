//! The queue of unowned work that the daemon dispatches.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Nothing, Operation, ReadOnlyCall, Registry, RunningCall, Whole, WritingCall};
use crate::model::catalog::further::{Further, On, SUBJECT_GET};
use crate::model::catalog::{Declaration, Gap};
use crate::model::identity::Caller;
use crate::model::records::dispatch::{EntryStatus, QueueEntry};
use crate::model::records::subject::SubjectId;
use crate::model::records::workflow::WorkflowRef;
use crate::ops::{roster, subject};

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<List>()?;
    registry.add::<Stats>()?;
    registry.add::<Enqueue>()?;
    registry.add::<Reorder>()?;
    registry.add::<SetHeld<true>>()?;
    registry.add::<SetHeld<false>>()?;
    registry.add::<Remove>()
}

const COLUMNS: &[&str] = &["subject_id", "workflow_ref", "status", "workflow_id", "error"];

#[derive(Serialize, JsonSchema)]
pub struct Entries {
    entries: Vec<QueueEntry>,
}

pub struct List;

impl Operation for List {
    const DECLARATION: Declaration =
        Declaration::new("animus.queue.list", "List the queue in dispatch order.")
            .gap(Gap::Queue)
            .columns(COLUMNS);
    type Context = RunningCall;
    type Input = Nothing;
    type Output = Entries;
    type Target = Whole;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<Entries> {
        Ok(Entries { entries: cx.visible_queue()? })
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Counts {
    total: usize,
    pending: usize,
    held: usize,
    assigned: usize,
}

impl Counts {
    pub fn of(queue: &[QueueEntry]) -> Self {
        let count = |status| queue.iter().filter(|entry| entry.status == status).count();
        Self {
            total: queue.len(),
            pending: count(EntryStatus::Pending),
            held: count(EntryStatus::Held),
            assigned: count(EntryStatus::Assigned),
        }
    }
}

pub struct Stats;

impl Operation for Stats {
    const DECLARATION: Declaration =
        Declaration::new("animus.queue.stats", "Count the queue's entries by status.").gap(Gap::Queue);
    type Context = RunningCall;
    type Input = Nothing;
    type Output = Counts;
    type Target = Whole;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<Counts> {
        Ok(Counts::of(&cx.visible_queue()?))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EnqueueInput {
    /// One of the operator's subjects.
    subject_id: SubjectId,
    /// Which workflow to run. Without it, the first that is configured.
    workflow_ref: Option<WorkflowRef>,
}

pub struct Enqueue;

impl Operation for Enqueue {
    const DECLARATION: Declaration =
        Declaration::new("animus.queue.enqueue", "Put a subject at the end of the queue, with a workflow.")
            .further(&[Further::visible(SUBJECT_GET, On::Named("subject_id"))])
            .gap(Gap::Queue)
            .aliases(&[("task_id", "subject_id")])
            .positional(&["subject_id"]);
    type Context = WritingCall;
    type Input = EnqueueInput;
    type Output = QueueEntry;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<QueueEntry> {
        let input = call.into_input();
        let subject = subject::fetch_visible(cx, &input.subject_id)?;
        let workflow_ref = roster::config(cx)?.merged.workflow(input.workflow_ref.as_ref())?.id.clone();
        cx.idempotent::<Self, _, _>(&input, |cx| {
            if let Some(queued) = cx.store()?.queue_entry(&subject.id)? {
                return Err(Error::conflict(format!(
                    "{} is already in the queue, {}",
                    subject.id, queued.status
                )));
            }
            let entry = QueueEntry::new(subject.id, workflow_ref, cx.now())?;
            cx.store()?.save_queue_entry(&entry).map(|()| entry)
        })
    }

    fn normalize(input: EnqueueInput, _: &Caller) -> Result<EnqueueInput> {
        Ok(EnqueueInput { subject_id: input.subject_id.full()?, ..input })
    }

    fn complete(cx: &ReadOnlyCall, input: EnqueueInput) -> Result<EnqueueInput> {
        Ok(EnqueueInput {
            workflow_ref: input.workflow_ref.or_else(|| roster::default_workflow(cx)),
            ..input
        })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EntriesInput {
    /// The subjects of the entries.
    subject_ids: Vec<SubjectId>,
}

const fn on_entries(name: &'static str, about: &'static str) -> Declaration {
    Declaration::new(name, about)
        .gap(Gap::Queue)
        .columns(COLUMNS)
        .idempotent()
        .positional(&["subject_ids"])
        .flags(&[("subject-id", "subject_ids")])
}

pub struct Reorder;

impl Operation for Reorder {
    const DECLARATION: Declaration =
        on_entries("animus.queue.reorder", "Move these entries to the front of the queue, in this order.");
    type Context = WritingCall;
    type Input = EntriesInput;
    type Output = Entries;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Entries> {
        let input = call.into_input();
        input.entries(cx)?.iter().rev().try_for_each(|entry| cx.store()?.move_to_front(entry))?;
        Ok(Entries { entries: cx.visible_queue()? })
    }

    fn normalize(input: EntriesInput, _: &Caller) -> Result<EntriesInput> {
        input.normalized()
    }
}

/// `hold`, or else `release`.
pub struct SetHeld<const HELD: bool>;

impl<const HELD: bool> Operation for SetHeld<HELD> {
    const DECLARATION: Declaration = match HELD {
        true => on_entries("animus.queue.hold", "Keep entries from being dispatched."),
        false => on_entries("animus.queue.release", "Let held entries be dispatched again."),
    };
    type Context = WritingCall;
    type Input = EntriesInput;
    type Output = Entries;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Entries> {
        call.into_input().set_status(cx, if HELD { EntryStatus::Held } else { EntryStatus::Pending })
    }

    fn normalize(input: EntriesInput, _: &Caller) -> Result<EntriesInput> {
        input.normalized()
    }
}

pub struct Remove;

impl Operation for Remove {
    const DECLARATION: Declaration = on_entries(
        "animus.queue.drop",
        "Remove entries from the queue. A workflow that has started goes on.",
    )
    .destructive();
    type Context = WritingCall;
    type Input = EntriesInput;
    type Output = Entries;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Entries> {
        let input = call.into_input();
        let entries = input.entries(cx)?;
        if let Some(entry) =
            entries.iter().find(|entry| entry.status == EntryStatus::Assigned && entry.workflow_id.is_none())
        {
            return Err(Error::conflict(format!("{} is being dispatched; try again", entry.subject_id)));
        }
        entries.iter().try_for_each(|entry| cx.store()?.drop_queue_entry(entry))?;
        Ok(Entries { entries })
    }

    fn normalize(input: EntriesInput, _: &Caller) -> Result<EntriesInput> {
        input.normalized()
    }
}

impl EntriesInput {
    fn normalized(self) -> Result<Self> {
        if self.subject_ids.is_empty() {
            return Err(Error::invalid("subject_ids: name at least one subject"));
        }
        Ok(Self { subject_ids: self.subject_ids.iter().map(SubjectId::full).collect::<Result<_>>()? })
    }

    fn entries(&self, cx: &ReadOnlyCall) -> Result<Vec<QueueEntry>> {
        let queue = cx.visible_queue()?;
        let entry = |id: &SubjectId| {
            let found = queue.iter().find(|entry| entry.subject_id == *id);
            found.cloned().ok_or_else(|| Error::not_found("queue entry", id))
        };
        self.subject_ids.iter().map(entry).collect()
    }

    fn set_status(&self, cx: &WritingCall, status: EntryStatus) -> Result<Entries> {
        let mut entries = self.entries(cx)?;
        for entry in &mut entries {
            if entry.status == EntryStatus::Assigned {
                return Err(Error::conflict(format!("{} has already been dispatched", entry.subject_id)));
            }
            (entry.status, entry.error) = (status, None);
            cx.store()?.save_queue_entry(entry)?;
        }
        Ok(Entries { entries })
    }
}
