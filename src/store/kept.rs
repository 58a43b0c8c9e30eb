//! Rows that every call would ask PostgreSQL for. They are kept here until it says that they have changed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::postgres;
use crate::base::error::Result;
use crate::model::records::credential::SealedCredential;

#[derive(Default)]
pub struct Kept {
    /// Nothing that is kept counts unless this is open.
    listener: Mutex<Option<postgres::Connection>>,
    pub rows: Arc<Mutex<Rows>>,
}

#[derive(Default)]
pub struct Rows {
    pub credentials: HashMap<String, SealedCredential>,
    pub blocks: Option<HashSet<String>>,
    /// Goes up with each change, so that a row which was read before one is not kept after it.
    pub changes: u64,
}

impl Kept {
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
                rows.blocks.take_if(|_| key == "blocks");
                // Other changes are announced too. A credential's key is a whole hash.
                rows.changes += u64::from(key == "blocks" || key.len() == 2 * blake3::OUT_LEN);
            })?);
            let mut rows = self.rows.lock();
            *rows = Rows { changes: rows.changes + 1, ..Rows::default() };
        }
        Ok(self.rows.lock().changes)
    }
}
