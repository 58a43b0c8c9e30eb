//! Interactions. Responders are other users of the owner's tenant, so queries narrow by tenant.

use super::reach::Reach;
use super::transaction::{ReadTx, WriteTx, decode};
use super::values::{Param, params};
use crate::error::Result;
use crate::identity::{Account, WorkflowId};
use crate::json;
use crate::newtypes::ClosedSet;
use crate::records::Time;
use crate::records::interaction::{Interaction, InteractionId};

impl ReadTx {
    pub fn interaction(&self, reach: Reach<'_>, id: &InteractionId) -> Result<Option<Interaction>> {
        let (within, tenant) = condition(reach);
        Ok(self.interactions_where(&format!("{within} AND id = ?2"), params![tenant, **id])?.pop())
    }

    /// Visits them oldest first, until `visit` says that it wants no more. Those that were pending
    /// when last written may have expired since.
    pub fn each_interaction(
        &self,
        reach: Reach<'_>,
        all: bool,
        mut visit: impl FnMut(Interaction) -> Result<bool>,
    ) -> Result<()> {
        let (within, tenant) = condition(reach);
        let status = if all { "" } else { "AND status = 'pending'" };
        // Sorting the row ids alone keeps SQLite from holding every record in memory.
        let ids = format!("SELECT rowid FROM interactions WHERE {within} {status}");
        let now = Time::now();
        self.each_while(
            &format!("SELECT record FROM interactions WHERE rowid IN ({ids}) ORDER BY rowid"),
            params![tenant],
            |row| visit(decode::<Interaction>(row.text(0)?)?.at(now)),
        )
    }

    pub fn interactions_of(&self, workflow: &WorkflowId) -> Result<Vec<Interaction>> {
        self.interactions_where("workflow_id = ?1", params![**workflow])
    }

    /// The newest hold of this call whose approval has not been used.
    pub fn hold_of(&self, call: &str) -> Result<Option<Interaction>> {
        Ok(self.interactions_where("call = ?1", params![call])?.pop())
    }

    /// One owner's holds whose approval has not been used.
    pub fn holds_of(&self, owner: Option<&Account>) -> Result<Vec<Interaction>> {
        let (within, tenant) = condition(Reach::Partition(owner));
        let mut holds =
            self.interactions_where(&format!("{within} AND call IS NOT NULL"), params![tenant])?;
        holds.retain(|hold| hold.actor.as_ref() == owner);
        Ok(holds)
    }

    pub fn count_pending_holds(&self, now: Time) -> Result<usize> {
        let sql = format!(
            "SELECT count(*) FROM interactions
             WHERE call IS NOT NULL AND status = 'pending' AND coalesce({} ->> 'expires_at' > ?1, TRUE)",
            self.dialect("record", "searchable(record)")
        );
        Ok(self.scalar::<u32>(&sql, params![now.to_string()])?.unwrap_or_default() as usize)
    }

    fn interactions_where(&self, condition: &str, params: &[Param<'_>]) -> Result<Vec<Interaction>> {
        let now = Time::now();
        let stored = self.records::<Interaction>(
            &format!("SELECT record FROM interactions WHERE {condition} ORDER BY rowid"),
            params,
        )?;
        Ok(stored.into_iter().map(|interaction| interaction.at(now)).collect())
    }
}

impl WriteTx {
    pub fn tie_to_call(&self, id: &InteractionId, call: &str) -> Result<()> {
        self.execute("UPDATE interactions SET call = ?2 WHERE id = ?1", params![**id, call]).map(drop)
    }

    pub fn use_up_approval(&self, id: &InteractionId) -> Result<()> {
        let sql = "UPDATE interactions SET call = NULL WHERE id = ?1 AND call IS NOT NULL";
        self.execute_once("used this approval", sql, params![**id])
    }

    pub fn save_answer(&self, answered: &Interaction) -> Result<()> {
        self.execute_once(
            "answered this interaction",
            "UPDATE interactions SET status = ?2, record = ?3 WHERE id = ?1 AND status = 'pending'",
            params![*answered.id, answered.status.as_str(), json::text(answered)?],
        )
    }

    pub fn save_interaction(&self, interaction: &Interaction) -> Result<()> {
        let Interaction { id, status, workflow_id, actor, .. } = interaction;
        self.execute(
            "INSERT INTO interactions (id, tenant, status, workflow_id, record) VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT (id) DO UPDATE SET status = ?3, record = ?5",
            params![
                **id,
                tenant(actor.as_ref()),
                status.as_str(),
                workflow_id.as_deref(),
                json::text(interaction)?
            ],
        )
        .map(drop)
    }
}

fn condition(reach: Reach<'_>) -> (&'static str, Option<&str>) {
    match reach {
        Reach::Everything => ("?1 IS NULL", None),
        Reach::Partition(None) => ("tenant IS NULL AND ?1 IS NULL", None),
        Reach::Partition(owner) => ("tenant = ?1", tenant(owner)),
    }
}

fn tenant(owner: Option<&Account>) -> Option<&str> {
    owner.map(|owner| owner.tenant_id().unwrap_or_default())
}
