//! Creating, changing and deleting subjects.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SubjectResult, source};
use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::gate::{Authorized, Lookup, Operation, ReadOnlyCall, RunningCall, Stop, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::catalog::further::{Further, On, When};
use crate::model::identity::Caller;
use crate::model::records::subject::{Kind, Labels, Priority, Subject, SubjectId, SubjectStatus};
use crate::model::records::{Body, Data, Time, Title};

/// The subject as written, or null if the write has put it out of the caller's sight.
pub type Written = SubjectResult<Option<Subject>>;

pub struct Create;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateInput {
    /// The kind of subject, such as `task` or `requirement`.
    #[serde(default)]
    kind: Kind,
    /// A short title.
    title: Title,
    /// The status that it starts with.
    #[serde(default)]
    status: SubjectStatus,
    /// From `p0`, the highest, to `p3`.
    priority: Option<Priority>,
    /// Its labels.
    #[serde(default)]
    labels: Labels,
    /// Its description.
    body: Option<Body>,
    /// Your own fields, kept under `custom`.
    data: Option<Data>,
}

impl Operation for Create {
    const DECLARATION: Declaration =
        Declaration::new("animus.subject.create", "Create a subject (a work item such as a task).")
            .further(&[Further::new(SetStatus::DECLARATION.name, On::NewSubject)
                .when(When::IsNot("status", "ready"))]);
    type Context = WritingCall;
    type Input = CreateInput;
    type Output = Written;
    type Target = Subject;

    fn locate(cx: &mut ReadOnlyCall, input: &CreateInput) -> Result<Lookup<Subject>> {
        let CreateInput { kind, title, status, priority, labels, body, data } = input.clone();
        Ok(Lookup::Given(Subject {
            id: source::new_id(cx, &kind)?,
            kind,
            title,
            description: body,
            status,
            priority,
            labels,
            custom: data.unwrap_or_default(),
            owner: cx.caller().account().cloned(),
            created_at: cx.now(),
            updated_at: cx.now(),
        }))
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Written, Stop> {
        let (input, target) = call.into_parts();
        // Starting at another status is the same as starting ready and moving there.
        if target.status != SubjectStatus::default() {
            decide_status(
                cx,
                &Subject { status: SubjectStatus::default(), ..target.clone() },
                target.status,
            )?;
        }
        Ok(write::<Self>(cx, &input, "create", |cx| source::create(cx, target))?)
    }
}

pub struct Update;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpdateInput {
    /// The kind of subject.
    #[serde(default)]
    kind: Kind,
    /// The subject's id.
    pub id: SubjectId,
    /// A new title.
    title: Option<Title>,
    /// A new status.
    status: Option<SubjectStatus>,
    /// A new priority.
    priority: Option<Priority>,
    /// Labels to replace the present ones.
    labels: Option<Labels>,
    /// A new description.
    body: Option<Body>,
    /// Fields to merge into `custom`.
    data: Option<Data>,
}

impl Operation for Update {
    const DECLARATION: Declaration =
        Declaration::new("animus.subject.update", "Change the given fields of one of your subjects.")
            .further(&[Further::new(SetStatus::DECLARATION.name, On::Same).when(When::Given("status"))])
            .destructive()
            .idempotent()
            .positional(&["id"]);
    type Context = WritingCall;
    type Input = UpdateInput;
    type Output = Written;
    type Target = Subject;

    fn prepare(arguments: &mut Object) -> Result<()> {
        super::infer_kind(arguments)
    }

    fn normalize(input: UpdateInput, _: &Caller) -> Result<UpdateInput> {
        if let UpdateInput {
            title: None,
            status: None,
            priority: None,
            labels: None,
            body: None,
            data: None,
            ..
        } = input
        {
            return Err(Error::invalid(
                "an update needs at least one of: title, status, priority, labels, body, data",
            ));
        }
        Ok(UpdateInput { id: input.id.qualified(&input.kind)?, ..input })
    }

    fn fetch(cx: &mut RunningCall, input: &UpdateInput) -> Result<Option<Subject>> {
        source::fetch(cx, &input.kind, &input.id)
    }

    fn locate(cx: &mut ReadOnlyCall, input: &UpdateInput) -> Result<Lookup<Subject>> {
        super::lookup(cx, &input.kind, &input.id)
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Written, Stop> {
        let (input, target) = call.into_parts();
        if let Some(status) = input.status {
            decide_status(cx, &target, status)?;
        }
        let (change, old) = (input.clone(), touched(&target, cx.now()));
        let changed = Subject {
            title: change.title.unwrap_or(old.title),
            status: change.status.unwrap_or(old.status),
            priority: change.priority.or(old.priority),
            labels: change.labels.unwrap_or(old.labels),
            description: change.body.or(old.description),
            custom: old.custom.merged(change.data.unwrap_or_default())?,
            ..old
        };
        Ok(write::<Self>(cx, &input, "update", |cx| source::update(cx, "update", &target, changed))?)
    }
}

pub struct SetStatus;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StatusInput {
    /// The kind of subject.
    #[serde(default)]
    kind: Kind,
    /// The subject's id.
    id: SubjectId,
    /// The new status.
    status: SubjectStatus,
}

impl Operation for SetStatus {
    const DECLARATION: Declaration =
        Declaration::new("animus.subject.status", "Set the status of one of your subjects.")
            .destructive()
            .idempotent()
            .positional(&["id"]);
    type Context = WritingCall;
    type Input = StatusInput;
    type Output = Written;
    type Target = Subject;

    fn prepare(arguments: &mut Object) -> Result<()> {
        super::infer_kind(arguments)
    }

    fn normalize(input: StatusInput, _: &Caller) -> Result<StatusInput> {
        Ok(StatusInput { id: input.id.qualified(&input.kind)?, ..input })
    }

    fn fetch(cx: &mut RunningCall, input: &StatusInput) -> Result<Option<Subject>> {
        source::fetch(cx, &input.kind, &input.id)
    }

    fn locate(cx: &mut ReadOnlyCall, input: &StatusInput) -> Result<Lookup<Subject>> {
        super::lookup(cx, &input.kind, &input.id)
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Written> {
        let (input, target) = call.into_parts();
        let changed = Subject { status: input.status, ..touched(&target, cx.now()) };
        write::<Self>(cx, &input, "status", |cx| source::update(cx, "status", &target, changed))
    }
}

pub struct Delete;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteInput {
    /// The kind of subject.
    #[serde(default)]
    kind: Kind,
    /// The subject's id.
    id: SubjectId,
    /// Really delete it. Without this, only show what would be deleted.
    #[serde(default)]
    yes: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Deletion {
    #[serde(flatten)]
    answer: SubjectResult<Subject>,
    deleted: bool,
}

impl Operation for Delete {
    const DECLARATION: Declaration =
        Declaration::new("animus.subject.delete", "Delete one of your subjects.")
            .destructive()
            .idempotent()
            .positional(&["id"]);
    type Context = WritingCall;
    type Input = DeleteInput;
    type Output = Deletion;
    type Target = Subject;

    fn prepare(arguments: &mut Object) -> Result<()> {
        super::infer_kind(arguments)
    }

    fn normalize(input: DeleteInput, _: &Caller) -> Result<DeleteInput> {
        Ok(DeleteInput { id: input.id.qualified(&input.kind)?, ..input })
    }

    fn fetch(cx: &mut RunningCall, input: &DeleteInput) -> Result<Option<Subject>> {
        source::fetch(cx, &input.kind, &input.id)
    }

    /// A repeated delete is decided on the subject as it was.
    fn locate(cx: &mut ReadOnlyCall, input: &DeleteInput) -> Result<Lookup<Subject>> {
        let present = source::find(cx, &input.kind, &input.id)?;
        let repeated = || cx.first_result::<Self, Subject>(input).ok().flatten();
        Ok(Lookup::named("subject", &input.id, present.or_else(repeated)))
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Deletion> {
        let (input, mut target) = call.into_parts();
        if input.yes {
            target = cx.idempotent::<Self, _, Error>(&input, |cx| {
                source::delete(cx, &target).map(|()| target.clone())
            })?;
        }
        Ok(Deletion { answer: SubjectResult::new(cx, input.kind, "delete", target), deleted: input.yes })
    }

    fn text(Deletion { answer, deleted }: &Deletion) -> Option<String> {
        let Subject { id, title, .. } = &answer.result;
        Some(if *deleted {
            format!("Deleted {id}: {title}")
        } else {
            format!("Would delete {id}: {title}\nAdd --yes to delete it.")
        })
    }
}

fn decide_status(cx: &mut RunningCall, subject: &Subject, status: SubjectStatus) -> Result<(), Stop> {
    cx.authorize_also::<SetStatus>(
        &StatusInput { kind: subject.kind.clone(), id: subject.id.clone(), status },
        subject,
    )
}

/// `updated_at` always moves forward, so that it tells any two states of a subject apart.
fn touched(subject: &Subject, now: Time) -> Subject {
    Subject { updated_at: now.max(Time::from_millis(subject.updated_at.millis() + 1)), ..subject.clone() }
}

/// Writes once for each idempotency key. A repeat shows the first result only if the subject, as
/// it is now, is visible too.
fn write<O: Operation>(
    cx: &mut WritingCall,
    input: &O::Input,
    verb: &'static str,
    work: impl FnOnce(&mut WritingCall) -> Result<Subject>,
) -> Result<Written> {
    let (subject, present) = match cx.first_result::<O, Subject>(input)? {
        Some(first) => {
            let present = source::load(cx, &first.kind, &first.id)?;
            (first, present)
        }
        None => (cx.idempotent::<O, _, Error>(input, work)?, None),
    };
    let visible = {
        let mut sees = cx.visibility_filter::<Subject>()?;
        sees(&subject)? && present.as_ref().map_or(Ok(true), sees)?
    };
    Ok(SubjectResult::new(cx, subject.kind.clone(), verb, visible.then_some(subject)))
}
