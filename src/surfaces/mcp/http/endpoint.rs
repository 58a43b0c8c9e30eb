//! The MCP endpoint, for requests whose tokens have been verified.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::Request as HttpRequest;
use axum::http::{HeaderMap, HeaderValue, Method as HttpMethod, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::exchange::Exchange;
use super::post;
use super::response::{self, refused, rejected};
use super::session::SessionUse;
use super::sessions::Sessions;
use crate::base::error::Error;
use crate::base::json::RepeatedKeys;
use crate::base::limits::Limit;
use crate::surfaces::http::make_room_for;
use crate::surfaces::http::token::Verified;
use crate::surfaces::http::{Activity, Limits, Refusal, Share, single};
use crate::surfaces::mcp::answer;
use crate::surfaces::mcp::answer::Answer;
use crate::surfaces::mcp::answer::Reports;
use crate::surfaces::mcp::message::{self, Message, Method, Rejected, Request};
use crate::surfaces::mcp::respond::respond;
use crate::surfaces::mcp::server::Server;
use crate::surfaces::mcp::{elicitation, notices};
use crate::system::rpc::{Envelope, Modes, Revision, headers};
use crate::system::run_to_end::RunToEnd;

const INITIALIZE: Limit = Limit::new(64 * 1024, "64 KiB");

pub struct Endpoint {
    pub server: Arc<Server>,
    limits: Limits,
    sessions: Arc<Sessions>,
    draining: CancellationToken,
}

/// Who sends a request, on which connection and in which session.
struct Sender {
    verified: Arc<Verified>,
    connection: Activity,
    session: Option<SessionUse>,
}

impl Endpoint {
    pub fn new(server: Arc<Server>, limits: Limits, draining: CancellationToken) -> Self {
        let sessions = Sessions::new(Arc::clone(&server), Arc::clone(&limits.sessions));
        Self { server, sessions, limits, draining }
    }

    pub async fn answer(
        &self,
        request: HttpRequest,
        verified: Arc<Verified>,
        connection: Activity,
    ) -> Result<Response, Refusal> {
        let (parts, body) = request.into_parts();
        let session_id = single(&parts.headers, &headers::SESSION)?;
        let session = match session_id {
            Some(id) => Some(self.sessions.enter(id, &verified).await?),
            None => None,
        };
        let sender = Sender { verified, connection, session };
        match (parts.method, &sender.session) {
            (HttpMethod::POST, _) => self.post(sender, &parts.headers, body).await,
            (HttpMethod::GET, _) => self.get(sender, &parts.headers),
            (HttpMethod::DELETE, Some(session)) => {
                self.sessions.end(session).await?;
                Ok(StatusCode::NO_CONTENT.into_response())
            }
            (_, Some(_)) => Err(Refusal::WrongMethod("GET, POST, DELETE")),
            (_, None) => Err(Refusal::WrongMethod("POST")),
        }
    }

    async fn post(&self, sender: Sender, sent: &HeaderMap, body: Body) -> Result<Response, Refusal> {
        post::check_media_types(sent)?;
        let mut envelope = Envelope::default();
        let uploaded = self.limits.upload(&sender.verified.account, body, |piece| envelope.read(piece)).await;
        let upload = match uploaded {
            Ok(upload) => upload,
            Err(refusal) => return Ok(refused(envelope.request_id(), refusal)),
        };
        let (_busy, length) = (sender.connection.busy(), upload.bytes.len());
        let parse = |bytes: &[u8]| message::parse(bytes, RepeatedKeys::Refused);
        let (parsed, mut size) = upload.parse(parse).await?;
        let (mut request, weight) = match parsed {
            Ok((Message::Request(request), weight)) => (request, weight),
            Ok((message, _)) => return Box::pin(self.notified(&sender, message)).await,
            Err(unreadable) => return Ok(rejected(unreadable)),
        };

        post::adopt_trace_headers(sent, &mut request);
        let id = Some(request.id.clone());
        let revision = post::revision(&self.server, sent, &request).and_then(|revision| {
            post::check_routing_headers(&self.server, sent, &request, revision).map(|()| revision)
        });
        let served = match (revision, size.grow(weight)) {
            (Err(error), _) => return Ok(rejected(Rejected { id, error })),
            (_, Err(refusal)) => Err(refusal),
            _ if request.method == Method::Initialize && length > INITIALIZE.max => {
                Err(Refusal::TooLarge("the initialize message", INITIALIZE))
            }
            (Ok(revision), Ok(())) => self.request(sender, request, revision, size).await,
        };
        Ok(served.unwrap_or_else(|refusal| refused(id, refusal)))
    }

    async fn request(
        &self,
        sender: Sender,
        request: Request,
        revision: Revision,
        size: Share,
    ) -> Result<Response, Refusal> {
        match (request.method, revision.has_sessions(), &sender.session) {
            (Method::Initialize, ..) => Box::pin(self.initialize(&sender.verified, request, revision)).await,
            (Method::Listen, false, _) => {
                let last = answer::end_of_subscription(&request.id);
                let incoming = self.server.incoming(&sender.verified.caller, request, revision, None);
                self.listen(sender, notices::of_request(&self.server, incoming), Some(last))
            }
            (_, true, None) => {
                Err(Refusal::Malformed("send `initialize` first, and then its Mcp-Session-Id".to_owned()))
            }
            _ => {
                let session = sender.session.as_deref().cloned();
                let busy = sender.connection.busy();
                let (exchange, work) = self.start(sender, request, revision, size)?;
                Ok(exchange
                    .respond(work, revision, busy, || session.map(|session| session.resumable(None)))
                    .await)
            }
        }
    }

    /// In a session a request outlives its connection.
    fn start(
        &self,
        sender: Sender,
        request: Request,
        revision: Revision,
        size: Share,
    ) -> Result<(Exchange, RunToEnd<()>), Refusal> {
        let Sender { verified, session: in_use, .. } = sender;
        let call = self.limits.calls.take(&verified.account, 1)?;
        let server = Arc::clone(&self.server);
        let session = in_use.as_deref().cloned();
        let peer = session.as_ref().map(|session| Arc::clone(&session.peer));
        let mut incoming = server.incoming(&verified.caller, request, revision, peer);
        let reports = Reports::open(&mut incoming);
        let entry =
            session.as_ref().map(|session| session.requests.add(&incoming.request.id, &incoming.cancel));
        let (answered, answer) = oneshot::channel();
        let exchange = Exchange {
            answer,
            reports,
            _cancel: session.is_none().then(|| incoming.cancel.clone().drop_guard()),
            connected: session
                .is_some()
                .then(|| incoming.left.insert(CancellationToken::new()).clone().drop_guard()),
        };
        let work = RunToEnd::new(async move {
            let (id, mut size) = (incoming.request.id.clone(), size);
            let mut answer = respond(&server, incoming).await;
            if let Err(full) = make_room_for(&answer.line, &mut size) {
                answer = Answer::failure(Some(&id), &full.into());
            }
            // Before the client can know of the answer, so that it finds its session idle.
            drop((entry, in_use));
            drop(answered.send((answer, Box::new([call, size]))));
            session.inspect(|session| session.forget_unclaimed_answers());
        });
        Ok((exchange, work))
    }

    async fn initialize(
        &self,
        verified: &Verified,
        request: Request,
        revision: Revision,
    ) -> Result<Response, Refusal> {
        let modes = Modes::of(&request.params["capabilities"]);
        let answer =
            respond(&self.server, self.server.incoming(&verified.caller, request, revision, None)).await;
        let mut response = response::json(StatusCode::OK, answer.line);
        if answer.code.is_none() {
            let id = self.sessions.open(verified, modes).await?;
            let id = HeaderValue::try_from(id).map_err(|error| Refusal::Fault(Error::internal(error)))?;
            response.headers_mut().insert(headers::SESSION, id);
        }
        Ok(response)
    }

    /// A session's notifications, or the rest of a stream that broke.
    fn get(&self, sender: Sender, sent: &HeaderMap) -> Result<Response, Refusal> {
        let session = sender.session.as_deref().cloned().ok_or(Refusal::WrongMethod("POST"))?;
        if !post::accepts(sent, headers::EVENT_STREAM) {
            return Err(Refusal::NotAcceptable(headers::EVENT_STREAM));
        }
        let Some(event_id) = single(sent, &headers::LAST_EVENT_ID)? else {
            let notices = notices::of_session(
                &self.server,
                &sender.verified.caller,
                &session.peer,
                session.changes.clone(),
            );
            return self.listen(
                sender,
                notices.take_until(session.peer.ended.clone().cancelled_owned()),
                None,
            );
        };
        let found = event_id.parse().ok().and_then(|id| Some((id, session.resume(id)?)));
        let (id, exchange) = found.ok_or_else(|| {
            Refusal::Malformed("no request in flight has a broken stream with this Last-Event-ID".to_owned())
        })?;
        let revision = single(sent, &headers::VERSION)?.and_then(|stated| stated.parse().ok());
        let resumable = Some(session.resumable(Some(id)));
        Ok(exchange.stream(None, revision.unwrap_or(Revision::June2025), sender.connection.busy(), resumable))
    }

    /// A stream that has no end of its own ends with its token, or when the server stops.
    fn listen(
        &self,
        sender: Sender,
        notices: impl Stream<Item = Vec<u8>> + Send + 'static,
        last: Option<Vec<u8>>,
    ) -> Result<Response, Refusal> {
        let stream = self.limits.streams.take(&sender.verified.account, 1)?;
        let end = tokio::time::timeout(sender.verified.lifetime(), self.draining.clone().cancelled_owned());
        let events = notices
            .take_until(end)
            .chain(futures::stream::iter(last))
            .map(|line| Bytes::from(response::event(&line)));
        Ok(response::events(events, (stream, sender.connection.busy(), sender.session)))
    }

    /// A notification takes no share of the calls: a caller at its limit must still be able to cancel.
    async fn notified(&self, sender: &Sender, message: Message) -> Result<Response, Refusal> {
        match (message, &sender.session) {
            (Message::Cancel(id), Some(session)) => self.sessions.cancel(session, &id).await?,
            (Message::Response { id, result }, Some(_)) => {
                let taken = elicitation::take_response(&self.server, &sender.verified.caller, &id, result);
                taken.await.map_err(Refusal::Unavailable)?;
            }
            _ => {}
        }
        Ok(StatusCode::ACCEPTED.into_response())
    }
}
