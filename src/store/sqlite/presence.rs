//! Whether the process that began an audit record is still there to finish it.
//!
//! Such a process holds a lock on a file of its own. The system lets go of it when the process
//! dies, so this needs no heartbeat and trusts no process id.

use std::fs::{self, File};
use std::io::{ErrorKind, Result};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Below the state folder.
pub const FOLDER: &str = "writers";

pub struct Presence {
    pub name: String,
    path: PathBuf,
    _lock: File,
}

impl Presence {
    pub fn announce(folder: &Path) -> Result<Self> {
        match fs::read_dir(folder) {
            Ok(files) => files.flatten().for_each(|file| remove_if_dead(&file.path())),
            Err(_) => {
                fs::create_dir(folder).or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })?
            }
        }
        loop {
            let name = uuid::Uuid::now_v7().simple().to_string();
            let path = folder.join(&name);
            let file = File::create_new(&path)?;
            file.lock()?;
            // Until it was locked, another process could take it for a dead one's.
            if file.metadata()?.nlink() > 0 {
                return Ok(Self { name, path, _lock: file });
            }
        }
    }

    /// In doubt it is not: a record that is closed too soon loses its outcome.
    pub fn is_gone(folder: &Path, name: &str) -> bool {
        if !name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return true;
        }
        match File::open(folder.join(name)) {
            Ok(file) => file.try_lock_shared().is_ok(),
            Err(error) => error.kind() == ErrorKind::NotFound,
        }
    }
}

/// A file that cannot be removed does no harm.
fn remove_if_dead(path: &Path) {
    if let Ok(file) = File::open(path)
        && file.try_lock_shared().is_ok()
    {
        let _ = fs::remove_file(path);
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
