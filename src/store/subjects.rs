//! Subjects. Every query is within one partition.

use rusqlite::params;

use super::reach::partition;
use super::transaction::{ReadTx, WriteTx, damaged, decode, text};
use crate::error::{Error, Result};
use crate::identity::Account;
use crate::json;
use crate::newtypes::ClosedSet;
use crate::records::subject::{Kind, Labels, Subject, SubjectFacts, SubjectId, SubjectStatus};

#[derive(Debug, Clone, Copy)]
pub struct SubjectFilter<'a> {
    pub kind: &'a Kind,
    pub status: Option<SubjectStatus>,
    /// Text in the id, title or description, in any letter case.
    pub query: Option<&'a str>,
}

impl ReadTx {
    pub fn subject(&self, owner: Option<&Account>, kind: &Kind, id: &SubjectId) -> Result<Option<Subject>> {
        self.record(
            "SELECT record FROM subjects WHERE owner = ?1 AND kind = ?2 AND number = ?3",
            params![partition(owner), &**kind, id.number(kind)],
        )
    }

    /// Visits the number and the facts of each matching subject, oldest first.
    pub fn scan_subjects(
        &self,
        owner: Option<&Account>,
        filter: SubjectFilter<'_>,
        mut visit: impl FnMut(i64, SubjectFacts) -> Result<()>,
    ) -> Result<()> {
        let text_matches = match filter.query {
            None => "?4 IS NULL",
            Some(_) => {
                "(instr(fold(record ->> 'title'), ?4) OR instr(fold(record ->> 'id'), ?4) OR instr(fold(record ->> 'description'), ?4))"
            }
        };
        let sql = format!(
            "SELECT number, status, priority, labels FROM subjects INDEXED BY subject_facts
             WHERE owner = ?1 AND kind = ?2 AND (?3 IS NULL OR status = ?3) AND {text_matches} ORDER BY number"
        );
        let params = params![
            partition(owner),
            &**filter.kind,
            filter.status.map(ClosedSet::as_str),
            filter.query.map(str::to_lowercase)
        ];
        self.each(&sql, params, |row| {
            let facts = SubjectFacts {
                owner: owner.cloned(),
                kind: filter.kind.clone(),
                status: text(row, 1)?.parse().map_err(damaged)?,
                priority: row
                    .get_ref(2)?
                    .as_str_or_null()
                    .map_err(damaged)?
                    .map(str::parse)
                    .transpose()
                    .map_err(damaged)?,
                labels: decode(text(row, 3)?)?,
            };
            visit(row.get(0)?, facts)
        })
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
            params![partition(owner), &**id],
        )?;
        Ok(last_seen.unwrap_or_else(|| SubjectFacts {
            owner: owner.cloned(),
            kind,
            status: SubjectStatus::default(),
            priority: None,
            labels: Labels::default(),
        }))
    }

    /// The id that the next new subject will have. A deleted subject's is not given out again.
    pub fn next_subject_id(&self, owner: Option<&Account>, kind: &Kind) -> Result<SubjectId> {
        let last = self.scalar::<i64>(
            "SELECT last FROM subject_numbers WHERE owner = ?1 AND kind = ?2",
            params![partition(owner), &**kind],
        )?;
        Ok(SubjectId::numbered(kind, last.unwrap_or(0) + 1))
    }
}

impl WriteTx {
    pub fn save_subject(&self, subject: &Subject) -> Result<()> {
        let (owner, kind, number) = key(subject)?;
        self.execute(
            "INSERT INTO subject_numbers (owner, kind, last) VALUES (?1, ?2, ?3)
             ON CONFLICT DO UPDATE SET last = ?3 WHERE last < ?3",
            params![owner, kind, number],
        )?;
        let (status, priority) = (subject.status.as_str(), subject.priority.map(ClosedSet::as_str));
        self.execute(
            "REPLACE INTO subjects (owner, kind, number, status, priority, labels, record) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
            params![owner, kind, number, status, priority, json::text(&subject.labels)?, json::text(subject)?],
        )
        .map(drop)
    }

    /// For a subject that this store does not keep, or is about not to.
    pub fn note_last_seen(&self, id: &SubjectId, facts: &SubjectFacts) -> Result<()> {
        self.execute(
            "REPLACE INTO last_seen_subjects (owner, id, facts) VALUES (?1, ?2, ?3)",
            params![partition(facts.owner.as_ref()), &**id, json::text(facts)?],
        )
        .map(drop)
    }

    pub fn delete_subject(&self, subject: &Subject) -> Result<()> {
        self.note_last_seen(&subject.id, &subject.facts())?;
        self.execute("DELETE FROM subjects WHERE owner = ?1 AND kind = ?2 AND number = ?3", key(subject)?)
            .map(drop)
    }
}

fn key(subject: &Subject) -> Result<(String, &str, i64)> {
    let number = subject
        .id
        .number(&subject.kind)
        .ok_or_else(|| Error::internal(format!("`{}` is not a stored subject's id", subject.id)))?;
    Ok((partition(subject.owner.as_ref()), &subject.kind, number))
}
