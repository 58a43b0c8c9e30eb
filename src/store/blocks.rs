//! The accounts and tenants that the operator has blocked.

use super::transaction::WriteTx;
use super::values::params;
use crate::base::error::Result;
use crate::model::records::Time;
use crate::model::records::holder::Holder;

/// Each says whether it changed anything.
impl WriteTx {
    pub fn block(&self, holder: &Holder, now: Time) -> Result<bool> {
        let sql = "INSERT INTO blocks (id, time) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        Ok(self.count_changed(sql, params![holder.block_key(), now])? > 0)
    }

    pub fn unblock(&self, holder: &Holder) -> Result<bool> {
        Ok(self.count_changed("DELETE FROM blocks WHERE id = ?1", params![holder.block_key()])? > 0)
    }
}
