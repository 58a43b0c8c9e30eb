//! Notices when a protected file is no longer the one that was protected.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::base::error::{Error, Result};

type Stop = Box<dyn Fn(&Path) + Send>;

/// One thread serves them all: a user may have only 128 sources of notices.
static WATCHES: Mutex<BTreeMap<u64, (Vec<Watched>, Stop)>> = Mutex::new(BTreeMap::new());

#[derive(PartialEq, Eq)]
pub struct Watched {
    path: PathBuf,
    device_and_inode: (u64, u64),
}

/// Dropping it ends the watch.
pub struct Watch(u64);

impl Watched {
    pub fn of(path: &Path) -> Option<Self> {
        let found = path.symlink_metadata().ok()?;
        Some(Self { path: path.to_owned(), device_and_inode: (found.dev(), found.ino()) })
    }
}

impl Watch {
    pub fn start(files: Vec<Watched>, stop: Stop) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        // Replacing any folder above a file replaces the file.
        let mut folders = files.iter().flat_map(|file| file.path.ancestors().skip(1));
        folders.try_for_each(|folder| listen_to(folder).map_err(Error::io("watch", folder)))?;
        let watch = Self(NEXT.fetch_add(1, Ordering::Relaxed));
        WATCHES.lock().insert(watch.0, (files, stop));
        check_all();
        Ok(watch)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        WATCHES.lock().remove(&self.0);
    }
}

fn check_all() {
    WATCHES.lock().retain(|_, (files, stop)| {
        let replaced = files.iter().find(|file| Watched::of(&file.path).as_ref() != Some(file));
        replaced.inspect(|file| stop(&file.path)).is_none()
    });
}

#[cfg(target_os = "linux")]
fn listen_to(folder: &Path) -> std::io::Result<()> {
    use std::os::fd::OwnedFd;
    use std::sync::{Arc, LazyLock};

    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
    use rustix::io::Errno;

    static NOTICES: LazyLock<Result<Arc<OwnedFd>, Errno>> = LazyLock::new(|| {
        let notices = Arc::new(inotify::init(CreateFlags::CLOEXEC)?);
        let source = Arc::clone(&notices);
        std::thread::spawn(move || {
            while rustix::io::retry_on_intr(|| rustix::io::read(&*source, &mut [0; 4096])).is_ok() {
                check_all();
            }
        });
        Ok(notices)
    });
    match inotify::add_watch(NOTICES.clone()?, folder, WatchFlags::DELETE | WatchFlags::MOVE) {
        // Another user's folder, such as /home on some systems, in which ours can replace nothing.
        Ok(_) | Err(Errno::ACCESS) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

#[cfg(not(target_os = "linux"))]
fn listen_to(_: &Path) -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}
