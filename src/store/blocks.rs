//! The accounts and tenants that the operator has blocked.

use super::ReadTx;
use super::transaction::WriteTx;
use super::values::params;
use crate::base::error::Result;
use crate::model::identity::Account;
use crate::model::records::Time;
use crate::model::records::holder::Holder;

/// Each says whether it changed anything.
impl WriteTx {
    pub fn block(&self, holder: &Holder, now: Time) -> Result<bool> {
        let sql = "INSERT INTO blocks (id, time) VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        Ok(self.count_changed(sql, params![holder.block_key(), now])? > 0)
    }

    pub fn note_erased(&self, holder: &Holder) -> Result<bool> {
        Ok(self.count_changed("UPDATE blocks SET erased = 1 WHERE id = ?1", params![holder.block_key()])? > 0)
    }

    pub fn unblock(&self, holder: &Holder) -> Result<bool> {
        Ok(self.count_changed("DELETE FROM blocks WHERE id = ?1", params![holder.block_key()])? > 0)
    }
}

impl ReadTx {
    pub fn is_erased(&self, account: Option<&Account>) -> Result<bool> {
        let keys = Vec::from_iter(account.into_iter().flat_map(Holder::of).map(|holder| holder.block_key()));
        let sql = "SELECT 1 FROM blocks WHERE (id = ?1 OR id = ?2) AND erased = 1 LIMIT 1";
        self.exists(sql, params![keys.first(), keys.last()])
    }
}
