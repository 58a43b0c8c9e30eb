//! Each account's own list of known destinations.

use super::reach::partition;
use super::transaction::{ReadTx, WriteTx};
use super::values::params;
use crate::base::error::Result;
use crate::model::identity::Account;
use crate::model::records::Time;
use crate::model::records::destination::AddressPattern;

impl ReadTx {
    /// Each with the time that it was added.
    pub fn known_destinations(&self, owner: Option<&Account>) -> Result<Vec<(AddressPattern, Time)>> {
        let sql = "SELECT address, time FROM destinations WHERE owner = ?1 ORDER BY address";
        self.rows(sql, params![partition(owner)], |row| Ok((row.parse(0)?, row.get(1)?)))
    }
}

impl WriteTx {
    pub fn add_destination(
        &self,
        owner: Option<&Account>,
        address: &AddressPattern,
        now: Time,
    ) -> Result<()> {
        let sql = "INSERT INTO destinations (owner, address, time, id) VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
        self.execute(sql, params![partition(owner), **address, now, id(address)])
    }

    /// Says whether it was there.
    pub fn remove_destination(&self, owner: Option<&Account>, address: &AddressPattern) -> Result<bool> {
        let sql = "DELETE FROM destinations WHERE owner = ?1 AND id = ?2";
        Ok(self.count_changed(sql, params![partition(owner), id(address)])? > 0)
    }
}

fn id(address: &AddressPattern) -> String {
    blake3::hash(address.as_bytes()).to_string()
}
