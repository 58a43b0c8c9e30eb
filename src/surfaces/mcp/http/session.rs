//! One session, as one server knows it: the requests that this server has of it, and their streams.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::exchange::{Exchange, Resumable};
use crate::model::identity::Caller;
use crate::store::SessionKey;
use crate::surfaces::mcp::changes::Changes;
use crate::surfaces::mcp::in_flight::InFlight;
use crate::surfaces::mcp::incoming::Peer;
use crate::system::rpc::Modes;

pub const IDLE: Duration = Duration::from_secs(30 * 60);
/// How often a server tells the store that a session is still in use.
pub const BETWEEN_RENEWALS: Duration = Duration::from_secs(5 * 60);

pub struct Session {
    pub key: SessionKey,
    pub owner: Arc<Caller>,
    pub requests: InFlight,
    pub changes: Changes,
    pub peer: Arc<Peer>,
    state: Mutex<State>,
}

struct State {
    users: usize,
    last_used: Instant,
    renewed: Instant,
    last_event_id: u64,
    /// Requests whose streams have broken.
    parked: HashMap<u64, Exchange>,
}

/// While one of these lives, its session neither expires nor gives way to a new one.
pub struct SessionUse(Arc<Session>);

impl Session {
    /// Event ids go on from `last_event_id`, which must be random: other servers give out ids too.
    pub fn new(
        id: &str,
        key: SessionKey,
        owner: Arc<Caller>,
        changes: Changes,
        last_event_id: u64,
    ) -> Arc<Self> {
        let now = Instant::now();
        let state = Mutex::new(State {
            users: 0,
            last_used: now,
            renewed: now,
            last_event_id,
            parked: HashMap::new(),
        });
        let peer = Peer {
            secret: id.to_owned(),
            key: Some(key.clone()),
            modes: Modes::of_session(id),
            ..Peer::default()
        };
        Arc::new(Self { key, owner, requests: InFlight::default(), changes, peer: peer.into(), state })
    }

    /// Lets the client come back for a request's answer, for as long as the request is in flight.
    pub fn resumable(self: &Arc<Self>, event_id: Option<u64>) -> Resumable {
        let event_id = event_id.unwrap_or_else(|| {
            let mut state = self.state.lock();
            state.last_event_id = state.last_event_id.wrapping_add(1);
            state.last_event_id
        });
        let session = Arc::clone(self);
        let park = move |exchange| {
            session.state.lock().parked.insert(event_id, exchange);
            session.forget_unclaimed_answers();
        };
        Resumable { event_id, park: Box::new(park) }
    }

    pub fn resume(&self, event_id: u64) -> Option<Exchange> {
        self.state.lock().parked.remove(&event_id)
    }

    /// An answer that was kept for a client that may never come back would use up its limits.
    pub fn forget_unclaimed_answers(&self) {
        self.state.lock().parked.retain(|_, exchange| exchange.answer.is_empty());
    }

    /// Ends its streams and its requests.
    pub fn end(&self) {
        self.peer.ended.cancel();
        self.requests.cancel_all();
    }

    pub fn idle_since(&self) -> Option<Instant> {
        let state = self.state.lock();
        (state.users == 0).then_some(state.last_used)
    }

    pub fn has_expired(&self) -> bool {
        self.idle_since().is_some_and(|since| since.elapsed() > IDLE)
    }

    /// Whether it has been used since the store was last told so, and it is time to say it again.
    pub fn is_due_for_renewal(&self) -> bool {
        let state = self.state.lock();
        (state.users > 0 || state.last_used > state.renewed) && state.renewed.elapsed() > BETWEEN_RENEWALS
    }

    pub fn note_renewal(&self) {
        self.state.lock().renewed = Instant::now();
    }
}

impl SessionUse {
    pub fn new(session: &Arc<Session>) -> Self {
        session.state.lock().users += 1;
        Self(Arc::clone(session))
    }
}

impl Deref for SessionUse {
    type Target = Arc<Session>;

    fn deref(&self) -> &Arc<Session> {
        &self.0
    }
}

impl Drop for SessionUse {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.users -= 1;
        state.last_used = Instant::now();
    }
}
