//! An upstream that is a Streamable HTTP server.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::StreamExt;
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, Request, Response, StatusCode};
use sse_stream::SseStream;
use tokio::time::{sleep, timeout};

use super::address::Address;
use super::credential::Credential;
use super::inbox::{Inbox, TransportError};
use super::instance::{ProcessScope, UpstreamInstance};
use crate::error::Result;
use crate::limits;
use crate::rpc::{Line, headers};

/// How long to wait before asking for more of a stream, unless the server says.
const RETRY: Duration = Duration::from_secs(1);
const TO_END_SESSION: Duration = Duration::from_millis(500);

pub struct Endpoint {
    client: Client,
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
    last_event: Option<HeaderValue>,
    retry: Duration,
}

impl Endpoint {
    pub fn start(instance: &UpstreamInstance, scope: &ProcessScope) -> Result<(Arc<Self>, Arc<Inbox>)> {
        let address = Address::new(instance, instance.credential.as_ref())?;
        let inbox = Inbox::new(Arc::clone(&address.masks));
        let endpoint = Arc::new(Self {
            client: instance.host.client()?,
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
                let end = ending.execute(&address, ending.request(&address, Method::DELETE));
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
    /// ends. A server may end a stream early and expect to be asked for the rest, so that is done
    /// for as long as the future is kept.
    pub async fn post(
        self: Arc<Self>,
        address: Arc<Address>,
        message: Vec<u8>,
        more: HeaderMap,
        is_pending: impl Fn() -> bool,
    ) -> Result<(), TransportError> {
        let mut request = self.request(&address, Method::POST);
        request.headers_mut().extend(more);
        *request.body_mut() = Some(message.into());
        let mut position = Position { last_event: None, retry: RETRY };
        self.read(&address, self.execute(&address, request).await?, &mut position).await?;
        while position.last_event.is_some() && is_pending() {
            sleep(position.retry).await;
            self.get(&address, &mut position).await.map_err(TransportError::after_sending)?;
        }
        Ok(())
    }

    /// Listens for what the server says outside any request, if it has a session and such a stream.
    pub async fn listen(self: Arc<Self>) {
        let mut position = Position { last_event: None, retry: RETRY };
        let Ok(_place) = Arc::clone(&self.instance.host.listening).try_acquire_owned() else { return };
        while self.session.get().is_some() && self.get(&self.latest_address(), &mut position).await.is_ok() {
            sleep(position.retry.max(RETRY)).await;
        }
    }

    async fn get(&self, address: &Address, position: &mut Position) -> Result<(), TransportError> {
        let mut request = self.request(address, Method::GET);
        request
            .headers_mut()
            .extend(position.last_event.clone().map(|id| (HeaderName::from_static("last-event-id"), id)));
        let response = self.client.execute(request).await.map_err(|error| address.failed(error))?;
        self.read(address, response, position).await
    }

    fn request(&self, address: &Address, method: Method) -> Request {
        let mut request = Request::new(method, address.url.clone());
        let settled = [(headers::SESSION, &self.session), (headers::VERSION, &self.version)];
        *request.headers_mut() = address.headers.clone();
        request
            .headers_mut()
            .extend(settled.into_iter().filter_map(|(name, value)| Some((name, value.get()?.clone()))));
        request
    }

    async fn execute(&self, address: &Address, request: Request) -> Result<Response, TransportError> {
        let in_session = request.headers().contains_key(headers::SESSION);
        let response = self.client.execute(request).await.map_err(|error| address.failed(error))?;
        if in_session && response.status() == StatusCode::NOT_FOUND {
            return Err(TransportError::SessionLost);
        }
        if response.status() == StatusCode::UNAUTHORIZED {
            address.credential.iter().for_each(|credential| credential.note_refusal());
            return Err(TransportError::Unauthorized);
        }
        if let Some(session) = response.headers().get(headers::SESSION) {
            self.session.get_or_init(|| session.clone());
        }
        Ok(response)
    }

    async fn read(
        &self,
        address: &Address,
        mut response: Response,
        position: &mut Position,
    ) -> Result<(), TransportError> {
        let status = response.status();
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if status.is_success()
            && content_type.is_some_and(|name| headers::is_media_type(name, headers::EVENT_STREAM))
        {
            return self.read_events(address, response, position).await;
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| address.failed(error))? {
            if body.len() + chunk.len() > limits::MESSAGE.max {
                return Err(TransportError::TooLong);
            }
            body.extend_from_slice(&chunk);
        }
        // The body of a refusal may be a JSON-RPC error, which says more than its status.
        self.take(body).await;
        status
            .is_success()
            .then_some(())
            .ok_or_else(|| TransportError::Broken(format!("it answered {status}")))
    }

    async fn read_events(
        &self,
        address: &Address,
        response: Response,
        position: &mut Position,
    ) -> Result<(), TransportError> {
        let unparsed = AtomicUsize::new(0);
        let chunks = futures::stream::try_unfold(response, async |mut response| {
            let Some(chunk) = response.chunk().await.map_err(std::io::Error::other)? else { return Ok(None) };
            match unparsed.fetch_add(chunk.len(), Ordering::Relaxed) > limits::MESSAGE.max {
                true => Err(std::io::Error::from(std::io::ErrorKind::FileTooLarge)),
                false => Ok(Some((chunk, response))),
            }
        });
        let mut events = std::pin::pin!(SseStream::from_bytes_stream(chunks));
        while let Some(event) = events.next().await {
            let event =
                event.map_err(|error| match unparsed.load(Ordering::Relaxed) > limits::MESSAGE.max {
                    true => TransportError::TooLong,
                    false => TransportError::Broken(address.masks.error(&error)),
                })?;
            unparsed.store(0, Ordering::Relaxed);
            position.last_event = event.id.and_then(|id| id.try_into().ok()).or(position.last_event.take());
            position.retry = event.retry.map_or(position.retry, Duration::from_millis);
            self.take(event.data.unwrap_or_default().into_bytes()).await;
            // A server that floods us must leave the other tasks their turn.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn take(&self, message: Vec<u8>) {
        if let Some(reply) = self.inbox.receive(Line::Whole(message)).await {
            let address = self.latest_address();
            let mut request = self.request(&address, Method::POST);
            *request.body_mut() = Some(reply.into());
            let _ = timeout(RETRY, self.execute(&address, request)).await;
        }
    }
}
