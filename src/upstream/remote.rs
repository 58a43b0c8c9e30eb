//! An upstream that is a Streamable HTTP server.

use std::future::ready;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION};
use reqwest::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use reqwest::{Method, StatusCode};
use rmcp::transport::auth::WWWAuthenticateParams;
use serde_json::json;
use sse_stream::SseStream;
use tokio::time::{sleep, timeout};

use super::address::Address;
use super::credential::Credential;
use super::failure::Failed;
use super::inbox::{self, Inbox};
use super::instance::{ProcessScope, UpstreamInstance};
use crate::base::error::ErrorCode;
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::newtypes::clip;
use crate::gate::Delivery;
use crate::model::config::upstream::Served;
use crate::system::http_pool::{Failure, Response};
use crate::system::rpc::{self, Id, Line, headers};
use crate::system::turns::Turn;

/// How long to wait before asking for more of a stream, unless the server says.
const RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// How many times in a row asking for more may fail, before the call does.
const MOST_FAILED_RESUMES: u32 = 3;
const TO_REPLY: Duration = Duration::from_secs(5);
const TO_END_SESSION: Duration = Duration::from_millis(500);

pub struct Endpoint {
    instance: UpstreamInstance,
    /// That of the latest call. The session's own requests use it too.
    address: Mutex<Arc<Address>>,
    /// The headers that the handshake settles.
    session: OnceLock<HeaderValue>,
    version: OnceLock<HeaderValue>,
    inbox: Arc<Inbox>,
}

/// Where an event stream left off.
struct Position {
    /// The request whose stream it is.
    origin: Option<Id>,
    last_event: Option<HeaderValue>,
    retry: Duration,
}

impl Endpoint {
    pub fn start(instance: &UpstreamInstance, scope: &ProcessScope) -> Result<(Arc<Self>, Arc<Inbox>)> {
        let address = Address::new(instance, instance.credential.as_ref())?;
        let inbox = Inbox::new(instance, Arc::clone(&address.masks));
        let endpoint = Arc::new(Self {
            instance: instance.clone(),
            address: Mutex::new(address),
            session: OnceLock::new(),
            version: OnceLock::new(),
            inbox: Arc::clone(&inbox),
        });
        let (ending, stop) = (Arc::clone(&endpoint), scope.stop.clone());
        scope.tasks.spawn(async move {
            stop.cancelled().await;
            ending.inbox.close();
            if ending.session.get().is_some() {
                let address = ending.latest_address();
                let end = ending.send(&address, Method::DELETE, HeaderMap::new(), None);
                let _ = Box::pin(timeout(TO_END_SESSION, end)).await;
            }
        });
        Ok((endpoint, inbox))
    }

    /// A session outlasts a token, so each request has its own caller's credential.
    pub fn address_for(&self, credential: Option<&Arc<Credential>>) -> Result<Arc<Address>> {
        let mut latest = self.address.lock();
        if credential.is_some() && credential != latest.credential.as_ref() {
            *latest = Address::new(&self.instance, credential)?;
        }
        Ok(Arc::clone(&latest))
    }

    pub fn latest_address(&self) -> Arc<Address> {
        Arc::clone(&self.address.lock())
    }

    pub fn settle_version(&self, version: &str) {
        let _ = HeaderValue::try_from(version).map(|version| self.version.set(version));
    }

    /// Sends a message, and passes all that comes back to the inbox. It returns when the response
    /// ends. A stream with event ids that ends early or breaks is asked for the rest, for as long
    /// as the future is kept.
    pub async fn post(
        self: Arc<Self>,
        address: Arc<Address>,
        message: Vec<u8>,
        more: HeaderMap,
        origin: Option<Id>,
    ) -> Result<(), Failed> {
        let response = self.send(&address, Method::POST, more, Some(message)).await?;
        if response.status == StatusCode::UNAUTHORIZED {
            address.credential.iter().for_each(|credential| credential.note_refusal());
            return self.refuse(origin.as_ref(), Delivery::NotSent(self.instance.refused_credential()));
        }
        if let Some(session) = response.headers.get(headers::SESSION)
            && response.status.is_success()
        {
            self.session.get_or_init(|| session.clone());
        }
        let mut position = Position { origin, last_event: None, retry: RETRY };
        let mut ended = self.read(&address, response, &mut position).await;
        let mut failed_resumes = 0;
        while position.last_event.is_some()
            && position.origin.as_ref().is_some_and(|id| self.inbox.is_pending(id))
            && failed_resumes < MOST_FAILED_RESUMES
        {
            sleep(position.retry).await;
            let before = position.last_event.clone();
            let rest =
                async { self.read(&address, self.get(&address, &position).await?, &mut position).await };
            ended = rest.await.map_err(Failed::after_sending);
            failed_resumes =
                if ended.is_err() && position.last_event == before { failed_resumes + 1 } else { 0 };
        }
        ended
    }

    /// Listens for what the server says outside any request, if it has a session and such a stream.
    pub async fn listen(self: Arc<Self>) {
        let UpstreamInstance { host, upstream, .. } = &self.instance;
        let is_needed = upstream.elicitation || upstream.serves(Served::Resources);
        let slot = Arc::clone(&host.listening).try_acquire_owned();
        let mut position = Position { origin: None, last_event: None, retry: RETRY };
        let (mut has_listened, mut pause) = (false, RETRY);
        while self.session.get().is_some() && (is_needed || slot.is_ok()) {
            let address = self.latest_address();
            match self.get(&address, &position).await {
                Ok(response) if response.status.is_success() => {
                    (has_listened, pause) = (true, RETRY);
                    let _ = self.read(&address, response, &mut position).await;
                }
                Ok(response) if !has_listened || matches!(response.status.as_u16(), 400..=404) => break,
                _ => pause = (pause * 2).min(LONGEST_RETRY),
            }
            sleep(position.retry.max(pause)).await;
        }
        // The session or the token is over. The next call opens a new session, with a new stream.
        if has_listened && is_needed {
            self.inbox.subscribers.end();
        }
    }

    async fn get(&self, address: &Address, position: &Position) -> Result<Response, Failed> {
        let from = position.last_event.clone().map(|id| (headers::LAST_EVENT_ID, id));
        self.send(address, Method::GET, from.into_iter().collect(), None).await
    }

    async fn send(
        &self,
        address: &Address,
        method: Method,
        more: HeaderMap,
        body: Option<Vec<u8>>,
    ) -> Result<Response, Failed> {
        let mut request = address.target.request(method, body.unwrap_or_default());
        let settled = [(headers::SESSION, &self.session), (headers::VERSION, &self.version)];
        request
            .headers_mut()
            .extend(settled.into_iter().filter_map(|(name, value)| Some((name, value.get()?.clone()))));
        request.headers_mut().extend(more);
        address.target.send(request).await.map_err(|failure| match failure {
            Failure::NotSent(cause) => Delivery::NotSent(address.masks.error(&*cause)),
            Failure::MaybeSent(cause) => address.masks.error(&*cause).into(),
        })
    }

    /// Fails one request with an answer that says nothing against the session.
    fn refuse(&self, request: Option<&Id>, failed: Failed) -> Result<(), Failed> {
        let Some(request) = request else { return Err(failed) };
        self.inbox.respond(request, Err(failed));
        Ok(())
    }

    async fn read(
        self: &Arc<Self>,
        address: &Address,
        mut response: Response,
        position: &mut Position,
    ) -> Result<(), Failed> {
        let status = response.status;
        let content_type = response.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if status.is_success()
            && content_type.is_some_and(|name| headers::is_media_type(name, headers::EVENT_STREAM))
        {
            return Box::pin(self.read_events(address, response, position)).await;
        }
        let (mut body, mut turn) = (Vec::new(), None);
        while let Some(chunk) = response.chunk().await.map_err(|error| address.masks.error(&error))? {
            if body.len() + chunk.len() > limits::MESSAGE.max {
                return self.refuse(position.origin.as_ref(), inbox::too_long().into());
            }
            body.extend_from_slice(&chunk);
            if body.len() > limits::SMALL_MESSAGE && turn.is_none() {
                turn = Some(response.turn_to_read_much(&self.instance.party).await);
            }
        }
        if !status.is_success() && Box::pin(self.has_lost_session(address, status, &body)).await {
            return Err(Delivery::SessionLost(Error::unavailable(format!("it answered {status}"))));
        }
        // The body of a refusal may be a JSON-RPC error, which says more than its status.
        let is_answer = status.is_success() && !body.trim_ascii().is_empty();
        self.take(body, position.origin.as_ref().filter(|_| is_answer)).await;
        if let Some(request) = position.origin.as_ref().filter(|id| is_answer && self.inbox.is_pending(id)) {
            return self.refuse(Some(request), self.inbox.unreadable().into());
        }
        if let Some(refusal) = self.refusal_of_one_call(address, &response) {
            return self.refuse(position.origin.as_ref(), refusal.into());
        }
        let hint = match status {
            _ if status.is_success() => return Ok(()),
            _ if status.is_redirection() => format!(
                ", which leads to {}; redirects are not followed, so set `url` to that if it is right",
                redirect_target(address, &response)
            ),
            StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED if self.version.get().is_none() => {
                "; set `url` to its Streamable HTTP address, which often ends in /mcp. \
                 The older HTTP+SSE transport is not supported"
                    .to_owned()
            }
            _ => String::new(),
        };
        Err(Error::unavailable(format!("it answered {status}{hint}")).into())
    }

    /// These say nothing against the session, and tell the caller what to do.
    fn refusal_of_one_call(&self, address: &Address, response: &Response) -> Option<Error> {
        let header =
            |name| response.headers.get(name)?.to_str().ok().map(|text| address.masks.text(clip(text, 512)));
        let (code, what, details) = match response.status {
            StatusCode::FORBIDDEN => {
                let scope = header(WWW_AUTHENTICATE)
                    .and_then(|challenge| WWWAuthenticateParams::parse(&challenge, &address.url).scope);
                let needed =
                    scope.as_ref().map(|scope| format!(": it needs the scope `{scope}`")).unwrap_or_default();
                (
                    ErrorCode::Forbidden,
                    format!("refused the call (403){needed}"),
                    json!({"policies": [], "upstream_status": 403, "scope": scope}),
                )
            }
            StatusCode::TOO_MANY_REQUESTS => {
                let seconds = header(RETRY_AFTER).and_then(|text| text.parse::<u64>().ok());
                let when = seconds.map(|seconds| format!(": try again in {seconds} s")).unwrap_or_default();
                (
                    ErrorCode::Unavailable,
                    format!("has too many requests (429){when}"),
                    json!({"upstream_status": 429, "retry_after_secs": seconds}),
                )
            }
            _ => return None,
        };
        Some(self.instance.failure(what).with_code(code).with_details(details))
    }

    /// MCP has 404 for a session that the server does not know, and many servers answer 400. A call
    /// that has run may end with either status too, so the server must refuse a ping as well.
    async fn has_lost_session(&self, address: &Address, status: StatusCode, refusal: &[u8]) -> bool {
        let names_session = || String::from_utf8_lossy(refusal).to_lowercase().contains("session");
        if self.session.get().is_none()
            || !(status == StatusCode::NOT_FOUND || (status == StatusCode::BAD_REQUEST && names_session()))
        {
            return false;
        }
        let ping = rpc::request(&Id::Text("ping".to_owned()), "ping", &serde_json::json!({}));
        let answer = self.send(address, Method::POST, HeaderMap::new(), ping.ok()).await;
        answer.is_ok_and(|answer| matches!(answer.status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND))
    }

    async fn read_events(
        self: &Arc<Self>,
        address: &Address,
        response: Response,
        position: &mut Position,
    ) -> Result<(), Failed> {
        let unparsed = AtomicUsize::new(0);
        // The end of one event may come together with the start of the next.
        let is_too_long = || unparsed.load(Ordering::Relaxed) > limits::MESSAGE.max + limits::SMALL_MESSAGE;
        let (counted, party) = (&unparsed, &self.instance.party);
        let next = move |(mut response, turn): (Response, Option<Turn>)| async move {
            let turn = match turn {
                turn if counted.load(Ordering::Relaxed) <= limits::SMALL_MESSAGE => turn.and(None),
                None => Some(response.turn_to_read_much(party).await),
                held => held,
            };
            hyper::Result::Ok(response.chunk().await?.map(|chunk| (chunk, (response, turn))))
        };
        let chunks: BoxStream<'_, hyper::Result<Bytes>> =
            futures::stream::try_unfold((response, None), next).boxed();
        let chunks = chunks.inspect_ok(|chunk| _ = unparsed.fetch_add(chunk.len(), Ordering::Relaxed));
        let chunks = chunks.take_while(|_| ready(!is_too_long()));
        let mut events = std::pin::pin!(SseStream::from_bytes_stream(chunks));
        while let Some(event) = events.next().await
            && !is_too_long()
        {
            let event = event.map_err(|error| address.masks.error(&error))?;
            unparsed.store(0, Ordering::Relaxed);
            position.last_event = event.id.and_then(|id| id.try_into().ok()).or(position.last_event.take());
            position.retry = event.retry.map_or(position.retry, Duration::from_millis);
            if event.event.is_none_or(|kind| kind == "message") {
                self.take(event.data.unwrap_or_default().into_bytes(), position.origin.as_ref()).await;
            }
            // A server that floods us must leave the other tasks their turn.
            tokio::task::coop::consume_budget().await;
        }
        if is_too_long() {
            return self.refuse(position.origin.as_ref(), inbox::too_long().into());
        }
        Ok(())
    }

    async fn take(self: &Arc<Self>, message: Vec<u8>, origin: Option<&Id>) {
        if !message.trim_ascii().is_empty()
            && let Some(pending) = self.inbox.receive(Line::Whole(message), origin).await
        {
            let endpoint = Arc::clone(self);
            let post = async move |reply| {
                let address = endpoint.latest_address();
                let _ =
                    timeout(TO_REPLY, endpoint.send(&address, Method::POST, HeaderMap::new(), Some(reply)))
                        .await;
            };
            Box::pin(pending.send(post)).await;
        }
    }
}

/// Without the query, which may repeat a secret.
fn redirect_target(address: &Address, response: &Response) -> String {
    let location = response.headers.get(LOCATION).and_then(|location| location.to_str().ok());
    let target = location.and_then(|location| address.url.join(location).ok());
    let target = target.as_ref().map_or("another address", |target| &target[..url::Position::AfterPath]);
    clip(&address.masks.text(target), 512).to_owned()
}
