//! Counters' totals: one row for each counter and spender, which each new window takes over.

use super::transaction::{ReadTx, WriteTx};
use super::values::params;
use crate::base::error::Result;
use crate::model::identity::Account;
use crate::model::records::Time;
use crate::model::records::usage::{Amount, CounterName, Spender, Tally};

const ITS_ROW: &str = "owner = ?1 AND conversation = ?2 AND counter = ?3";

impl ReadTx {
    /// None if it has no window that is still open. A replica whose clock is behind goes on in the
    /// window that another has begun.
    pub fn tally(&self, spender: &Spender, counter: &CounterName, now: Time) -> Result<Option<Tally>> {
        let (owner, conversation) = columns(spender);
        let sql = format!("SELECT total, until FROM tallies WHERE {ITS_ROW}");
        let found = self.row(&sql, params![owner, conversation, **counter], |row| {
            Ok(Tally { total: Amount(row.get(0)?), until: row.get(1)? })
        })?;
        Ok(found.filter(|tally| tally.until.is_none_or(|until| now < until)))
    }
}

impl WriteTx {
    /// It needs the spender's lock, from before the total was read.
    pub fn save_tally(&self, spender: &Spender, counter: &CounterName, tally: Tally) -> Result<()> {
        let (owner, conversation) = columns(spender);
        self.execute(
            "INSERT INTO tallies (owner, conversation, counter, total, until) VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT (owner, conversation, counter) DO UPDATE SET total = ?4, until = ?5",
            params![owner, conversation, **counter, tally.total.0, tally.until],
        )
    }

    pub fn remove_ended_tallies(&self, now: Time) -> Result<usize> {
        self.count_changed("DELETE FROM tallies WHERE until <= ?1", params![now])
    }
}

fn columns(spender: &Spender) -> (String, String) {
    match spender {
        Spender::Conversation(account, name) => (account.key(), name.to_string()),
        Spender::Account(account) => (account.key(), String::new()),
        Spender::Tenant(tenant) => (Account::escape(tenant), String::new()),
    }
}
