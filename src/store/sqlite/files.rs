//! The store's files on disk: that they belong together, and are still the ones that were opened.
//!
//! SQLite applies whatever log it finds beside a database, and goes on writing to files that have
//! been deleted. Nothing in a log says whose it is, so a small file beside it does.

use std::fs::{self, File, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::base::error::{Error, Result};
use crate::store::marker::PostgresMarker;

const LOG: &str = "-wal";
const LOG_INDEX: &str = "-shm";
/// Holds the [`Version`] of the database that the log was last seen beside.
const LOG_BASE: &str = "-base";
/// No file system's clock is coarser.
const CLOCK_TICK: Duration = Duration::from_secs(2);

/// The database file, which has been found to belong with the log beside it.
pub struct Database {
    pub path: PathBuf,
    file: Arc<File>,
    inode: Inode,
    version: Mutex<Option<Version>>,
}

/// The files that this process's connections have open.
pub struct Files {
    pub database: Database,
    log: Option<Inode>,
    log_index: Option<Inode>,
    /// The folder as it was when all three were last seen in it.
    checked: Mutex<Option<(Inode, SystemTime)>>,
    marker: PostgresMarker,
    is_corrupt: AtomicBool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Inode {
    device: u64,
    number: u64,
}

/// Two numbers from the database's header, which only go forward. Each new store and each backup
/// starts its schema counter at a random value, and the pages get fewer only when that counter moves.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    schema_counter: u32,
    pages: u32,
}

impl Database {
    /// Comes before SQLite opens the file, which would apply the log.
    pub fn open(path: PathBuf) -> Result<Self> {
        let unreadable = |error| Error::unavailable(format!("it cannot be opened: {error}"));
        // SQLite keeps the log beside the link's target.
        let path = if path.is_symlink() { path.canonicalize().map_err(unreadable)? } else { path };
        let (inode, file) = open_shared(&path).map_err(unreadable)?;
        // In this order, because another process notes the version before it makes a log.
        let has_log = beside(&path, LOG).exists();
        let noted = Version::noted(&path);
        let version = Version::of(&file);
        if has_log && noted.is_some_and(|noted| !version.is_some_and(|version| version.follows(noted))) {
            return Err(stray_log("was written for another database file, or for a newer copy of this one"));
        }
        if !has_log {
            remove_stray_index(&path).map_err(unreadable)?;
        }
        if let Some(version) = version.filter(|version| Some(*version) != noted) {
            version.note(&path);
        }
        Ok(Self { path, file, inode, version: Mutex::new(version) })
    }

    /// Fails if a new database at this path would be given an old one's log.
    pub fn check_vacant(path: &Path) -> Result<()> {
        if beside(path, LOG).exists() { Err(stray_log("is there without its database file")) } else { Ok(()) }
    }

    pub fn log(&self) -> PathBuf {
        beside(&self.path, LOG)
    }

    pub fn check(&self) -> Result<()> {
        if Inode::at(&self.path) == Some(self.inode) { self.check_content() } else { Err(gone()) }
    }

    /// `cp` writes another store into the same inode.
    fn check_content(&self) -> Result<()> {
        let mut known = self.version.lock();
        let now = Version::of(&self.file);
        if now == *known {
            return Ok(());
        }
        // Read again, in case a checkpoint was writing the header.
        let now = Version::of(&self.file).filter(|now| known.is_none_or(|known| now.follows(known)));
        now.ok_or_else(gone)?.note(&self.path);
        *known = now;
        Ok(())
    }
}

impl Files {
    /// A connection has just read from the database, so its log and the log's index exist.
    pub fn opened(database: Database, marker: PostgresMarker) -> Self {
        let [log, log_index] = [LOG, LOG_INDEX].map(|suffix| Inode::at(&beside(&database.path, suffix)));
        Self { database, log, log_index, checked: Mutex::default(), marker, is_corrupt: false.into() }
    }

    pub fn note_corruption(&self) {
        self.is_corrupt.store(true, Ordering::Relaxed);
    }

    /// A damaged page fails only the calls that read it, so a later look might well miss it.
    pub fn check_not_corrupt(&self) -> Result<()> {
        match self.is_corrupt.load(Ordering::Relaxed) {
            true => {
                Err(Error::unavailable("the store cannot be used: a call has found its file to be malformed"))
            }
            false => Ok(()),
        }
    }

    /// Fails if a file was moved, deleted or replaced. This is part of every write, so it looks
    /// at each file only if their folder has changed.
    pub fn check(&self) -> Result<()> {
        let path = &self.database.path;
        let folder = path.parent().and_then(|folder| folder.metadata().ok()).ok_or_else(gone)?;
        let stamp = folder.modified().ok().map(|modified| (Inode::of(&folder), modified));
        let mut checked = self.checked.lock();
        if stamp.is_some() && *checked == stamp {
            return self.database.check_content();
        }
        // A change within the same tick would leave the folder's time as it is.
        let settled = stamp.filter(|(_, modified)| modified.elapsed().is_ok_and(|age| age > CLOCK_TICK));
        if [LOG, LOG_INDEX].map(|suffix| Inode::at(&beside(path, suffix))) != [self.log, self.log_index] {
            return Err(gone());
        }
        self.database.check()?;
        self.marker.refuse_sqlite()?;
        *checked = settled;
        Ok(())
    }
}

impl Inode {
    fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), number: metadata.ino() }
    }

    fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::of)
    }
}

impl Version {
    fn of(file: &File) -> Option<Self> {
        let mut header = [0; 44];
        file.read_exact_at(&mut header, 0).ok()?;
        let number = |at: usize| header[at..].first_chunk().copied().map(u32::from_be_bytes);
        Some(Self { schema_counter: number(40)?, pages: number(28)? })
    }

    /// Whether this can be the same database as `earlier`, then or later.
    fn follows(self, earlier: Self) -> bool {
        self >= earlier && self.schema_counter - earlier.schema_counter < 4096
    }

    fn noted(database: &Path) -> Option<Self> {
        let text = fs::read_to_string(beside(database, LOG_BASE)).ok()?;
        let (schema_counter, pages) = text.trim().split_once(' ')?;
        Some(Self { schema_counter: schema_counter.parse().ok()?, pages: pages.parse().ok()? })
    }

    /// One write of a fixed length, so that a reader sees one version or the other.
    fn note(self, database: &Path) {
        let line = format!("{:010} {:010}\n", self.schema_counter, self.pages);
        let file = File::options().write(true).create(true).truncate(false).open(beside(database, LOG_BASE));
        if let Err(error) = file.and_then(|file| file.write_all_at(line.as_bytes(), 0)) {
            tracing::warn!("the version of the store's file was not noted: {error}");
        }
    }
}

fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Closing any descriptor of a file drops all of the process's POSIX locks on it, SQLite's too. So
/// there is one for each database, and it is closed only while no store of this process uses it.
fn open_shared(path: &Path) -> std::io::Result<(Inode, Arc<File>)> {
    static OPEN: Mutex<Vec<(Inode, Arc<File>)>> = Mutex::new(Vec::new());
    let mut open = OPEN.lock();
    let wanted = Inode::of(&path.metadata()?);
    if let Some(known) = open.iter().find(|(inode, _)| *inode == wanted) {
        return Ok(known.clone());
    }
    open.retain(|(_, file)| Arc::strong_count(file) > 1);
    let file = File::open(path)?;
    let opened = (Inode::of(&file.metadata()?), Arc::new(file));
    open.push(opened.clone());
    Ok(opened)
}

/// A process whose log was deleted may still be using the log's index. Sharing it would make
/// this process look in a new log for the old one's pages.
fn remove_stray_index(database: &Path) -> std::io::Result<()> {
    let index = beside(database, LOG_INDEX);
    let Some(folder) = database.parent().filter(|_| index.exists()) else { return Ok(()) };
    let turn = File::open(folder)?;
    turn.lock()?;
    // SQLite makes the log before its index, and removes it after.
    if !index.exists() || beside(database, LOG).exists() {
        return Ok(());
    }
    fs::remove_file(index)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn stray_log(why: &str) -> Error {
    Error::unavailable(format!(
        "the log animus.db-wal {why}, and would corrupt the store. It holds the latest writes of the file \
         that it belongs to. Put that file back; or stop every process of the project, and move \
         animus.db-wal and animus.db-shm to wherever that file is, or delete them"
    ))
}

fn gone() -> Error {
    Error::unavailable(
        "the store's files were moved, deleted or replaced while this process had them open; restart it",
    )
    .fatal()
}
