//! Leases: one process at a time runs a workflow, or is the daemon, and is stopped through here.
//! They run out by the database's clock.

use serde::{Deserialize, Serialize};

use super::transaction::{ReadTx, WriteTx};
use super::values::params;
use crate::base::error::Result;

/// Long enough for a process to start on a busy machine.
const FIRST_TERM_MILLIS: i64 = 20_000;
const TERM_MILLIS: i64 = 6_000;
/// In SQL. A term longer than any that is granted was written under a wrong clock.
pub const IS_LIVE: &str = "(until > now_millis() AND until < now_millis() + 60000)";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Lease {
    pub name: String,
    token: String,
}

impl ReadTx {
    pub fn holds(&self, lease: &Lease) -> Result<bool> {
        self.exists("SELECT 1 FROM leases WHERE name = ?1 AND token = ?2", params![lease.name, lease.token])
    }

    pub fn is_leased(&self, name: &str) -> Result<bool> {
        self.exists(&format!("SELECT 1 FROM leases WHERE name = ?1 AND {IS_LIVE}"), params![name])
    }
}

impl WriteTx {
    /// A new lease, which ends any other of its name.
    pub fn grant_lease(&self, name: &str) -> Result<Lease> {
        let lease = Lease { name: name.to_owned(), token: uuid::Uuid::now_v7().to_string() };
        self.execute(
            "INSERT INTO leases (name, token, until) VALUES (?1, ?2, now_millis() + ?3)
             ON CONFLICT (name) DO UPDATE SET token = ?2, until = excluded.until",
            params![name, lease.token, FIRST_TERM_MILLIS],
        )?;
        Ok(lease)
    }

    /// The heartbeat. A lease that ran out is renewed too, unless somebody has taken it over.
    pub fn renew(&self, lease: &Lease) -> Result<bool> {
        Ok(self.count_changed(
            "UPDATE leases SET until = now_millis() + ?3 WHERE name = ?1 AND token = ?2",
            params![lease.name, lease.token, TERM_MILLIS],
        )? > 0)
    }

    pub fn release(&self, lease: &Lease) -> Result<()> {
        self.execute("DELETE FROM leases WHERE name = ?1 AND token = ?2", params![lease.name, lease.token])
    }

    pub fn revoke_lease(&self, name: &str) -> Result<()> {
        self.execute("DELETE FROM leases WHERE name = ?1", params![name])
    }
}
