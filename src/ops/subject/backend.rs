//! A subject backend's process, and JSON-RPC with it: one message a line, on its stdin and stdout.

use std::io::{BufRead, BufReader, Read, Write};
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::base::error::{Error, Result};
use crate::base::{json, limits};
use crate::model::config::{Project, SubjectBackend};
use crate::model::records::subject::Kind;
use crate::ops::runner::launch;
use crate::system::process::{Child, IfGatewayDies, Pipes};

const NOT_FOUND: i64 = -32004;
const CONFLICT: i64 = -32009;
const INVALID_PARAMS: i64 = -32602;

/// A started backend. Dropping this ends its processes.
pub struct BackendProcess<'a> {
    kind: &'a Kind,
    _child: Child,
    requests: Sender<String>,
    responses: Receiver<Vec<u8>>,
    deadline: Instant,
    methods: Vec<String>,
    last_id: u64,
}

#[derive(Deserialize)]
struct Response {
    id: u64,
    #[serde(default)]
    result: Value,
    error: Option<Fault>,
}

#[derive(Deserialize)]
struct Fault {
    code: i64,
    #[serde(default)]
    message: String,
}

#[derive(Deserialize)]
struct Hello {
    capabilities: Capabilities,
}

#[derive(Deserialize)]
struct Capabilities {
    methods: Vec<String>,
}

impl<'a> BackendProcess<'a> {
    pub fn start(project: &Project, kind: &'a Kind, backend: &SubjectBackend) -> Result<Self> {
        let mut command = launch::command(project, &backend.program(), None)?;
        command.current_dir(project.root());
        let (child, Pipes { mut stdin, stdout, mut stderr }) = Child::start(command, IfGatewayDies::LeaveIt)
            .map_err(|error| broken(kind, "did not start", error))?;
        std::thread::spawn(move || std::io::copy(&mut stderr, &mut std::io::sink()));
        // Each pipe has its thread, so that a backend which neither reads nor writes cannot block us.
        let ((requests, to_send), (received, responses)) = (channel::<String>(), sync_channel(0));
        std::thread::spawn(move || {
            to_send.into_iter().try_for_each(|line| stdin.write_all(line.as_bytes()).ok())
        });
        std::thread::spawn(move || -> Option<()> {
            let mut stdout = BufReader::new(stdout);
            loop {
                let mut line = Vec::new();
                stdout
                    .by_ref()
                    .take(limits::MESSAGE.max as u64)
                    .read_until(b'\n', &mut line)
                    .ok()
                    .filter(|length| *length > 0)?;
                if !line.trim_ascii().is_empty() {
                    received.send(line).ok()?;
                }
            }
        });
        let deadline = Instant::now() + Duration::from_secs(backend.timeout_secs.get().into());
        let mut session =
            Self { kind, _child: child, requests, responses, deadline, methods: Vec::new(), last_id: 0 };
        let hello: Option<Hello> = session.request("initialize", json!({"kind": kind}))?;
        session.methods = hello.map(|hello| hello.capabilities.methods).unwrap_or_default();
        Ok(session)
    }

    /// Calls `<kind>/<verb>`, or else `subject/<verb>`. A v2 verb never falls back to v1. None is
    /// the backend's "no such subject".
    pub fn call<T: DeserializeOwned>(&mut self, verb: &str, params: Value) -> Result<Option<T>> {
        let method = [&**self.kind, "subject"]
            .map(|prefix| format!("{prefix}/{verb}"))
            .into_iter()
            .find(|method| self.methods.contains(method));
        let method = method
            .ok_or_else(|| broken(self.kind, &format!("does not offer `{verb}`"), self.methods.join(", ")))?;
        self.request(&method, params)
    }

    fn request<T: DeserializeOwned>(&mut self, method: &str, params: Value) -> Result<Option<T>> {
        self.last_id += 1;
        let request = json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params});
        self.requests
            .send(format!("{request}\n"))
            .map_err(|error| broken(self.kind, "stopped reading", error))?;
        let left = self
            .deadline
            .checked_duration_since(Instant::now())
            .ok_or(std::sync::mpsc::RecvTimeoutError::Timeout);
        let line = left
            .and_then(|left| self.responses.recv_timeout(left))
            .map_err(|error| broken(self.kind, "did not answer", error))?;

        let rubbish = |cause: Error| broken(self.kind, "gave an answer that is not valid", cause);
        let response: Response = str::from_utf8(&line)
            .map_err(Error::invalid)
            .and_then(json::parse)
            .and_then(json::typed)
            .map_err(rubbish)?;
        // A backend's own words may be about anyone's records, so only the audit log gets them.
        match response.error {
            _ if response.id != self.last_id => Err(rubbish(Error::invalid("it has another request's id"))),
            None => json::typed(response.result).map_err(rubbish),
            Some(Fault { code: NOT_FOUND, .. }) => Ok(None),
            Some(Fault { code: CONFLICT, message }) => {
                Err(Error::conflict("the subject changed meanwhile; try again").because(message))
            }
            Some(Fault { code: INVALID_PARAMS, message }) => {
                Err(Error::invalid("the subject backend refused the input").because(message))
            }
            Some(Fault { message, .. }) => Err(broken(self.kind, "failed", message)),
        }
    }
}

pub fn broken(kind: &Kind, what: &str, cause: impl std::fmt::Display) -> Error {
    let message = format!("the backend for subjects of kind `{kind}` {what}");
    Error::unavailable(&message).because(format!("{message}: {cause}"))
}
