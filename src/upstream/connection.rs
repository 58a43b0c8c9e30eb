//! One running upstream: its handshake, and each exchange of a request for a response.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::OptionFuture;
use reqwest::header::{HeaderMap, HeaderName};
use rmcp::model::{ClientCapabilities, InitializeRequestParams};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::answer::{Response, own_error};
use super::credential::Credential;
use super::failure::Failed;
use super::inbox::{Inbox, Listener};
use super::instance::{ProcessScope, UpstreamInstance};
use super::remote::Endpoint as HttpEndpoint;
use super::roots;
use super::seed;
use super::stdio::Pipe;
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::base::json::{Object, RawObject};
use crate::gate::Delivery;
use crate::model::config::upstream::Endpoint;
use crate::system::rpc::{self, Id, Modes, Revision, headers};

/// A short `timeout_secs` is meant for calls. Starting a runtime can take longer.
const SHORTEST_START: Duration = Duration::from_secs(30);
/// How long a server that has stopped reading may take to accept a cancellation, and how long the
/// rest of an answered response is read so that its socket can be used again.
const TO_TIDY: Duration = Duration::from_secs(1);

/// It lasts until its scope ends.
#[derive(Clone)]
pub struct Connection {
    pub instance: UpstreamInstance,
    pub inbox: Arc<Inbox>,
    pub greeting: Arc<Greeting>,
    transport: Transport,
    lifecycle: Lifecycle,
    stop: CancellationToken,
    is_broken: Arc<AtomicBool>,
}

/// What a server says of itself.
#[derive(Default)]
pub struct Greeting {
    pub capabilities: BTreeSet<String>,
    pub instructions: Option<String>,
}

#[derive(Clone)]
enum Transport {
    Stdio(Arc<Pipe>),
    Http(Arc<HttpEndpoint>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Lifecycle {
    /// A session begins with `initialize`.
    Session,
    /// Each request describes its client, as from revision 2026-07-28.
    PerRequest,
}

pub struct Exchange<'a, Params> {
    pub method: &'static str,
    /// All but `_meta`.
    pub params: Params,
    pub meta: Object,
    /// The headers that repeat the body, for a server that routes by them.
    pub routing: &'a (dyn Fn() -> HeaderMap + Sync),
    /// Without one, a remote server gets that of the latest call.
    pub credential: Option<&'a Arc<Credential>>,
    pub listener: Listener,
    pub cancel: CancellationToken,
    /// How long the server may go without an answer or progress.
    pub silence: Duration,
    /// How long it may take in all, whatever its progress.
    pub longest: Duration,
}

#[derive(Serialize)]
struct WithMeta<Params> {
    #[serde(flatten)]
    params: Params,
    #[serde(rename = "_meta", skip_serializing_if = "Object::is_empty")]
    meta: Object,
}

impl Connection {
    /// `initialize` comes first: some servers of that era stop answering after any other request.
    pub async fn open(instance: &UpstreamInstance, scope: &ProcessScope) -> Result<Self> {
        let unstarted = |cause: &str| instance.failure_because("did not start", cause);
        let start =
            |lifecycle| Self::start(instance, scope, lifecycle).map_err(|error| unstarted(error.cause()));
        seed::prepare_folder(instance).await.map_err(|error| unstarted(error.cause()))?;
        let (mut first, began) = (start(Lifecycle::Session)?, Instant::now());
        let Err(failed) = first.handshake().await else { return Ok(first) };
        // A newer server refuses `initialize` at once: with an error, or over HTTP with a status.
        let may_be_newer = matches!(failed, Delivery::Sent(_))
            && began.elapsed() < first.start_timeout()
            && (!first.is_broken() || matches!(first.transport, Transport::Http(_)));
        let error = first.own_failure("did not start", &failed).await;
        first.stop.cancel();
        if may_be_newer {
            let mut second = start(Lifecycle::PerRequest)?;
            if second.handshake().await.is_ok() {
                return Ok(second);
            }
            second.stop.cancel();
        }
        Err(error)
    }

    fn start(instance: &UpstreamInstance, scope: &ProcessScope, lifecycle: Lifecycle) -> Result<Self> {
        let scope = ProcessScope { stop: scope.stop.child_token(), tasks: scope.tasks.clone() };
        let (transport, inbox) =
            match &instance.upstream.endpoint {
                Endpoint::Program(program) => Pipe::start(instance, program, &scope)
                    .map(|(pipe, inbox)| (Transport::Stdio(pipe), inbox))?,
                Endpoint::Remote(_) => HttpEndpoint::start(instance, &scope)
                    .map(|(http, inbox)| (Transport::Http(http), inbox))?,
            };
        Ok(Self {
            instance: instance.clone(),
            inbox,
            greeting: Arc::default(),
            transport,
            lifecycle,
            stop: scope.stop,
            is_broken: Arc::default(),
        })
    }

    async fn handshake(&mut self) -> Result<(), Failed> {
        let newest = Revision::NEWEST.to_string();
        if self.lifecycle == Lifecycle::PerRequest {
            self.settle_version(newest.as_str());
            let found = self.ask("server/discover", json!({})).await?;
            self.greeting = Greeting::of(&found).into();
            let shared =
                found.get::<Vec<String>>("supportedVersions").is_some_and(|all| all.contains(&newest));
            return Ok(shared
                .then_some(())
                .ok_or_else(|| self.instance.failure("knows no revision that we do"))?);
        }
        let hello = InitializeRequestParams::new(self.capabilities(self.modes()), rpc::implementation())
            .with_protocol_version(Revision::NEWEST_WITH_SESSIONS.version()?);
        let found = self.ask("initialize", json::value(&hello)?).await?;
        self.greeting = Greeting::of(&found).into();
        let version = found.get::<Revision>("protocolVersion");
        self.settle_version(
            &version
                .ok_or_else(|| self.instance.failure("names no revision of MCP that we know"))?
                .to_string(),
        );
        self.notify("notifications/initialized", &json!({}), self.start_timeout())
            .await
            .map_err(|failed| self.broken(&failed))?;
        if let Transport::Http(http) = &self.transport {
            tokio::spawn(self.stop.clone().run_until_cancelled_owned(Arc::clone(http).listen()));
        }
        Ok(())
    }

    /// The elicitations that the gateway takes, whichever client its calls will be for.
    fn modes(&self) -> Modes {
        if self.instance.upstream.elicitation { Modes::ALL } else { Modes::default() }
    }

    fn capabilities(&self, modes: Modes) -> ClientCapabilities {
        let mut capabilities = ClientCapabilities::default();
        capabilities.elicitation = modes.capability();
        capabilities.roots = roots::listed(&self.instance).map(|_| Default::default());
        capabilities
    }

    pub fn has_session(&self) -> bool {
        self.lifecycle == Lifecycle::Session
    }

    fn settle_version(&self, version: &str) {
        if let Transport::Http(http) = &self.transport {
            http.settle_version(version);
        }
    }

    pub fn start_timeout(&self) -> Duration {
        self.instance.upstream.timeout.max(SHORTEST_START)
    }

    /// The requests that follow, such as for the list of tools, must not go with an expired token.
    pub fn renew(&self, credential: Option<&Arc<Credential>>) -> Result<()> {
        match &self.transport {
            Transport::Stdio(_) => Ok(()),
            Transport::Http(http) => http.address_for(credential).map(drop),
        }
    }

    /// A request of the gateway's own.
    pub async fn ask(&self, method: &'static str, params: Value) -> Response {
        let exchange = Exchange {
            method,
            params,
            meta: Object::new(),
            routing: &HeaderMap::new,
            credential: None,
            listener: Listener::default(),
            cancel: CancellationToken::new(),
            silence: self.start_timeout(),
            longest: self.start_timeout(),
        };
        self.exchange(exchange).await
    }

    /// Sends the request, once, and waits for its response.
    pub async fn exchange(&self, exchange: Exchange<'_, impl Serialize>) -> Response {
        let Exchange { method, params, mut meta, routing, credential, listener, cancel, silence, longest } =
            exchange;
        let not_sent = |error| self.broken(&Delivery::NotSent(error));
        let address = match &self.transport {
            Transport::Stdio(_) => None,
            Transport::Http(http) => Some(http.address_for(credential).map_err(not_sent)?),
        };
        let masks = address.as_ref().map(|address| Arc::clone(&address.masks));
        let takes_progress = method == "tools/call" || listener.progress.is_some();
        let modes = listener.asker.as_ref().map_or(self.modes(), |asker| asker.modes);
        let mut expected = self.inbox.expect(listener, masks).ok_or_else(|| not_sent(stopped()))?;
        let mut more = HeaderMap::new();
        if takes_progress {
            meta.insert("progressToken".to_owned(), json!(expected.id));
        }
        if self.lifecycle == Lifecycle::PerRequest {
            meta.insert(rpc::META_VERSION.to_owned(), json!(Revision::NEWEST));
            meta.insert(rpc::META_CAPABILITIES.to_owned(), json!(self.capabilities(modes)));
            meta.insert(rpc::META_CLIENT.to_owned(), json!(rpc::implementation()));
            more = routing();
            more.insert(headers::METHOD, reqwest::header::HeaderValue::from_static(method));
        }
        if let Transport::Http(_) = self.transport {
            let traced =
                |name| Some((HeaderName::from_static(name), meta.get(name)?.as_str()?.try_into().ok()?));
            more.extend(rpc::TRACE_KEYS.into_iter().filter_map(traced));
        }
        let message = rpc::request(&expected.id, method, &WithMeta { params, meta }).map_err(not_sent)?;
        let (began, first_limit) = (Instant::now(), silence.min(longest));
        // An HTTP request's own response must be read for anything to arrive.
        let mut receiving = match &self.transport {
            // Cancelling a write halfway would end the server for its other callers too.
            Transport::Stdio(pipe) => {
                let sent =
                    timeout(first_limit, pipe.send(&message)).await.map_err(|_| self.late(first_limit))?;
                sent.map(|()| None).map_err(|failed| self.broken(&failed))?
            }
            Transport::Http(http) => {
                let id = Some(expected.id.clone());
                address.map(|address| Arc::clone(http).post(address, message, more, id).boxed())
            }
        };
        let error = loop {
            let deadline = (began + longest).min(expected.last_heard() + silence);
            tokio::select! {
                biased;
                response = &mut expected.response => {
                    receiving.map(|rest| tokio::spawn(timeout(TO_TIDY, rest)));
                    return response.map_err(|_| self.broken(&stopped().into()))?;
                }
                () = cancel.cancelled() => break Error::cancelled(),
                () = sleep_until(deadline) => match Instant::now() {
                    now if now >= began + longest => break self.late(longest),
                    now if now >= expected.last_heard() + silence => break self.late(silence),
                    _ => {}
                },
                // Last, because a flood of events would use up the task's turn before a timer is looked at.
                Some(ended) = OptionFuture::from(receiving.as_mut()) => {
                    let no_answer = || Error::unavailable("its response holds no answer").into();
                    let failed = |_| self.broken(&ended.err().unwrap_or_else(no_answer));
                    return expected.response.try_recv().map_err(failed)?;
                }
            }
        };
        self.cancel(&expected.id).await;
        Err(error.into())
    }

    async fn cancel(&self, id: &Id) {
        // Over HTTP without a session, closing the response is the cancellation.
        if self.lifecycle == Lifecycle::Session || matches!(self.transport, Transport::Stdio(_)) {
            let _ = self.notify("notifications/cancelled", &json!({"requestId": id}), TO_TIDY).await;
        }
    }

    async fn notify(&self, method: &str, params: &Value, within: Duration) -> Result<(), Failed> {
        let message = rpc::notification(method, params)?;
        let sent = match &self.transport {
            Transport::Stdio(pipe) => timeout(within, pipe.send(&message)).await,
            Transport::Http(http) => {
                timeout(within, Arc::clone(http).post(http.latest_address(), message, HeaderMap::new(), None))
                    .await
            }
        };
        sent.map_err(|_| Error::unavailable("it did not answer"))?
    }

    /// Whether later calls should get another connection. An answer that is refused breaks nothing.
    pub fn is_broken(&self) -> bool {
        self.is_broken.load(Ordering::Relaxed)
    }

    /// What a transport says may show the host's addresses, so it becomes the cause, for the operator.
    fn broken(&self, failed: &Failed) -> Failed {
        self.is_broken.store(true, Ordering::Relaxed);
        let what = match failed {
            Delivery::Sent(_) => "failed before it answered",
            Delivery::NotSent(_) => "did not take the call",
            Delivery::SessionLost(_) => "keeps forgetting our session",
        };
        failed.with_error(self.instance.failure(what).because(failed.error()))
    }

    pub fn late(&self, limit: Duration) -> Error {
        self.is_broken.store(true, Ordering::Relaxed);
        self.instance.failure(format_args!("did not answer within {} s", limit.as_secs()))
    }

    /// The error for a client's call. It always says whether the call may have run.
    pub async fn call_failure(&self, failed: &Failed) -> Error {
        let error = failed.error();
        let effect = match failed {
            Delivery::Sent(_) => "the call may have taken effect",
            Delivery::NotSent(_) | Delivery::SessionLost(_) => "nothing was done",
        };
        let told = Error::new(error.code(), format!("{}; {effect}", error.message().trim_end_matches('.')));
        match error.details() {
            Some(details) => told.with_details(details.clone()),
            None if error.cause() == error.message() => told,
            None => told.clone().because(format!("{told}: {}", self.with_stderr(error.cause()).await)),
        }
    }

    /// The error for a request of the gateway's own. What the server said is for the operator.
    pub async fn own_failure(&self, what: &str, failed: &Failed) -> Error {
        let own_words = own_error(failed.error()).map(|own| own["message"].as_str().unwrap_or_default());
        match failed {
            _ if own_words.is_some() || self.is_broken() => {}
            Delivery::Sent(Err(error)) => return error.clone(),
            _ => return self.call_failure(failed).await,
        }
        let cause = self.with_stderr(own_words.unwrap_or(failed.error().cause())).await;
        self.instance.failure_because(what, cause)
    }

    async fn with_stderr(&self, cause: &str) -> String {
        let Transport::Stdio(pipe) = &self.transport else { return cause.to_owned() };
        match pipe.stderr_tail().await.as_str() {
            "" => cause.to_owned(),
            tail => format!("{cause}; its stderr ends: {tail}"),
        }
    }
}

fn stopped() -> Error {
    Error::unavailable("it has stopped")
}

impl Greeting {
    fn of(result: &RawObject) -> Self {
        Self {
            capabilities: result.get::<RawObject>("capabilities").unwrap_or_default().0.into_keys().collect(),
            instructions: result.get::<String>("instructions").filter(|text| !text.trim().is_empty()),
        }
    }
}
