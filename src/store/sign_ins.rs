//! Who is signed in to the console, for every replica.

use std::time::Duration;

use super::reach::partition;
use super::transaction::{ReadTx, WriteTx};
use super::values::params;
use crate::base::error::Result;
use crate::base::json;
use crate::base::secret::Secret;
use crate::model::identity::StoredCaller;

impl ReadTx {
    pub fn signed_in(&self, cookie: &Secret) -> Result<Option<StoredCaller>> {
        self.record("SELECT record FROM sign_ins WHERE id = ?1 AND until > now_millis()", params![id(cookie)])
    }
}

impl WriteTx {
    pub fn sign_in(&self, cookie: &Secret, caller: &StoredCaller, lifetime: Duration) -> Result<()> {
        self.execute("DELETE FROM sign_ins WHERE until < now_millis()", &[])?;
        let millis = i64::try_from(lifetime.as_millis()).unwrap_or(i64::MAX / 2);
        self.execute(
            "INSERT INTO sign_ins (id, owner, until, record) VALUES (?1, ?2, now_millis() + ?3, ?4)",
            params![id(cookie), partition(caller.account().as_ref()), millis, json::text(caller)?],
        )
    }

    pub fn sign_out(&self, cookie: &Secret) -> Result<()> {
        self.execute("DELETE FROM sign_ins WHERE id = ?1", params![id(cookie)])
    }
}

/// Whoever reads the store or a backup cannot sign in with it.
fn id(cookie: &Secret) -> String {
    blake3::hash(cookie.expose().as_bytes()).to_string()
}
