//! The audit trail. A call writes one row and no index. Later, and many at a time, final records
//! are sealed: each gets the next link of the hash chain, and its entries in the indexes.

mod chain;
mod find;
mod follow;
mod prune;
mod seal;
mod verify;
mod write;

pub use find::{AuditFilter, AuditPage};
