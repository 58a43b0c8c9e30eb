//! Interactions. Responders are other users of the owner's tenant, so queries narrow by tenant.

use rusqlite::params;

use super::{Reach, Store};
use crate::error::Result;
use crate::identity::{Account, WorkflowId};
use crate::json;
use crate::newtypes::ClosedSet;
use crate::records::Time;
use crate::records::interaction::{Interaction, InteractionId};

impl Store {
    pub fn interaction(&self, reach: Reach<'_>, id: &InteractionId) -> Result<Option<Interaction>> {
        let (within, tenant) = condition(reach);
        Ok(self.interactions_where(&format!("{within} AND id = ?2"), params![tenant, &**id])?.pop())
    }

    /// Oldest first. Those that were pending when last written may have expired since.
    pub fn interactions(&self, reach: Reach<'_>, all: bool) -> Result<Vec<Interaction>> {
        let (within, tenant) = condition(reach);
        let status = if all { "" } else { "AND status = 'pending'" };
        self.interactions_where(&format!("{within} {status}"), [tenant])
    }

    pub fn interactions_of(&self, workflow: &WorkflowId) -> Result<Vec<Interaction>> {
        self.interactions_where("workflow_id = ?1", [&**workflow])
    }

    /// The newest hold of this call whose approval has not been used.
    pub fn hold_of(&self, call: &str) -> Result<Option<Interaction>> {
        Ok(self.interactions_where("call = ?1", [call])?.pop())
    }

    /// Ties a hold to its call, or with none uses up its approval.
    pub fn set_held_call(&self, id: &InteractionId, call: Option<&str>) -> Result<()> {
        self.execute("UPDATE interactions SET call = ?2 WHERE id = ?1", params![&**id, call]).map(drop)
    }

    pub fn save_interaction(&self, interaction: &Interaction) -> Result<()> {
        let Interaction { id, status, workflow_id, actor, .. } = interaction;
        self.execute(
            "INSERT INTO interactions (id, tenant, status, workflow_id, record) VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT DO UPDATE SET status = ?3, record = ?5",
            params![
                &**id,
                tenant(actor.as_ref()),
                status.as_str(),
                workflow_id.as_deref(),
                json::text(interaction)?
            ],
        )
        .map(drop)
    }

    fn interactions_where(&self, condition: &str, params: impl rusqlite::Params) -> Result<Vec<Interaction>> {
        let now = Time::now();
        let stored = self.records::<Interaction>(
            &format!("SELECT record FROM interactions WHERE {condition} ORDER BY rowid"),
            params,
        )?;
        Ok(stored.into_iter().map(|interaction| interaction.at(now)).collect())
    }
}

fn condition(reach: Reach<'_>) -> (&'static str, Option<&str>) {
    match reach {
        Reach::Everything => ("?1 IS NULL", None),
        Reach::Partition(owner) => ("tenant IS ?1", tenant(owner)),
    }
}

fn tenant(owner: Option<&Account>) -> Option<&str> {
    owner.map(|owner| owner.tenant_id().unwrap_or_default())
}
