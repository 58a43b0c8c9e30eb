//! Conversations: one row for each, however many calls it has had.

use super::reach::partition;
use super::transaction::{ReadTx, WriteTx, decode};
use super::values::params;
use crate::base::error::Result;
use crate::base::json;
use crate::model::records::Time;
use crate::model::records::conversation::{Conversation, ConversationKey};

impl ReadTx {
    /// With the time of its last call.
    pub fn conversation(&self, key: &ConversationKey) -> Result<Option<(Conversation, Time)>> {
        let sql = "SELECT record, last_call FROM conversations WHERE owner = ?1 AND name = ?2";
        self.row(sql, params![partition(key.owner.as_ref()), key.name.to_string()], |row| {
            Ok((decode(row.text(0)?)?, row.get(1)?))
        })
    }
}

/// Each needs the owner's lock.
impl WriteTx {
    /// Adds to what the conversation has, and notes that it has had a call.
    pub fn add_to_conversation(&self, key: &ConversationKey, more: Conversation, now: Time) -> Result<()> {
        let (mut conversation, last_call) = self.conversation(key)?.unwrap_or((Conversation::default(), now));
        conversation.add(more);
        let (owner, name) = (partition(key.owner.as_ref()), key.name.to_string());
        self.execute(
            "INSERT INTO conversations (owner, name, last_call, record) VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT (owner, name) DO UPDATE SET last_call = ?3, record = ?4",
            params![owner, name, last_call.max(now), json::text(&conversation)?],
        )
    }

    /// Its own counters end with it.
    pub fn end_conversation(&self, key: &ConversationKey) -> Result<()> {
        let (owner, name) = (partition(key.owner.as_ref()), key.name.to_string());
        self.execute("DELETE FROM tallies WHERE owner = ?1 AND conversation = ?2", params![owner, name])?;
        self.execute("DELETE FROM conversations WHERE owner = ?1 AND name = ?2", params![owner, name])
    }

    /// Gives how many it ended. It needs the project's lock.
    pub fn end_conversations_before(&self, time: Time) -> Result<usize> {
        self.execute(
            "DELETE FROM tallies WHERE (owner, conversation) IN (SELECT owner, name FROM conversations WHERE last_call < ?1)",
            params![time],
        )?;
        self.count_changed("DELETE FROM conversations WHERE last_call < ?1", params![time])
    }
}
