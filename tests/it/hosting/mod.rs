//! Running as a service: PostgreSQL, a load balancer, an identity provider, and being watched.

mod clients;
mod database;
mod outage;
mod platforms;
pub mod telemetry;

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::support::*;

/// An outside program that a test talks to. It is asked to stop when this is dropped.
pub struct Program {
    pub process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Program {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    pub fn tell(&mut self, line: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// The rest of the next line that starts so.
    #[track_caller]
    pub fn says(&mut self, start: &str) -> String {
        let said = self.lines.find_map(|line| Some(line.unwrap().strip_prefix(start)?.to_owned()));
        said.unwrap_or_else(|| panic!("the program ended without saying `{start}`"))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            let pid = rustix::process::Pid::from_child(&self.process);
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::TERM);
            let _ = self.process.wait();
        }
    }
}

/// `oidc-provider`, and its issuer.
pub fn identity_provider() -> (Program, String) {
    let mut node = Command::new("node");
    let mut provider = Program::start(node.arg(repository("tests/node/identity-provider.mjs")));
    let issuer = provider.says("issuer ");
    (provider, issuer)
}
