//! Sorts what an upstream sends: answers and progress go to the requests that they belong to.
//! The gateway offers an upstream no sampling, and only the roots that the settings name.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::Instant;

use super::answer::{self, Response};
use super::instance::UpstreamInstance;
use super::masks::Masks;
use super::roots;
use super::subscribers::Subscribers;
use crate::base::error::{Error, ErrorCode};
use crate::base::json::{self, Object, RawObject};
use crate::base::limits;
use crate::gate::{Asker, Progress};
use crate::system::rpc::{self, Envelope, Id, Line, RpcCode, RpcError};
use crate::system::turns::LARGE_MESSAGES;

/// How many elicitations one connection may have before clients.
const MOST_ELICITATIONS: usize = 16;

/// The reply to a request of the upstream's.
pub enum PendingReply {
    Now(Vec<u8>),
    Later(BoxFuture<'static, Option<Vec<u8>>>),
}

/// Who hears what an upstream says about a request before it answers.
#[derive(Default)]
pub struct Listener {
    pub progress: Option<Progress>,
    pub asker: Option<Asker>,
}

pub struct Inbox {
    /// None once nothing more can arrive.
    pending: Mutex<Option<HashMap<Id, Pending>>>,
    last_id: AtomicU64,
    listing_changed: AtomicBool,
    instance: UpstreamInstance,
    elicitation_slots: Arc<Semaphore>,
    pub subscribers: Subscribers,
    /// For the secrets that the connection was opened with.
    pub masks: Arc<Masks>,
}

struct Pending {
    response: oneshot::Sender<Response>,
    listener: Listener,
    last_heard: Instant,
    /// How many of its elicitations are before its client. Meanwhile the server is not silent.
    open_elicitations: usize,
    /// For those that this request was sent with.
    masks: Option<Arc<Masks>>,
}

/// A request in flight. Dropping it stops listening for its response.
pub struct Expected<'a> {
    inbox: &'a Inbox,
    pub id: Id,
    pub response: oneshot::Receiver<Response>,
}

#[derive(Deserialize)]
struct Message<'a> {
    id: Option<Id>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    result: Option<RawObject>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

impl Inbox {
    pub fn new(instance: &UpstreamInstance, masks: Arc<Masks>) -> Arc<Self> {
        Arc::new(Self {
            pending: Mutex::new(Some(HashMap::new())),
            last_id: AtomicU64::new(0),
            listing_changed: AtomicBool::new(false),
            instance: instance.clone(),
            elicitation_slots: Semaphore::new(MOST_ELICITATIONS).into(),
            subscribers: Subscribers::default(),
            masks,
        })
    }

    /// Gives out a request's id, which is its progress token too. None if the inbox is closed.
    pub fn expect(&self, listener: Listener, masks: Option<Arc<Masks>>) -> Option<Expected<'_>> {
        let id = Id::Number((self.last_id.fetch_add(1, Ordering::Relaxed) + 1).into());
        let (sender, response) = oneshot::channel();
        let masks = masks.filter(|masks| !Arc::ptr_eq(masks, &self.masks));
        let pending =
            Pending { response: sender, listener, last_heard: Instant::now(), open_elicitations: 0, masks };
        self.pending.lock().as_mut()?.insert(id.clone(), pending);
        Some(Expected { inbox: self, id, response })
    }

    pub fn is_pending(&self, id: &Id) -> bool {
        self.pending.lock().as_ref().is_some_and(|pending| pending.contains_key(id))
    }

    /// Whether new calls may use it.
    pub fn is_open(&self) -> bool {
        self.pending.lock().is_some() && !self.subscribers.have_ended()
    }

    /// Fails every request in flight.
    pub fn close(&self) {
        self.pending.lock().take();
        self.subscribers.end();
    }

    pub fn listing_changed(&self) -> &AtomicBool {
        &self.listing_changed
    }

    /// Takes one message. `origin` is the request on whose own stream it came.
    pub async fn receive(self: &Arc<Self>, line: Line, origin: Option<&Id>) -> Option<PendingReply> {
        match line {
            Line::TooLong(envelope) => self.fail(envelope, origin, too_long()),
            Line::Whole(bytes) if bytes.len() <= limits::SMALL_MESSAGE => self.sort(&bytes, origin),
            Line::Whole(bytes) => {
                let (inbox, origin) = (Arc::clone(self), origin.cloned());
                LARGE_MESSAGES
                    .on_a_thread(&self.instance.party, move |_turn| inbox.sort(&bytes, origin.as_ref()))
                    .await
                    .ok()?
            }
        }
    }

    fn sort(self: &Arc<Self>, bytes: &[u8], origin: Option<&Id>) -> Option<PendingReply> {
        let bytes = json::mended(bytes);
        // Servers print banners and logs too, on stdout and in event streams.
        let Ok(message) = serde_json::from_slice::<Message<'_>>(&bytes) else {
            tracing::debug!("an upstream sent a line that cannot be read as a message");
            return self.fail(Envelope::of(&bytes), None, self.unreadable());
        };
        match (message.method.as_deref(), message.id) {
            (Some("ping"), Some(id)) => return rpc::success(&id, &json!({})).ok().map(PendingReply::Now),
            (Some(roots::METHOD), Some(id)) if let Some(listed) = roots::listed(&self.instance) => {
                return rpc::success(&id, &listed).ok().map(PendingReply::Now);
            }
            (Some("elicitation/create"), Some(id)) if self.instance.upstream.elicitation => {
                return self.pass_on_elicitation(&id, message.params, origin).or_else(|| {
                    let why = "the question is too long, or there is no one call that it belongs to";
                    rpc::failure(Some(&id), &RpcError::new(RpcCode::INVALID_REQUEST, why))
                        .ok()
                        .map(PendingReply::Now)
                });
            }
            (Some(_), Some(id)) => {
                let refusal = RpcError::new(RpcCode::METHOD_NOT_FOUND, "this client does not offer that");
                return rpc::failure(Some(&id), &refusal).ok().map(PendingReply::Now);
            }
            (Some("notifications/tools/list_changed" | "notifications/prompts/list_changed"), None) => {
                self.listing_changed.store(true, Ordering::Relaxed)
            }
            (Some("notifications/resources/list_changed"), None) => {
                self.instance.announce_changed_resources()
            }
            (Some("notifications/resources/updated"), None) => {
                self.subscribers.notify(self.small(message.params?)?["uri"].as_str()?)
            }
            (Some("notifications/subscriptions/acknowledged"), None) => self.acknowledge(message.params?)?,
            (Some("notifications/progress"), None) => self.report(message.params?)?,
            (None, Some(id)) => self.respond(&id, self.masked(&id, message.result, message.error)),
            (_, None) => {}
        }
        None
    }

    /// An elicitation belongs to the call on whose stream it came, or else to the only call in flight.
    fn pass_on_elicitation(
        self: &Arc<Self>,
        id: &Id,
        params: Option<&RawValue>,
        origin: Option<&Id>,
    ) -> Option<PendingReply> {
        let mut params = self.small(params?).filter(Value::is_object)?;
        let slot = Arc::clone(&self.elicitation_slots).try_acquire_owned().ok()?;
        let mut all = self.pending.lock();
        let may_ask = |(call, pending): &(&Id, &mut Pending)| {
            pending.listener.asker.is_some() && origin.is_none_or(|origin| origin == *call)
        };
        let mut calls = all.as_mut()?.iter_mut().filter(may_ask);
        let (call, pending) = calls.next().filter(|_| calls.next().is_none())?;
        pending.masks.as_ref().inspect(|masks| masks.value(&mut params));
        let (params, asker) = (json::typed(params).ok()?, pending.listener.asker.clone()?);
        pending.open_elicitations += 1;
        let (inbox, call, id) = (Arc::clone(self), call.clone(), id.clone());
        let reply = async move {
            let answer = asker.ask(params).await;
            drop(slot);
            if let Some(pending) = inbox.pending.lock().as_mut()?.get_mut(&call) {
                (pending.open_elicitations, pending.last_heard) =
                    (pending.open_elicitations - 1, Instant::now());
            }
            // The reason may name policies and earlier calls, which are not the upstream's to know.
            let refusal =
                RpcError::new(RpcCode::INVALID_REQUEST, "the user did not get or answer the question");
            answer
                .map_or_else(|_| rpc::failure(Some(&id), &refusal), |answer| rpc::success(&id, &answer))
                .ok()
        };
        Some(PendingReply::Later(reply.boxed()))
    }

    fn small(&self, params: &RawValue) -> Option<Value> {
        self.masks.parse(Some(params).filter(|params| params.get().len() <= limits::SMALL_MESSAGE)?)
    }

    /// It counts as the progress of the request to listen.
    fn acknowledge(&self, params: &RawValue) -> Option<()> {
        let params = self.small(params)?;
        let id = Id::deserialize(&params["_meta"][rpc::META_SUBSCRIPTION]).ok()?;
        self.pending.lock().as_ref()?.get(&id)?.listener.progress.as_ref()?.report(json::typed(params).ok()?);
        Some(())
    }

    fn masked(&self, id: &Id, result: Option<RawObject>, error: Option<&RawValue>) -> Response {
        let own = self.masks_of(id);
        let response = match (result, error) {
            (_, Some(error)) => self.masks.parse(error).map(|mut error| {
                own.inspect(|masks| masks.value(&mut error));
                Err(answer::refusal(&self.instance, error).into())
            }),
            (Some(result), None) => own
                .iter()
                .chain([&self.masks])
                .try_fold(result, |result, masks| masks.members(result))
                .map(Ok),
            (None, None) => None,
        };
        response.unwrap_or_else(|| Err(self.unreadable().into()))
    }

    pub fn unreadable(&self) -> Error {
        self.instance.failure("sent an answer that cannot be read")
    }

    fn masks_of(&self, id: &Id) -> Option<Arc<Masks>> {
        self.pending.lock().as_ref()?.get(id)?.masks.clone()
    }

    fn report(&self, params: &RawValue) -> Option<()> {
        let mut report = self.small(params)?;
        let token = Id::deserialize(report.get("progressToken")?).ok()?;
        self.masks_of(&token).inspect(|masks| masks.value(&mut report));
        let report: Object = serde_json::from_value(report).ok()?;
        let mut pending = self.pending.lock();
        let pending = pending.as_mut()?.get_mut(&token)?;
        pending.last_heard = Instant::now();
        pending
            .listener
            .progress
            .as_ref()
            .filter(|_| report.get("progress").is_some_and(Value::is_number))?
            .report(report);
        Some(())
    }

    fn fail(&self, envelope: Envelope, origin: Option<&Id>, error: Error) -> Option<PendingReply> {
        self.respond(envelope.id.as_ref().or(origin).filter(|_| !envelope.has_method)?, Err(error.into()));
        None
    }

    pub fn respond(&self, id: &Id, response: Response) {
        let pending = self.pending.lock().as_mut().and_then(|pending| pending.remove(id));
        // Its call may have been cancelled meanwhile.
        let _ = pending.map(|pending| pending.response.send(response));
    }
}

pub fn too_long() -> Error {
    limits::MESSAGE.exceeded("the upstream's result").with_code(ErrorCode::Unavailable)
}

impl PendingReply {
    /// A reply that has to wait for a client does not hold up the reader.
    pub async fn send<Sent: Future<Output = ()> + Send>(
        self,
        send: impl FnOnce(Vec<u8>) -> Sent + Send + 'static,
    ) {
        match self {
            Self::Now(reply) => send(reply).await,
            Self::Later(reply) => drop(tokio::spawn(async move {
                if let Some(reply) = reply.await {
                    send(reply).await;
                }
            })),
        }
    }
}

impl Expected<'_> {
    /// When the request was made, or last had progress.
    pub fn last_heard(&self) -> Instant {
        let pending = self.inbox.pending.lock();
        pending
            .as_ref()
            .and_then(|pending| pending.get(&self.id))
            .filter(|own| own.open_elicitations == 0)
            .map_or_else(Instant::now, |own| own.last_heard)
    }
}

impl Drop for Expected<'_> {
    fn drop(&mut self) {
        self.inbox.pending.lock().as_mut().map(|pending| pending.remove(&self.id));
    }
}
