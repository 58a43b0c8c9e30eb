//! Checking the trail against its chain, a page at a time, while others go on writing and pruning.

mod links;
mod records;

use super::chain::SEALED_THROUGH;
use crate::base::error::Result;
use crate::model::records::chain::{Fault, FaultKind, Mark, Verification};
use crate::store::values::params;
use crate::store::{ReadTx, Store};
use links::Walk;
use records::MOST_FAULTS;

impl Store {
    /// `kept_head` is a head that was taken earlier, which the chain must still hold.
    pub fn verify_audit(&self, kept_head: Option<Mark>) -> Result<Verification> {
        let mut walk = Walk::default();
        while walk.next_page(&self.read()?)? {}
        let mut found = walk.found;
        let mut after = Some(i64::MIN);
        while let Some(seq) = after {
            after = find_unlinked_records(&self.read()?, seq, &mut found)?;
        }
        let snapshot = self.read()?;
        let lost = "SELECT seq FROM audit_passed_over WHERE NOT EXISTS (SELECT 1 FROM audit WHERE audit.seq = audit_passed_over.seq)";
        for seq in snapshot.rows(lost, &[], |row| row.get(0))? {
            found.add(Fault::of_record(seq, FaultKind::Removed));
        }
        if let Some(head) = kept_head
            && !snapshot.chain_has(head)?
        {
            found.add(lost_head(&snapshot, head)?);
        }
        found.intact = found.fault_count == 0;
        Ok(found)
    }
}

impl Verification {
    /// Keeps the faults with the lowest numbers, and one for each record.
    fn add(&mut self, fault: Fault) {
        if fault.seq.is_some() && self.faults.iter().any(|known| known.seq == fault.seq) {
            return;
        }
        self.fault_count += 1;
        self.faults.push(fault);
        self.faults.sort_by_key(|fault| fault.seq.unwrap_or(i64::MAX));
        self.faults.truncate(MOST_FAULTS);
    }
}

/// A record that has no link is waiting for one, or was added. Gives the number to go on after.
fn find_unlinked_records(snapshot: &ReadTx, after: i64, found: &mut Verification) -> Result<Option<i64>> {
    let Some((start, end)) = snapshot.window_after(after)? else { return Ok(None) };
    let sql = format!(
        "SELECT seq, coalesce(issued = seq, FALSE) AND (seq > {SEALED_THROUGH} OR seq IN (SELECT seq FROM audit_passed_over))
         FROM audit
         WHERE seq > ?1 AND seq <= ?2 AND NOT EXISTS (SELECT 1 FROM audit_chain WHERE audit_chain.seq = audit.seq)"
    );
    snapshot.each(&sql, params![start, end], |row| {
        match row.get::<bool>(1)? {
            true => found.unsealed += 1,
            false => found.add(Fault::of_record(row.get(0)?, FaultKind::Added)),
        }
        Ok(())
    })?;
    Ok(Some(end))
}

/// A chain that was cut and has grown since cannot be told from one that was rebuilt.
fn lost_head(snapshot: &ReadTx, head: Mark) -> Result<Fault> {
    let sql =
        "SELECT seq FROM audit_chain WHERE position <= ?1 AND seq IS NOT NULL ORDER BY position DESC LIMIT 1";
    let last: i64 = snapshot.scalar(sql, params![head.position])?.unwrap_or_default();
    let missing = head.position - snapshot.audit_head()?.position;
    Ok(if missing > 0 {
        let first = last.saturating_add(1);
        let message = format!(
            "the trail was cut short since that head was taken: audit record {first} and all that followed \
             it are missing, or the chain was rebuilt with fewer records"
        );
        Fault { seq: Some(first), kind: FaultKind::CutShort, message }
    } else {
        let message = format!(
            "the trail was rebuilt or cut short since that head was taken: it differs at or before audit record {last}"
        );
        Fault { seq: Some(last), kind: FaultKind::Rebuilt, message }
    })
}
