//! Sealing: final records get the next links of the chain.
//!
//! Records are read and hashed in a snapshot, with no lock held, which is safe because a final
//! record never changes. Any number of processes may do that at once; under the write lock each
//! leaves out what another has sealed meanwhile.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use super::chain::{self, BLOCK_BITS, Link};
use crate::base::error::{Error, Result};
use crate::model::records::Time;
use crate::model::records::chain::{Digest, Note};
use crate::store::pool::Connection;
use crate::store::values::{Param, Row, params};
use crate::store::{ReadTx, Store, WriteTx};

/// Bounds how long one batch holds the write lock.
const LARGEST_BATCH: usize = 512;

/// The numbers of records that are not final, by the process that is to finish them.
type UnderWay = BTreeMap<String, Vec<i64>>;

#[derive(Default)]
struct Batch {
    /// In the order of their numbers.
    records: Vec<Digested>,
    /// Numbers that cannot be sealed now: the call is under way, or its record is missing.
    passed_over: Vec<i64>,
}

struct Digested {
    seq: i64,
    time: i64,
    record: Salted,
    requests: Option<Salted>,
    keys: Option<[i64; 2]>,
}

struct Salted {
    salt: Digest,
    digest: Digest,
}

/// Which rows are taken for the gateway's own. Any other is left for `verify` to name.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trust {
    IssuedNumbers,
    /// Format 1 did not mark its rows, and pruning left gaps between them.
    Everything,
}

impl Store {
    /// Seals every record that is final now. One whose process has died is final as it stands.
    pub fn seal_audit(&self) -> Result<()> {
        let mut cut_off = Vec::new();
        for (writer, seqs) in self.seal_final_records()? {
            if self.writer_is_gone(&writer)? {
                cut_off.extend(seqs);
            }
        }
        if !cut_off.is_empty() {
            self.close_audit_records(&cut_off)?;
            self.seal_final_records()?;
        }
        Ok(())
    }

    /// Makes these records final as they stand, because nobody is going to finish them.
    pub fn close_audit_records(&self, seqs: &[i64]) -> Result<()> {
        let transaction = self.write_chain()?;
        let seqs: Vec<_> = seqs.iter().map(|seq| [Param::of(seq)]).collect();
        transaction
            .count_each("UPDATE audit SET writer = NULL WHERE seq = ?1 AND writer IS NOT NULL", &seqs)?;
        transaction.commit()
    }

    fn writer_is_gone(&self, name: &str) -> Result<bool> {
        match (self.pool.postgres(), self.lend()?.get()?) {
            (Some(server), Connection::Postgres(connection)) => server.writer_is_gone(connection, name),
            _ => Ok(self.pool.sqlite.writer_is_gone(name)),
        }
    }

    fn seal_final_records(&self) -> Result<UnderWay> {
        let mut under_way = UnderWay::new();
        let (mut after, mut newest) = (0, None);
        loop {
            let snapshot = self.read()?;
            // What is written from now on is left for next time, so that this ends.
            let through = *newest.insert(newest.map_or_else(|| snapshot.newest_audit_seq(), Ok)?);
            let batch = snapshot.digest_batch(after, through, Trust::IssuedNumbers, &mut under_way)?;
            drop(snapshot);
            let Some(last) = batch.records.last() else { return Ok(under_way) };
            let transaction = self.write_chain()?;
            transaction.append_batch(&batch)?;
            transaction.commit()?;
            if batch.records.len() < LARGEST_BATCH {
                return Ok(under_way);
            }
            after = last.seq;
        }
    }
}

impl ReadTx {
    /// The next unsealed records. A batch that is not the last ends with a final record.
    fn digest_batch(
        &self,
        after: i64,
        through: i64,
        trust: Trust,
        under_way: &mut UnderWay,
    ) -> Result<Batch> {
        let mut batch = Batch::default();
        let source = Path::new("/dev/urandom");
        let mut salts =
            BufReader::with_capacity(1024, File::open(source).map_err(Error::io("read", source))?);
        let after_sealed = self.sealed_through()?.max(after);
        let mut previous = after_sealed;
        let sql = format!(
            "SELECT seq, time, record, requests, issued, writer FROM {} WHERE seq > ?1
             UNION ALL
             SELECT seq, time, record, requests, issued, writer FROM audit WHERE seq > ?2 AND seq <= ?3
             ORDER BY 1",
            self.with_records("audit_passed_over")
        );
        self.each_while(&sql, params![after, after_sealed, through], |row| {
            let seq: i64 = row.get(0)?;
            let next = previous.saturating_add(1);
            previous = previous.max(seq);
            if trust == Trust::IssuedNumbers {
                if row.get::<Option<i64>>(4)? != Some(seq) {
                    return Ok(true);
                }
                batch.passed_over.extend((seq > next).then_some(next));
            }
            match row.bytes(5)? {
                Some(writer) => {
                    under_way.entry(String::from_utf8_lossy(writer).into_owned()).or_default().push(seq);
                    batch.passed_over.push(seq);
                }
                None => batch.records.push(Digested::of(row, &mut salts)?),
            }
            Ok(batch.records.len() < LARGEST_BATCH)
        })?;
        Ok(batch)
    }
}

impl Digested {
    fn of(row: Row<'_>, salts: &mut impl Read) -> Result<Self> {
        let mut salted = |digest: &dyn Fn(&Digest) -> Digest| {
            let mut salt = Digest::default();
            salts
                .read_exact(&mut salt)
                .map(|()| Salted { salt, digest: digest(&salt) })
                .map_err(Error::internal)
        };
        let time = row.get(1)?;
        let record = row.bytes(2)?.unwrap_or_default();
        let requests = row.bytes(3)?;
        Ok(Self {
            seq: row.get(0)?,
            time,
            record: salted(&|salt| chain::record_digest(salt, time, record))?,
            requests: requests.map(|text| salted(&|salt| chain::requests_digest(salt, text))).transpose()?,
            keys: chain::index_keys(record),
        })
    }
}

impl WriteTx {
    /// Starts the chain of a store that had none, with a note that says so.
    pub(in crate::store) fn seal_earlier_records(&self) -> Result<()> {
        let through = self.newest_audit_seq()?;
        let records =
            self.scalar::<i64>("SELECT count(*) FROM audit", &[])?.unwrap_or_default().unsigned_abs();
        self.append_note(&Note::Migration { time: Time::now(), records, through })?;
        loop {
            let batch = self.digest_batch(0, through, Trust::Everything, &mut UnderWay::new())?;
            if batch.records.is_empty() {
                return Ok(());
            }
            self.append_batch(&batch)?;
        }
    }

    fn append_batch(&self, batch: &Batch) -> Result<()> {
        let sealed_through = self.sealed_through()?;
        let last = batch.records.last().map_or(0, |last| last.seq);
        let passed_over = batch.passed_over.iter().filter(|seq| sealed_through < **seq && **seq < last);
        let passed_over: Vec<_> = passed_over.map(|seq| [Param::of(seq)]).collect();
        self.insert_all("audit_passed_over (seq)", &passed_over, "ON CONFLICT DO NOTHING")?;

        let (earlier, later) =
            batch.records.split_at(batch.records.partition_point(|record| record.seq <= sealed_through));
        let mut waiting = HashSet::<i64>::new();
        if let Some((first, last)) = earlier.first().zip(earlier.last()) {
            let sql = "SELECT seq FROM audit_passed_over WHERE seq >= ?1 AND seq <= ?2";
            waiting.extend(self.rows(sql, params![first.seq, last.seq], |row| row.get::<i64>(0))?);
        }
        let mut unsealed: Vec<_> = earlier.iter().filter(|record| waiting.contains(&record.seq)).collect();
        let seqs: Vec<_> = unsealed.iter().map(|record| [Param::of(&record.seq)]).collect();
        self.count_each("DELETE FROM audit_passed_over WHERE seq = ?1", &seqs)?;
        unsealed.extend(later);
        self.append_links(&unsealed)?;
        self.index_by_account(&unsealed)?;
        self.index_by_time(&unsealed)
    }

    fn append_links(&self, records: &[&Digested]) -> Result<()> {
        let mut head = self.audit_head()?;
        let mut link = |Digested { seq, record, requests, .. }: &Digested| {
            let requests_digest = requests.as_ref().map(|requests| requests.digest);
            head = Link { seq: Some(*seq), record_digest: Some(record.digest), requests_digest, note: None }
                .after(head);
            head
        };
        let marks: Vec<_> = records.iter().map(|record| link(record)).collect();
        let rows = marks.iter().zip(records).map(|(mark, Digested { seq, record, requests, .. })| {
            [
                Param::of(&mark.position),
                Param::of(&mark.hash),
                Param::of(seq),
                Param::of(&record.digest),
                Param::of(&record.salt),
                Param::optional(requests.as_ref().map(|requests| &requests.digest)),
                Param::optional(requests.as_ref().map(|requests| &requests.salt)),
            ]
        });
        let target =
            "audit_chain (position, hash, seq, record_digest, record_salt, requests_digest, requests_salt)";
        self.insert_all(target, &rows.collect::<Vec<_>>(), "")
    }

    /// In the index's own order, so that each of its pages is visited once.
    fn index_by_account(&self, records: &[&Digested]) -> Result<()> {
        let mut entries = Vec::new();
        for record in records {
            entries.extend(record.keys.into_iter().flatten().map(|key| [key, record.seq]));
        }
        entries.sort_unstable();
        let rows: Vec<_> = entries.iter().map(|entry| entry.each_ref().map(Param::of)).collect();
        self.insert_all("audit_index (key, seq)", &rows, "ON CONFLICT DO NOTHING")
    }

    fn index_by_time(&self, records: &[&Digested]) -> Result<()> {
        for block in records.chunk_by(|one, next| one.seq >> BLOCK_BITS == next.seq >> BLOCK_BITS) {
            let times = || block.iter().map(|record| record.time);
            self.execute(
                "INSERT INTO audit_times AS known (block, earliest, latest) VALUES (?1, ?2, ?3)
                 ON CONFLICT (block) DO UPDATE SET
                     earliest = CASE WHEN known.earliest < ?2 THEN known.earliest ELSE ?2 END,
                     latest = CASE WHEN known.latest > ?3 THEN known.latest ELSE ?3 END",
                params![block.first().map(|first| first.seq >> BLOCK_BITS), times().min(), times().max()],
            )?;
        }
        Ok(())
    }
}
