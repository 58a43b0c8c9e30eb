//! An upstream's process: started with only what the config lists, and never left behind.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use super::credentials::Masks;
use super::place::Place;
use super::worker::logged;
use crate::config::upstream::Program;
use crate::error::{Error, Result};
use crate::newtypes::clip;

/// Leads the child's process group and reads a pipe that only the gateway holds. However the
/// gateway ends, the pipe closes and the group is killed.
const WATCHDOG: &str = "trap '' HUP INT TERM; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0";
const AFTER_STDIN: Duration = Duration::from_millis(300);
const AFTER_TERM: Duration = Duration::from_secs(1);
const LONGEST_LINE: usize = 64 * 1024;
const LAST_WORDS: usize = 1024;

pub struct Child {
    server: tokio::process::Child,
    /// It is not reaped before the last signal, so the group's id cannot have become another's.
    watchdog: tokio::process::Child,
}

pub struct Pipes {
    pub stdout: ChildStdout,
    pub stdin: ChildStdin,
}

/// The end of what a child wrote to stderr, masked.
pub type LastWords = Arc<Mutex<String>>;

impl Child {
    pub fn start(
        place: &Place,
        program: &Program,
        masks: &mut Masks,
        said: &LastWords,
    ) -> Result<(Self, Pipes)> {
        let mut command = Command::new(locate(place, &program.command)?);
        command.env_clear().current_dir(place.project.root());
        command.envs(program.pass_env.iter().filter_map(|name| Some((&**name, std::env::var_os(&**name)?))));
        for (name, template) in &program.env {
            command.env(&**name, masks.expand(template, |text| place.fill(text))?);
        }
        for argument in &program.args {
            command.arg(place.fill(argument)?);
        }
        place.create()?;

        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG]).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let watchdog = watchdog.spawn().map_err(Error::io("run", "/bin/sh".as_ref()))?;
        let group = group(&watchdog).ok_or_else(|| Error::internal("the watchdog has no process id"))?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let server = command.process_group(group.as_raw_nonzero().get()).spawn();
        let mut child =
            Self { server: server.map_err(Error::io("run", program.command.as_ref()))?, watchdog };

        let pipes = (child.server.stdout.take(), child.server.stdin.take(), child.server.stderr.take());
        let (Some(stdout), Some(stdin), Some(stderr)) = pipes else {
            return Err(Error::internal("the child has no pipes"));
        };
        tokio::spawn(listen(stderr, place.clone(), masks.clone(), Arc::clone(said)));
        Ok((child, Pipes { stdout, stdin }))
    }

    pub async fn exited(&mut self) {
        let _ = self.server.wait().await;
    }

    /// For a child whose stdin has been closed: it may finish, then it is asked, then made to.
    pub async fn end(mut self) {
        if timeout(AFTER_STDIN, self.exited()).await.is_err() {
            self.signal(Signal::TERM);
            let _ = timeout(AFTER_TERM, self.exited()).await;
        }
        self.signal(Signal::KILL);
        // By its own id too, in case it has left the group.
        let _ = self.server.kill().await;
        let _ = self.watchdog.wait().await;
    }

    fn signal(&self, signal: Signal) {
        // This fails only if the whole group has already gone.
        let _ = group(&self.watchdog).map(|group| kill_process_group(group, signal));
    }
}

fn group(watchdog: &tokio::process::Child) -> Option<Pid> {
    Pid::from_raw(watchdog.id()?.try_into().ok()?)
}

/// A bare name is sought on the gateway's `PATH`, which the child need not have.
fn locate(place: &Place, command: &str) -> Result<PathBuf> {
    if command.contains('/') {
        return Ok(place.project.path(command));
    }
    let runs = |file: &PathBuf| {
        file.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates =
        std::env::split_paths(&path).filter_map(|folder| std::path::absolute(folder.join(command)).ok());
    candidates.find(runs).ok_or_else(|| Error::unavailable(format!("`{command}` is not on PATH")))
}

/// Reads stderr to its end, so that the child never blocks on it.
async fn listen(stderr: ChildStderr, place: Place, masks: Masks, said: LastWords) {
    let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), LONGEST_LINE);
    let mut lines = FramedRead::new(stderr, codec);
    while let Some(Ok(line)) = lines.next().await {
        let line = masks.text(String::from_utf8_lossy(&line).trim_end());
        logged(|| tracing::info!(upstream = &*place.server, "{line:?}"));
        let mut said = said.lock();
        *said += &format!(" {}", clip(line.trim(), LAST_WORDS));
        let excess = said.ceil_char_boundary(said.len().saturating_sub(LAST_WORDS));
        said.drain(..excess);
    }
    let _ = tokio::io::copy(&mut lines.into_inner(), &mut tokio::io::sink()).await;
}
