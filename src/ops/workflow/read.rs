//! Reading workflows and their histories.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::view::{COLUMNS, View};
use crate::base::error::Result;
use crate::base::newtypes::closed_set;
use crate::gate::{Authorized, Lookup, Operation, ReadOnlyCall, RunningCall, Scope};
use crate::model::catalog::Declaration;
use crate::model::identity::WorkflowId;
use crate::model::records::PhaseId;
use crate::model::records::run::{Checkpoint, WorkflowDecision};
use crate::model::records::subject::SubjectId;
use crate::model::records::workflow::{Workflow, WorkflowRef, WorkflowStatus};
use crate::ops::page::{self, Listing};

closed_set! {
    #[derive(Default)]
    pub WorkflowSort {
        #[default]
        StartedAt = "started-at",
        Status = "status",
        WorkflowRef = "workflow-ref",
        Id = "id",
    }
}

/// An input with the three paging arguments after its own.
macro_rules! paged_input {
    ($name:ident { $($own:tt)* }) => {
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($own)*
            /// The most items to return. Over MCP it is 25 unless given, and at most 200.
            limit: Option<u32>,
            /// How many items to pass over.
            #[serde(default)]
            offset: u32,
            /// Over MCP, about how large a page may be: from 256 to 12000.
            #[serde(default = "page::default_max_tokens")]
            max_tokens: u32,
        }

        impl $name {
            fn bounded(self, cx: &ReadOnlyCall) -> Result<Self> {
                page::bounded(cx, self.limit, self.max_tokens).map(|(limit, max_tokens)| Self { limit, max_tokens, ..self })
            }

            fn page<T: Serialize>(&self, cx: &ReadOnlyCall, all: Vec<T>) -> Result<Listing<T>> {
                page::of(cx, all, self.limit, self.offset, self.max_tokens)
            }
        }
    };
}

paged_input!(ListInput {
    /// Only workflows with this status.
    status: Option<WorkflowStatus>,
    /// Only runs of this workflow definition.
    workflow_ref: Option<WorkflowRef>,
    /// Only workflows for this subject.
    subject_id: Option<SubjectId>,
    /// Only workflows that have this phase.
    phase_id: Option<PhaseId>,
    /// Only workflows with this text in their id, name, subject or title, in any letter case.
    search: Option<String>,
    /// The order. `started-at` puts the newest first.
    #[serde(default)]
    sort: WorkflowSort,
});

paged_input!(HistoryInput {
    /// The workflow's id.
    id: WorkflowId,
});

pub struct List;

impl Operation for List {
    const DECLARATION: Declaration =
        Declaration::new("animus.workflow.list", "List your workflows.").columns(COLUMNS);
    type Context = RunningCall;
    type Input = ListInput;
    type Output = Listing<View>;
    type Target = Scope;

    fn complete(cx: &ReadOnlyCall, input: ListInput) -> Result<ListInput> {
        ListInput { subject_id: input.subject_id.map(|id| id.full()).transpose()?, ..input }.bounded(cx)
    }

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Self::Output> {
        let input = call.into_input();
        let newest_first = cx.store()?.workflows(cx.reach())?.into_iter().rev();
        let mut workflows = cx.visible(newest_first.filter(|workflow| input.matches(workflow)))?;
        match input.sort {
            WorkflowSort::StartedAt => {}
            WorkflowSort::Status => workflows.sort_by_key(|workflow| workflow.status),
            WorkflowSort::WorkflowRef => {
                workflows.sort_by(|one, other| one.workflow_ref.cmp(&other.workflow_ref))
            }
            WorkflowSort::Id => workflows.sort_by(|one, other| one.id.cmp(&other.id)),
        }
        input.page(cx, workflows.into_iter().map(View::from).collect())
    }
}

impl ListInput {
    fn matches(&self, workflow: &Workflow) -> bool {
        let texts = [
            &*workflow.id,
            &workflow.workflow_ref,
            workflow.subject_id.as_deref().unwrap_or_default(),
            &workflow.title,
        ];
        self.status.is_none_or(|status| workflow.status == status)
            && self.workflow_ref.as_ref().is_none_or(|name| workflow.workflow_ref == *name)
            && (self.subject_id.is_none() || workflow.subject_id == self.subject_id)
            && self
                .phase_id
                .as_ref()
                .is_none_or(|id| workflow.phases.iter().any(|phase| phase.phase_id == *id))
            && self.search.as_ref().is_none_or(|search| {
                texts.iter().any(|text| text.to_lowercase().contains(&search.to_lowercase()))
            })
    }
}

pub struct Get;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IdInput {
    /// The workflow's id.
    pub id: WorkflowId,
}

impl Operation for Get {
    const DECLARATION: Declaration =
        Declaration::new("animus.workflow.get", "Get one of your workflows, with its phases.")
            .reads_one_record()
            .positional(&["id"])
            .columns(COLUMNS);
    type Context = RunningCall;
    type Input = IdInput;
    type Output = View;
    type Target = Workflow;

    fn locate(cx: &mut ReadOnlyCall, input: &IdInput) -> Result<Lookup<Workflow>> {
        super::lookup(cx, &input.id)
    }

    fn run(_: &mut RunningCall, call: Authorized<Self>) -> Result<View> {
        Ok(call.into_target().into())
    }
}

pub struct Decisions;

impl Operation for Decisions {
    const DECLARATION: Declaration = Declaration::new(
        "animus.workflow.decisions",
        "List what was decided in one of your workflows, oldest first.",
    )
    .positional(&["id"])
    .columns(&["time", "phase_id", "decision", "by", "reason"]);
    type Context = RunningCall;
    type Input = HistoryInput;
    type Output = Listing<WorkflowDecision>;
    type Target = Workflow;

    fn complete(cx: &ReadOnlyCall, input: HistoryInput) -> Result<HistoryInput> {
        input.bounded(cx)
    }

    fn locate(cx: &mut ReadOnlyCall, input: &HistoryInput) -> Result<Lookup<Workflow>> {
        super::lookup(cx, &input.id)
    }

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Self::Output> {
        let (input, target) = call.into_parts();
        input.page(cx, cx.store()?.decisions(&target.id)?)
    }
}

pub struct Checkpoints;

impl Operation for Checkpoints {
    const DECLARATION: Declaration = Declaration::new(
        "animus.workflow.checkpoints.list",
        "List the runs of the phases of one of your workflows, oldest first.",
    )
    .positional(&["id"])
    .columns(&["phase_id", "run_id", "status", "started_at", "completed_at"]);
    type Context = RunningCall;
    type Input = HistoryInput;
    type Output = Listing<Checkpoint>;
    type Target = Workflow;

    fn complete(cx: &ReadOnlyCall, input: HistoryInput) -> Result<HistoryInput> {
        input.bounded(cx)
    }

    fn locate(cx: &mut ReadOnlyCall, input: &HistoryInput) -> Result<Lookup<Workflow>> {
        super::lookup(cx, &input.id)
    }

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Self::Output> {
        let (input, target) = call.into_parts();
        input.page(cx, cx.store()?.checkpoints(&target.id)?)
    }
}
