//! Sorts what an upstream sends: answers and progress go to the requests that they belong to.
//! The gateway offers an upstream nothing in return: no roots, sampling or elicitation.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::masks::Masks;
use crate::gate::Progress;
use crate::json::{Object, RawObject};
use crate::limits;
use crate::rpc::{self, Envelope, Id, Line, RpcCode, RpcError};

pub enum Response {
    Result(RawObject),
    /// The upstream's own JSON-RPC error.
    Error(Value),
    TooLong,
    Unreadable,
}

pub struct Inbox {
    /// None once nothing more can arrive.
    pending: Mutex<Option<HashMap<Id, Pending>>>,
    last_id: AtomicU64,
    tools_changed: AtomicBool,
    /// For the secrets that the connection was opened with.
    pub masks: Arc<Masks>,
}

struct Pending {
    response: oneshot::Sender<Response>,
    progress: Option<Progress>,
    last_heard: Instant,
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
    pub fn new(masks: Arc<Masks>) -> Arc<Self> {
        let pending = Mutex::new(Some(HashMap::new()));
        Arc::new(Self { pending, last_id: AtomicU64::new(0), tools_changed: AtomicBool::new(false), masks })
    }

    /// Gives out a request's id, which is its progress token too. None if the inbox is closed.
    pub fn expect(&self, progress: Option<Progress>, masks: Option<Arc<Masks>>) -> Option<Expected<'_>> {
        let id = Id::Number((self.last_id.fetch_add(1, Ordering::Relaxed) + 1).into());
        let (sender, response) = oneshot::channel();
        let masks = masks.filter(|masks| !Arc::ptr_eq(masks, &self.masks));
        let pending = Pending { response: sender, progress, last_heard: Instant::now(), masks };
        self.pending.lock().as_mut()?.insert(id.clone(), pending);
        Some(Expected { inbox: self, id, response })
    }

    pub fn is_pending(&self, id: &Id) -> bool {
        self.pending.lock().as_ref().is_some_and(|pending| pending.contains_key(id))
    }

    pub fn is_open(&self) -> bool {
        self.pending.lock().is_some()
    }

    /// Fails every request in flight.
    pub fn close(&self) {
        self.pending.lock().take();
    }

    pub fn tools_changed(&self) -> &AtomicBool {
        &self.tools_changed
    }

    /// Takes one message, and gives the reply to send if it was a request.
    pub async fn receive(self: &Arc<Self>, line: Line) -> Option<Vec<u8>> {
        match line {
            Line::TooLong(envelope) => self.fail(envelope, Response::TooLong),
            Line::Whole(bytes) if bytes.len() <= limits::SMALL_MESSAGE => self.sort(&bytes),
            Line::Whole(bytes) => {
                let inbox = Arc::clone(self);
                tokio::task::spawn_blocking(move || inbox.sort(&bytes)).await.ok()?
            }
        }
    }

    fn sort(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        // Servers print banners and logs on stdout too.
        let Ok(message) = serde_json::from_slice::<Message<'_>>(bytes) else {
            tracing::debug!("an upstream sent a line that cannot be read as a message");
            return self.fail(Envelope::of(bytes), Response::Unreadable);
        };
        match (message.method.as_deref(), message.id) {
            (Some("ping"), Some(id)) => return rpc::success(&id, &json!({})).ok(),
            (Some(_), Some(id)) => {
                let refusal = RpcError::new(RpcCode::METHOD_NOT_FOUND, "this client only calls tools");
                return rpc::failure(Some(&id), &refusal).ok();
            }
            (Some("notifications/tools/list_changed"), None) => {
                self.tools_changed.store(true, Ordering::Relaxed)
            }
            (Some("notifications/progress"), None) => self.report(message.params?)?,
            (None, Some(id)) => self.respond(&id, self.masked(&id, message.result, message.error)),
            (_, None) => {}
        }
        None
    }

    fn masked(&self, id: &Id, result: Option<RawObject>, error: Option<&RawValue>) -> Response {
        let own = self.masks_of(id);
        let response = match (result, error) {
            (_, Some(error)) => self.masks.parse(error).map(|mut error| {
                own.inspect(|masks| masks.value(&mut error));
                Response::Error(error)
            }),
            (Some(result), None) => own
                .iter()
                .chain([&self.masks])
                .try_fold(result, |result, masks| masks.members(result))
                .map(Response::Result),
            (None, None) => None,
        };
        response.unwrap_or(Response::Unreadable)
    }

    fn masks_of(&self, id: &Id) -> Option<Arc<Masks>> {
        self.pending.lock().as_ref()?.get(id)?.masks.clone()
    }

    fn report(&self, params: &RawValue) -> Option<()> {
        let small = Some(params).filter(|params| params.get().len() <= limits::SMALL_MESSAGE)?;
        let mut report = self.masks.parse(small)?;
        let token = Id::deserialize(report.get("progressToken")?).ok()?;
        self.masks_of(&token).inspect(|masks| masks.value(&mut report));
        let report: Object = serde_json::from_value(report).ok()?;
        let mut pending = self.pending.lock();
        let pending = pending.as_mut()?.get_mut(&token)?;
        pending.last_heard = Instant::now();
        pending
            .progress
            .as_ref()
            .filter(|_| report.get("progress").is_some_and(Value::is_number))?
            .report(report);
        Some(())
    }

    fn fail(&self, envelope: Envelope, response: Response) -> Option<Vec<u8>> {
        self.respond(&envelope.id.filter(|_| !envelope.has_method)?, response);
        None
    }

    fn respond(&self, id: &Id, response: Response) {
        let pending = self.pending.lock().as_mut().and_then(|pending| pending.remove(id));
        // Its call may have been cancelled meanwhile.
        let _ = pending.map(|pending| pending.response.send(response));
    }
}

impl Expected<'_> {
    /// When the request was made, or last had progress.
    pub fn last_heard(&self) -> Instant {
        let pending = self.inbox.pending.lock();
        pending
            .as_ref()
            .and_then(|pending| pending.get(&self.id))
            .map_or_else(Instant::now, |own| own.last_heard)
    }
}

impl Drop for Expected<'_> {
    fn drop(&mut self) {
        self.inbox.pending.lock().as_mut().map(|pending| pending.remove(&self.id));
    }
}

/// Why a message could not be taken to an upstream, or its response brought back.
pub enum TransportError {
    /// It is certain that the upstream did not act on the message.
    NotSent(String),
    /// It refused the message unread, for a session that it no longer knows.
    SessionLost,
    /// It refused the message unread, for its credential.
    Unauthorized,
    Broken(String),
    /// The response is over the limit of a message.
    TooLong,
}

impl TransportError {
    /// For a failure of a later request, when the message itself had gone out.
    pub fn after_sending(self) -> Self {
        match self {
            Self::NotSent(cause) => Self::Broken(cause),
            Self::SessionLost | Self::Unauthorized => {
                Self::Broken("it refused to go on with its answer".to_owned())
            }
            other => other,
        }
    }
}
