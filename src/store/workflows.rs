//! Workflows, their plans and their decisions.

use super::leases::IS_LIVE;
use super::reach::{Reach, partition};
use super::transaction::{ReadTx, WriteTx, decode};
use super::values::{Param, damaged, params};
use crate::base::error::Result;
use crate::base::json;
use crate::model::identity::WorkflowId;
use crate::model::records::plan::Plan;
use crate::model::records::run::WorkflowDecision;
use crate::model::records::workflow::WorkflowStatus;
use crate::model::records::workflow::{Pause, Workflow};

impl ReadTx {
    pub fn workflow(&self, reach: Reach<'_>, id: &WorkflowId) -> Result<Option<Workflow>> {
        let (within, owner) = reach.condition();
        Ok(self.workflows_where(&format!("{within} AND id = ?2"), params![owner, **id])?.pop())
    }

    /// Oldest first.
    pub fn workflows(&self, reach: Reach<'_>) -> Result<Vec<Workflow>> {
        let (within, owner) = reach.condition();
        self.workflows_where(within, params![owner])
    }

    pub fn plan(&self, id: &WorkflowId) -> Result<Plan> {
        self.record("SELECT record FROM plans WHERE workflow_id = ?1", params![**id])?
            .ok_or_else(|| damaged(format!("{id} has no plan")))
    }

    pub fn decisions(&self, id: &WorkflowId) -> Result<Vec<WorkflowDecision>> {
        self.records("SELECT record FROM decisions WHERE workflow_id = ?1 ORDER BY rowid", params![**id])
    }

    /// A workflow that should have a runner and has no live lease reads as paused.
    fn workflows_where(&self, condition: &str, params: &[Param<'_>]) -> Result<Vec<Workflow>> {
        let sql = format!(
            "SELECT record, coalesce({IS_LIVE}, FALSE),
                    EXISTS (SELECT 1 FROM workflow_turns AS turn WHERE turn.id = workflows.id AND waiting_since IS NOT NULL)
             FROM workflows LEFT JOIN leases ON name = id WHERE {condition} ORDER BY workflows.rowid"
        );
        self.rows(&sql, params, |row| {
            let mut workflow: Workflow = decode(row.text(0)?)?;
            match (workflow.status.is_active(), row.get(1)?, row.get(2)?) {
                (true, _, true) => workflow.status = WorkflowStatus::Pending,
                (true, false, false) => workflow.paused(Pause::RunnerDied),
                _ => {}
            }
            Ok(workflow)
        })
    }
}

impl WriteTx {
    pub fn add_workflow(&self, workflow: &Workflow, plan: &Plan) -> Result<()> {
        self.execute(
            "INSERT INTO plans (workflow_id, record) VALUES (?1, ?2)",
            params![*workflow.id, json::text(plan)?],
        )?;
        let owner = partition(workflow.owner().as_ref());
        self.execute(
            "INSERT INTO workflows (id, owner, record) VALUES (?1, ?2, ?3)",
            params![*workflow.id, owner, json::text(workflow)?],
        )
    }

    pub fn save_workflow(&self, workflow: &Workflow) -> Result<()> {
        self.execute(
            "UPDATE workflows SET record = ?2 WHERE id = ?1",
            params![*workflow.id, json::text(workflow)?],
        )
    }

    pub fn add_decision(&self, id: &WorkflowId, decision: &WorkflowDecision) -> Result<()> {
        self.execute(
            "INSERT INTO decisions (workflow_id, record) VALUES (?1, ?2)",
            params![**id, json::text(decision)?],
        )
    }
}
