//! Subjects. Every query is within one partition.

use rusqlite::types::ValueRef;
use serde::Deserialize;

use super::reach::partition;
use super::transaction::{ReadTx, WriteTx, decode};
use super::values::params;
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::base::newtypes::ClosedSet;
use crate::model::identity::Account;
use crate::model::records::subject::{Kind, Subject, SubjectFacts, SubjectId, SubjectStatus};

#[derive(Debug, Clone, Copy)]
pub struct SubjectFilter<'a> {
    pub kind: &'a Kind,
    pub status: Option<SubjectStatus>,
    /// Text in the id, title or description, in any letter case.
    pub query: Option<&'a str>,
}

/// Searched here, since each database folds letter case in a way of its own.
#[derive(Deserialize)]
struct Searched {
    id: String,
    title: String,
    description: Option<String>,
}

impl Searched {
    fn holds(&self, lower_case: &str) -> bool {
        [&self.id, &self.title]
            .into_iter()
            .chain(&self.description)
            .any(|text| text.to_lowercase().contains(lower_case))
    }
}

impl ReadTx {
    pub fn subject(&self, owner: Option<&Account>, kind: &Kind, id: &SubjectId) -> Result<Option<Subject>> {
        self.record(
            "SELECT record FROM subjects WHERE owner = ?1 AND kind = ?2 AND number = ?3",
            params![partition(owner), **kind, id.number(kind)],
        )
    }

    /// Visits the number and the facts of each matching subject, oldest first.
    pub fn scan_subjects(
        &self,
        owner: Option<&Account>,
        filter: SubjectFilter<'_>,
        mut visit: impl FnMut(i64, SubjectFacts) -> Result<()>,
    ) -> Result<()> {
        let query = filter.query.map(str::to_lowercase);
        let sql = format!(
            "SELECT number, status, priority, labels{} FROM subjects {}
             WHERE owner = ?1 AND kind = ?2 AND (?3 IS NULL OR status = ?3) ORDER BY number",
            if query.is_some() { ", record" } else { "" },
            self.dialect("INDEXED BY subject_facts", ""),
        );
        self.each_while(
            &sql,
            params![partition(owner), **filter.kind, filter.status.map(ClosedSet::as_str)],
            |row| {
                if let Some(query) = &query
                    && !decode::<Searched>(row.text(4)?)?.holds(query)
                {
                    return Ok(true);
                }
                let facts = SubjectFacts {
                    owner: owner.cloned(),
                    kind: filter.kind.clone(),
                    status: row.parse(1)?,
                    priority: (row.value(2)? != ValueRef::Null).then(|| row.parse(2)).transpose()?,
                    labels: decode(row.text(3)?)?,
                };
                visit(row.get(0)?, facts).map(|()| true)
            },
        )
    }

    /// What policies can read of a subject now, or could when it was last seen. Of one that was
    /// never seen, only its id is known.
    pub fn last_known_subject(&self, owner: Option<&Account>, id: &SubjectId) -> Result<SubjectFacts> {
        let kind = id.kind()?;
        if let Some(subject) = self.subject(owner, &kind, id)? {
            return Ok(subject.facts());
        }
        let last_seen = self.record(
            "SELECT facts FROM last_seen_subjects WHERE owner = ?1 AND id = ?2",
            params![partition(owner), **id],
        )?;
        Ok(last_seen.unwrap_or_else(|| SubjectFacts::plain(owner.cloned(), kind)))
    }

    /// The id that the next new subject will have. A deleted subject's is not given out again.
    pub fn next_subject_id(&self, owner: Option<&Account>, kind: &Kind) -> Result<SubjectId> {
        let last = self.scalar::<i64>(
            "SELECT last FROM subject_numbers WHERE owner = ?1 AND kind = ?2",
            params![partition(owner), **kind],
        )?;
        Ok(SubjectId::numbered(kind, last.unwrap_or(0) + 1))
    }
}

impl WriteTx {
    /// Takes the number that [`ReadTx::next_subject_id`] gave.
    pub fn add_subject(&self, subject: &Subject) -> Result<()> {
        let (owner, kind, number) = key(subject)?;
        self.execute_once(
            "taken this subject's number",
            "INSERT INTO subject_numbers (owner, kind, last) VALUES (?1, ?2, ?3)
             ON CONFLICT (owner, kind) DO UPDATE SET last = ?3 WHERE subject_numbers.last < ?3",
            params![owner, kind, number],
        )?;
        self.save_subject(subject)
    }

    pub fn save_subject(&self, subject: &Subject) -> Result<()> {
        let (owner, kind, number) = key(subject)?;
        let (status, priority) = (subject.status.as_str(), subject.priority.map(ClosedSet::as_str));
        self.execute(
            "INSERT INTO subjects (owner, kind, number, status, priority, labels, record) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
             ON CONFLICT (owner, kind, number) DO UPDATE SET status = ?4, priority = ?5, labels = ?6, record = ?7",
            params![owner, kind, number, status, priority, json::text(&subject.labels)?, json::text(subject)?],
        )
    }

    /// For a subject that this store does not keep, or is about not to.
    pub fn note_last_seen(&self, id: &SubjectId, facts: &SubjectFacts) -> Result<()> {
        self.execute(
            "INSERT INTO last_seen_subjects (owner, id, facts) VALUES (?1, ?2, ?3)
             ON CONFLICT (owner, id) DO UPDATE SET facts = ?3",
            params![partition(facts.owner.as_ref()), **id, json::text(facts)?],
        )
    }

    pub fn delete_subject(&self, subject: &Subject) -> Result<()> {
        self.note_last_seen(&subject.id, &subject.facts())?;
        let (owner, kind, number) = key(subject)?;
        self.execute(
            "DELETE FROM subjects WHERE owner = ?1 AND kind = ?2 AND number = ?3",
            params![owner, kind, number],
        )
    }
}

fn key(subject: &Subject) -> Result<(String, &str, i64)> {
    let number = subject
        .id
        .number(&subject.kind)
        .ok_or_else(|| Error::internal(format!("`{}` is not a stored subject's id", subject.id)))?;
    Ok((partition(subject.owner.as_ref()), &subject.kind, number))
}
