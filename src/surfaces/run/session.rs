//! Stays beside the agent until it ends: passes signals on, and serves its connections.

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;

use futures::stream::{self, StreamExt};
use rustix::process::{Signal, getpid, kill_process};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};

use super::connections::Connections;
use super::sandbox::Sandbox;
use super::terminal::Terminal;
use super::{inside, proxy};
use crate::base::error::{Error, Result};

const PASSED_ON: [Signal; 8] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::TSTP,
    Signal::WINCH,
];

/// Gives the agent's exit code. It must be awaited on the main thread: the sandbox ends with the
/// thread that starts it.
pub async fn supervise(sandbox: Sandbox, connections: Connections) -> Result<u8> {
    let Sandbox { mut command, control, mut protection, _kept } = sandbox;
    let signals = PASSED_ON.into_iter().map(|kind| {
        let mut caught = signal(SignalKind::from_raw(kind.as_raw()))?;
        Ok(stream::poll_fn(move |cx| caught.poll_recv(cx).map(|arrived| arrived.map(|()| kind))))
    });
    let signals = stream::select_all(signals.collect::<std::io::Result<Vec<_>>>().map_err(Error::internal)?);
    let (replaced, mut uncovered) = tokio::sync::mpsc::unbounded_channel();
    protection.when_replaced(move |path| drop(replaced.send(path.to_owned())))?;

    let terminal = Terminal::attach(&mut command).map_err(Error::io("open", "a terminal".as_ref()))?;
    // In a group of its own, bubblewrap is not ended by a key that is meant for the agent.
    let child = tokio::process::Command::from(command).process_group(0).kill_on_drop(true).spawn();
    let mut child = child.map_err(Error::io("run", "bubblewrap".as_ref()))?;
    let attend = async {
        // It ends only when the process inside has, which says why.
        let _ = attend(control, Arc::new(connections), signals, terminal.as_ref()).await;
        std::future::pending().await
    };
    tokio::select! {
        status = child.wait() => {
            let status = status.map_err(Error::internal)?;
            Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default()) as u8)
        }
        Some(path) = uncovered.recv() => {
            child.kill().await.map_err(Error::internal)?;
            Err(Error::conflict(format!(
                "the agent was stopped, because {} was replaced or removed from outside and so is no longer \
                 protected; start the agent again to go on",
                path.display()
            )))
        }
        never = attend => never,
    }
}

async fn attend(
    listener: UnixListener,
    connections: Arc<Connections>,
    mut signals: impl futures::Stream<Item = Signal> + Unpin,
    terminal: Option<&Terminal>,
) -> std::io::Result<()> {
    let (mut control, _) = listener.accept().await?;
    drop(listener);
    let mut listeners = Vec::new();
    while let Some(listener) = control.async_io(Interest::READABLE, || inside::receive(&control)).await? {
        listeners.push(listener);
    }
    proxy::serve(listeners, &connections)?;
    loop {
        tokio::select! {
            Some(signal) = signals.next() => match signal {
                Signal::WINCH => terminal.into_iter().for_each(Terminal::copy_size),
                signal => pass_on(&mut control, signal).await?,
            },
            stopped = control.read_u8() => {
                stopped?;
                terminal.inspect(|terminal| terminal.give_keys_back());
                kill_process(getpid(), Signal::STOP)?;
                terminal.inspect(|terminal| terminal.take_keys());
                pass_on(&mut control, Signal::CONT).await?;
            }
        }
    }
}

async fn pass_on(control: &mut UnixStream, signal: Signal) -> std::io::Result<()> {
    control.write_u8(signal.as_raw() as u8).await
}
