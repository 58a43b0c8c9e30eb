//! Where a caller's subjects are kept.

use schemars::JsonSchema;
use serde::Serialize;

use crate::error::{Error, Result};
use crate::gate::Cx;
use crate::identity::Caller;
use crate::records::subject::{Kind, Priority, Subject, SubjectFacts, SubjectId, SubjectStatus};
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

pub fn find(cx: &mut Cx<'_>, kind: &Kind, id: &SubjectId) -> Result<Option<Subject>> {
    cx.store.subject(cx.caller.account(), kind, id)
}

/// A cursor is the position of the last subject shown, so it tells nothing of hidden ones.
pub fn page(cx: &mut Cx<'_>, filter: SubjectFilter<'_>, after: i64, limit: usize) -> Result<Page> {
    let (mut total, mut shown, mut more) = (0, Vec::new(), false);
    scan(cx, filter, |number, _| {
        total += 1;
        if number > after && shown.len() < limit {
            shown.push(number);
        } else {
            more |= number > after;
        }
    })?;
    let subjects = shown.iter().map(|number| load(cx, filter.kind, *number)).collect::<Result<_>>()?;
    Ok(Page { subjects, next_cursor: shown.last().filter(|_| more).map(ToString::to_string), total })
}

/// The ready subject of highest priority, oldest first. One without a priority comes last.
pub fn next(cx: &mut Cx<'_>, kind: &Kind) -> Result<Option<Subject>> {
    let mut best: Option<((bool, Option<Priority>), i64)> = None;
    scan(cx, SubjectFilter { kind, status: Some(SubjectStatus::Ready), query: None }, |number, facts| {
        let rank = ((facts.priority.is_none(), facts.priority), number);
        best = Some(best.map_or(rank, |best| best.min(rank)));
    })?;
    best.map(|(_, number)| load(cx, kind, number)).transpose()
}

pub fn new_id(cx: &Cx<'_>, kind: &Kind) -> Result<SubjectId> {
    cx.store.next_subject_id(cx.caller.account(), kind)
}

pub fn create(cx: &mut Cx<'_>, subject: Subject) -> Result<Subject> {
    cx.store.save_subject(&subject)?;
    Ok(subject)
}

pub fn update(cx: &mut Cx<'_>, _before: &Subject, after: Subject) -> Result<Subject> {
    create(cx, after)
}

pub fn delete(cx: &mut Cx<'_>, subject: &Subject) -> Result<()> {
    cx.store.delete_subject(subject)
}

/// Visits the visible subjects that match, oldest first.
fn scan(cx: &Cx<'_>, filter: SubjectFilter<'_>, mut visit: impl FnMut(i64, &SubjectFacts)) -> Result<()> {
    let mut sees = cx.sight()?;
    cx.store.scan_subjects(cx.caller.account(), filter, |number, facts| {
        let row = (number, facts);
        if sees(&row)? {
            visit(number, &row.1);
        }
        Ok(())
    })
}

fn load(cx: &Cx<'_>, kind: &Kind, number: i64) -> Result<Subject> {
    let subject = cx.store.subject(cx.caller.account(), kind, &SubjectId::numbered(kind, number))?;
    subject.ok_or_else(|| Error::internal("a listed subject is gone within its transaction"))
}
