//! The audit trail's hash chain: a place in it, its notes, and what checking it finds.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;
use super::audit::AuditRecord;
use super::rule_set::RulePeriod;
use crate::base::error::{Error, Result};
use crate::base::newtypes::{clip, closed_set};

/// The first 128 bits of a BLAKE3 hash.
pub type Digest = [u8; 16];

/// A link's position and hash, which stand for the whole chain up to it. It is both the head that
/// an auditor keeps and a follower's cursor. The default is the start of every chain.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String", inline, description = "")]
pub struct Mark {
    pub position: i64,
    pub hash: Digest,
}

closed_set! {
    /// What a prune erases.
    pub Pruning {
        Records = "records",
        /// Only what Cedar was asked.
        Requests = "requests",
    }
}

/// A link that is about the trail itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "note", rename_all = "snake_case")]
pub enum Note {
    /// The records up to number `through` were written before there was a chain.
    Migration { time: Time, records: u64, through: i64 },
    /// One transaction of the call with the record `by` erased these ranges of records, ends included.
    Erasure { time: Time, by: i64, erased: Pruning, ranges: Vec<(i64, i64)> },
    /// A rule set came into force. The digest is of what is kept of it.
    Rules { period: RulePeriod, digest: String },
}

/// A sealed record, with the cursor to go on from once it has been handled.
#[derive(Debug, Serialize, JsonSchema)]
pub struct FollowedRecord {
    pub cursor: Mark,
    #[serde(flatten)]
    pub record: AuditRecord,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Verification {
    pub intact: bool,
    /// The records that are in the trail as they were sealed.
    pub records: u64,
    /// The records that were sealed when the store was upgraded, and not as they were written.
    pub sealed_by_migration: u64,
    /// The records of calls that had not ended when the check began, this one included.
    pub unsealed: u64,
    pub head: Mark,
    /// Each call that pruned or erased something.
    pub erasures: Vec<Erasure>,
    pub fault_count: u64,
    /// The first faults, in the order of their records.
    pub faults: Vec<Fault>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Erasure {
    /// The sequence number of that call's own record.
    pub by: i64,
    pub time: Time,
    pub erased: Pruning,
    pub records: u64,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Fault {
    /// The record's sequence number, if the fault is about one.
    pub seq: Option<i64>,
    pub kind: FaultKind,
    pub message: String,
}

closed_set! {
    pub FaultKind {
        Changed = "changed",
        Removed = "removed",
        Added = "added",
        Moved = "moved",
        /// The chain ends before the given head.
        CutShort = "cut_short",
        /// The chain has another link where the given head was.
        Rebuilt = "rebuilt",
    }
}

impl Fault {
    pub fn of_record(seq: i64, kind: FaultKind) -> Self {
        Self { seq: Some(seq), kind, message: format!("audit record {seq} was {kind}") }
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:032x}", self.position, u128::from_be_bytes(self.hash))
    }
}

impl From<Mark> for String {
    fn from(mark: Mark) -> Self {
        mark.to_string()
    }
}

impl TryFrom<String> for Mark {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let parse = || {
            let (position, hash) = text.trim().split_once('-').filter(|(_, hash)| hash.len() == 32)?;
            let hash = u128::from_str_radix(hash, 16).ok()?.to_be_bytes();
            Some(Self { position: position.parse().ok()?, hash })
        };
        parse().ok_or_else(|| {
            Error::invalid(format!(
                "`{}` is not a value that `audit head` or `audit follow` printed: a number, `-` and 32 hex digits",
                clip(&text, 64)
            ))
        })
    }
}
