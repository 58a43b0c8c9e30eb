//! The MCP sessions that servers share, and what one server must tell the others about them.

use std::time::Duration;

use super::transaction::{ReadTx, WriteTx};
use super::values::params;
use crate::base::error::Result;
use crate::base::newtypes::text_type;
use crate::model::identity::Account;

/// Long enough for every server to have seen a signal.
const SIGNAL_KEPT_MILLIS: i64 = 60_000;

text_type!(
    /// A hash of a session's id and of who opened it, so nobody else's request can find the session.
    pub SessionKey,
    "a session's key"
);

pub struct SessionSignal {
    pub number: i64,
    pub session: SessionKey,
    /// The request to cancel, by its id as JSON. Without one, the session has ended. Under a key that
    /// is no session's, it is an encrypted message.
    pub request: Option<String>,
}

impl ReadTx {
    pub fn newest_session_signal(&self) -> Result<i64> {
        Ok(self.scalar("SELECT coalesce(max(number), 0) FROM session_signals", &[])?.unwrap_or_default())
    }

    pub fn has_session(&self, key: &SessionKey) -> Result<bool> {
        let sql = "SELECT until FROM sessions WHERE id = ?1 AND until >= now_millis()";
        Ok(self.scalar::<i64>(sql, params![**key])?.is_some())
    }

    pub fn session_signals(&self, after: i64) -> Result<Vec<SessionSignal>> {
        let sql = "SELECT session, request, number FROM session_signals WHERE number > ?1 ORDER BY number";
        self.rows(sql, params![after], |row| {
            Ok(SessionSignal { session: row.text(0)?.parse()?, request: row.get(1)?, number: row.get(2)? })
        })
    }
}

/// Each needs [`super::Lock::Sessions`].
impl WriteTx {
    pub fn open_session(&self, key: &SessionKey, owner: &Account, lifetime: Duration) -> Result<()> {
        self.execute("DELETE FROM sessions WHERE until < now_millis()", &[])?;
        let sql = "INSERT INTO sessions (id, owner, until) VALUES (?1, ?2, now_millis() + ?3)";
        self.execute(sql, params![**key, owner.key(), millis(lifetime)])
    }

    /// Says whether there is such a session.
    pub fn extend_session(&self, key: &SessionKey, lifetime: Duration) -> Result<bool> {
        let sql = "UPDATE sessions SET until = now_millis() + ?2 WHERE id = ?1 AND until >= now_millis()";
        Ok(self.count_changed(sql, params![**key, millis(lifetime)])? > 0)
    }

    /// A server that has the session in use goes on with it until its next renewal.
    pub fn forget_session(&self, key: &SessionKey) -> Result<()> {
        self.execute("DELETE FROM sessions WHERE id = ?1", params![**key])
    }

    pub fn end_session(&self, key: &SessionKey) -> Result<()> {
        self.forget_session(key)?;
        self.signal_session(key, None)
    }

    /// The newest signal always stays, so the numbers never start again.
    pub fn signal_session(&self, key: &SessionKey, request: Option<&str>) -> Result<()> {
        self.execute(
            "INSERT INTO session_signals (number, time, session, request)
             SELECT coalesce(max(number), 0) + 1, now_millis(), ?1, ?2 FROM session_signals",
            params![**key, request],
        )?;
        let sql = "DELETE FROM session_signals WHERE time < now_millis() - ?1";
        self.execute(sql, params![SIGNAL_KEPT_MILLIS])
    }
}

fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}
