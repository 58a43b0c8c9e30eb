//! Standing approvals.

use rusqlite::params;

use super::reach::Reach;
use super::transaction::{ReadTx, WriteTx};
use crate::error::Result;
use crate::json;
use crate::records::grant::{Grant, GrantId};

impl ReadTx {
    pub fn grant(&self, reach: Reach<'_>, id: &GrantId) -> Result<Option<Grant>> {
        let (within, owner) = reach.condition();
        self.record(&format!("SELECT record FROM grants WHERE {within} AND id = ?2"), params![owner, &**id])
    }

    pub fn grants(&self, reach: Reach<'_>) -> Result<Vec<Grant>> {
        let (within, owner) = reach.condition();
        self.records(&format!("SELECT record FROM grants WHERE {within} ORDER BY id"), [owner])
    }
}

impl WriteTx {
    pub fn save_grant(&self, grant: &Grant) -> Result<()> {
        self.execute(
            "REPLACE INTO grants (id, owner, record) VALUES (?1, ?2, ?3)",
            params![&*grant.id, grant.owner.key(), json::text(grant)?],
        )
        .map(drop)
    }
}
