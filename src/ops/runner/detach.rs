//! Processes that outlive the call that starts them: a workflow's runner, and the daemon.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::{files, json, limits};
use crate::gate::Gate;
use crate::model::identity::PIN_VARIABLE;
use crate::model::records::log::{LogLevel, LogSource};
use crate::store::vault::KEY_VARIABLE;
use crate::store::{DatabaseUrl, Lease, Lock};
use crate::system::process::leftovers::RUN_VARIABLE;

/// The hidden command that such a process is started with. It does nothing without a lease, and
/// only an allowed operation grants one.
pub const COMMAND: &str = "hold-lease";
const HEARTBEAT: Duration = Duration::from_secs(1);

/// What such a process is told on its stdin.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    #[serde(flatten)]
    pub lease: Lease,
    /// It is not given the flags that named these, but must keep its programs from them too.
    #[serde(default)]
    pub host_files: Vec<PathBuf>,
}

/// Starts the lease's holder, and returns once it has left this process's session. If it does not
/// start, the lease is given up.
pub fn spawn(gate: &Gate, lease: &Lease) -> Result<()> {
    let text =
        json::text(&Handover { lease: lease.clone(), host_files: gate.project().host_files().to_vec() })?;
    let start = || -> std::io::Result<()> {
        let mut command = Command::new(gate.program());
        command
            .arg(COMMAND)
            .arg("--project-root")
            .arg(gate.project().root())
            .current_dir(gate.project().root());
        // Started from within a phase, it must not count as one of that phase's processes.
        command.env_remove(PIN_VARIABLE).env_remove(RUN_VARIABLE);
        match gate.store().database_url() {
            Some(url) => command.env(DatabaseUrl::VARIABLE, url.text().expose()),
            None => command.env_remove(DatabaseUrl::VARIABLE),
        };
        command.envs(gate.vault().given_keys().map(|keys| (KEY_VARIABLE, keys.expose())));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (stdin, stdout) = (child.stdin.take(), child.stdout.take());
        std::thread::spawn(move || child.wait());
        let (mut stdin, mut stdout) = stdin.zip(stdout).ok_or(std::io::ErrorKind::BrokenPipe)?;
        stdin.write_all(text.as_bytes())?;
        drop(stdin);
        stdout.read_exact(&mut [0])
    };
    start().or_else(|error| {
        gate.store().change(Lock::Rows, |store| store.release(lease))?;
        Err(Error::unavailable(format!("the background process for {} did not start: {error}", lease.name)))
    })
}

/// The started process's side of [`spawn`].
pub fn accept() -> Result<Handover> {
    let text = files::read_from(std::io::stdin().lock(), 0, "stdin".as_ref(), limits::BODY)?;
    let handover = json::typed(json::parse(&text)?)?;
    rustix::process::setsid().map_err(Error::internal)?;
    // The starter may be gone already; the work goes on without it.
    let _ = std::io::stdout().write_all(b"\n");
    Ok(handover)
}

/// Does the work while a heartbeat renews the lease, and gives the lease up after.
pub fn holding(
    gate: &Gate,
    lease: &Lease,
    source: LogSource,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if !gate.store().read()?.holds(lease)? {
        return Err(Error::conflict("this process does not hold the lease"));
    }
    let (working, done) = channel::<()>();
    let result = std::thread::scope(|scope| {
        scope.spawn(move || {
            while done.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                // A beat that fails is missed. Enough of those, and the holder reads as dead.
                let _ = gate.store().change(Lock::Rows, |store| store.renew(lease));
            }
        });
        let _working = working;
        work()
    });
    let released = gate.store().change(Lock::Rows, |store| {
        if let Err(error) = &result {
            store.log(LogLevel::Error, source, format!("{} stopped: {}", lease.name, error.cause()))?;
        }
        store.release(lease)
    });
    released.and(result)
}
