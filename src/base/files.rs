//! Reading the text files that people write, and replacing files whole.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::base::error::{Error, Result};
use crate::base::limits::{self, Limit};

const BROKEN_LINK: &str = "it is a link to something that does not exist";

/// How long policies and settings must go unchanged before they count as completely written.
pub const STILL: Duration = Duration::from_millis(400);

/// Reads a policy or config file. `shown` is what errors call it, so they need hold no host path.
pub fn read(path: &Path, shown: &Path) -> Result<Option<String>> {
    match File::open(path) {
        Ok(file) => {
            let size = file.metadata().map_or(0, |metadata| metadata.len());
            read_from(file, size, shown, limits::FILE).map(Some)
        }
        Err(error) if error.kind() == ErrorKind::NotFound => match path.is_symlink() {
            true => Err(Error::io("read", shown)(BROKEN_LINK)),
            false => Ok(None),
        },
        Err(error) => Err(Error::io("read", shown)(error)),
    }
}

/// Reads UTF-8, or whatever a byte-order mark declares, and no more than the limit.
pub fn read_from(reader: impl Read, size_hint: u64, shown: &Path, limit: Limit) -> Result<String> {
    let most = limit.max as u64 + 1;
    let mut bytes = Vec::with_capacity(size_hint.min(most) as usize + 1);
    reader.take(most).read_to_end(&mut bytes).map_err(Error::io("read", shown))?;
    limit.check(&shown.to_string_lossy(), bytes.len())?;
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = text.split('\u{fffd}').next().map_or(0, |good| good.matches('\n').count()) + 1;
        let place = format!("{}:{line}", shown.display());
        return Err(Error::invalid(format!("not valid {} text", encoding.name())).within(place));
    }
    Ok(text.into_owned())
}

/// The files below a folder that have one of the extensions, in any letter case, sorted.
/// Hidden files and folders (editors' lock files, `.git`) are passed over.
pub fn find(folder: &Path, shown: &Path, extensions: &[&str]) -> Result<Vec<PathBuf>> {
    if fs::symlink_metadata(folder).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(Vec::new());
    }
    let mut found = Vec::new();
    for entry in walk(folder) {
        let entry = entry.map_err(|error| {
            let inner = error.path().and_then(|path| path.strip_prefix(folder).ok());
            let why = match error.io_error() {
                None => "a loop of links".to_owned(),
                Some(why)
                    if why.kind() == ErrorKind::NotFound && error.path().is_some_and(Path::is_symlink) =>
                {
                    BROKEN_LINK.to_owned()
                }
                Some(why) => why.to_string(),
            };
            Error::io("read", &shown.join(inner.unwrap_or(Path::new(""))))(why)
        })?;
        if entry.depth() == 0 && !entry.file_type().is_dir() {
            return Err(Error::io("read", shown)("it is not a folder"));
        }
        if entry.file_type().is_file() && has_extension(entry.path(), extensions) {
            found.extend(entry.path().strip_prefix(folder).map(Path::to_owned));
        }
    }
    Ok(found)
}

/// A folder and all below it that is not hidden, sorted, through links.
pub fn walk(folder: &Path) -> impl Iterator<Item = Result<walkdir::DirEntry, walkdir::Error>> + use<> {
    let walk = walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    // A link that leads nowhere fails before the filter sees it, and Emacs's lock files are such links.
    let is_hidden_link = |error: &walkdir::Error| {
        error.depth() > 0 && error.path().and_then(Path::file_name).is_some_and(is_hidden)
    };
    walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry.file_name()))
        .filter(move |entry| !entry.as_ref().is_err_and(is_hidden_link))
}

pub fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

/// The mode of a file or folder that is there only so that a confined program cannot make it.
pub const PLACEHOLDER_MODE: u32 = 0o1755;

pub fn is_placeholder(path: &Path) -> bool {
    let has_mode =
        |found: fs::Metadata| std::os::unix::fs::MetadataExt::mode(&found) & 0o7777 == PLACEHOLDER_MODE;
    path.symlink_metadata().is_ok_and(has_mode) && path.read_dir().into_iter().flatten().next().is_none()
}

/// In any letter case.
pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|wanted| own.eq_ignore_ascii_case(wanted)))
}

/// Says that a file or folder is completely written, so that no call waits for it to be still.
/// If its time cannot be set, calls merely wait.
pub fn mark_complete(path: &Path) {
    set_modified(path, SystemTime::now() - STILL);
}

/// Adds or removes an entry of the gateway's own in a folder, and leaves the folder's time as it
/// was. A new time would say that a policy or setting there may have been removed a moment ago.
pub fn keeping_time_of<T>(folder: &Path, change: impl FnOnce() -> T) -> T {
    let modified = folder.metadata().and_then(|metadata| metadata.modified());
    let result = change();
    modified.map_or_else(|_| mark_complete(folder), |modified| set_modified(folder, modified));
    result
}

fn set_modified(path: &Path, time: SystemTime) {
    if let Err(error) = File::open(path).and_then(|file| file.set_modified(time)) {
        tracing::debug!("the time of {} was not set: {error}", path.display());
    }
}

/// Replaces a file in one step: a reader sees the old content or the new, never a part.
pub fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new()
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666))
            .tempfile_in(folder)?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(Error::io("write", path))
}
