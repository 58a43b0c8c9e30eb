//! The gate's end of the socket.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::unix::OwnedReadHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::wire::{self, Answer, Request, SentReply};
use crate::base::error::{Error, Result};
use crate::base::limits::{self, Limit, SMALL_MESSAGE};
use crate::base::secret::Secret;
use crate::gate::{Call, Gate, ToolNames};
use crate::model::identity::{Caller, Surface};
use crate::surfaces::mcp::stdio::StreamServer;

/// Further clients wait their turn.
const CONNECTIONS: usize = 128;
/// The largest arguments, and room for the rest of a call.
const REQUEST: Limit = Limit::new(limits::MESSAGE.max + SMALL_MESSAGE, "8 MiB");
const TIME_FOR_KEY: Duration = Duration::from_secs(10);
const AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

struct Server {
    gate: Gate,
    caller: Caller,
    key: Secret,
}

type Input = BufReader<OwnedReadHalf>;

enum Wanted {
    Call(Box<Call>),
    Mcp(ToolNames),
}

/// Serves on the gate's runtime until `stop` is cancelled.
pub fn start(
    gate: &Gate,
    listener: std::os::unix::net::UnixListener,
    caller: Caller,
    key: Secret,
    stop: CancellationToken,
) -> Result<()> {
    let server = Arc::new(Server { gate: gate.share(), caller, key });
    gate.spawn_service(async move {
        if let Some(Err(error)) = stop.run_until_cancelled(server.accept(listener, &stop)).await {
            tracing::error!("a socket is no longer served: {error}");
        }
    })
}

impl Server {
    async fn accept(
        self: Arc<Self>,
        listener: std::os::unix::net::UnixListener,
        stop: &CancellationToken,
    ) -> io::Result<()> {
        let (listener, room) = (UnixListener::from_std(listener)?, Arc::new(Semaphore::new(CONNECTIONS)));
        while let Ok(place) = Arc::clone(&room).acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(AFTER_FAILED_ACCEPT).await;
                continue;
            };
            let (server, ended) = (Arc::clone(&self), stop.child_token());
            tokio::spawn(async move {
                let (_place, _cancel_at_end) = (place, ended.clone().drop_guard());
                if let Some(Err(error)) = ended.run_until_cancelled(server.serve(stream, &ended)).await {
                    tracing::debug!("a client of the socket was not answered: {error}");
                }
            });
        }
        Ok(())
    }

    /// `ended` cancels the connection's calls, which are tasks of their own and are audited anyway.
    async fn serve(&self, stream: UnixStream, ended: &CancellationToken) -> io::Result<()> {
        let watched = UnixStream::from_std(stream.as_fd().try_clone_to_owned()?.into())?;
        tokio::select! {
            biased;
            closed = closed(&watched) => closed,
            answered = self.answer(stream, ended) => answered,
        }
    }

    async fn answer(&self, stream: UnixStream, ended: &CancellationToken) -> io::Result<()> {
        let (input, mut output) = stream.into_split();
        let mut input = BufReader::new(input);
        let reply = match self.read_request(&mut input).await {
            Ok(Wanted::Call(call)) => {
                self.gate.submit(self.caller_on(Surface::Cli), Call { cancel: ended.clone(), ..*call }).await
            }
            Ok(Wanted::Mcp(names)) => match StreamServer::start(&self.gate, names, ended) {
                Ok(server) => {
                    output.write_all(&wire::line(&Answer::Ok(())).map_err(io::Error::other)?).await?;
                    server.serve(self.caller_on(Surface::Mcp), Box::new(input), Box::new(output)).await;
                    return Ok(());
                }
                Err(error) => Err(error),
            },
            Err(error) => Err(error),
        };
        let answer: Answer<SentReply> = reply.map(Into::into).map_err(Into::into);
        output.write_all(&wire::line(&answer).map_err(io::Error::other)?).await
    }

    async fn read_request(&self, input: &mut Input) -> Result<Wanted> {
        let key = timeout(TIME_FOR_KEY, read_line(input, limits::ID)).await.ok().and_then(Result::ok);
        if key.and_then(|key| String::from_utf8(key).ok()).map(Secret::from).as_ref() != Some(&self.key) {
            return Err(Error::forbidden("this socket belongs to another phase or run"));
        }
        let line = read_line(input, REQUEST).await?;
        let is_small = line.len() <= SMALL_MESSAGE;
        let parse = move || match serde_json::from_slice(&line) {
            Ok(Request::Call(call)) => Ok(Wanted::Call(Box::new(call.into()))),
            Ok(Request::Mcp(names)) => Ok(Wanted::Mcp(names)),
            Err(error) => Err(Error::invalid(error).within("the request")),
        };
        if is_small { parse() } else { self.gate.on_handler_thread(&self.caller, parse).await? }
    }

    fn caller_on(&self, surface: Surface) -> Arc<Caller> {
        let mut caller = self.caller.clone();
        caller.surface = surface;
        Arc::new(caller)
    }
}

async fn read_line(input: &mut Input, limit: Limit) -> Result<Vec<u8>> {
    let mut line = Vec::new();
    input.take(limit.max as u64 + 1).read_until(b'\n', &mut line).await.map_err(Error::unavailable)?;
    line.pop_if(|last| *last == b'\n');
    limit.check("the request", line.len()).map(|()| line)
}

/// Ends when the client has gone. One that has only finished writing still waits for its answers.
async fn closed(stream: &UnixStream) -> io::Result<()> {
    while !stream.ready(Interest::WRITABLE).await?.is_write_closed() {
        // This forgets that it is writable, so that the next wait is for a change.
        let _ = stream.try_io(Interest::WRITABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
    }
    Ok(())
}
