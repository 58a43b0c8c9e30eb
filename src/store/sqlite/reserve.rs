//! Space that is set aside, so that the operator can still read, back up, prune and erase on a full disk.

use std::fs::File;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate, statvfs};

const FILE: &str = "reserve";
const BYTES: u64 = 8 << 20;

/// Gives the space up when there is hardly any other, and takes it back once there is plenty.
pub fn adjust(state_folder: &Path) {
    let Ok(disk) = statvfs(state_folder) else { return };
    let (free, path) = (disk.f_bavail.saturating_mul(disk.f_frsize), state_folder.join(FILE));
    let adjusted = match path.exists() {
        true if free < BYTES / 8 => std::fs::remove_file(path),
        false if free > 2 * BYTES => {
            File::create(path).and_then(|file| Ok(fallocate(file, FallocateFlags::empty(), 0, BYTES)?))
        }
        _ => Ok(()),
    };
    if let Err(error) = adjusted {
        tracing::debug!("the store's reserve of space is as it was: {error}");
    }
}
