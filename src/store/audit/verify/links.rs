//! Walks the chain from its start: each link must follow from the one before it.

use std::collections::HashMap;

use super::records::{RecordCheck, Sealed};
use crate::base::error::Result;
use crate::model::records::chain::{Erasure, Fault, FaultKind, Note, Verification};
use crate::model::records::rule_set::RulePeriod;
use crate::store::ReadTx;
use crate::store::audit::chain::{self, Link};
use crate::store::values::{Row, params};

const PAGE: u32 = 4096;

#[derive(Default)]
pub struct Walk {
    /// Its `head` is the last link seen.
    pub found: Verification,
    records: RecordCheck,
    /// The position to go on after. None before the first page.
    after: Option<i64>,
    /// The last link's own hash is wrong, so the next one's says nothing.
    out_of_step: bool,
    /// Every number up to this one is accounted for: it has a link, or was pruned before there was a chain.
    accounted: i64,
    migrated_through: i64,
    rule_periods: i64,
    /// The digest of each rule set that has been read, or none if it is damaged.
    rule_sets: HashMap<String, Option<String>>,
}

impl Walk {
    /// Says whether there are more links.
    pub fn next_page(&mut self, snapshot: &ReadTx) -> Result<bool> {
        let sql = "SELECT position, hash, seq, record_digest, requests_digest, note, record_salt, requests_salt,
                          erased_by, time, record, requests, issued
                   FROM audit_chain LEFT JOIN audit USING (seq) WHERE position >= ?1 ORDER BY position LIMIT ?2";
        let mut links = 0;
        let first = self.after.map_or(i64::MIN, |after| after.saturating_add(1));
        snapshot.each_while(sql, params![first, PAGE], |row| {
            links += 1;
            self.after = Some(row.get(0)?);
            self.check(snapshot, row).map(|()| true)
        })?;
        self.records.check_index(snapshot, &mut self.found)?;
        if links < PAGE && snapshot.count_rule_periods()? > self.rule_periods {
            let message = "an entry was added to the history of the rules".to_owned();
            self.found.add(Fault { seq: None, kind: FaultKind::Added, message });
        }
        Ok(links == PAGE)
    }

    fn check(&mut self, snapshot: &ReadTx, row: Row<'_>) -> Result<()> {
        let stored = chain::mark(row)?;
        let link = Link {
            seq: row.get(2)?,
            record_digest: chain::digest_at(row, 3)?,
            requests_digest: chain::digest_at(row, 4)?,
            note: row.bytes(5)?,
        };
        let expected = link.after(self.found.head);
        if stored.position < expected.position {
            self.found.add(fault_at(stored.position, link.seq, FaultKind::Added));
            return Ok(());
        }
        if stored.position > expected.position {
            let fault = self.missing_link(snapshot, expected.position)?;
            self.found.add(fault);
        }
        if let Some(seq) = link.seq {
            self.records.check(
                snapshot,
                &Sealed::read(row, stored.position, seq, &link)?,
                &mut self.found,
            )?;
            if seq <= self.migrated_through {
                self.accounted = self.accounted.max(seq);
            }
        }
        let is_wrong = stored.position == expected.position && stored.hash != expected.hash;
        if is_wrong && !self.out_of_step {
            let kind = if link.seq.is_some() { FaultKind::Moved } else { FaultKind::Changed };
            self.found.add(fault_at(stored.position, link.seq, kind));
        }
        self.out_of_step = is_wrong;
        self.found.head = stored;
        match link.note.and_then(|note| serde_json::from_slice(note).ok()) {
            Some(note) => self.take_note(snapshot, stored.position, note),
            None => Ok(()),
        }
    }

    /// Numbers are given out without gaps, so the first that has no link is the missing link's.
    fn missing_link(&mut self, snapshot: &ReadTx, position: i64) -> Result<Fault> {
        let sql = "SELECT seq FROM audit_chain WHERE seq > ?1
                   UNION ALL SELECT seq FROM audit_passed_over WHERE seq > ?1 ORDER BY 1";
        let mut missing = None;
        let after = self.accounted;
        snapshot.each_while(sql, params![after], |row| {
            let (seq, next) = (row.get(0)?, self.accounted.saturating_add(1));
            missing = (seq > next).then_some(next);
            self.accounted = seq;
            Ok(missing.is_none())
        })?;
        let has_row = snapshot.exists("SELECT 1 FROM audit WHERE seq = ?1", params![missing])?;
        Ok(fault_at(position, missing, if has_row { FaultKind::Changed } else { FaultKind::Removed }))
    }

    fn take_note(&mut self, snapshot: &ReadTx, position: i64, note: Note) -> Result<()> {
        match note {
            Note::Migration { records, through, .. } => {
                self.found.sealed_by_migration = records;
                self.migrated_through = through;
            }
            Note::Erasure { time, by, erased, ranges } => {
                let sizes = ranges.iter().map(|(first, last)| last.abs_diff(*first).saturating_add(1));
                let records = sizes.fold(0, u64::saturating_add);
                match self.found.erasures.iter_mut().rfind(|known| (known.by, known.erased) == (by, erased)) {
                    Some(known) => known.records = known.records.saturating_add(records),
                    None => self.found.erasures.push(Erasure { by, time, erased, records }),
                }
            }
            Note::Rules { period, digest } => self.check_rules(snapshot, position, &period, &digest)?,
        }
        Ok(())
    }

    fn check_rules(
        &mut self,
        snapshot: &ReadTx,
        position: i64,
        period: &RulePeriod,
        digest: &str,
    ) -> Result<()> {
        self.rule_periods += 1;
        if !self.rule_sets.contains_key(&period.hash) {
            self.rule_sets.insert(period.hash.clone(), snapshot.rule_set_digest(&period.hash)?);
        }
        let is_kept = self.rule_sets.get(&period.hash).is_some_and(|kept| kept.as_deref() == Some(digest));
        if !is_kept || !snapshot.has_rule_period(position, period)? {
            let message =
                format!("the history of the rule set {}, from {}, was changed", period.hash, period.since);
            self.found.add(Fault { seq: None, kind: FaultKind::Changed, message });
        }
        Ok(())
    }
}

fn fault_at(position: i64, seq: Option<i64>, kind: FaultKind) -> Fault {
    match seq {
        Some(seq) => Fault::of_record(seq, kind),
        None => Fault { seq, kind, message: format!("link {position} of the audit chain was {kind}") },
    }
}
