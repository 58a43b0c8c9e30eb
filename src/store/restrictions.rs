//! The two things that every call asks the store before it is decided.

use std::collections::HashSet;

use super::Store;
use super::cache::AllRestrictions;
use super::transaction::ReadTx;
use super::values::params;
use crate::base::error::Result;
use crate::model::identity::Account;
use crate::model::records::holder::Holder;

#[derive(Debug, Clone, Copy, Default)]
pub struct Restrictions {
    /// The operator has blocked the account or its tenant.
    pub is_blocked: bool,
    /// Somebody's call of the tool was held, and has not been made since.
    pub tool_has_holds: bool,
}

impl Store {
    /// None unless [`Self::cache_restrictions`] has read them, and no change can have gone unheard since.
    pub fn cached_restrictions(&self, account: Option<&Account>, tool: &str) -> Option<Restrictions> {
        let rows = self.cache.current()?;
        let AllRestrictions { blocks, held_tools } = rows.restrictions.as_ref()?;
        Some(Restrictions {
            is_blocked: !blocks.is_empty() && block_keys(account).any(|key| blocks.contains(&key)),
            tool_has_holds: held_tools.contains(tool),
        })
    }

    /// For a process that will make many calls, where asking the store means a round trip.
    pub fn cache_restrictions(&self) -> Result<()> {
        let Some(server) = self.pool.postgres() else { return Ok(()) };
        if self.cache.current().is_some_and(|rows| rows.restrictions.is_some()) {
            return Ok(());
        }
        let (changes, store) = (self.cache.listen(server)?, self.read()?);
        let texts = |sql| {
            let mut texts = HashSet::new();
            store.each(sql, &[], |row| row.get(0).map(|text| _ = texts.insert(text))).map(|()| texts)
        };
        let all = AllRestrictions {
            blocks: texts("SELECT id FROM blocks")?,
            held_tools: texts(
                "SELECT DISTINCT held_tool FROM interactions WHERE call IS NOT NULL AND held_tool IS NOT NULL",
            )?,
        };
        let mut rows = self.cache.rows.lock();
        if rows.changes == changes {
            rows.restrictions = Some(all);
        }
        Ok(())
    }
}

impl ReadTx {
    pub fn restrictions(&self, account: Option<&Account>, tool: &str) -> Result<Restrictions> {
        let keys: Vec<_> = block_keys(account).collect();
        let sql = "SELECT EXISTS (SELECT 1 FROM blocks WHERE id = ?1 OR id = ?2),
                          EXISTS (SELECT 1 FROM interactions WHERE held_tool = ?3 AND call IS NOT NULL)";
        let mut found = Restrictions::default();
        self.each(sql, params![keys.first(), keys.last(), tool], |row| {
            found = Restrictions { is_blocked: row.get(0)?, tool_has_holds: row.get(1)? };
            Ok(())
        })?;
        Ok(found)
    }
}

fn block_keys(account: Option<&Account>) -> impl Iterator<Item = String> {
    account.into_iter().flat_map(Holder::of).map(|holder| holder.block_key())
}
