//! Starts a phase's programs within its sandbox, with its work folder and its socket to the gate.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{PhaseSocket, environment, not_started};
use crate::base::error::{Error, Result};
use crate::gate::Gate;
use crate::model::config::upstream::{Sandbox, SandboxSetting};
use crate::model::records::log::{LogLevel, LogSource};
use crate::model::records::plan::{Program, Work};
use crate::store::Lock;
use crate::system::process::confine::{Access, Enforcer};
use crate::system::process::gateway_files::program_files;
use crate::system::process::sandbox::LocalProgram;
use crate::system::process::{locate, locate_on};

pub struct Launcher<'a> {
    pub gate: &'a Gate,
    pub work: &'a Work,
    pub folder: &'a Path,
    pub socket: &'a dyn PhaseSocket,
}

#[derive(Clone, Copy)]
enum Socket {
    Usable,
    Refused,
}

impl Launcher<'_> {
    pub fn command(&self, program: &Program) -> Result<Command> {
        let mut variables = environment(program, self.gate.program().parent())?;
        let file = self.find(program, &variables)?;
        let path = variables.get(OsStr::new("PATH")).map(OsString::as_os_str);
        let confined = |sandbox| {
            let (project, own) = (self.gate.project(), self.own_files(program));
            let local = LocalProgram { project, file: &file, own, path, sandbox };
            self.confined(&local).map_err(|error| self.for_actors(error))
        };
        let mut command = match &program.sandbox {
            SandboxSetting::Off => Command::new(&file),
            SandboxSetting::Unset => confined(None)?,
            SandboxSetting::Only(sandbox) => confined(Some(sandbox))?,
        };
        if matches!(program.sandbox, SandboxSetting::Only(_)) && !program.env.contains_key("TMPDIR") {
            variables.insert("TMPDIR".into(), self.folder.into());
        }
        command.args(&program.args).env_clear().envs(variables).current_dir(self.folder);
        Ok(command)
    }

    /// Looked for here, because a confinement that cannot run it would only exit with a code.
    fn find(&self, program: &Program, variables: &BTreeMap<OsString, OsString>) -> Result<PathBuf> {
        let path = variables.get(OsStr::new("PATH")).cloned().unwrap_or_default();
        let found = locate_on(&path, self.gate.project(), program.command.as_ref());
        let runnable = |file: PathBuf| rustix::fs::access(&file, rustix::fs::Access::EXEC_OK).map(|()| file);
        let file = found.map_or(Err(rustix::io::Errno::NOENT), runnable);
        file.map_err(|error| not_started(program, &error.into()))
    }

    /// The program's own files, and those of the MCP servers that it starts.
    fn own_files(&self, program: &Program) -> Vec<PathBuf> {
        let servers = match self.work {
            Work::Agent(work) => Some(work.servers.values().map(|server| (&server.command, &server.args))),
            _ => None,
        };
        let commands = servers.into_iter().flatten().chain([(&program.command, &program.args)]);
        commands.flat_map(|(command, args)| program_files(self.gate.project(), command, args)).collect()
    }

    /// Some machines cannot allow one socket and refuse the rest. A command may not need the gate,
    /// so there it starts without, and its `animus` says why.
    fn confined(&self, local: &LocalProgram<'_>) -> Result<Command> {
        let socket = match self.try_out(local, Socket::Usable) {
            Ok(()) => Socket::Usable,
            Err(_) if matches!(self.work, Work::Command { .. }) => {
                self.try_out(local, Socket::Refused).map(|()| Socket::Refused)?
            }
            Err(error) => return Err(error),
        };
        self.running(local.file, local, socket)
    }

    /// The kernel's refusal would otherwise look like a failure of the phase's own program.
    fn try_out(&self, local: &LocalProgram<'_>, socket: Socket) -> Result<()> {
        if is_known_to_work(local.sandbox) {
            return Ok(());
        }
        let animus = self.animus()?;
        let mut trial = self.running(&animus, local, socket)?;
        let ended = trial.arg("--version").env_clear().stdin(Stdio::null()).output();
        let ended = ended.map_err(Error::io("run", &animus))?;
        let said = String::from_utf8_lossy(&ended.stderr);
        match ended.status.success() {
            true => Ok(()),
            false => Err(Error::unavailable(said.trim().trim_start_matches("error: "))),
        }
    }

    fn running(&self, file: &Path, local: &LocalProgram<'_>, socket: Socket) -> Result<Command> {
        let (mut confinement, animus) = (local.confinement()?, self.animus()?);
        confinement.files.allow(&animus, Access::Read);
        confinement.files.allow(self.folder, Access::Write);
        match socket {
            Socket::Usable => self.socket.allow(&mut confinement.files),
            Socket::Refused => self.socket.allow_pin(&mut confinement.files),
        }
        confinement.command(Ok(animus), file, self.folder)
    }

    fn animus(&self) -> Result<PathBuf> {
        locate(self.gate.project(), self.gate.program())
    }

    /// Actors read why a phase failed, and are shown no host path. The log has the whole cause.
    fn for_actors(&self, error: Error) -> Error {
        let cause = format!("a phase could not be confined: {}", error.cause());
        let logged = self
            .gate
            .store()
            .change(Lock::Rows, |store| store.log(LogLevel::Error, LogSource::Runner, cause));
        let error = logged.err().unwrap_or(error).shown(false);
        let message = error.message().replace(&format!("{}/", self.gate.project().root().display()), "");
        let words = message.split(' ').map(|word| match word.rsplit_once('/') {
            Some((_, name)) if word.starts_with('/') && !name.is_empty() => name,
            _ => word,
        });
        Error::unavailable(Vec::from_iter(words).join(" "))
    }
}

/// Bubblewrap has been tried already, and alone keeps a program from the gateway's files.
fn is_known_to_work(sandbox: Option<&Sandbox>) -> bool {
    sandbox.is_none() && Enforcer::of_this_machine() == Enforcer::Bubblewrap
}
