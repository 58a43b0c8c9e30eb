//! Erasing sealed records, or their requests, in transactions too short to hold up a call.

use std::time::{Duration, Instant};

use super::find::AuditFilter;
use crate::base::error::Result;
use crate::model::records::Time;
use crate::model::records::chain::{Note, Pruning};
use crate::store::values::{Param, params};
use crate::store::{Store, WriteTx};

const LARGEST_BATCH: u32 = 4096;
const SMALLEST_BATCH: usize = 8;
/// How long to hold the write lock while calls are being made: about as long as a slow one takes.
const SHORT_HOLD: Duration = Duration::from_micros(400);
/// The same while none is.
const LONG_HOLD: Duration = Duration::from_millis(20);
/// After this long without a new record, no call is being made.
const QUIET: Duration = Duration::from_secs(1);

/// Sizes the batches by how long they take, and leaves the lock to others between them.
struct Pace {
    batch: usize,
    newest_seq: i64,
    last_call: Instant,
}

impl Store {
    /// Gives how many records it erased from. `by` is the number of the pruning call's own record.
    pub fn prune_audit(&self, filter: AuditFilter<'_>, pruning: Pruning, by: i64) -> Result<usize> {
        let mut filter =
            AuditFilter { before_seq: Some(by), with_requests: pruning == Pruning::Requests, ..filter };
        let mut pace = Pace { batch: SMALLEST_BATCH, newest_seq: by, last_call: Instant::now() };
        let none_from = self.read()?.narrowed(filter)?.before_seq.unwrap_or(by);
        let mut erased = 0;
        loop {
            let page = self.read()?.page(filter, LARGEST_BATCH, "seq", |row| row.get(0))?;
            erased +=
                pace.in_batches(self, &page.items, |transaction, seqs| transaction.erase(seqs, pruning, by))?;
            self.fold_long_log()?;
            let Some(next) = page.next else { break };
            filter.after_seq = Some(next);
        }
        if pruning == Pruning::Records && none_from > 0 {
            self.sweep_index(none_from, &mut pace)?;
        }
        Ok(erased)
    }

    /// Removes the index's entries for records that are gone. Going by the index's own order writes
    /// each of its pages once; going by the records' would write one for every record.
    fn sweep_index(&self, before_seq: i64, pace: &mut Pace) -> Result<()> {
        let sql = "SELECT key, seq,
                          CASE WHEN seq < ?3 THEN NOT EXISTS (SELECT 1 FROM audit WHERE audit.seq = audit_index.seq) ELSE FALSE END
                   FROM audit_index WHERE (key, seq) > (?1, ?2) ORDER BY key, seq LIMIT ?4";
        let mut next = Some([i64::MIN; 2]);
        while let Some([key, seq]) = next.take() {
            let mut stale = Vec::new();
            self.read()?.each(sql, params![key, seq, before_seq, LARGEST_BATCH], |row| {
                let entry: [i64; 2] = [row.get(0)?, row.get(1)?];
                stale.extend(row.get::<bool>(2)?.then_some(entry));
                next = Some(entry);
                Ok(())
            })?;
            pace.in_batches(self, &stale, |transaction, entries| {
                let remove = "DELETE FROM audit_index WHERE key = ?1 AND seq = ?2";
                let entries: Vec<_> = entries.iter().map(|entry| entry.each_ref().map(Param::of)).collect();
                Ok(transaction.count_each(remove, &entries)?.into_iter().sum())
            })?;
        }
        Ok(())
    }
}

impl WriteTx {
    /// The links stay, and a note in the chain lists what was erased. A record with no link is left.
    fn erase(&self, seqs: &[i64], pruning: Pruning, by: i64) -> Result<usize> {
        let (mark_link, erase_text) = match pruning {
            Pruning::Records => (
                "UPDATE audit_chain SET erased_by = ?2, record_salt = NULL, requests_salt = NULL
                 WHERE seq = ?1 AND record_salt IS NOT NULL",
                "DELETE FROM audit WHERE seq = ?1",
            ),
            Pruning::Requests => (
                "UPDATE audit_chain SET erased_by = ?2, requests_salt = NULL WHERE seq = ?1 AND requests_salt IS NOT NULL",
                "UPDATE audit SET requests = NULL WHERE seq = ?1",
            ),
        };
        let note_position = self.audit_head()?.position.saturating_add(1);
        let links: Vec<_> = seqs.iter().map(|seq| [seq, &note_position].map(Param::of)).collect();
        let marked = seqs.iter().zip(self.count_each(mark_link, &links)?).filter(|(_, marked)| *marked > 0);
        let marked: Vec<i64> = marked.map(|(seq, _)| *seq).collect();
        let texts: Vec<_> = marked.iter().map(|seq| [Param::of(seq)]).collect();
        let erased = self.count_each(erase_text, &texts)?.into_iter().sum();
        let mut ranges = Vec::<(i64, i64)>::new();
        for seq in marked {
            match ranges.last_mut() {
                Some((_, last)) if *last + 1 == seq => *last = seq,
                _ => ranges.push((seq, seq)),
            }
        }
        if !ranges.is_empty() {
            self.append_note(&Note::Erasure { time: Time::now(), by, erased: pruning, ranges })?;
        }
        Ok(erased)
    }
}

impl Pace {
    /// Does the work on a few items at a time, each time in a transaction, and adds up what it gives.
    fn in_batches<T>(
        &mut self,
        store: &Store,
        mut items: &[T],
        work: impl Fn(&WriteTx, &[T]) -> Result<usize>,
    ) -> Result<usize> {
        let mut total = 0;
        while !items.is_empty() {
            let (batch, later) = items.split_at(self.batch.min(items.len()));
            let transaction = store.write_chain()?;
            let began = Instant::now();
            total += work(&transaction, batch)?;
            let newest_seq = transaction.newest_audit_seq()?;
            transaction.commit()?;
            self.give_way(began.elapsed(), newest_seq, store.is_postgres());
            items = later;
        }
        Ok(total)
    }

    /// On PostgreSQL calls do not wait for the chain's lock.
    fn give_way(&mut self, held: Duration, newest_seq: i64, is_postgres: bool) {
        if std::mem::replace(&mut self.newest_seq, newest_seq) != newest_seq {
            self.last_call = Instant::now();
        }
        let is_quiet = is_postgres || self.last_call.elapsed() > QUIET;
        // By small steps, because a commit now and then takes far longer, to checkpoint the log.
        let batch = match held > if is_quiet { LONG_HOLD } else { SHORT_HOLD } {
            true => self.batch - self.batch / 8,
            false => self.batch + self.batch / 8,
        };
        self.batch = batch.clamp(SMALLEST_BATCH, LARGEST_BATCH as usize);
        // Even when it is quiet, for as long as a writer that waits for the lock sleeps between tries.
        std::thread::sleep((held * 4).min(Duration::from_millis(3)));
    }
}
