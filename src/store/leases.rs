//! Leases: one process at a time runs a workflow, or is the daemon, and is stopped through here.

use std::time::Duration;

use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::transaction::{ReadTx, WriteTx};
use crate::error::Result;
use crate::records::Time;

/// Long enough for a process to start on a busy machine.
const FIRST_TERM: Duration = Duration::from_secs(20);
const TERM: Duration = Duration::from_secs(6);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Lease {
    pub name: String,
    token: String,
}

impl ReadTx {
    pub fn holds(&self, lease: &Lease) -> Result<bool> {
        Ok(self
            .scalar::<bool>(
                "SELECT 1 FROM leases WHERE name = ?1 AND token = ?2",
                [&lease.name, &lease.token],
            )?
            .is_some())
    }

    pub fn is_leased(&self, name: &str) -> Result<bool> {
        Ok(self
            .scalar::<bool>(
                "SELECT 1 FROM leases WHERE name = ?1 AND until > ?2",
                params![name, Time::now().millis()],
            )?
            .is_some())
    }
}

impl WriteTx {
    /// A new lease, which ends any other of its name.
    pub fn grant_lease(&self, name: &str) -> Result<Lease> {
        let lease = Lease { name: name.to_owned(), token: uuid::Uuid::now_v7().to_string() };
        self.execute(
            "REPLACE INTO leases (name, token, until) VALUES (?1, ?2, ?3)",
            params![name, lease.token, Time::now().after(FIRST_TERM).millis()],
        )?;
        Ok(lease)
    }

    /// The heartbeat. A lease that ran out is renewed too, unless somebody has taken it over.
    pub fn renew(&self, lease: &Lease) -> Result<bool> {
        let until = Time::now().after(TERM).millis();
        Ok(self.execute(
            "UPDATE leases SET until = ?3 WHERE name = ?1 AND token = ?2",
            params![lease.name, lease.token, until],
        )? > 0)
    }

    pub fn release(&self, lease: &Lease) -> Result<()> {
        self.execute("DELETE FROM leases WHERE name = ?1 AND token = ?2", [&lease.name, &lease.token])
            .map(drop)
    }

    pub fn revoke_lease(&self, name: &str) -> Result<()> {
        self.execute("DELETE FROM leases WHERE name = ?1", [name]).map(drop)
    }
}
