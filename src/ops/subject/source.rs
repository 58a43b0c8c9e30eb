//! Where a caller's subjects are kept: the embedded store, or the backend named for their kind.

use schemars::JsonSchema;
use serde::Serialize;

use super::external::External;
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::gate::{ReadOnlyCall, RunningCall, WritingCall};
use crate::model::identity::Caller;
use crate::model::records::subject::{Kind, Priority, Subject, SubjectId, SubjectStatus};
use crate::ops::page::Room;
use crate::store::SubjectFilter;

#[derive(Serialize, JsonSchema)]
pub struct Page {
    subjects: Vec<Subject>,
    next_cursor: Option<String>,
    /// How many subjects match, on all pages.
    total: usize,
}

pub fn method(caller: &Caller, kind: &Kind, verb: &str) -> String {
    match caller.account() {
        Some(_) => format!("{kind}/v2/{verb}"),
        None => format!("{kind}/{verb}"),
    }
}

/// Asks the backend that keeps subjects of this kind, if there is one.
pub fn fetch(cx: &mut RunningCall, kind: &Kind, id: &SubjectId) -> Result<Option<Subject>> {
    External::of(cx, kind).map_or(Ok(None), |external| external.find(cx, id))
}

/// For a `locate`: a backend's subject has been fetched already.
pub fn find(cx: &ReadOnlyCall, kind: &Kind, id: &SubjectId) -> Result<Option<Subject>> {
    match External::of(cx, kind) {
        Some(_) => Ok(cx.fetched_subject().filter(|subject| subject.id == *id).cloned()),
        None => cx.store()?.subject(cx.caller().account(), kind, id),
    }
}

/// For a handler: from wherever it is kept.
pub fn load(cx: &mut RunningCall, kind: &Kind, id: &SubjectId) -> Result<Option<Subject>> {
    match External::of(cx, kind) {
        Some(external) => external.find(cx, id),
        None => find(cx, kind, id),
    }
}

/// A cursor is the position of the last subject shown, so it tells nothing of hidden ones.
pub fn page(cx: &mut RunningCall, filter: SubjectFilter<'_>, after: i64, limit: usize) -> Result<Page> {
    let (mut total, mut shown, mut more) = (0, Vec::new(), false);
    let listed = scan(cx, filter, |position, _| {
        total += 1;
        if position > after && shown.len() < limit {
            shown.push(position);
        } else {
            more |= position > after;
        }
    })?;
    let mut room = Room::new(cx);
    let mut subjects = Vec::new();
    for position in &shown {
        let subject = listed.load(cx, *position)?;
        if !room.takes(&subject)? {
            more = true;
            break;
        }
        subjects.push(subject);
    }
    let next_cursor = shown[..subjects.len()].last().filter(|_| more).map(ToString::to_string);
    Ok(Page { subjects, next_cursor, total })
}

/// The ready subject of highest priority, oldest first. One without a priority comes last.
pub fn next(cx: &mut RunningCall, kind: &Kind) -> Result<Option<Subject>> {
    let mut best = None;
    let listed = scan(
        cx,
        SubjectFilter { kind, status: Some(SubjectStatus::Ready), query: None },
        |position, priority| {
            let rank = (priority.is_none(), priority, position);
            best = Some(best.map_or(rank, |best| rank.min(best)));
        },
    )?;
    best.map(|(.., position)| listed.load(cx, position)).transpose()
}

/// The id of a subject as it would be. A backend chooses its own only when it creates one.
pub fn new_id(cx: &ReadOnlyCall, kind: &Kind) -> Result<SubjectId> {
    match External::of(cx, kind) {
        Some(_) => format!("{kind}:new").parse(),
        None => cx.store()?.next_subject_id(cx.caller().account(), kind),
    }
}

pub fn create(cx: &mut WritingCall, subject: Subject) -> Result<Subject> {
    match External::of(cx, &subject.kind) {
        Some(external) => external.write(cx, "create", None, Some(&subject)),
        None => {
            cx.require_room_for(&subject).and_then(|()| cx.store()?.add_subject(&subject)).map(|()| subject)
        }
    }
}

pub fn update(cx: &mut WritingCall, verb: &str, before: &Subject, after: Subject) -> Result<Subject> {
    match External::of(cx, &before.kind) {
        Some(external) => external.write(cx, verb, Some(before), Some(&after)),
        None => {
            // A full tenant can still close its subjects, and shorten them.
            if json::text(&after)?.len() > json::text(before)?.len() + 64 {
                cx.require_room_for(&after)?;
            }
            cx.store()?.save_subject(&after).map(|()| after)
        }
    }
}

pub fn delete(cx: &mut WritingCall, subject: &Subject) -> Result<()> {
    match External::of(cx, &subject.kind) {
        Some(external) => external.write(cx, "delete", Some(subject), None).map(drop),
        None => cx.store()?.delete_subject(subject),
    }
}

/// Where to find the subjects that a scan visited, by their positions.
enum Listed<'a> {
    /// A position is the subject's number.
    Stored(&'a Kind),
    /// A position counts the visible subjects, from 1.
    Fetched(Vec<Subject>),
}

/// Visits the position and priority of each visible subject that matches, oldest first.
fn scan<'a>(
    cx: &mut RunningCall,
    filter: SubjectFilter<'a>,
    mut visit: impl FnMut(i64, Option<Priority>),
) -> Result<Listed<'a>> {
    if let Some(external) = External::of(cx, filter.kind) {
        let subjects = external.list(cx, filter)?;
        (1..).zip(&subjects).for_each(|(position, subject)| visit(position, subject.priority));
        return Ok(Listed::Fetched(subjects));
    }
    let mut sees = cx.visibility_filter()?;
    cx.store()?.scan_subjects(cx.caller().account(), filter, |number, facts| {
        let row = (number, facts);
        if sees(&row)? {
            visit(number, row.1.priority);
        }
        Ok(())
    })?;
    Ok(Listed::Stored(filter.kind))
}

impl Listed<'_> {
    fn load(&self, cx: &ReadOnlyCall, position: i64) -> Result<Subject> {
        let subject = match self {
            Self::Stored(kind) => {
                cx.store()?.subject(cx.caller().account(), kind, &SubjectId::numbered(kind, position))?
            }
            Self::Fetched(subjects) => {
                usize::try_from(position - 1).ok().and_then(|index| subjects.get(index)).cloned()
            }
        };
        subject.ok_or_else(|| Error::internal("a listed subject is gone within its transaction"))
    }
}
