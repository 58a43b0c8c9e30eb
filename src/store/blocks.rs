//! The accounts and tenants that the operator has blocked.

use std::collections::HashSet;

use super::Store;
use super::transaction::{ReadTx, WriteTx};
use super::values::params;
use crate::base::error::Result;
use crate::model::identity::Account;
use crate::model::records::Time;
use crate::model::records::holder::Holder;

impl Store {
    /// What PostgreSQL last said, if that still holds.
    pub fn kept_block(&self, account: &Account) -> Option<bool> {
        self.kept.current()?.blocks.as_ref().map(|blocks| is_among(blocks, account))
    }

    /// For a process that will make many calls on PostgreSQL.
    pub fn keep_blocks(&self) -> Result<()> {
        let Some(server) = self.pool.postgres() else { return Ok(()) };
        let (changes, mut blocks) = (self.kept.listen(server)?, HashSet::new());
        self.read()?.each("SELECT id FROM blocks", &[], |row| row.get(0).map(|id| _ = blocks.insert(id)))?;
        let mut rows = self.kept.rows.lock();
        if rows.changes == changes {
            rows.blocks = Some(blocks);
        }
        Ok(())
    }
}

impl ReadTx {
    pub fn is_blocked(&self, account: &Account) -> Result<bool> {
        let keys: Vec<_> = Holder::of(account).map(|holder| holder.block_key()).collect();
        self.exists(
            "SELECT 1 FROM blocks WHERE id = ?1 OR id = ?2 LIMIT 1",
            params![keys.first(), keys.last()],
        )
    }
}

/// Each says whether it changed anything.
impl WriteTx {
    pub fn block(&self, holder: &Holder, now: Time) -> Result<bool> {
        let sql = "INSERT INTO blocks (id, time) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        Ok(self.execute(sql, params![holder.block_key(), now.millis()])? > 0)
    }

    pub fn unblock(&self, holder: &Holder) -> Result<bool> {
        Ok(self.execute("DELETE FROM blocks WHERE id = ?1", params![holder.block_key()])? > 0)
    }
}

fn is_among(blocks: &HashSet<String>, account: &Account) -> bool {
    !blocks.is_empty() && Holder::of(account).any(|holder| blocks.contains(&holder.block_key()))
}
