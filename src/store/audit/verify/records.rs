//! Checks a record against its link: it is as it was sealed, or a note in the chain erased it.

use crate::base::error::Result;
use crate::model::records::chain::{Digest, Fault, FaultKind, Note, Pruning, Verification};
use crate::store::ReadTx;
use crate::store::audit::chain::{self, BLOCK_BITS, Link};
use crate::store::values::{Param, Row, params};

/// The faults that are described. The rest are counted.
pub const MOST_FAULTS: usize = 20;

/// A link, and whatever the trail now holds under its number.
pub struct Sealed<'a> {
    position: i64,
    seq: i64,
    link: &'a Link<'a>,
    record_salt: Option<Digest>,
    requests_salt: Option<Digest>,
    erased_by: Option<i64>,
    time: i64,
    record: Option<&'a [u8]>,
    requests: Option<&'a [u8]>,
    issued: Option<i64>,
}

#[derive(Default)]
pub struct RecordCheck {
    /// The erasure note read last, and its position. Neighbours mostly share one.
    erasure: Option<(i64, Option<Note>)>,
    /// The block of the index by time read last, and a range of times that it is known to cover.
    block: Option<(i64, i64, i64)>,
    /// Records that did not match their links, in case they turn up under other numbers.
    displaced: Vec<Displaced>,
    /// The numbers and keys of records that are intact if the index by account has them.
    to_look_up: Vec<(i64, [i64; 2])>,
}

struct Displaced {
    seq: i64,
    salt: Digest,
    digest: Option<Digest>,
    time: i64,
}

impl<'a> Sealed<'a> {
    /// From a row of the walk's query.
    pub fn read(row: Row<'a>, position: i64, seq: i64, link: &'a Link<'a>) -> Result<Self> {
        Ok(Self {
            position,
            seq,
            link,
            record_salt: chain::digest_at(row, 6)?,
            requests_salt: chain::digest_at(row, 7)?,
            erased_by: row.get(8)?,
            time: row.get::<Option<i64>>(9)?.unwrap_or_default(),
            record: row.bytes(10)?,
            requests: row.bytes(11)?,
            issued: row.get(12)?,
        })
    }
}

impl RecordCheck {
    pub fn check(&mut self, snapshot: &ReadTx, sealed: &Sealed<'_>, found: &mut Verification) -> Result<()> {
        let kind = match (sealed.record, sealed.record_salt) {
            (None, _) if self.was_erased(snapshot, sealed, Pruning::Records)? => return Ok(()),
            (None, _) => FaultKind::Removed,
            (Some(_), None) if self.was_erased(snapshot, sealed, Pruning::Records)? => FaultKind::Added,
            (Some(_), None) => FaultKind::Changed,
            (Some(record), Some(salt)) => {
                if Some(chain::record_digest(&salt, sealed.time, record)) != sealed.link.record_digest {
                    self.changed_or_moved(sealed, salt, record, found)
                } else if self.has_its_requests(snapshot, sealed)?
                    && self.is_in_its_block(snapshot, sealed)?
                {
                    self.to_look_up.extend(chain::index_keys(record).map(|keys| (sealed.seq, keys)));
                    found.records += 1;
                    return Ok(());
                } else {
                    FaultKind::Changed
                }
            }
        };
        found.add(Fault::of_record(sealed.seq, kind));
        Ok(())
    }

    fn has_its_requests(&mut self, snapshot: &ReadTx, sealed: &Sealed<'_>) -> Result<bool> {
        Ok(match (sealed.requests, sealed.link.requests_digest) {
            (None, None) => true,
            (None, Some(_)) => self.was_erased(snapshot, sealed, Pruning::Requests)?,
            (Some(requests), digest) => sealed
                .requests_salt
                .is_some_and(|salt| Some(chain::requests_digest(&salt, requests)) == digest),
        })
    }

    /// A record that the indexes lack would be hidden from every filter that uses them.
    pub fn check_index(&mut self, snapshot: &ReadTx, found: &mut Verification) -> Result<()> {
        let records = std::mem::take(&mut self.to_look_up);
        let entries =
            records.iter().flat_map(|(seq, keys)| keys.iter().map(move |key| [key, seq].map(Param::of)));
        let sql = "SELECT 1 FROM audit_index WHERE key = ?1 AND seq = ?2";
        let counts = snapshot.count_each(sql, &entries.collect::<Vec<_>>())?;
        for ((seq, _), _) in records.iter().zip(counts.chunks(2)).filter(|(_, counts)| counts.contains(&0)) {
            found.records -= 1;
            found.add(Fault::of_record(*seq, FaultKind::Changed));
        }
        Ok(())
    }

    /// The same for the index by time.
    fn is_in_its_block(&mut self, snapshot: &ReadTx, sealed: &Sealed<'_>) -> Result<bool> {
        let wanted = sealed.seq >> BLOCK_BITS;
        let covers =
            |(block, earliest, latest)| block == wanted && (earliest..=latest).contains(&sealed.time);
        if !self.block.is_some_and(covers) {
            let sql = "SELECT earliest, latest FROM audit_times WHERE block = ?1";
            self.block = snapshot.row(sql, params![wanted], |row| Ok((wanted, row.get(0)?, row.get(1)?)))?;
        }
        Ok(self.block.is_some_and(covers))
    }

    /// The note itself is checked when the walk reaches it.
    fn was_erased(&mut self, snapshot: &ReadTx, sealed: &Sealed<'_>, pruning: Pruning) -> Result<bool> {
        let Some(position) = sealed.erased_by.filter(|note| *note > sealed.position) else {
            return Ok(false);
        };
        if self.erasure.as_ref().is_none_or(|(known, _)| *known != position) {
            let read = |row: Row<'_>| Ok(row.bytes(0)?.and_then(|note| serde_json::from_slice(note).ok()));
            let note =
                snapshot.row("SELECT note FROM audit_chain WHERE position = ?1", params![position], read)?;
            self.erasure = Some((position, note.flatten()));
        }
        let Some((_, Some(Note::Erasure { erased, ranges, .. }))) = &self.erasure else { return Ok(false) };
        let range = ranges.get(ranges.partition_point(|(_, last)| *last < sealed.seq));
        Ok(*erased == pruning && range.is_some_and(|(first, _)| *first <= sealed.seq))
    }

    /// It was moved if it was written under another number, or is what an earlier link sealed.
    fn changed_or_moved(
        &mut self,
        sealed: &Sealed<'_>,
        salt: Digest,
        record: &[u8],
        found: &mut Verification,
    ) -> FaultKind {
        let is_this = |earlier: &&Displaced| {
            let digest = |time| Some(chain::record_digest(&earlier.salt, time, record));
            [digest(earlier.time), digest(sealed.time)].contains(&earlier.digest)
        };
        let origin = self.displaced.iter().find(is_this).map(|earlier| earlier.seq);
        if let Some(seq) = origin
            && let Some(fault) = found.faults.iter_mut().find(|fault| fault.seq == origin)
        {
            *fault = Fault::of_record(seq, FaultKind::Moved);
        }
        if self.displaced.len() < MOST_FAULTS {
            let digest = sealed.link.record_digest;
            self.displaced.push(Displaced { seq: sealed.seq, salt, digest, time: sealed.time });
        }
        let was_renumbered = sealed.issued.is_some_and(|issued| issued != sealed.seq);
        if origin.is_some() || was_renumbered { FaultKind::Moved } else { FaultKind::Changed }
    }
}
