//! Encrypted credentials. A call reads its own each time, so one that is removed is not used again.

use super::Store;
use super::transaction::{ReadTx, WriteTx};
use super::values::{Row, params};
use crate::base::error::Result;
use crate::model::records::credential::{CredentialOwner, CredentialPlace, SealedCredential};

const MOST_CACHED: usize = 65_536;
const COLUMNS: &str = "key_id, sealed, time, owner, name";

impl Store {
    /// As [`Self::credential`], if that needs no waiting for the network.
    pub fn try_credential(&self, place: &CredentialPlace) -> Option<Result<Option<SealedCredential>>> {
        if !self.is_postgres() {
            return Some(self.credential(place));
        }
        self.cache.current()?.credentials.get(&place.id()).map(|kept| Ok(Some(kept.clone())))
    }

    pub fn credential(&self, place: &CredentialPlace) -> Result<Option<SealedCredential>> {
        let Some(server) = self.pool.postgres() else { return self.read()?.credential(place) };
        let changes = self.cache.listen(server)?;
        let found = self.read()?.credential(place)?;
        let mut rows = self.cache.rows.lock();
        if rows.changes == changes && rows.credentials.len() < MOST_CACHED {
            rows.credentials.extend(found.clone().map(|sealed| (place.id(), sealed)));
        }
        Ok(found)
    }
}

impl ReadTx {
    pub fn credential(&self, place: &CredentialPlace) -> Result<Option<SealedCredential>> {
        self.row("SELECT key_id, sealed, time FROM credentials WHERE id = ?1", params![place.id()], sealed)
    }

    /// One owner's, or everybody's.
    pub fn credentials(
        &self,
        owner: Option<&CredentialOwner>,
    ) -> Result<Vec<(CredentialPlace, SealedCredential)>> {
        let within = if owner.is_some() { "owner = ?1" } else { "?1 IS NULL" };
        let sql = format!("SELECT {COLUMNS} FROM credentials WHERE {within} ORDER BY owner, name");
        self.rows(&sql, params![owner.map(ToString::to_string)], |row| {
            let place = CredentialPlace { owner: row.parse(3)?, name: row.get(4)? };
            Ok((place, sealed(row)?))
        })
    }

    /// The keys that stored credentials are encrypted under.
    pub fn credential_key_ids(&self) -> Result<Vec<String>> {
        let mut ids = Vec::<String>::new();
        let sql = "SELECT key_id FROM credentials WHERE key_id > ?1 ORDER BY key_id LIMIT 1";
        while let Some(next) = self.scalar(sql, params![ids.last().map_or("", String::as_str)])? {
            ids.push(next);
        }
        Ok(ids)
    }
}

impl WriteTx {
    pub fn save_credential(&self, place: &CredentialPlace, sealed: &SealedCredential) -> Result<()> {
        let SealedCredential { key_id, bytes, stored_at } = sealed;
        self.execute(
            "INSERT INTO credentials (id, owner, name, key_id, sealed, time) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
             ON CONFLICT (id) DO UPDATE SET key_id = ?4, sealed = ?5, time = ?6",
            params![place.id(), place.owner.to_string(), place.name, key_id, **bytes, stored_at],
        )
    }

    /// Says whether there was one.
    pub fn remove_credential(&self, place: &CredentialPlace) -> Result<bool> {
        Ok(self.count_changed("DELETE FROM credentials WHERE id = ?1", params![place.id()])? > 0)
    }
}

fn sealed(row: Row<'_>) -> Result<SealedCredential> {
    Ok(SealedCredential { key_id: row.get(0)?, bytes: row.get(1)?, stored_at: row.get(2)? })
}
