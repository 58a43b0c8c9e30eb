//! The store, in SQLite or PostgreSQL: all SQL is here, and the rest of the gateway sees only records.
//!
//! Each file for a family of tables adds its queries to [`ReadTx`] and its changes to [`WriteTx`].
#![expect(clippy::disallowed_types, reason = "this module is the databases' user")]

mod application;
mod audit;
mod audit_row;
mod blocks;
mod cache;
mod changes;
mod conversations;
mod credentials;
mod deliveries;
mod destinations;
mod dispatch;
mod grants;
mod handle;
mod holdings;
mod idempotency;
mod interactions;
mod journals;
mod leases;
mod logs;
mod marker;
mod pool;
mod postgres;
mod reach;
mod restrictions;
mod rule_sets;
mod runs;
mod sessions;
mod sign_ins;
mod sqlite;
mod subjects;
mod tallies;
mod transaction;
mod transfer;
mod upkeep;
mod values;
pub mod vault;
mod volumes;
mod workflow_turns;
mod workflows;

pub use audit::{AuditFilter, AuditPage};
pub use audit_row::AuditRow;
pub use changes::{Awaited, Changes};
pub use deliveries::Delivery;
pub use handle::Store;
pub use idempotency::Remembered;
pub use interactions::InboxPage;
pub use journals::Journal;
pub use leases::Lease;
pub use postgres::DatabaseUrl;
pub use reach::{Lock, Reach};
pub use restrictions::Restrictions;
pub use sessions::{SessionKey, SessionSignal};
pub use sqlite::Durability;
pub use subjects::SubjectFilter;
pub use transaction::{ReadTx, WriteTx};
pub use volumes::Volume;
pub use workflow_turns::WorkflowTurn;
