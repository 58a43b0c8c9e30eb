//! The way in for a confined program: a socket that stands for one identity and one conversation.
//!
//! The program cannot open the store, so its `animus` sends each call here, to be made by the
//! process that started it. Nothing in a message says who is calling.

mod client;
mod folder;
mod server;
mod wire;

use std::ffi::OsString;
use std::path::PathBuf;

use tokio_util::sync::{CancellationToken, DropGuard};

use crate::base::error::{Error, Result};
use crate::gate::Gate;
use crate::model::identity::{Caller, PIN_VARIABLE};
use crate::ops::runner::socket::PhaseSocket;
use crate::system::process::confine::{Access, FileRules};
pub use client::{SocketClient, is_pinned};
use folder::{Pin, SocketFolder};

/// Serves until it is dropped, which cancels the calls that are under way.
pub struct GateSocket {
    folder: SocketFolder,
    _serving: DropGuard,
}

impl GateSocket {
    /// It serves on the gate's runtime, so a server must make its own before this is called.
    /// `run_folder` is the working folder of the `animus run` that the socket is for.
    pub fn open(gate: &Gate, caller: Caller, run_folder: Option<PathBuf>) -> Result<Self> {
        if caller.calling_agent().is_none() {
            return Err(Error::internal(
                "a socket's identity needs a hop, or it could approve its own calls",
            ));
        }
        let pin = Pin::new(gate.project(), &caller, run_folder)?;
        let (folder, listener) = SocketFolder::create(gate.project(), &pin)?;
        let stop = CancellationToken::new();
        server::start(gate, listener, caller, pin.key.into(), stop.clone())?;
        Ok(Self { folder, _serving: stop.drop_guard() })
    }

    /// Lets a confined program use the socket. Call it after the gateway's files have been hidden.
    pub fn allow(&self, files: &mut FileRules) {
        self.allow_pin(files);
        files.allow(&self.folder.socket(), Access::Write);
    }

    /// The variable by which the program's `animus` finds the socket.
    pub fn variable(&self, files: &FileRules) -> (&'static str, OsString) {
        (PIN_VARIABLE, folder::variable_value(&files.seen_as(self.folder.path())).into())
    }
}

impl PhaseSocket for GateSocket {
    fn allow(&self, files: &mut FileRules) {
        self.allow(files);
    }

    fn allow_pin(&self, files: &mut FileRules) {
        files.allow(self.folder.path(), Access::Read);
    }

    fn pin(&self) -> String {
        folder::variable_value(self.folder.path())
    }
}

pub fn open_for_phase(gate: &Gate, caller: Caller) -> Result<Box<dyn PhaseSocket>> {
    Ok(Box::new(GateSocket::open(gate, caller, None)?))
}
