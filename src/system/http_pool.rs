//! HTTP/1.1 connections to upstreams. Each is driven by the task that is using it, so a request
//! costs no change of task. A request is sent once, and no redirect is followed.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{HOST, HeaderMap, HeaderValue, USER_AGENT};
use hyper::{Method, Request, StatusCode, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls_platform_verifier::BuilderVerifierExt;
use tower_service::Service;
use url::{Position, Url};

use super::http_client;
use super::turns::{Turn, Turns};
use crate::base::error::{Error, Result};
use crate::model::identity::Party;

/// For one server, on one thread.
const MOST_IDLE: usize = 128;
/// How many large messages are read from one server at once. The others wait in their sockets.
const LARGE_READS: usize = 4;
const LONGEST_IDLE: Duration = Duration::from_secs(90);
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub type Cause = Box<dyn std::error::Error + Send + Sync>;

pub enum Failure {
    NotSent(Cause),
    MaybeSent(Cause),
}

#[derive(Default)]
pub struct HttpPool(Mutex<HashMap<Uri, Arc<Origin>>>);

/// One server. All sessions with it share these connections.
struct Origin {
    uri: Uri,
    proxy: Option<Intercept>,
    tls: OnceLock<Result<Arc<ClientConfig>, rustls::Error>>,
    /// A socket is watched by the runtime that opened it.
    idle: Mutex<HashMap<ThreadId, Vec<(Instant, Link)>>>,
    large_reads: Turns,
}

/// A URL, with all of a request that is the same each time.
pub struct Target {
    origin: Arc<Origin>,
    uri: Uri,
    headers: HeaderMap,
}

struct Link {
    sender: SendRequest<Full<Bytes>>,
    /// None once it has ended.
    driver: Option<Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>>,
}

/// Its connection is used again only if the body is read to its end.
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: Incoming,
    link: Option<Link>,
    origin: Arc<Origin>,
}

impl HttpPool {
    pub fn target(&self, url: &Url, mut headers: HeaderMap) -> Result<Target> {
        let unfit = || Error::unavailable("its URL cannot be used in a request");
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let root = format!("{}://{host}", url.scheme());
        let uri: Uri = root.parse().map_err(|_| unfit())?;
        let origin = Arc::clone(self.0.lock().entry(uri).or_insert_with_key(|uri| {
            let proxy = Matcher::from_env().intercept(uri).filter(|_| !http_client::is_direct(url));
            Arc::new(Origin {
                uri: uri.clone(),
                proxy,
                tls: OnceLock::new(),
                idle: Mutex::default(),
                large_reads: Turns::new(LARGE_READS),
            })
        }));
        headers.entry(HOST).or_insert(host.parse().map_err(|_| unfit())?);
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(http_client::USER_AGENT));
        let uri = url[Position::BeforePath..Position::AfterQuery].parse().map_err(|_| unfit())?;
        Ok(Target { uri, origin, headers })
    }
}

impl Target {
    pub fn request(&self, method: Method, body: Vec<u8>) -> Request<Full<Bytes>> {
        let mut request = Request::new(Full::new(body.into()));
        (*request.method_mut(), *request.uri_mut()) = (method, self.uri.clone());
        request.headers_mut().clone_from(&self.headers);
        request
    }

    pub async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response, Failure> {
        loop {
            let (is_new, mut link) = match self.origin.take_idle() {
                Some(link) => (false, link),
                None => (true, Box::pin(self.origin.connect()).await.map_err(Failure::NotSent)?),
            };
            let sent = link.sender.try_send_request(request);
            let mut failed = match link.drive(sent).await {
                Ok(response) => {
                    let (head, body) = response.into_parts();
                    let (link, origin) = (Some(link), Arc::clone(&self.origin));
                    return Ok(Response { status: head.status, headers: head.headers, body, link, origin });
                }
                Err(failed) => failed,
            };
            request = match failed.take_message() {
                Some(unsent) if !is_new => unsent,
                Some(_) => return Err(Failure::NotSent(failed.into_error().into())),
                None => return Err(Failure::MaybeSent(failed.into_error().into())),
            };
        }
    }
}

impl Response {
    /// To be held while a large message is read and parsed.
    pub async fn turn_to_read_much(&mut self, party: &Party) -> Turn {
        self.origin.large_reads.take(party).await
    }

    /// None at the end of the body.
    pub async fn chunk(&mut self) -> hyper::Result<Option<Bytes>> {
        while let Some(link) = &mut self.link {
            let frame = if self.body.is_end_stream() { None } else { link.drive(self.body.frame()).await };
            match frame.transpose()?.map(|frame| frame.into_data()) {
                Some(Ok(data)) => return Ok(Some(data)),
                Some(Err(_trailers)) => {}
                None => self.link.take().into_iter().for_each(|link| self.origin.keep(link)),
            }
        }
        Ok(None)
    }
}

impl Link {
    async fn over(
        stream: impl hyper::rt::Read + hyper::rt::Write + Unpin + Send + 'static,
    ) -> Result<Self, Cause> {
        let (sender, driver) = http1::handshake(stream).await?;
        Ok(Self { sender, driver: Some(Box::pin(driver)) })
    }

    /// Only the driver brings `awaited` any further, so only the driver needs waking.
    async fn drive<T>(&mut self, awaited: impl Future<Output = T>) -> T {
        let mut awaited = pin!(awaited);
        let mut look = || awaited.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        poll_fn(|context| match look() {
            Poll::Pending => {
                self.step(context);
                look()
            }
            ready => ready,
        })
        .await
    }

    /// Its errors reach whoever awaits the response.
    fn step(&mut self, context: &mut Context<'_>) {
        self.driver.take_if(|driver| driver.as_mut().poll(context).is_ready());
    }

    fn is_usable(&mut self) -> bool {
        self.step(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }
}

impl Origin {
    fn take_idle(&self) -> Option<Link> {
        loop {
            let (since, mut link) = self.idle.lock().get_mut(&std::thread::current().id())?.pop()?;
            if since.elapsed() < LONGEST_IDLE && link.is_usable() {
                return Some(link);
            }
        }
    }

    fn keep(&self, link: Link) {
        let (mut all, now) = (self.idle.lock(), Instant::now());
        let idle = all.entry(std::thread::current().id()).or_default();
        if idle.len() >= MOST_IDLE || idle.first().is_some_and(|(since, _)| now - *since > LONGEST_IDLE) {
            idle.remove(0);
        }
        idle.push((now, link));
    }

    async fn connect(&self) -> Result<Link, Cause> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEP_ALIVE));
        let first = self.proxy.as_ref().map_or(&self.uri, Intercept::uri).clone();
        if self.uri.scheme_str() == Some("http") {
            return Link::over(tcp.call(first).await?).await;
        }
        let mut direct = HttpsConnector::from((tcp, self.tls()?));
        let Some(proxy) = &self.proxy else {
            return Link::over(direct.call(first).await?).await;
        };
        let tunnel =
            proxy.basic_auth().cloned().into_iter().fold(Tunnel::new(first, direct), Tunnel::with_auth);
        Link::over(HttpsConnector::from((tunnel, self.tls()?)).call(self.uri.clone()).await?).await
    }

    fn tls(&self) -> Result<Arc<ClientConfig>, rustls::Error> {
        let settings = || {
            let builder =
                ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
            Ok(builder
                .with_safe_default_protocol_versions()?
                .with_platform_verifier()?
                .with_no_client_auth()
                .into())
        };
        self.tls.get_or_init(settings).clone()
    }
}
