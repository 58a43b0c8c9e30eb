//! Serves one caller on stdin and stdout, until the client closes them or a signal comes. A confined
//! program's are passed on by a socket.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{Either, join, select};
use futures::{Stream, StreamExt};
use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::answer;
use super::answer::{Answer, Reports};
use super::in_flight::{Entry, InFlight};
use super::incoming::{Incoming, Peer};
use super::message::{self, Message, Method, Rejected, Request};
use super::respond::respond;
use super::server::{Server, missing_from_meta};
use super::standard_streams::{self, Input, Output};
use super::{elicitation, notices};
use crate::base::error::{Error, Result};
use crate::base::json::RepeatedKeys;
use crate::base::limits::{self, Limit, SMALL_MESSAGE};
use crate::base::newtypes::ClosedSet;
use crate::gate::{Gate, ToolNames};
use crate::model::identity::Caller;
use crate::surfaces::http;
use crate::system::process;
use crate::system::process::signals::Signals;
use crate::system::rpc::{self, Line, Lines, Modes, Revision, RpcCode, RpcError};

/// A request counts as at least a small message.
const IN_FLIGHT: Limit = Limit::new(4096 * SMALL_MESSAGE, "4,096 requests or 256 MiB");
/// How long requests have to finish once the client has closed stdin.
const GRACE: Duration = Duration::from_secs(5);

struct Client {
    server: Arc<Server>,
    caller: Arc<Caller>,
    /// Whoever has a message waits here, so a client that does not read makes no queue grow.
    output: Mutex<Output>,
    room: Arc<Semaphore>,
    requests: InFlight,
    answering: TaskTracker,
    listening: TaskTracker,
    left: CancellationToken,
}

/// What a request holds until it has been answered.
type Held = (OwnedSemaphorePermit, Entry);

pub fn serve(gate: Gate, caller: Caller, metrics: Option<SocketAddr>, names: ToolNames) -> Result<()> {
    process::raise_open_file_limit();
    Server::run(gate, names, Revision::ALL, async |server| {
        let mut signals = Signals::new()?;
        metrics.map(|address| http::metrics::serve(address, &server.gate, None)).transpose()?;
        let client = Client::new(server, Arc::new(caller), standard_streams::output());
        // As a task it is woken without a system call.
        let mut reading = tokio::spawn(Arc::clone(&client).read(standard_streams::input()));
        tokio::select! {
            _ = &mut reading => {}
            () = signals.next() => reading.abort(),
        }
        client.answering.close();
        client.listening.close();
        client.server.stop(join(client.answering.wait(), client.listening.wait())).await;
        Ok(())
    })
}

/// A server for one client, on a gate that has others.
pub struct StreamServer(Arc<Server>);

impl StreamServer {
    /// `ended` stops it, and cancels its calls.
    pub fn start(gate: &Gate, names: ToolNames, ended: &CancellationToken) -> Result<Self> {
        Server::start(gate, names, Revision::ALL, ended.child_token()).map(Self)
    }

    pub async fn serve(self, caller: Arc<Caller>, input: Input, output: Output) {
        let client = Client::new(self.0, caller, output);
        Arc::clone(&client).read(input).await;
        client.server.stop_alone(client.answering.wait()).await;
    }
}

impl Client {
    fn new(server: Arc<Server>, caller: Arc<Caller>, output: Output) -> Arc<Self> {
        Arc::new(Self {
            server,
            caller,
            output: Mutex::new(output),
            room: Arc::new(Semaphore::new(IN_FLIGHT.max)),
            requests: InFlight::default(),
            answering: TaskTracker::new(),
            listening: TaskTracker::new(),
            left: CancellationToken::new(),
        })
    }

    async fn read(self: Arc<Self>, input: Input) {
        let mut lines = Lines::new(input);
        let mut peer = None;
        while let Ok(Some(line)) = lines.next().await {
            let accepted = match self.parse(line).await {
                Ok((Message::Request(request), size)) => self.accept(request, size, &mut peer),
                Ok((Message::Cancel(id), _)) => {
                    self.requests.cancel(&id);
                    Ok(())
                }
                Ok((Message::Response { id, result }, _)) => {
                    let taken = elicitation::take_response(&self.server, &self.caller, &id, result).await;
                    taken.map_err(|error| Rejected { id: None, error: error.into() })
                }
                Ok((Message::Other, _)) => Ok(()),
                Err(rejected) => Err(rejected),
            };
            if let Err(Rejected { id, error }) = accepted {
                tracing::warn!("refused a message: {}", error.message);
                if id.is_some() {
                    self.send(&Answer::failure(id.as_ref(), &error).line).await;
                }
            }
        }
        self.left.cancel();
        self.answering.close();
        let _ = tokio::time::timeout(GRACE, self.answering.wait()).await;
    }

    async fn parse(&self, line: Line) -> Result<(Message, usize), Rejected> {
        let bytes = match line {
            Line::Whole(bytes) => bytes,
            Line::TooLong(envelope) => {
                let error = limits::MESSAGE.exceeded("the message");
                return Err(Rejected::new(envelope.request_id(), RpcCode::INVALID_REQUEST, &error));
            }
        };
        let length = bytes.len();
        let parse = move || message::parse(&bytes, RepeatedKeys::LastCounts);
        if length <= SMALL_MESSAGE {
            return Ok((parse()?.0, SMALL_MESSAGE));
        }
        let parsed = self.server.gate.on_handler_thread(&self.caller, parse).await;
        let (message, weight) = parsed.map_err(|error| Rejected { id: None, error: error.into() })??;
        Ok((message, length + weight))
    }

    fn accept(
        self: &Arc<Self>,
        request: Request,
        size: usize,
        peer: &mut Option<Arc<Peer>>,
    ) -> Result<(), Rejected> {
        let reject = |error: RpcError| Rejected { id: Some(request.id.clone()), error };
        if request.method == Method::Initialize && peer.is_none() {
            let peer = peer
                .insert(Peer { modes: Modes::of(&request.params["capabilities"]), ..Peer::default() }.into());
            tokio::spawn(Arc::clone(self).forward(notices::of_session(
                &self.server,
                &self.caller,
                peer,
                self.server.changes(),
            )));
        }
        let of_session =
            (peer.is_some() || request.method == Method::Ping).then_some(Revision::NEWEST_WITH_SESSIONS);
        let revision = self.server.stated_revision(&request).map_err(reject)?.or(of_session);
        let revision = revision.ok_or_else(|| reject(missing_from_meta(rpc::META_VERSION)))?;
        let room = Arc::clone(&self.room).try_acquire_many_owned(u32::try_from(size).unwrap_or(u32::MAX));
        let room =
            room.map_err(|_| reject(Error::unavailable(IN_FLIGHT.exceeded("what is in flight")).into()))?;

        let mut incoming = self.server.incoming(&self.caller, request, revision, peer.clone());
        incoming.left = Some(self.left.clone());
        let held = (room, self.requests.add(&incoming.request.id, &incoming.cancel));
        if incoming.request.method == Method::Listen && !revision.has_sessions() {
            let (cancel, last) = (incoming.cancel.clone(), answer::end_of_subscription(&incoming.request.id));
            // The stream ends between two notices, so that no line is cut short.
            let notices = notices::of_request(&self.server, incoming).take_until(async move {
                cancel.cancelled().await;
                drop(held);
            });
            let client = Arc::clone(self);
            self.listening.spawn(async move {
                Arc::clone(&client).forward(notices).await;
                if client.server.is_stopping() {
                    client.send(&last).await;
                }
            });
        } else {
            let reports = Reports::open(&mut incoming);
            self.answering.spawn(Arc::clone(self).answer(incoming, reports, held));
        }
        Ok(())
    }

    async fn answer(self: Arc<Self>, incoming: Incoming, mut reports: Reports, _held: Held) {
        let cancel = incoming.cancel.clone();
        let (answering, mut answered) = oneshot::channel::<()>();
        let answer = respond(&self.server, incoming).inspect(|_| drop(answering));
        // The call goes on while a report waits for a client that does not read.
        let reporting = async {
            while let Either::Right((report, _)) = select(&mut answered, pin!(reports.next())).await {
                self.send(&report).await;
            }
        };
        let (answer, ()) = join(answer, reporting).await;
        // A client that has cancelled a request expects no answer to it.
        if !cancel.is_cancelled() || self.server.is_stopping() {
            while let Some(report) = reports.try_next() {
                self.send(&report).await;
            }
            self.send(&answer.line).await;
        }
    }

    async fn forward(self: Arc<Self>, notices: impl Stream<Item = Vec<u8>>) {
        let mut notices = pin!(notices.take_until(self.server.cancellation().cancelled_owned()));
        while let Some(notice) = notices.next().await {
            self.send(&notice).await;
        }
    }

    async fn send(&self, line: &[u8]) {
        let mut output = self.output.lock().await;
        if let Err(error) = output.write_all(line).await.and(output.flush().await) {
            tracing::debug!("the client cannot be written to: {error}");
        }
    }
}
