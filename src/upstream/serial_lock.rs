//! The lock that lets one call at a time into an instance of a `serial` upstream.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::path::PathBuf;

use parking_lot::Mutex;

use super::instance::UpstreamInstance;
use crate::base::error::{Error, Result};
use crate::system::turns::{Turn, Turns};

/// This process's queue for each instance. Only the first in a queue asks for the file lock, which
/// keeps other processes out.
#[derive(Default)]
pub struct SerialLocks(Mutex<HashMap<PathBuf, Turns>>);

/// The lock lasts while the file is open. It lies beside the folder, where no tool can remove it.
pub struct SerialLock {
    _file: File,
    _turn: Turn,
}

impl SerialLocks {
    pub async fn lock(&self, instance: &UpstreamInstance) -> Result<SerialLock> {
        let queue = {
            let mut queues = self.0.lock();
            queues.retain(|_, queue| queue.is_in_use());
            queues.entry(instance.key.clone()).or_insert_with(|| Turns::new(1)).clone()
        };
        let turn = queue.take(&instance.party).await;
        let shown = instance.key.with_extension("lock");
        instance.project().state_folder(instance.key.parent().unwrap_or(&instance.key))?;
        let file =
            File::create(instance.folder().with_extension("lock")).map_err(Error::io("create", &shown))?;
        let locked = match file.try_lock() {
            Ok(()) => Ok(SerialLock { _file: file, _turn: turn }),
            Err(TryLockError::Error(error)) => Err(error),
            // The system has no async wait for a file lock. The thread keeps the turn, so an instance
            // has one such thread at most, even after its call has given up.
            Err(TryLockError::WouldBlock) => {
                let wait = move || file.lock().map(|()| SerialLock { _file: file, _turn: turn });
                tokio::task::spawn_blocking(wait).await.map_err(Error::internal)?
            }
        };
        locked.map_err(Error::io("lock", &shown))
    }
}
