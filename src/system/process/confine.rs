//! Starts a program within a Landlock domain, which it and its children can never leave.
//!
//! A new `animus` process confines itself and then becomes the program. Confining one of the
//! gateway's own threads would do too, but the program could then reach into that thread's memory.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::json;

/// The first argument of such a process. It can only take rights away, so anyone may run it.
pub const COMMAND: &str = "--confine";

#[derive(Serialize, Deserialize)]
pub struct Confinement {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: bool,
}

impl Confinement {
    /// The command to which the program's arguments can be added.
    pub fn command(&self, animus: &Path, program: &Path) -> Result<Command> {
        let mut command = Command::new(animus);
        command.args([COMMAND, &json::text(self)?]).arg(program);
        Ok(command)
    }

    #[cfg(target_os = "linux")]
    fn apply(&self) -> Result<(), landlock::RulesetError> {
        use landlock::{
            ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr,
            RulesetCreatedAttr, Scope, path_beneath_rules,
        };
        const NEWEST: ABI = ABI::V10;

        // Before the third version, any file could be truncated.
        let mut rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        rules = rules.handle_access(AccessFs::from_all(ABI::V3))?;
        if !self.network {
            rules = rules.handle_access(AccessNet::from_all(ABI::V4))?;
        }
        rules = rules.set_compatibility(CompatLevel::BestEffort);
        rules = rules.handle_access(AccessFs::from_all(NEWEST))?.scope(Scope::from_all(NEWEST))?;
        if !self.network {
            rules = rules.handle_access(AccessNet::from_all(NEWEST))?;
        }
        // A device file of its own would be a way to the disk.
        let writing = AccessFs::from_all(NEWEST) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
        let reading = AccessFs::Execute | AccessFs::ReadFile | AccessFs::ReadDir;
        let rules = rules.create()?.add_rules(path_beneath_rules(&self.read, reading))?;
        rules.add_rules(path_beneath_rules(&self.write, writing))?.restrict_self().map(drop)
    }

    /// Landlock lets a process with root's capabilities read any process's environment.
    #[cfg(target_os = "linux")]
    fn give_up_capabilities() -> std::io::Result<()> {
        use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
        let none = CapabilitySet::empty();
        Ok(set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
    }

    #[cfg(not(target_os = "linux"))]
    fn apply(&self) -> Result<(), &'static str> {
        Err("this system is not Linux")
    }
}

/// Takes what follows [`COMMAND`], and returns only if the program did not start.
pub fn become_program(words: &[OsString]) -> Result<Infallible> {
    let [confinement, program, arguments @ ..] = words else {
        return Err(Error::invalid("no program was named"));
    };
    let confinement: Confinement = json::typed(json::parse(&confinement.to_string_lossy())?)?;
    confinement.apply().map_err(|error| {
        Error::unavailable(format!(
            "the sandbox needs Landlock, switched on, in Linux 6.7 or later, or in 6.2 with `network: true`: {error}"
        ))
    })?;
    #[cfg(target_os = "linux")]
    Confinement::give_up_capabilities().map_err(Error::io("take the capabilities from", program.as_ref()))?;
    Err(Error::io("run", program.as_ref())(Command::new(program).args(arguments).exec()))
}
