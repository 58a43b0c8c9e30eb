//! One supervised program, in a process group of its own.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{ChildStderr, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

/// Leads the child's process group and reads a pipe that only the gateway holds. However the
/// gateway ends, the pipe closes and the group is killed.
const WATCHDOG: &str = "trap '' HUP INT TERM; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0";
const AFTER_STDIN: Duration = Duration::from_millis(300);
const AFTER_TERM: Duration = Duration::from_secs(1);

/// Dropping it kills the program and the rest of its group.
pub struct Child {
    program: std::process::Child,
    /// It is not reaped before the last signal, so the group's id cannot have become another's.
    watchdog: Option<std::process::Child>,
}

pub struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IfGatewayDies {
    /// A shell beside it sees to that, even after a `SIGKILL`.
    KillIt,
    /// It ends by itself when its pipes close, or whoever takes over its work ends it.
    LeaveIt,
}

impl Child {
    pub fn start(mut command: Command, orphan: IfGatewayDies) -> io::Result<(Self, Pipes)> {
        let mut watchdog = (orphan == IfGatewayDies::KillIt).then(start_watchdog).transpose()?;
        let group = watchdog.as_ref().map_or(0, |watchdog| Pid::from_child(watchdog).as_raw_pid());
        command.process_group(group).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let program = command.spawn().inspect_err(|_| watchdog.iter_mut().for_each(reap))?;
        let mut child = Self { program, watchdog };
        match (child.program.stdin.take(), child.program.stdout.take(), child.program.stderr.take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => Ok((child, Pipes { stdin, stdout, stderr })),
            _ => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }

    /// The leader of its process group.
    pub fn leader(&self) -> Pid {
        Pid::from_child(self.watchdog.as_ref().unwrap_or(&self.program))
    }

    pub fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.program.try_wait()
    }

    pub async fn exited(&mut self) {
        let mut some_child_exited = signal(SignalKind::child());
        while matches!(self.exit_status(), Ok(None)) {
            match &mut some_child_exited {
                Ok(signal) => drop(signal.recv().await),
                Err(_) => std::future::pending().await,
            }
        }
    }

    /// For a program whose stdin has been closed: it may finish, then it is asked to, then made to.
    /// Bubblewrap ends as soon as it is asked, so the program in it has until its output is closed.
    pub async fn stop(mut self, output_closed: impl Future<Output = ()>) {
        if timeout(AFTER_STDIN, self.exited()).await.is_err() {
            self.signal_group(Signal::TERM);
            let _ = timeout(AFTER_TERM, futures::future::join(self.exited(), output_closed)).await;
        }
        // Dropping would wait too, but would block the thread meanwhile.
        let _ = self.program.kill();
        self.exited().await;
    }

    fn signal_group(&self, signal: Signal) {
        // This fails only if the whole group has already gone.
        let _ = kill_process_group(self.leader(), signal);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal_group(Signal::KILL);
        // By its own id too, in case it has left the group.
        reap(&mut self.program);
        self.watchdog.iter_mut().for_each(reap);
    }
}

fn start_watchdog() -> io::Result<std::process::Child> {
    let mut watchdog = Command::new("/bin/sh");
    watchdog.args(["-c", WATCHDOG]).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()
}

fn reap(child: &mut std::process::Child) {
    let _ = child.kill().and_then(|()| child.wait());
}
