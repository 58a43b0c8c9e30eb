//! Rows that every call would ask PostgreSQL for. They are cached here until it says that they have changed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::postgres;
use crate::base::error::Result;
use crate::model::records::credential::SealedCredential;

#[derive(Default)]
pub struct RowCache {
    /// Nothing that is cached counts unless this is open.
    listener: Mutex<Option<postgres::Connection>>,
    pub rows: Arc<Mutex<Rows>>,
}

#[derive(Default)]
pub struct Rows {
    pub credentials: HashMap<String, SealedCredential>,
    pub restrictions: Option<AllRestrictions>,
    /// Goes up with each change, so that a row which was read before one is not cached after it.
    pub changes: u64,
}

pub struct AllRestrictions {
    pub blocks: HashSet<String>,
    /// A tool stays here after its last hold has ended, which only costs its calls a query.
    pub held_tools: HashSet<String>,
}

impl RowCache {
    /// None if a change could have gone unheard.
    pub fn current(&self) -> Option<MutexGuard<'_, Rows>> {
        self.listener.try_lock()?.as_ref().filter(|listener| listener.is_open())?;
        Some(self.rows.lock())
    }

    /// Gives the number of changes so far.
    pub fn listen(&self, server: &postgres::Server) -> Result<u64> {
        let mut listener = self.listener.lock();
        if !listener.as_ref().is_some_and(postgres::Connection::is_open) {
            let rows = Arc::clone(&self.rows);
            *listener = Some(server.listen(move |key| {
                let mut rows = rows.lock();
                rows.credentials.remove(key);
                rows.restrictions.take_if(|_| key == "blocks");
                let is_missed = match (key.strip_prefix("held:"), &mut rows.restrictions) {
                    (Some(tool), Some(cached)) => {
                        cached.held_tools.insert(tool.to_owned());
                        false
                    }
                    (Some(_), None) => true,
                    // Other changes are announced too. A credential's key is a whole hash.
                    (None, _) => key == "blocks" || key.len() == 2 * blake3::OUT_LEN,
                };
                rows.changes += u64::from(is_missed);
            })?);
            let mut rows = self.rows.lock();
            *rows = Rows { changes: rows.changes + 1, ..Rows::default() };
        }
        Ok(self.rows.lock().changes)
    }
}
