//! The first result for each idempotency key of a partition.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::reach::partition;
use super::transaction::{ReadTx, WriteTx, decode};
use super::values::params;
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::model::identity::Account;
use crate::model::records::audit::RequestId;

/// One use of an idempotency key.
pub struct Remembered<'a> {
    pub owner: Option<&'a Account>,
    pub key: &'a RequestId,
    /// 0 for a call; a batch's items count from 1.
    pub item: u32,
    /// A hash of the action and its input.
    pub fingerprint: String,
}

impl ReadTx {
    pub fn recall<T: DeserializeOwned>(&self, asked: &Remembered<'_>) -> Result<Option<T>> {
        let first = self.scalar::<Option<String>>(
            "SELECT CASE WHEN fingerprint = ?4 THEN result END FROM idempotency WHERE owner = ?1 AND key = ?2 AND item = ?3",
            params![partition(asked.owner), **asked.key, asked.item, asked.fingerprint],
        )?;
        let clash = || {
            Error::conflict(format!("the idempotency key `{}` was already used with other input", asked.key))
        };
        first.map(|result| decode(&result.ok_or_else(clash)?)).transpose()
    }
}

impl WriteTx {
    pub fn remember<T: Serialize>(&self, asked: &Remembered<'_>, result: &T) -> Result<()> {
        self.execute(
            "INSERT INTO idempotency (owner, key, item, fingerprint, result) VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT DO NOTHING",
            params![partition(asked.owner), **asked.key, asked.item, asked.fingerprint, json::text(result)?],
        )
    }
}
