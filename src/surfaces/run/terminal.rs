//! A terminal device of the agent's own, joined to the person's. With the person's device, the agent
//! could type into their shell, and go on reading their keys.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::process::Command;
use std::thread::JoinHandle;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes, Termios};

/// Dropping it, once the agent has ended, shows the last output and gives the person's terminal back.
pub struct Terminal {
    persons: File,
    usual_modes: Termios,
    /// Our end of the agent's.
    agents: File,
    output: Option<JoinHandle<()>>,
}

impl Terminal {
    /// Replaces each standard stream that is a terminal. None if none is.
    pub fn attach(command: &mut Command) -> io::Result<Option<Self>> {
        let streams = [io::stdout().as_fd(), io::stderr().as_fd(), io::stdin().as_fd()]
            .map(|it| it.try_clone_to_owned());
        let Some(persons) = streams.into_iter().flatten().map(File::from).find(File::is_terminal) else {
            return Ok(None);
        };
        let agents = File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?);
        pty::grantpt(&agents).and_then(|()| pty::unlockpt(&agents))?;
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = rustix::fs::open(pty::ptsname(&agents, Vec::new())?, flags, Mode::empty())?;

        let usual_modes = termios::tcgetattr(&persons)?;
        let mut modes = usual_modes.clone();
        if io::stdin().is_terminal() {
            command.stdin(device.try_clone()?);
            let mut keys = agents.try_clone()?;
            std::thread::spawn(move || relay(io::stdin(), &mut keys));
        } else {
            // The person's terminal stays in its usual mode, and translates line ends itself.
            modes.output_modes.remove(OutputModes::OPOST);
        }
        termios::tcsetattr(&device, OptionalActions::Now, &modes)?;
        if io::stdout().is_terminal() {
            command.stdout(device.try_clone()?);
        }
        if io::stderr().is_terminal() {
            command.stderr(device);
        }
        let (printed, screen) = (agents.try_clone()?, persons.try_clone()?);
        let output = Some(std::thread::spawn(move || relay(printed, screen)));
        let terminal = Self { persons, usual_modes, agents, output };
        terminal.take_keys();
        Ok(Some(terminal))
    }

    /// Every key goes to the agent's terminal, which makes the signals.
    pub fn take_keys(&self) {
        let mut raw = self.usual_modes.clone();
        raw.make_raw();
        self.set_modes(&raw);
        self.copy_size();
    }

    pub fn give_keys_back(&self) {
        self.set_modes(&self.usual_modes);
    }

    pub fn copy_size(&self) {
        let _ =
            termios::tcgetwinsize(&self.persons).and_then(|size| termios::tcsetwinsize(&self.agents, size));
    }

    fn set_modes(&self, modes: &Termios) {
        if io::stdin().is_terminal() {
            // It fails only if the terminal has been closed.
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, modes);
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.output.take().map(JoinHandle::join);
        self.give_keys_back();
    }
}

/// Ends when either terminal closes, which reads as an error.
fn relay(mut from: impl io::Read, mut to: impl io::Write) {
    let mut bytes = [0; 8192];
    while let Ok(length @ 1..) = from.read(&mut bytes)
        && to.write_all(&bytes[..length]).is_ok()
    {}
}
