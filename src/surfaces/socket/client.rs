//! The confined program's end of the socket. It blocks, and starts no runtime.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::folder::{self, Pin};
use super::wire::{self, Answer, Request, SentError, SentReply};
use crate::base::error::{Error, Result};
use crate::gate::{Call, Reply, ToolNames};
use crate::model::identity::{PIN_VARIABLE, StoredCaller};

pub struct SocketClient {
    folder: PathBuf,
    pin: Pin,
}

/// Whether this process is part of a phase or a run, and so has no identity of its own.
pub fn is_pinned() -> bool {
    folder::from_environment().is_some()
}

impl SocketClient {
    /// A pin that is set but unreadable is an error, never "no pin".
    pub fn from_environment() -> Result<Option<Self>> {
        let Some(folder) = folder::from_environment() else { return Ok(None) };
        let pin = Pin::read(&folder).map_err(|error| error.within(PIN_VARIABLE))?;
        Ok(Some(Self { folder, pin }))
    }

    pub fn identity(&self) -> &StoredCaller {
        &self.pin.identity
    }

    pub fn project_root(&self) -> &Path {
        &self.pin.project_root
    }

    pub fn run_folder(&self) -> Option<&Path> {
        self.pin.run_folder.as_deref()
    }

    pub fn invoke(&self, call: Call) -> Result<Reply> {
        self.ask::<SentReply>(&Request::Call(call.into())).map(|(reply, _)| reply.into())
    }

    /// Joins stdin and stdout to an MCP server, until that has answered all that stdin held.
    pub fn serve_mcp(&self, names: ToolNames) -> Result<()> {
        let ((), answers) = self.ask(&Request::Mcp(names))?;
        let requests = answers.get_ref().try_clone().map_err(Error::internal)?;
        std::thread::spawn(move || {
            // Whichever end has failed, there is nothing more to send.
            let _ = pass_on(io::stdin().lock(), &requests);
            requests.shutdown(Shutdown::Write)
        });
        pass_on(answers, io::stdout().lock())
            .map_err(|error| Error::unavailable(error).within("the MCP connection broke"))
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<(T, BufReader<UnixStream>)> {
        let message = [self.pin.key.as_bytes(), b"\n", &wire::line(request)?].concat();
        let mut stream = folder::connect(&self.folder).map_err(not_reached)?;
        // A request that is refused is not read to its end, and the answer says why.
        let _ = stream.write_all(&message);
        let (mut answers, mut line) = (BufReader::new(stream), Vec::new());
        if answers.read_until(b'\n', &mut line).is_err() || !line.ends_with(b"\n") {
            return Err(Error::unavailable("the gateway stopped before it answered; the call may have run"));
        }
        let answer: Answer<T> = serde_json::from_slice(&line).map_err(Error::internal)?;
        Ok((answer.map_err(SentError::into_error)?, answers))
    }
}

/// `io::copy` would splice, which keeps a pipe locked while it waits for the socket.
fn pass_on(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => to.write_all(&buffer[..length]).and_then(|()| to.flush())?,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

fn not_reached(error: io::Error) -> Error {
    let why = match error.kind() {
        ErrorKind::PermissionDenied => {
            "this machine cannot let a `sandbox` use one socket and no other. That needs Linux 7.1, or \
             bubblewrap (`sudo apt install bubblewrap`) with `network: false` or Linux 6.12"
        }
        _ => "the process that started this phase or run has ended",
    };
    Error::unavailable(format!("the gateway cannot be reached ({error}): {why}"))
}
