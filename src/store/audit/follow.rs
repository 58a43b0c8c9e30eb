//! Reading the trail in the order of its chain, which only ever grows at its end.

use super::chain;
use crate::base::error::Result;
use crate::model::records::audit::AuditRecord;
use crate::model::records::chain::{FollowedRecord, Mark};
use crate::store::ReadTx;
use crate::store::transaction::decode;
use crate::store::values::params;

impl ReadTx {
    /// The records of the next links, at most `links` of them and none beyond `end`. It moves the
    /// cursor past those links, some of which may be notes or have lost their records to a prune.
    pub fn follow_audit(&self, cursor: &mut Mark, end: Mark, links: u32) -> Result<Vec<FollowedRecord>> {
        let sql = "SELECT position, hash, seq, record FROM audit_chain LEFT JOIN audit USING (seq)
                   WHERE position > ?1 AND position <= ?2 ORDER BY position LIMIT ?3";
        let mut records = Vec::new();
        let mut reached = end;
        self.each(sql, params![cursor.position, end.position, links], |row| {
            reached = chain::mark(row)?;
            if row.bytes(3)?.is_some() {
                let record = AuditRecord { seq: row.get(2)?, entry: decode(row.text(3)?)? };
                records.push(FollowedRecord { cursor: reached, record });
            }
            Ok(())
        })?;
        *cursor = reached;
        Ok(records)
    }
}
