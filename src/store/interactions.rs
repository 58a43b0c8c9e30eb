//! Interactions. Responders are other users of the owner's tenant, so queries narrow by tenant.

use std::collections::BTreeSet;

use super::reach::Reach;
use super::reach::partition;
use super::transaction::{ReadTx, WriteTx, decode};
use super::values::Row;
use super::values::{Param, params};
use super::{Lock, Store};
use crate::base::error::Result;
use crate::base::json;
use crate::base::newtypes::ClosedSet;
use crate::model::identity::{Account, WorkflowId};
use crate::model::records::Time;
use crate::model::records::interaction::{Content, Interaction, InteractionId, InteractionStatus};

#[derive(Clone, Copy)]
pub struct InboxPage<'a> {
    /// Answered and expired ones too.
    pub all: bool,
    pub after: Option<&'a InteractionId>,
    pub newest_first: bool,
}

impl ReadTx {
    pub fn interaction(&self, reach: Reach<'_>, id: &InteractionId) -> Result<Option<Interaction>> {
        let (within, tenant) = condition(reach);
        Ok(self.interactions_where(&format!("{within} AND id = ?2"), params![tenant, **id])?.pop())
    }

    /// Visits them until `visit` says that it wants no more. Those that were pending when last
    /// written may have expired since.
    pub fn each_interaction(
        &self,
        reach: Reach<'_>,
        InboxPage { all, after, newest_first }: InboxPage<'_>,
        mut visit: impl FnMut(Interaction) -> Result<bool>,
    ) -> Result<()> {
        let (beyond, order, start) = if newest_first { ("<", "DESC", "~") } else { (">", "ASC", "") };
        let (after, now) = (after.map_or(start, |id| &**id), Time::now());
        let (sql, key) = match reach {
            Reach::Partition(Some(account)) => {
                let (index, wanted) = match all {
                    true => ("", "?3 IS NOT NULL"),
                    false => (self.dialect("INDEXED BY inboxes_pending", ""), "pending_until > ?3"),
                };
                let sql = format!(
                    "SELECT (SELECT record FROM interactions WHERE interactions.id = inboxes.id) FROM inboxes {index}
                     WHERE account = ?1 AND id {beyond} ?2 AND {wanted} ORDER BY id {order}"
                );
                (sql, Some(account.key()))
            }
            _ => {
                let status = if all { "" } else { "AND status = 'pending'" };
                // Sorting the ids alone keeps SQLite from holding every record in memory.
                let ids = format!(
                    "SELECT id FROM interactions WHERE {} {status} AND id {beyond} ?2 AND ?3 IS NOT NULL",
                    condition(reach).0
                );
                (format!("SELECT record FROM interactions WHERE id IN ({ids}) ORDER BY id {order}"), None)
            }
        };
        self.each_while(&sql, params![key, after, now], |row| {
            visit(decode::<Interaction>(row.text(0)?)?.at(now))
        })
    }

    /// Differs whenever the pending interactions of an account do, or for none those of the project.
    pub fn inbox_version(&self, account: Option<&Account>) -> Result<String> {
        let rows = match account {
            Some(_) => "inboxes WHERE account = ?1 AND pending_until > now_millis()",
            None => "interactions WHERE status = 'pending' AND ?1 IS NULL",
        };
        let sql = format!("SELECT count(*) || coalesce(max(id), '') FROM {rows}");
        let state = self.scalar::<String>(&sql, params![account.map(Account::key)])?.unwrap_or_default();
        Ok(blake3::hash(state.as_bytes()).to_hex()[..16].to_owned())
    }

    pub fn interactions_of(&self, workflow: &WorkflowId) -> Result<Vec<Interaction>> {
        self.interactions_where("workflow_id = ?1", params![**workflow])
    }

    /// What was raised for the call with this fingerprint since it was last made, oldest first.
    pub fn interactions_tied_to(&self, call: &str) -> Result<Vec<Interaction>> {
        self.interactions_where("call = ?1", params![call])
    }

    /// When the call with this fingerprint was last made after it had been held.
    pub fn last_made(&self, call: &str) -> Result<Option<Time>> {
        self.scalar(
            "SELECT made_at FROM interactions WHERE made_call = ?1 ORDER BY made_at DESC LIMIT 1",
            params![call],
        )
    }

    /// One owner's holds whose approval has not been used.
    pub fn holds_of(&self, owner: Option<&Account>) -> Result<Vec<Interaction>> {
        self.interactions_where("owner = ?1 AND call IS NOT NULL", params![partition(owner)])
    }

    /// How many of an owner's interactions wait for an answer, and their bytes.
    pub fn open_interactions(&self, owner: Option<&Account>, now: Time) -> Result<(usize, usize)> {
        let sql = "SELECT count(*), CAST(coalesce(sum(octet_length(record)), 0) AS BIGINT)
                   FROM interactions WHERE owner = ?1 AND open_until > ?2";
        let read = |row: Row<'_>| Ok((row.get::<i64>(0)? as usize, row.get::<i64>(1)? as usize));
        Ok(self.row(sql, params![partition(owner), now], read)?.unwrap_or_default())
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
    /// Says whether the interaction is in the store.
    pub fn tie_to_call(&self, interaction: &Interaction, call: &str) -> Result<bool> {
        let held_tool = match &interaction.content {
            Content::HeldCall { tool, .. } => Some(&**tool),
            _ => None,
        };
        let sql = "UPDATE interactions SET call = ?2, held_tool = ?3, made_call = NULL WHERE id = ?1";
        Ok(self.count_changed(sql, params![*interaction.id, call, held_tool])? > 0)
    }

    /// An approval can be used only while it is tied to its call, so this succeeds only once.
    pub fn untie_from_call(&self, id: &InteractionId) -> Result<()> {
        let sql = "UPDATE interactions SET call = NULL, made_call = call, made_at = now_millis() WHERE id = ?1 AND call IS NOT NULL";
        self.execute_once("used this approval", sql, params![**id])
    }

    pub fn save_answer(&self, answered: &Interaction) -> Result<()> {
        self.execute_once(
            "answered this interaction",
            "UPDATE interactions SET status = ?2, record = ?3, open_until = NULL WHERE id = ?1 AND status = 'pending'",
            params![*answered.id, answered.status.as_str(), json::text(answered)?],
        )?;
        self.file_in_inboxes(answered)
    }

    pub fn save_interaction(&self, interaction: &Interaction) -> Result<()> {
        let Interaction { id, status, workflow_id, actor, .. } = interaction;
        self.execute(
            "INSERT INTO interactions (id, tenant, status, workflow_id, record, owner, open_until)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
             ON CONFLICT (id) DO UPDATE SET status = ?3, record = ?5, open_until = ?7",
            params![
                **id,
                tenant(actor.as_ref()),
                status.as_str(),
                workflow_id.as_deref(),
                json::text(interaction)?,
                partition(actor.as_ref()),
                open_until(interaction)
            ],
        )?;
        self.file_in_inboxes(interaction)
    }

    fn file_in_inboxes(&self, interaction: &Interaction) -> Result<()> {
        let Some(owner) = &interaction.actor else { return Ok(()) };
        let until = open_until(interaction);
        let users =
            BTreeSet::from_iter(interaction.eligible_responder_user_ids.iter().chain([&owner.user_id]));
        let people = Vec::from_iter(
            users
                .into_iter()
                .map(|user| (owner.colleague(user.clone()).key(), i64::from(*user == owner.user_id))),
        );
        let rows = people.iter().map(|(key, is_owner)| {
            [Param::of(key), Param::of(&*interaction.id), Param::of(is_owner), Param::of(&until)]
        });
        let ending = "ON CONFLICT (account, id) DO UPDATE SET pending_until = excluded.pending_until";
        self.insert_all("inboxes (account, id, is_owner, pending_until)", &rows.collect::<Vec<_>>(), ending)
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

fn open_until(interaction: &Interaction) -> Option<i64> {
    let until = interaction.expires_at.map_or(i64::MAX, Time::millis);
    (interaction.status == InteractionStatus::Pending).then_some(until)
}

impl Store {
    /// Removes the holds that ended before this time, a few in each transaction.
    pub fn prune_holds(&self, before: Time, is_chosen: impl Fn(&Interaction) -> bool) -> Result<usize> {
        let (mut after, mut removed) = (String::new(), 0);
        loop {
            let sql = "SELECT record FROM interactions WHERE id > ?1 ORDER BY id LIMIT 32";
            let page = self.read()?.records::<Interaction>(sql, params![after])?;
            let Some(last) = page.last() else { return Ok(removed) };
            after = last.id.to_string();
            let page = page.into_iter().map(|stored| stored.at(Time::now()));
            let has_ended = |hold: &Interaction| hold.ended_at().is_some_and(|end| end < before);
            let ended = Vec::from_iter(page.filter(|hold| has_ended(hold) && is_chosen(hold)));
            if !ended.is_empty() {
                let ids = Vec::from_iter(ended.iter().map(|hold| [Param::of(&*hold.id)]));
                self.change(Lock::Rows, |store| {
                    store.count_each("DELETE FROM inboxes WHERE id = ?1", &ids)?;
                    store.count_each("DELETE FROM interactions WHERE id = ?1", &ids)
                })?;
                self.fold_long_log()?;
                removed += ids.len();
            }
        }
    }
}
