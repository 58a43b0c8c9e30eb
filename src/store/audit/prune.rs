//! Erasing sealed records, or their requests, in transactions too short to hold up a call.

use std::time::{Duration, Instant};

use super::find::AuditFilter;
use crate::error::Result;
use crate::records::Time;
use crate::records::chain::{Note, Pruning};
use crate::store::{Durability, Store, WriteTx};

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
        let mut erased = 0;
        loop {
            let page = self.read()?.audit_seq_page(filter, LARGEST_BATCH)?;
            let mut left = page.items.as_slice();
            while let Some(batch) =
                left.split_off(..pace.batch.min(left.len())).filter(|batch| !batch.is_empty())
            {
                let transaction = self.write_audit(Durability::Crash)?;
                let began = Instant::now();
                erased += transaction.erase(batch, pruning, by)?;
                let newest_seq = transaction.newest_audit_seq()?;
                transaction.commit()?;
                pace.give_way(began.elapsed(), newest_seq);
            }
            let Some(next) = page.next else { return Ok(erased) };
            filter.after_seq = Some(next);
        }
    }
}

impl WriteTx {
    /// The links stay, and a note in the chain lists what was erased. A record with no link is left.
    fn erase(&self, seqs: &[i64], pruning: Pruning, by: i64) -> Result<usize> {
        let (mark_link, erase_text) = match pruning {
            Pruning::Records => (
                "UPDATE audit_chain
                 SET erased_by = ?2, record_salt = NULL, requests_salt = NULL, tenant_key = NULL, user_key = NULL
                 WHERE seq = ?1 AND record_salt IS NOT NULL",
                "DELETE FROM audit WHERE seq = ?1",
            ),
            Pruning::Requests => (
                "UPDATE audit_chain SET erased_by = ?2, requests_salt = NULL WHERE seq = ?1 AND requests_salt IS NOT NULL",
                "UPDATE audit SET requests = NULL WHERE seq = ?1",
            ),
        };
        let note_position = self.audit_head()?.position.saturating_add(1);
        let (mut ranges, mut erased) = (Vec::<(i64, i64)>::new(), 0);
        for &seq in seqs {
            if self.execute(mark_link, [seq, note_position])? == 0 {
                continue;
            }
            erased += self.execute(erase_text, [seq])?;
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
    fn give_way(&mut self, held: Duration, newest_seq: i64) {
        if std::mem::replace(&mut self.newest_seq, newest_seq) != newest_seq {
            self.last_call = Instant::now();
        }
        let is_quiet = self.last_call.elapsed() > QUIET;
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
