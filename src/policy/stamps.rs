//! When the files that make a site's rules last changed, so that half-written ones can be told
//! from finished ones.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::base::files::{self, STILL};
use crate::model::config::Project;

/// The state of `gate.yaml`, the pins, the policy files and their folders. A missing file has none.
#[derive(Clone, PartialEq, Eq)]
pub struct Stamps(Vec<(PathBuf, Option<Stamp>)>);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    size: u64,
    modified: Duration,
    /// No program can set this time, so it also shows an edit that put `modified` back.
    changed: Duration,
}

impl Stamps {
    /// What cannot be read is left out here. Reading the files reports it.
    pub fn take(project: &Project) -> Self {
        let stamped = |path: PathBuf| {
            let stamp = Stamp::of(&path);
            (path, stamp)
        };
        let named = [Project::GATE_CONFIG, Project::UPSTREAM_LOCK, Project::POLICIES];
        let mut stamps = Vec::from(named.map(|name| stamped(project.path(name))));
        // Only its folder shows that a missing file was there a moment ago.
        if stamps.iter().any(|(_, stamp)| stamp.is_none()) {
            stamps.push(stamped(project.path(Project::FOLDER)));
        }
        let below = files::walk(&project.path(Project::POLICIES)).flatten().filter(|entry| {
            entry.depth() > 0
                && (entry.file_type().is_dir() || files::has_extension(entry.path(), &["cedar"]))
        });
        stamps.extend(below.map(|entry| stamped(entry.into_path())));
        // Last, so that an apply which ends meanwhile shows as a change to the others.
        stamps.extend(Some(stamped(project.path(Project::APPLYING))).filter(|(_, stamp)| stamp.is_some()));
        Self(stamps)
    }

    /// Whether nothing has changed since they were taken.
    pub fn are_current(&self) -> bool {
        self.0.iter().all(|(path, stamp)| Stamp::of(path) == *stamp)
    }

    /// Whether the files' own times say that they had been still for a moment by then.
    pub fn were_still_at(&self, time: SystemTime) -> bool {
        let time = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().saturating_sub(STILL);
        // A file from a machine whose clock is ahead can have been modified in the future.
        self.0.iter().filter_map(|(_, stamp)| *stamp).all(|stamp| stamp.modified.min(stamp.changed) <= time)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|(path, _)| path.as_path())
    }
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let mut metadata = path.metadata().ok()?;
        if metadata.is_file() && metadata.len() == 0 {
            // A truncation sets the size first and the time last, and can stall between the two.
            // Seeking to data waits for the file's lock, and so for the truncation's end.
            let _ = File::open(path).map(|file| rustix::fs::seek(file, rustix::fs::SeekFrom::Data(0)));
            metadata = path.metadata().ok()?;
        }
        let time = |seconds: i64, nanos: i64| {
            Duration::new(seconds.try_into().unwrap_or_default(), nanos.try_into().unwrap_or_default())
        };
        Some(Self {
            inode: metadata.ino(),
            size: metadata.len(),
            modified: time(metadata.mtime(), metadata.mtime_nsec()),
            changed: time(metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}
