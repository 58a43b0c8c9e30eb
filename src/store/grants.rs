//! Standing approvals.

use super::reach::Reach;
use super::transaction::{ReadTx, WriteTx};
use super::values::params;
use crate::base::error::Result;
use crate::base::json;
use crate::model::identity::Account;
use crate::model::records::grant::{Grant, GrantId};

impl ReadTx {
    pub fn grant(&self, reach: Reach<'_>, id: &GrantId) -> Result<Option<Grant>> {
        let (within, owner) = reach.condition();
        self.record(&format!("SELECT record FROM grants WHERE {within} AND id = ?2"), params![owner, **id])
    }

    pub fn grants_of_tools(&self, owner: &Account, [tool, other]: [&str; 2]) -> Result<Vec<Grant>> {
        let sql = format!(
            "SELECT record FROM grants WHERE owner = ?1 AND {} ->> 'tool' IN (?2, ?3) ORDER BY id",
            self.dialect("record", "searchable(record)")
        );
        self.records(&sql, params![owner.key(), tool, other])
    }

    pub fn grants(&self, reach: Reach<'_>) -> Result<Vec<Grant>> {
        let (within, owner) = reach.condition();
        self.records(&format!("SELECT record FROM grants WHERE {within} ORDER BY id"), params![owner])
    }
}

impl WriteTx {
    pub fn save_grant(&self, grant: &Grant) -> Result<()> {
        self.execute(
            "INSERT INTO grants (id, owner, record) VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET record = ?3",
            params![*grant.id, grant.owner.key(), json::text(grant)?],
        )
    }
}
