//! The first process in a run's sandbox. It hands the gateway the sockets on which the agent's
//! connections arrive, and is then to the agent what a shell is to a job.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpid};
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::json;
use crate::model::config::run::HostAndPort;

/// The first argument of this process. It has no rights to give, so anyone may run it.
pub const COMMAND: &str = "--inside-run";
const CONTROL: &str = "control";

#[derive(Serialize, Deserialize)]
pub struct Plan {
    /// The folder of the gateway's socket. A byte from it is a signal for the agent, and a byte to it
    /// says that the agent has stopped.
    control: PathBuf,
    /// The `run.local` entries that are on loopback, where programs use no proxy.
    direct: Vec<std::net::SocketAddr>,
}

impl Plan {
    pub(super) fn new(control: PathBuf, local: &[HostAndPort]) -> Self {
        let addresses = local.iter().filter_map(|it| Some((it.literal_address()?, it.port).into()));
        let mut direct: Vec<std::net::SocketAddr> = addresses.collect();
        direct.retain(|address| address.ip().is_loopback());
        direct.sort();
        direct.dedup();
        Self { control, direct }
    }
}

pub(super) fn listen(folder: &Path) -> io::Result<(tokio::net::UnixListener, PathBuf)> {
    Ok((at_short_path(folder, tokio::net::UnixListener::bind)?, folder.to_owned()))
}

/// A socket's own path may have only 107 bytes.
fn at_short_path<T>(folder: &Path, open: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(folder)?;
    open(format!("/proc/self/fd/{}/{CONTROL}", folder.as_raw_fd()))
}

/// Takes what follows [`COMMAND`], and gives the agent's exit code.
pub fn run(words: &[OsString]) -> Result<u8> {
    let [plan, program, arguments @ ..] = words else { return Err(Error::invalid("no program was named")) };
    let plan: Plan = json::typed(json::parse(&plan.to_string_lossy())?)?;
    let control = at_short_path(&plan.control, UnixStream::connect).map_err(Error::internal)?;
    let mut listeners = Vec::new();
    for address in &plan.direct {
        let unusable = |error| Error::unavailable(format!("`run.local` cannot have {address}: {error}"));
        listeners.push(TcpListener::bind(address).map_err(unusable)?);
    }
    let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(Error::internal)?;
    let url = format!("http://{}", proxy.local_addr().map_err(Error::internal)?);
    for listener in listeners.into_iter().chain([proxy]) {
        send(&control, Some(listener.as_fd())).map_err(Error::internal)?;
    }
    send(&control, None).map_err(Error::internal)?;

    let mut command = Command::new(program);
    for (name, value) in
        [("http_proxy", &*url), ("https_proxy", &url), ("no_proxy", "localhost,127.0.0.1,::1")]
    {
        command.env(name, value).env(name.to_uppercase(), value);
    }
    command.env("NODE_USE_ENV_PROXY", "1").args(arguments);
    run_as_job(command, control).map_err(Error::io("run", program.as_ref()))
}

fn run_as_job(mut command: Command, mut control: UnixStream) -> io::Result<u8> {
    // It fails if bubblewrap has made this process a session's leader already.
    let _ = rustix::process::setsid();
    let streams =
        [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()].map(|it| it.try_clone_to_owned());
    let terminal = streams.into_iter().flatten().find(|stream| rustix::termios::isatty(stream));
    terminal.as_ref().map(rustix::process::ioctl_tiocsctty).transpose()?;
    let job = Pid::from_child(&command.process_group(0).spawn()?);
    if let Some(terminal) = terminal {
        // Both fail only if it has ended. It was stopped if it used the terminal before it was given it.
        let _ = rustix::termios::tcsetpgrp(terminal, job);
        let _ = kill_process_group(job, Signal::CONT);
    }
    let signals = io::BufReader::new(control.try_clone()?).bytes().map_while(Result::ok);
    let signals = signals.filter_map(|number| Signal::from_named_raw(number.into()));
    std::thread::spawn(move || signals.for_each(|signal| _ = kill_process_group(job, signal)));
    loop {
        let Some((_, status)) = rustix::io::retry_on_intr(|| waitpid(Some(job), WaitOptions::UNTRACED))?
        else {
            continue;
        };
        match status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)) {
            Some(code) => return Ok(code as u8),
            None => control.write_all(&[0])?,
        }
    }
}

fn send(control: &UnixStream, listener: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(listener.as_slice()));
    rustix::net::sendmsg(control, &[IoSlice::new(&[0])], &mut attached, SendFlags::empty())?;
    Ok(())
}

/// The gateway's side of `send`. None follows the last listener, which is the proxy's.
pub(super) fn receive(control: impl AsFd) -> io::Result<Option<TcpListener>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(control, &mut [IoSliceMut::new(&mut [0])], &mut attached, RecvFlags::CMSG_CLOEXEC)?;
    let Some(RecvAncillaryMessage::ScmRights(mut sockets)) = attached.drain().next() else { return Ok(None) };
    Ok(sockets.next().map(TcpListener::from))
}
