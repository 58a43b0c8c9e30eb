//! Who is signed in to the console, for every replica.

use std::time::Duration;

use super::reach::partition;
use super::transaction::decode;
use super::transaction::{ReadTx, WriteTx};
use super::values::params;
use crate::base::error::Result;
use crate::base::json;
use crate::base::secret::Secret;
use crate::model::identity::Account;
use crate::model::identity::StoredCaller;
use crate::model::records::Title;

impl ReadTx {
    pub fn signed_in(&self, cookie: &Secret) -> Result<Option<(StoredCaller, Option<Title>)>> {
        let sql = "SELECT record, name FROM sign_ins WHERE id = ?1 AND until > now_millis()";
        self.row(sql, params![id(cookie)], |row| {
            Ok((decode(row.text(0)?)?, row.get::<Option<String>>(1)?.map(Title::try_from).transpose()?))
        })
    }

    /// The name in their latest sign-in, while the store has that.
    pub fn name_of(&self, person: &Account) -> Result<Option<String>> {
        let sql =
            "SELECT name FROM sign_ins WHERE owner = ?1 AND name IS NOT NULL ORDER BY until DESC LIMIT 1";
        self.scalar(sql, params![person.key()])
    }
}

impl WriteTx {
    pub fn sign_in(
        &self,
        cookie: &Secret,
        caller: &StoredCaller,
        name: Option<&Title>,
        lifetime: Duration,
    ) -> Result<()> {
        self.execute("DELETE FROM sign_ins WHERE until < now_millis()", &[])?;
        let millis = i64::try_from(lifetime.as_millis()).unwrap_or(i64::MAX / 2);
        self.execute(
            "INSERT INTO sign_ins (id, owner, until, record, name) VALUES (?1, ?2, now_millis() + ?3, ?4, ?5)",
            params![id(cookie), partition(caller.account().as_ref()), millis, json::text(caller)?, name.map(|name| &**name)],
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
