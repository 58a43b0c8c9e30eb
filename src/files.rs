//! Reading the text files that people write, and replacing files whole.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::limits::{self, Limit};

/// Reads a policy or config file. `shown` is what errors call it, so they need hold no host path.
pub fn read(path: &Path, shown: &Path) -> Result<Option<String>> {
    match File::open(path) {
        Ok(file) => {
            let size = file.metadata().map_or(0, |metadata| metadata.len());
            read_from(file, size, shown, limits::FILE).map(Some)
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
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
    let walk = walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
    let mut found = Vec::new();
    for entry in walk
        .filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."))
    {
        let entry = entry.map_err(|error| {
            let inner = error.path().and_then(|path| path.strip_prefix(folder).ok());
            let why = error.io_error().map_or("a loop of links".to_owned(), ToString::to_string);
            Error::io("read", &shown.join(inner.unwrap_or(Path::new(""))))(why)
        })?;
        if entry.depth() == 0 && !entry.file_type().is_dir() {
            return Err(Error::io("read", shown)("it is not a folder"));
        }
        let extension = entry.path().extension().unwrap_or_default();
        if entry.file_type().is_file()
            && extensions.iter().any(|wanted| extension.eq_ignore_ascii_case(wanted))
        {
            found.extend(entry.path().strip_prefix(folder).map(Path::to_owned));
        }
    }
    Ok(found)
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
