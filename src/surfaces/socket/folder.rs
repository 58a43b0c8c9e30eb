//! A socket's private folder among the gateway's files, and the pin that is kept beside it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

use crate::base::error::{Error, Result};
use crate::base::{files, json};
use crate::model::config::Project;
use crate::model::identity::{Caller, PIN_VARIABLE, StoredCaller};

const SOCKETS: &str = "sockets";
const SOCKET: &str = "socket";
const PIN: &str = "pin";
/// The kernel takes 107 bytes on Linux, and 103 elsewhere.
const LONGEST_ADDRESS: usize = 103;
/// MCP clients expand `$NAME` in the variables of an entry.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b'$');

/// What a client is told. It checks its flags against this, and the server never reads it back.
#[derive(Serialize, Deserialize)]
pub struct Pin {
    pub identity: StoredCaller,
    pub project_root: PathBuf,
    pub run_folder: Option<PathBuf>,
    /// Under Landlock any confined program can connect to a socket, but cannot read this file.
    pub key: String,
}

/// Dropping it removes the folder.
pub struct SocketFolder {
    folder: TempDir,
    /// The lock ends with this process, which is how a folder is known to be left over.
    _locked_pin: File,
}

impl Pin {
    pub fn new(project: &Project, caller: &Caller, run_folder: Option<PathBuf>) -> Result<Self> {
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(Error::internal)?;
        let key = blake3::Hash::from_bytes(random).to_string();
        Ok(Self {
            identity: StoredCaller::of(caller),
            project_root: project.root().to_owned(),
            run_folder,
            key,
        })
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let text = files::read(&folder.join(PIN), "its pin".as_ref()).map_err(Error::invalid)?;
        let text = text.ok_or_else(|| Error::invalid("it names no phase or run that is still going"))?;
        json::typed(json::parse(&text)?)
    }
}

impl SocketFolder {
    pub fn create(project: &Project, pin: &Pin) -> Result<(Self, UnixListener)> {
        let (sockets, text) = (project.state_folder(SOCKETS)?, json::text(pin)?);
        remove_left_over(&sockets);
        let create = || -> io::Result<_> {
            let folder = tempfile::Builder::new().prefix("").rand_bytes(12).tempdir_in(&sockets)?;
            let mut draft = NamedTempFile::new_in(&folder)?;
            draft.write_all(text.as_bytes())?;
            draft.as_file().lock()?;
            let _locked_pin = draft.persist(folder.path().join(PIN))?;
            let listener = with_address(folder.path(), UnixListener::bind)?;
            listener.set_nonblocking(true)?;
            Ok((Self { folder, _locked_pin }, listener))
        };
        create().map_err(Error::io("make a socket in", &Path::new(Project::STATE).join(SOCKETS)))
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn socket(&self) -> PathBuf {
        self.path().join(SOCKET)
    }
}

pub fn variable_value(folder: &Path) -> String {
    percent_encode(folder.as_os_str().as_bytes(), ESCAPED).to_string()
}

/// The folder that this process has inherited, if any.
pub fn from_environment() -> Option<PathBuf> {
    let value = std::env::var_os(PIN_VARIABLE)?;
    Some(OsString::from_vec(percent_decode(value.as_bytes()).collect()).into())
}

pub fn connect(folder: &Path) -> io::Result<UnixStream> {
    with_address(folder, UnixStream::connect)
}

/// A path that is too long for a socket's address is reached through the open folder.
fn with_address<T>(folder: &Path, act: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let whole = folder.join(SOCKET);
    if whole.as_os_str().len() <= LONGEST_ADDRESS {
        return act(whole);
    }
    let opened = File::open(folder)?;
    act(format!("/proc/self/fd/{}/{SOCKET}", opened.as_raw_fd()).into())
}

/// A process that was killed leaves its folder. One that cannot be removed does no harm.
fn remove_left_over(sockets: &Path) {
    for folder in sockets.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        if File::open(folder.join(PIN)).is_ok_and(|pin| pin.try_lock_shared().is_ok()) {
            let _ = std::fs::remove_dir_all(folder);
        }
    }
}
