//! The links of the hash chain, and what each one's hashes cover.

use blake3::Hasher;
use serde::Deserialize;

use crate::base::error::Result;
use crate::base::json;
use crate::model::records::chain::{Digest, Mark, Note};
use crate::store::values::{Row, params};
use crate::store::{ReadTx, WriteTx};

/// In SQL, the highest sealed number. A record below it is sealed, or is in `audit_passed_over`.
pub const SEALED_THROUGH: &str = "(SELECT coalesce(max(seq), 0) FROM audit_chain)";
/// A row of `audit_times` covers the numbers that differ only in this many low bits.
pub const BLOCK_BITS: u32 = 10;

/// What a link's hash covers, beside its position and the hash before it.
#[derive(Default)]
pub struct Link<'a> {
    pub seq: Option<i64>,
    pub record_digest: Option<Digest>,
    pub requests_digest: Option<Digest>,
    pub note: Option<&'a [u8]>,
}

impl Link<'_> {
    /// The chain's head once this link follows `before`.
    pub fn after(&self, before: Mark) -> Mark {
        let position = before.position.saturating_add(1);
        let hash = digest(&[
            &before.hash,
            &position.to_le_bytes(),
            &self.seq.unwrap_or_default().to_le_bytes(),
            &self.record_digest.unwrap_or_default(),
            &self.requests_digest.unwrap_or_default(),
            self.note.unwrap_or_default(),
        ]);
        Mark { position, hash }
    }
}

/// What a record is indexed by. The operator's have no keys, and nor has one that cannot be read.
pub fn index_keys(record: &[u8]) -> Option<[i64; 2]> {
    #[derive(Deserialize)]
    struct Ids {
        user_id: String,
        tenant_id: Option<String>,
    }
    let Ids { user_id, tenant_id } = serde_json::from_slice(record).ok()?;
    Some([tenant_key(&tenant_id.unwrap_or_default()), user_key(&user_id)])
}

pub fn tenant_key(id: &str) -> i64 {
    index_key(b"t", id)
}

pub fn user_key(id: &str) -> i64 {
    index_key(b"u", id)
}

/// Two ids may share a key, so a query checks the record too.
fn index_key(kind: &[u8], id: &str) -> i64 {
    let [a, b, c, d, ..] = digest(&[kind, id.as_bytes()]);
    i32::from_le_bytes([a, b, c, d]).into()
}

pub fn record_digest(salt: &Digest, time: i64, record: &[u8]) -> Digest {
    digest(&[salt, &time.to_le_bytes(), record])
}

pub fn requests_digest(salt: &Digest, requests: &[u8]) -> Digest {
    digest(&[salt, requests])
}

/// Only the last part may vary in length.
fn digest(parts: &[&[u8]]) -> Digest {
    let mut hasher = Hasher::new();
    for part in parts {
        hasher.update(part);
    }
    hasher.finalize().as_bytes().first_chunk().copied().unwrap_or_default()
}

/// A value of the wrong length reads as none, and so matches nothing.
pub fn digest_at(row: Row<'_>, column: usize) -> Result<Option<Digest>> {
    Ok(row.bytes(column)?.and_then(|bytes| bytes.try_into().ok()))
}

/// The position and hash in a row's first two columns.
pub fn mark(row: Row<'_>) -> Result<Mark> {
    Ok(Mark { position: row.get(0)?, hash: digest_at(row, 1)?.unwrap_or_default() })
}

impl ReadTx {
    pub fn audit_head(&self) -> Result<Mark> {
        self.link_at_or_before(i64::MAX)
    }

    /// Whether this is the chain that the mark was taken from, or has grown from it.
    pub fn chain_has(&self, wanted: Mark) -> Result<bool> {
        Ok(self.link_at_or_before(wanted.position)? == wanted)
    }

    pub(super) fn sealed_through(&self) -> Result<i64> {
        Ok(self.scalar(&format!("SELECT {SEALED_THROUGH}"), &[])?.unwrap_or_default())
    }

    /// In SQL, a table that has a `seq`, joined to those records. Both forms make the database go
    /// through the table and look each record up, however small the trail once was.
    pub(super) fn with_records(&self, table: &str) -> String {
        self.dialect(
            format!("{table} CROSS JOIN audit USING (seq)"),
            format!(
                "{table} CROSS JOIN LATERAL (
                     SELECT time, record, requests, issued, writer FROM audit WHERE audit.seq = {table}.seq OFFSET 0
                 ) AS audit"
            ),
        )
    }

    fn link_at_or_before(&self, position: i64) -> Result<Mark> {
        let sql =
            "SELECT position, hash FROM audit_chain WHERE position <= ?1 ORDER BY position DESC LIMIT 1";
        Ok(self.row(sql, params![position], mark)?.unwrap_or_default())
    }
}

impl WriteTx {
    /// Gives the note's position.
    pub(in crate::store) fn append_note(&self, note: &Note) -> Result<i64> {
        let note = json::text(note)?;
        let head = Link { note: Some(note.as_bytes()), ..Link::default() }.after(self.audit_head()?);
        self.execute(
            "INSERT INTO audit_chain (position, hash, note) VALUES (?1, ?2, ?3)",
            params![head.position, head.hash, note],
        )?;
        Ok(head.position)
    }
}
