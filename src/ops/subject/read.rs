//! Reading subjects.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SubjectResult, source};
use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::gate::{Authorized, Lookup, Operation, ReadOnlyCall, RunningCall, Scope};
use crate::model::catalog::Declaration;
use crate::model::identity::Caller;
use crate::model::records::Title;
use crate::model::records::subject::{Kind, Subject, SubjectId, SubjectStatus};
use crate::store::SubjectFilter;

pub struct List;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListInput {
    /// The kind of subject, such as `task` or `requirement`.
    #[serde(default)]
    kind: Kind,
    /// Only subjects with this status.
    status: Option<SubjectStatus>,
    /// Only subjects with this text in their id, title or description, in any letter case.
    query: Option<Title>,
    /// The most subjects to return; 0 is as many as fit in one answer.
    #[serde(default = "default_limit")]
    limit: u32,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

fn default_limit() -> u32 {
    50
}

impl Operation for List {
    const DECLARATION: Declaration =
        Declaration::new("animus.subject.list", "List your subjects (work items) of one kind, oldest first.")
            .columns(&["id", "status", "priority", "labels", "title"]);
    type Context = RunningCall;
    type Input = ListInput;
    type Output = SubjectResult<source::Page>;
    type Target = Scope;

    /// An empty search box, or a first page's empty cursor, is no filter.
    fn prepare(arguments: &mut Object) -> Result<()> {
        arguments.retain(|name, value| {
            !(matches!(name.as_str(), "query" | "cursor")
                && value.as_str().is_some_and(|text| text.trim().is_empty()))
        });
        Ok(())
    }

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Self::Output> {
        let input = call.into_input();
        let after = input.cursor.as_deref().map_or(Ok(0), str::parse::<u32>);
        let after = after.map_err(|_| Error::invalid("cursor: it is not the `next_cursor` of a page"))?;
        let filter = SubjectFilter { kind: &input.kind, status: input.status, query: input.query.as_deref() };
        let page = source::page(
            cx,
            filter,
            after.into(),
            if input.limit == 0 { usize::MAX } else { input.limit as usize },
        )?;
        Ok(SubjectResult::new(cx, input.kind, "list", page))
    }
}

pub struct Get;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetInput {
    /// The kind of subject.
    #[serde(default)]
    kind: Kind,
    /// The subject's id: `task:TASK-001`, or `TASK-001`.
    id: SubjectId,
}

impl Operation for Get {
    const DECLARATION: Declaration =
        Declaration::new("animus.subject.get", "Get one of your subjects by its id.")
            .reads_one_record()
            .positional(&["id"]);
    type Context = RunningCall;
    type Input = GetInput;
    type Output = SubjectResult<Subject>;
    type Target = Subject;

    fn prepare(arguments: &mut Object) -> Result<()> {
        super::infer_kind(arguments)
    }

    fn normalize(input: GetInput, _: &Caller) -> Result<GetInput> {
        Ok(GetInput { id: input.id.qualified(&input.kind)?, ..input })
    }

    fn fetch(cx: &mut RunningCall, input: &GetInput) -> Result<Option<Subject>> {
        source::fetch(cx, &input.kind, &input.id)
    }

    fn locate(cx: &mut ReadOnlyCall, input: &GetInput) -> Result<Lookup<Subject>> {
        super::lookup(cx, &input.kind, &input.id)
    }

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Self::Output> {
        let (input, target) = call.into_parts();
        Ok(SubjectResult::new(cx, input.kind, "get", target))
    }
}

pub struct Next;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NextInput {
    /// The kind of subject.
    #[serde(default)]
    kind: Kind,
}

impl Operation for Next {
    const DECLARATION: Declaration = Declaration::new(
        "animus.subject.next",
        "Get your ready subject of highest priority, oldest first, or null.",
    );
    type Context = RunningCall;
    type Input = NextInput;
    type Output = SubjectResult<Option<Subject>>;
    type Target = Scope;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Self::Output> {
        let input = call.into_input();
        let next = source::next(cx, &input.kind)?;
        Ok(SubjectResult::new(cx, input.kind, "next", next))
    }
}
