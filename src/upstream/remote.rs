//! An upstream that is a Streamable HTTP server.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::StreamExt;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, Request, Response, StatusCode, Url};
use sse_stream::SseStream;
use tokio::time::{sleep, timeout};

use super::inbox::{Inbox, TransportError};
use super::instance::ProcessScope;
use super::masks::Secrets;
use crate::config::upstream::Remote;
use crate::error::{Error, Result};
use crate::limits;
use crate::rpc::{Line, headers};

/// How long to wait before asking for more of a stream, unless the server says.
const RETRY: Duration = Duration::from_secs(1);
const TO_END_SESSION: Duration = Duration::from_millis(500);

pub struct Endpoint {
    client: Client,
    url: Url,
    headers: HeaderMap,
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
    pub fn start(remote: &Remote, scope: &ProcessScope) -> Result<(Arc<Self>, Arc<Inbox>)> {
        let mut secrets = Secrets::default();
        let mut headers = HeaderMap::from_iter([
            (ACCEPT, HeaderValue::from_static("application/json, text/event-stream")),
            (CONTENT_TYPE, HeaderValue::from_static(headers::JSON)),
        ]);
        for (name, template) in &remote.headers {
            let unfit =
                || Error::unavailable(format!("the header {name:?} has a character that no header can"));
            let value = secrets.expand(template, |text| Ok(text.to_owned()))?;
            let mut value = HeaderValue::try_from(value.trim()).map_err(|_| unfit())?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(name).map_err(|_| unfit())?, value);
        }
        // A redirect would take the headers to an address that the config does not name.
        let client =
            Client::builder().user_agent(crate::rpc::USER_AGENT).redirect(reqwest::redirect::Policy::none());
        let inbox = Inbox::new(secrets.masks()?);
        let endpoint = Arc::new(Self {
            client: client.build().map_err(Error::unavailable)?,
            url: remote.url.clone(),
            headers,
            session: OnceLock::new(),
            version: OnceLock::new(),
            inbox: Arc::clone(&inbox),
        });
        let (ending, stop) = (Arc::clone(&endpoint), scope.stop.clone());
        scope.tasks.spawn(async move {
            stop.cancelled().await;
            ending.inbox.close();
            if ending.session.get().is_some() {
                let _ = timeout(TO_END_SESSION, ending.execute(ending.request(Method::DELETE))).await;
            }
        });
        Ok((endpoint, inbox))
    }

    pub fn settle_version(&self, version: &str) {
        let _ = HeaderValue::try_from(version).map(|version| self.version.set(version));
    }

    /// Sends a message, and passes all that comes back to the inbox. It returns when the response
    /// ends. A server may end a stream early and expect to be asked for the rest, so that is done
    /// for as long as the future is kept.
    pub async fn post(
        self: Arc<Self>,
        message: Vec<u8>,
        more: HeaderMap,
        is_pending: impl Fn() -> bool,
    ) -> Result<(), TransportError> {
        let mut request = self.request(Method::POST);
        request.headers_mut().extend(more);
        *request.body_mut() = Some(message.into());
        let mut position = Position { last_event: None, retry: RETRY };
        self.read(self.execute(request).await?, &mut position).await?;
        while position.last_event.is_some() && is_pending() {
            sleep(position.retry).await;
            self.get(&mut position).await.map_err(TransportError::after_sending)?;
        }
        Ok(())
    }

    /// Listens for what the server says outside any request, if it has a session and such a stream.
    pub async fn listen(self: Arc<Self>) {
        let mut position = Position { last_event: None, retry: RETRY };
        while self.session.get().is_some() && self.get(&mut position).await.is_ok() {
            sleep(position.retry.max(RETRY)).await;
        }
    }

    async fn get(&self, position: &mut Position) -> Result<(), TransportError> {
        let mut request = self.request(Method::GET);
        request
            .headers_mut()
            .extend(position.last_event.clone().map(|id| (HeaderName::from_static("last-event-id"), id)));
        let response = self.client.execute(request).await.map_err(|error| self.failed(error))?;
        self.read(response, position).await
    }

    fn request(&self, method: Method) -> Request {
        let mut request = Request::new(method, self.url.clone());
        let settled = [(headers::SESSION, &self.session), (headers::VERSION, &self.version)];
        *request.headers_mut() = self.headers.clone();
        request
            .headers_mut()
            .extend(settled.into_iter().filter_map(|(name, value)| Some((name, value.get()?.clone()))));
        request
    }

    async fn execute(&self, request: Request) -> Result<Response, TransportError> {
        let in_session = request.headers().contains_key(headers::SESSION);
        let response = self.client.execute(request).await.map_err(|error| self.failed(error))?;
        if in_session && response.status() == StatusCode::NOT_FOUND {
            return Err(TransportError::NotSent("it has forgotten our session".to_owned()));
        }
        if let Some(session) = response.headers().get(headers::SESSION) {
            self.session.get_or_init(|| session.clone());
        }
        Ok(response)
    }

    async fn read(&self, mut response: Response, position: &mut Position) -> Result<(), TransportError> {
        let status = response.status();
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if status.is_success()
            && content_type.is_some_and(|name| headers::is_media_type(name, headers::EVENT_STREAM))
        {
            return self.read_events(response, position).await;
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.failed(error))? {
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

    async fn read_events(&self, response: Response, position: &mut Position) -> Result<(), TransportError> {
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
                    false => TransportError::Broken(self.inbox.masks.error(&error)),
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
            let mut request = self.request(Method::POST);
            *request.body_mut() = Some(reply.into());
            let _ = timeout(RETRY, self.execute(request)).await;
        }
    }

    fn failed(&self, error: reqwest::Error) -> TransportError {
        let cause = self.inbox.masks.error(&error);
        if error.is_connect() { TransportError::NotSent(cause) } else { TransportError::Broken(cause) }
    }
}
