//! Starts a program within limits that the kernel enforces, and that its children can never leave.
//!
//! A [`Confinement`] says what the program may reach. Bubblewrap enforces it where that works, and
//! Landlock elsewhere. Landlock and seccomp are applied by a new `animus` process, which then
//! becomes the program: on one of the gateway's own threads, the program could reach its memory.

mod bubblewrap;
mod files;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod seccomp;

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::json;
pub use files::{Access, FileRules, real_path};

/// The first argument of such a process. It can only take rights away, so anyone may run it.
pub const COMMAND: &str = "--confine";

#[derive(Serialize, Deserialize)]
pub struct Confinement {
    pub files: FileRules,
    pub hidden_names: HiddenNames,
    pub network: Network,
}

/// Landlock lets a program list the folders above a hidden one only if it may list that one too.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum HiddenNames {
    Secret,
    MayBeListed,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Network {
    /// Every socket that its user can reach. It also sees and signals its user's processes.
    Unrestricted,
    /// Any network connection, but Unix sockets only where it may write.
    Internet,
    /// Only those Unix sockets.
    Off,
    /// A network and a terminal session of its own, which end with the gateway. It takes bubblewrap.
    Private,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Enforcer {
    Bubblewrap,
    Landlock,
}

impl Enforcer {
    pub fn of_this_machine() -> Self {
        if bubblewrap::usable().is_some() { Self::Bubblewrap } else { Self::Landlock }
    }
}

impl Confinement {
    /// The command that runs `program` in `folder`, to which its arguments can be added. `animus` is
    /// that binary, if it was found.
    pub fn command(mut self, animus: Result<PathBuf>, program: &Path, folder: &Path) -> Result<Command> {
        // Whoever could change these would not be confined at its next start.
        for own in animus.iter().map(PathBuf::as_path).chain(bubblewrap::usable()) {
            self.files.protect_program(own);
        }
        let mut command = match bubblewrap::usable() {
            Some(bwrap) if self.network == Network::Unrestricted => bubblewrap::command(bwrap, &self, folder),
            Some(bwrap) => {
                let animus = real_path(&animus?);
                self.files.allow(&animus, Access::Read);
                let mut command = bubblewrap::command(bwrap, &self, folder);
                command.arg(animus).args([COMMAND, &json::text(&(Enforcer::Bubblewrap, &self))?]);
                command
            }
            None if self.network == Network::Private => {
                let fix = bubblewrap::how_to_get_it();
                return Err(Error::unavailable(format!(
                    "this machine cannot confine an agent: it has {fix}"
                )));
            }
            None => {
                let mut command = Command::new(animus?);
                command.args([COMMAND, &json::text(&(Enforcer::Landlock, &self))?]);
                command
            }
        };
        command.arg(program).current_dir(folder);
        Ok(command)
    }

    #[cfg(target_os = "linux")]
    fn apply(&self, enforcer: Enforcer) -> Result<()> {
        let unix_sockets = match self.network {
            // Landlock would keep an agent from starting a sandbox of its own.
            Network::Private => seccomp::UnixSockets::Allowed,
            _ => landlock::restrict(self, enforcer)?,
        };
        seccomp::restrict(self.network, unix_sockets)
    }

    #[cfg(not(target_os = "linux"))]
    fn apply(&self, _: Enforcer) -> Result<()> {
        Err(Error::unavailable("only Linux can confine a program; to run it unconfined, set `sandbox: off`"))
    }
}

/// Takes what follows [`COMMAND`], and returns only if the program did not start.
pub fn become_program(words: &[OsString]) -> Result<Infallible> {
    let [description, program, arguments @ ..] = words else {
        return Err(Error::invalid("no program was named"));
    };
    let (enforcer, confinement): (Enforcer, Confinement) =
        json::typed(json::parse(&description.to_string_lossy())?)?;
    confinement.apply(enforcer)?;
    Err(Error::io("run", program.as_ref())(Command::new(program).args(arguments).exec()))
}
