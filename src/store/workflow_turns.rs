//! Which workflows have a runner, and which wait for one.

use super::reach::partition;
use super::values::params;
use super::{ReadTx, WriteTx};
use crate::base::error::Result;
use crate::base::limits;
use crate::model::identity::WorkflowId;
use crate::model::records::workflow::Workflow;

pub struct WorkflowTurn {
    pub id: WorkflowId,
    /// An account's key. The operator's is empty.
    pub owner: String,
    /// The workflow that waits for this one.
    pub parent: Option<String>,
    pub is_waiting: bool,
}

impl ReadTx {
    pub fn is_waiting_for_a_runner(&self, id: &str) -> Result<bool> {
        self.exists("SELECT 1 FROM workflow_turns WHERE id = ?1 AND waiting_since IS NOT NULL", params![id])
    }

    pub fn any_workflow_waits(&self) -> Result<bool> {
        self.exists("SELECT 1 FROM workflow_turns WHERE waiting_since IS NOT NULL LIMIT 1", &[])
    }
}

impl WriteTx {
    /// Any runner that it had loses its lease.
    pub fn queue_workflow(&self, workflow: &Workflow, parent: Option<&WorkflowId>) -> Result<()> {
        let owner = partition(workflow.owner().as_ref());
        let sql = "SELECT count(waiting_since) FROM workflow_turns WHERE owner = ?1";
        let waiting = self.scalar::<u32>(sql, params![owner])?.unwrap_or_default() as usize;
        limits::WAITING_WORKFLOWS.check("the account", waiting + 1)?;
        self.stop_workflow(&workflow.id)?;
        self.execute(
            "INSERT INTO workflow_turns (id, owner, parent, waiting_since) VALUES (?1, ?2, ?3, now_millis())",
            params![*workflow.id, owner, parent.map(|id| &**id)],
        )
    }

    /// It loses its runner, or its place in the queue.
    pub fn stop_workflow(&self, id: &WorkflowId) -> Result<()> {
        self.execute("DELETE FROM workflow_turns WHERE id = ?1", params![**id])?;
        self.revoke_lease(id)
    }

    /// Those that wait come oldest first. It needs [`super::Lock::WorkflowTurns`].
    pub fn workflow_turns(&self) -> Result<Vec<WorkflowTurn>> {
        let sql = format!(
            "SELECT id, owner, parent, waiting_since IS NOT NULL FROM workflow_turns LEFT JOIN leases ON name = id
             WHERE waiting_since IS NOT NULL OR {} ORDER BY waiting_since, id",
            super::leases::IS_LIVE
        );
        self.rows(&sql, &[], |row| {
            let id = row.text(0)?.parse()?;
            Ok(WorkflowTurn { id, owner: row.get(1)?, parent: row.get(2)?, is_waiting: row.get(3)? })
        })
    }

    /// False if it was cancelled meanwhile.
    pub fn begin_turn(&self, id: &WorkflowId) -> Result<bool> {
        let sql =
            "UPDATE workflow_turns SET waiting_since = NULL WHERE id = ?1 AND waiting_since IS NOT NULL";
        Ok(self.count_changed(sql, params![**id])? > 0)
    }
}
