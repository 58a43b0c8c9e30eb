//! Short lists that keep only their newest entries.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::transaction::{ReadTx, WriteTx};
use super::values::params;
use crate::base::error::Result;
use crate::base::json;

#[derive(Debug, Clone, Copy)]
pub enum Journal<'a> {
    /// An agent's memory.
    Memory(&'a str),
    /// A channel's messages.
    Channel(&'a str),
    Breaches,
}

impl Journal<'_> {
    /// Its key, and how many entries it keeps.
    fn name_and_size(self) -> (String, u32) {
        match self {
            Self::Memory(agent) => (format!("memory/{agent}"), 200),
            Self::Channel(channel) => (format!("channel/{channel}"), 1000),
            Self::Breaches => ("breaches".to_owned(), 1000),
        }
    }
}

impl ReadTx {
    /// Oldest first.
    pub fn entries<T: DeserializeOwned>(&self, journal: Journal<'_>) -> Result<Vec<T>> {
        self.records(
            "SELECT record FROM journals WHERE name = ?1 ORDER BY rowid",
            params![journal.name_and_size().0],
        )
    }
}

impl WriteTx {
    pub fn append(&self, journal: Journal<'_>, entry: &impl Serialize) -> Result<()> {
        let (name, size) = journal.name_and_size();
        self.execute(
            "INSERT INTO journals (name, record) VALUES (?1, ?2)",
            params![name, json::text(entry)?],
        )?;
        let last_too_many =
            "SELECT rowid FROM journals WHERE name = ?1 ORDER BY rowid DESC LIMIT 1 OFFSET ?2";
        self.execute(
            &format!("DELETE FROM journals WHERE name = ?1 AND rowid <= ({last_too_many})"),
            params![name, size],
        )
    }

    pub fn clear(&self, journal: Journal<'_>) -> Result<usize> {
        self.count_changed("DELETE FROM journals WHERE name = ?1", params![journal.name_and_size().0])
    }
}
