//! The kernel's notices that a site's files may have changed. Asking for them is one system call,
//! however many files there are.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::model::config::Project;
use crate::policy::stamps::Stamps;

const CHANGES: WatchFlags = WatchFlags::MODIFY
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MOVE_SELF);

pub struct Notices {
    queue: OwnedFd,
    /// Notices have been taken off the queue, and the rules do not yet reflect them.
    in_hand: AtomicBool,
    /// The files as they were when the watches were set, and those watches.
    watched: Mutex<(Option<Stamps>, HashSet<i32>)>,
}

impl Notices {
    /// None if the user has as many queues as the kernel allows.
    pub fn start() -> Option<Self> {
        let queue = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok()?;
        Some(Self { queue, in_hand: AtomicBool::new(true), watched: Mutex::default() })
    }

    /// The queue is asked first, because [`Self::take`] empties it last.
    pub fn any(&self) -> bool {
        self.are_queued() || self.in_hand.load(Ordering::SeqCst)
    }

    /// Call it before looking at the files, and [`Self::dealt_with`] once the result is in force.
    pub fn take(&self) {
        if self.are_queued() {
            self.in_hand.store(true, Ordering::SeqCst);
            let mut discarded = [0_u8; 4096];
            while rustix::io::read(&self.queue, &mut discarded[..]).is_ok_and(|count| count > 0) {}
        }
    }

    pub fn dealt_with(&self) {
        self.in_hand.store(false, Ordering::SeqCst);
    }

    /// A file that cannot be watched is left to the regular reading of the files.
    pub fn watch(&self, project: &Project, stamps: &Stamps) {
        let mut watched = self.watched.lock();
        if watched.0.as_ref() == Some(stamps) {
            return;
        }
        let folder = inotify::add_watch(&self.queue, project.path(Project::FOLDER), CHANGES).or_else(|_| {
            inotify::add_watch(&self.queue, project.root(), WatchFlags::CREATE | WatchFlags::MOVED_TO)
        });
        let files = stamps.paths().map(|path| inotify::add_watch(&self.queue, path, CHANGES));
        let watches: HashSet<_> = files.chain([folder]).flatten().collect();
        for outdated in watched.1.difference(&watches) {
            // The watch of a deleted file is gone already.
            let _ = inotify::remove_watch(&self.queue, *outdated);
        }
        *watched = (Some(stamps.clone()), watches);
    }

    fn are_queued(&self) -> bool {
        rustix::io::ioctl_fionread(&self.queue) != Ok(0)
    }
}
