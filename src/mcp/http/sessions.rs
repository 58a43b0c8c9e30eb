//! The sessions of the revisions that have them: whose each is, and how many there may be.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::exchange::{Exchange, Resumable};
use crate::error::Error;
use crate::http::token::Verified;
use crate::http::{Quota, Refusal, Share};
use crate::identity::Caller;
use crate::mcp::changes::Changes;
use crate::mcp::in_flight::InFlight;

const IDLE: Duration = Duration::from_secs(30 * 60);

pub struct Sessions {
    open: Mutex<HashMap<String, (Arc<Session>, Share)>>,
    quota: Arc<Quota>,
}

pub struct Session {
    owner: Arc<Caller>,
    pub requests: InFlight,
    pub changes: Changes,
    pub ended: CancellationToken,
    state: Mutex<State>,
}

struct State {
    users: usize,
    last_used: Instant,
    last_event_id: u64,
    /// Requests whose streams have broken.
    parked: HashMap<u64, Exchange>,
}

/// While one of these lives, its session neither expires nor gives way to a new one.
pub struct InUse(Arc<Session>);

impl Sessions {
    pub fn new(quota: Arc<Quota>) -> Self {
        Self { open: Mutex::default(), quota }
    }

    /// Gives the new session's id. Many clients leave without ending their session, so at a limit
    /// the account's longest idle one gives way. Another account's never does.
    pub fn open(&self, verified: &Verified, changes: Changes) -> Result<String, Refusal> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|error| Refusal::Fault(Error::internal(error)))?;
        let id = format!("{:032x}", u128::from_ne_bytes(random));
        let mut open = self.open.lock();
        open.retain(|_, (session, _)| !session.has_expired());
        let share = self.quota.take(&verified.account, 1).or_else(|full| {
            let own =
                open.iter().filter(|(_, (session, _))| session.owner.account() == Some(&verified.account));
            let oldest = own.filter_map(|(id, (session, _))| Some((session.idle_since()?, id.clone()))).min();
            oldest.and_then(|(_, id)| open.remove(&id)).map(|(_, share)| share).ok_or(full)
        })?;
        let session = Session {
            owner: Arc::clone(&verified.caller),
            requests: InFlight::default(),
            changes,
            ended: CancellationToken::new(),
            state: Mutex::new(State {
                users: 0,
                last_used: Instant::now(),
                last_event_id: 0,
                parked: HashMap::new(),
            }),
        };
        open.insert(id.clone(), (Arc::new(session), share));
        Ok(id)
    }

    /// A session can resume and cancel calls, so even an account's own agents do not share one.
    /// Claims are not compared: they may change when a token is renewed.
    pub fn enter(&self, id: &str, caller: &Caller) -> Result<InUse, Refusal> {
        let is_own = |owner: &Caller| {
            owner.account() == caller.account()
                && owner.via() == caller.via()
                && owner.client == caller.client
        };
        let open = self.open.lock();
        let found = open.get(id).map(|(session, _)| session);
        let session = found.filter(|session| is_own(&session.owner) && !session.has_expired());
        session.map(InUse::new).ok_or(Refusal::UnknownSession)
    }

    /// Ends a session, its streams and its requests.
    pub fn end(&self, id: &str) {
        if let Some((session, _)) = self.open.lock().remove(id) {
            session.ended.cancel();
            session.requests.cancel_all();
        }
    }
}

impl Session {
    /// Lets the client come back for a request's answer, for as long as the request is in flight.
    pub fn resumable(self: &Arc<Self>, event_id: Option<u64>) -> Resumable {
        let event_id = event_id.unwrap_or_else(|| {
            let mut state = self.state.lock();
            state.last_event_id += 1;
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

    fn idle_since(&self) -> Option<Instant> {
        let state = self.state.lock();
        (state.users == 0).then_some(state.last_used)
    }

    fn has_expired(&self) -> bool {
        self.idle_since().is_some_and(|since| since.elapsed() > IDLE)
    }
}

impl InUse {
    fn new(session: &Arc<Session>) -> Self {
        session.state.lock().users += 1;
        Self(Arc::clone(session))
    }
}

impl Deref for InUse {
    type Target = Arc<Session>;

    fn deref(&self) -> &Arc<Session> {
        &self.0
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.users -= 1;
        state.last_used = Instant::now();
    }
}
