//! Watches a phase's program: its output, its time, and the lease under which it runs.

use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use super::progress::Ending;
use super::socket::PhaseSocket;
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::newtypes::clip;
use crate::model::records::RunId;
use crate::model::records::run::EventKind;
use crate::model::records::workflow::{PhaseStatus, ProcessGroup};
use crate::store::{Lease, Lock, Store};
use crate::system::process::{Child, IfGatewayDies, Pipes, leftovers};

const TICK: Duration = Duration::from_millis(50);
/// How long to wait for the pipes to close, should something that cannot be killed hold them.
const DRAIN: Duration = Duration::from_secs(2);
/// What an event costs beside its text, so that many small writes reach the limit too.
const EVENT_BYTES: usize = 128;

/// A phase's program. Dropping this ends all of its processes.
pub struct Running {
    /// None once it has been ended.
    child: Option<Child>,
    group: ProcessGroup,
    run: RunId,
    chunks: Receiver<Chunk>,
    _provided: Provided,
}

/// What a program has been given, and is kept for as long as it runs.
pub struct Provided {
    pub _mcp_config: Option<NamedTempFile>,
    pub _socket: Box<dyn PhaseSocket>,
}

struct Chunk {
    kind: EventKind,
    text: String,
    malformed: bool,
}

#[derive(Default)]
struct Transcript {
    bytes: usize,
    stdout: String,
    stdout_truncated: bool,
    stdout_malformed: bool,
}

impl Running {
    pub fn start(command: Command, input: String, run: RunId, provided: Provided) -> std::io::Result<Self> {
        let (child, Pipes { mut stdin, stdout, stderr }) = Child::start(command, IfGatewayDies::LeaveIt)?;
        let (sender, chunks) = sync_channel(16);
        let other = sender.clone();
        // A program is free not to read its input.
        std::thread::spawn(move || stdin.write_all(input.as_bytes()));
        std::thread::spawn(move || forward(stdout, EventKind::Stdout, &sender));
        std::thread::spawn(move || forward(stderr, EventKind::Stderr, &other));
        Ok(Self {
            group: leftovers::group_led_by(child.leader()),
            child: Some(child),
            run,
            chunks,
            _provided: provided,
        })
    }

    pub fn group(&self) -> ProcessGroup {
        self.group
    }

    /// How the program ended, or none if the lease was lost first.
    pub fn watch(
        mut self,
        store: &Store,
        lock: Lock<'_>,
        lease: &Lease,
        timeout_secs: u32,
    ) -> Result<Option<Ending>> {
        let deadline = Instant::now() + Duration::from_secs(timeout_secs.into());
        let mut transcript = Transcript::default();
        let exit = loop {
            if !store.read()?.holds(lease)? {
                return Ok(None);
            }
            let exit = self.child.as_mut().map_or(Ok(None), Child::exit_status).map_err(Error::internal)?;
            if exit.is_some() || Instant::now() >= deadline {
                break exit;
            }
            if !self.collect(store, lock, &mut transcript, TICK)? {
                std::thread::sleep(TICK / 10);
            }
        };
        self.end();
        self.collect(store, lock, &mut transcript, DRAIN)?;

        let reason = match exit {
            None => Some(format!("it timed out after {timeout_secs} s")),
            Some(exit) if !exit.success() => Some(describe(exit)),
            Some(_) => transcript.stdout_malformed.then(|| "its output is not UTF-8".to_owned()),
        };
        Ok(Some(Ending {
            status: if reason.is_some() { PhaseStatus::Failed } else { PhaseStatus::Completed },
            reason,
            truncated: transcript.stdout_truncated,
            exit_code: exit.and_then(|exit| exit.code()),
            ..Ending::completed(transcript.stdout)
        }))
    }

    /// Stores what arrives within the time, and says whether more can.
    fn collect(
        &self,
        store: &Store,
        lock: Lock<'_>,
        transcript: &mut Transcript,
        time: Duration,
    ) -> Result<bool> {
        let (until, mut events) = (Instant::now() + time, Vec::new());
        let open = loop {
            match until.checked_duration_since(Instant::now()).map(|left| self.chunks.recv_timeout(left)) {
                Some(Ok(chunk)) => transcript.add(chunk, &mut events),
                Some(Err(RecvTimeoutError::Disconnected)) => break false,
                Some(Err(RecvTimeoutError::Timeout)) | None => break true,
            }
        };
        if !events.is_empty() {
            store.change(lock, |store| {
                events.into_iter().try_for_each(|(kind, text)| store.add_event(&self.run, kind, text))
            })?;
        }
        Ok(open)
    }

    fn end(&mut self) {
        if self.child.take().is_some() {
            leftovers::end(None, &self.run);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.end();
    }
}

impl Transcript {
    fn add(&mut self, Chunk { kind, text, malformed }: Chunk, events: &mut Vec<(EventKind, String)>) {
        if kind == EventKind::Stdout {
            let kept =
                if self.stdout_truncated { "" } else { clip(&text, limits::BODY.max - self.stdout.len()) };
            self.stdout.push_str(kept);
            self.stdout_truncated |= kept.len() < text.len();
            self.stdout_malformed |= malformed;
        }
        let (before, limit) = (self.bytes, limits::TRANSCRIPT);
        self.bytes = before.saturating_add(text.len() + EVENT_BYTES);
        if self.bytes <= limit.max {
            events.push((kind, text));
        } else if before <= limit.max {
            events.push((
                EventKind::Truncated,
                format!("{}; later output is not kept", limit.exceeded("the transcript")),
            ));
        }
    }
}

/// Decodes as it reads, because a read may end in the middle of a character.
fn forward(mut pipe: impl Read, kind: EventKind, chunks: &SyncSender<Chunk>) -> Option<()> {
    let (mut decoder, mut bytes) =
        (encoding_rs::UTF_8.new_decoder_without_bom_handling(), vec![0; 64 * 1024]);
    loop {
        let length = pipe.read(&mut bytes).ok()?;
        let mut text = String::with_capacity(decoder.max_utf8_buffer_length(length)?);
        let (_, _, malformed) = decoder.decode_to_string(&bytes[..length], &mut text, length == 0);
        if !text.is_empty() {
            chunks.send(Chunk { kind, text, malformed }).ok()?;
        }
        if length == 0 {
            return Some(());
        }
    }
}

fn describe(exit: ExitStatus) -> String {
    match exit.code() {
        // Bubblewrap reports a signal as a shell does.
        Some(code @ 129..=192) => {
            format!("it was ended by signal {}, or exited with code {code}", code - 128)
        }
        Some(code) => format!("it exited with code {code}"),
        None => format!("it was ended by signal {}", exit.signal().unwrap_or_default()),
    }
}
