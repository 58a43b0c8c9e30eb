//! The sessions of the revisions that have them: whose each is, and how many there may be.
//!
//! The store says which sessions exist, so a client may go to any server. A server asks it the first
//! time that it sees a session, and from then on hears if the session ends.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::session::{BETWEEN_RENEWALS, IDLE, Session, SessionUse};
use crate::base::error::{Error, Result};
use crate::base::{json, limits};
use crate::model::identity::Caller;
use crate::model::identity::Party;
use crate::store::{Awaited, Lock, SessionKey, SessionSignal, Store, WriteTx};
use crate::surfaces::http::token::Verified;
use crate::surfaces::http::{Quota, Refusal, Share};
use crate::surfaces::mcp::mailbox;
use crate::surfaces::mcp::server::Server;
use crate::system::rpc::{Id, Modes};

/// How long the store keeps a session that no server has renewed.
const LIFETIME: Duration = IDLE.saturating_add(BETWEEN_RENEWALS);
const BETWEEN_UPKEEP: Duration = Duration::from_secs(30);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Sessions {
    server: Arc<Server>,
    quota: Arc<Quota>,
    table: Mutex<SessionTable>,
}

#[derive(Default)]
struct SessionTable {
    sessions: HashMap<SessionKey, (Arc<Session>, Share)>,
    /// The last signal that has been acted on. None while no task follows them.
    signal: Option<i64>,
}

impl Sessions {
    pub fn new(server: Arc<Server>, quota: Arc<Quota>) -> Arc<Self> {
        Arc::new(Self { server, quota, table: Mutex::default() })
    }

    /// Gives the new session's id.
    pub async fn open(self: &Arc<Self>, verified: &Verified, modes: Modes) -> Result<String, Refusal> {
        let id = mailbox::token().map_err(Refusal::Fault)? + &modes.suffix();
        let (share, displaced) = self.make_room(verified)?;
        let (key, owner) = (key(&id, &verified.caller)?, verified.account.clone());
        let stored = key.clone();
        let open = move |store: &WriteTx| {
            displaced.iter().try_for_each(|displaced| store.forget_session(displaced))?;
            store.open_session(&stored, &owner, LIFETIME)?;
            store.newest_session_signal()
        };
        let signal = self.change(&verified.caller, open).await?;
        self.remember((&id, key), verified, share, signal)?;
        Ok(id)
    }

    pub async fn enter(self: &Arc<Self>, id: &str, verified: &Verified) -> Result<SessionUse, Refusal> {
        let key = key(id, &verified.caller)?;
        if let Some((session, _)) =
            self.table.lock().sessions.get(&key).filter(|(session, _)| !session.has_expired())
        {
            return Ok(SessionUse::new(session));
        }
        let stored = key.clone();
        let find = move |store: &WriteTx| {
            store.extend_session(&stored, LIFETIME)?.then(|| store.newest_session_signal()).transpose()
        };
        let signal = self.change(&verified.caller, find).await?.ok_or(Refusal::UnknownSession)?;
        // One that gives way here stays in the store, since another server may be using it.
        let (share, _) = self.make_room(verified)?;
        self.remember((id, key), verified, share, signal)
    }

    /// Ends a session, its streams and its requests, on every server.
    pub async fn end(&self, session: &Session) -> Result<(), Refusal> {
        let key = session.key.clone();
        self.change(&session.owner, move |store| store.end_session(&key)).await?;
        self.table.lock().end(&session.key);
        Ok(())
    }

    /// Cancels a request, on whichever server has it.
    pub async fn cancel(&self, session: &Session, id: &Id) -> Result<(), Refusal> {
        let (key, request) = (session.key.clone(), json::text(id).map_err(Refusal::Fault)?);
        if session.requests.cancel(id) || request.len() > limits::TITLE.max {
            return Ok(());
        }
        self.change(&session.owner, move |store| store.signal_session(&key, Some(&request))).await
    }

    /// Many clients leave without ending their session, so at a limit the longest idle one gives way:
    /// the account's, the tenant's, or that of the tenant with the most. Also gives the account's own that did.
    fn make_room(&self, verified: &Verified) -> Result<(Share, Vec<SessionKey>), Refusal> {
        let (sessions, mut displaced) = (&mut self.table.lock().sessions, Vec::new());
        sessions.retain(|_, (session, _)| !session.has_expired());
        loop {
            let full = match self.quota.take(&verified.account, 1) {
                Ok(share) => return Ok((share, displaced)),
                Err(full) => full,
            };
            let mut counts = HashMap::<&Party, usize>::new();
            sessions.values().for_each(|(_, share)| *counts.entry(share.party()).or_default() += 1);
            let is_own = |session: &Session| session.owner.account() == Some(&verified.account);
            let party = Party::of(Some(&verified.account));
            let candidates = sessions.values().filter(|(session, share)| match full {
                Refusal::AccountFull(..) => is_own(session),
                Refusal::TenantFull(..) => *share.party() == party,
                _ => true,
            });
            let idle = candidates.filter_map(|(session, share)| {
                Some((
                    Reverse(counts[share.party()]),
                    session.idle_since()?,
                    session.key.clone(),
                    is_own(session),
                ))
            });
            let (.., key, was_own) = idle.min().ok_or(full)?;
            sessions.remove(&key);
            displaced.extend(was_own.then_some(key));
        }
    }

    /// `signal` was the newest when the store last said that the session exists.
    fn remember(
        self: &Arc<Self>,
        (id, key): (&str, SessionKey),
        verified: &Verified,
        share: Share,
        signal: i64,
    ) -> Result<SessionUse, Refusal> {
        let new =
            Session::new(id, key.clone(), Arc::clone(&verified.caller), self.server.changes(), random()?);
        let mut table = self.table.lock();
        if table.signal.is_none() {
            tokio::spawn(Arc::clone(self).follow());
        }
        table.signal = Some(table.signal.map_or(signal, |seen| seen.min(signal)));
        Ok(SessionUse::new(&table.sessions.entry(key).or_insert((new, share)).0))
    }

    /// Acts on what other servers say, and renews the sessions in use, for as long as there are any.
    async fn follow(self: Arc<Self>) {
        while let Some(after) = self.next_round() {
            let waited =
                self.server.gate.wait_for(Awaited::SessionSignal { after }, Instant::now() + BETWEEN_UPKEEP);
            let sessions = Arc::clone(&self);
            let read_signals = move || sessions.read_signals(sessions.server.gate.store(), after);
            let read = match waited.await {
                Ok(()) => tokio::task::spawn_blocking(read_signals).await.map_err(Error::internal).flatten(),
                Err(error) => Err(error),
            };
            if let Err(error) = read {
                tracing::debug!("other servers' news of sessions cannot be read: {error}");
                tokio::time::sleep(AFTER_FAILURE).await;
            }
        }
    }

    fn next_round(&self) -> Option<i64> {
        let mut table = self.table.lock();
        table.sessions.retain(|_, (session, _)| !session.has_expired());
        table.signal = table.signal.filter(|_| !table.sessions.is_empty());
        table.signal
    }

    fn read_signals(&self, store: &Store, after: i64) -> Result<()> {
        let snapshot = store.read()?;
        let (signals, newest) = (snapshot.session_signals(after)?, snapshot.newest_session_signal()?);
        drop(snapshot);
        let mut table = self.table.lock();
        signals.iter().for_each(|signal| table.apply_signal(signal));
        // A session that was taken up meanwhile may need earlier signals.
        table.signal = table.signal.map(|seen| if seen == after { newest } else { seen });
        let sessions = table.sessions.values().map(|(session, _)| session);
        let due: Vec<_> = sessions.filter(|session| session.is_due_for_renewal()).cloned().collect();
        drop(table);
        for session in due {
            match store.change(Lock::Sessions, |store| store.extend_session(&session.key, LIFETIME))? {
                true => session.note_renewal(),
                false => self.table.lock().end(&session.key),
            }
        }
        Ok(())
    }

    async fn change<T: Send + 'static>(
        &self,
        caller: &Caller,
        work: impl FnOnce(&WriteTx) -> Result<T> + Send + 'static,
    ) -> Result<T, Refusal> {
        let store = self.server.gate.store().clone();
        let changed = self.server.gate.on_handler_thread(caller, move || store.change(Lock::Sessions, work));
        changed.await.flatten().map_err(Refusal::Unavailable)
    }
}

impl SessionTable {
    fn apply_signal(&mut self, SessionSignal { session, request, .. }: &SessionSignal) {
        let Some(request) = request else { return self.end(session) };
        if let Some(((session, _), id)) = self.sessions.get(session).zip(serde_json::from_str(request).ok()) {
            session.requests.cancel(&id);
        }
    }

    fn end(&mut self, key: &SessionKey) {
        if let Some((session, _)) = self.sessions.remove(key) {
            session.end();
        }
    }
}

/// A session can resume and cancel calls, so it has one holder.
fn key(id: &str, caller: &Caller) -> Result<SessionKey, Refusal> {
    let parts = (id, mailbox::holder(caller));
    json::text(&parts).and_then(|text| blake3::hash(text.as_bytes()).to_hex().parse()).map_err(Refusal::Fault)
}

fn random() -> Result<u64, Refusal> {
    getrandom::u64().map_err(|error| Refusal::Fault(Error::internal(error)))
}
