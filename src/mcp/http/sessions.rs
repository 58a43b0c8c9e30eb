//! Whose each MCP session is, and how many there may be. rmcp runs the sessions themselves.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::session::{SessionId, SessionManager};

use super::refusal::Refusal;
use crate::identity::Caller;

const IDLE: Duration = Duration::from_secs(30 * 60);

pub struct Sessions {
    manager: Arc<LocalSessionManager>,
    owners: Mutex<HashMap<SessionId, Session>>,
    per_account: usize,
    total: usize,
}

struct Session {
    owner: Arc<Caller>,
    last_used: Instant,
    requests: Arc<()>,
}

/// While one of these lives, its session is not closed to make room.
pub struct InUse {
    _requests: Arc<()>,
}

impl Sessions {
    pub fn new(per_account: usize, total: usize) -> Self {
        let mut manager = LocalSessionManager::default();
        manager.session_config.keep_alive = Some(IDLE);
        // Results kept for replay would count against no limit.
        manager.session_config.completed_cache_ttl = Duration::ZERO;
        Self { manager: Arc::new(manager), owners: Mutex::default(), per_account, total }
    }

    pub fn manager(&self) -> Arc<LocalSessionManager> {
        Arc::clone(&self.manager)
    }

    /// A session can replay and cancel calls, so even an account's own agents do not share one.
    /// Claims are not compared: they may change when a token is renewed.
    pub fn enter(&self, id: &str, caller: &Caller) -> Result<InUse, Refusal> {
        let mut owners = self.owners.lock();
        let session = owners
            .get_mut(id)
            .filter(|session| {
                session.owner.account() == caller.account() && session.owner.via() == caller.via()
            })
            .ok_or(Refusal::UnknownSession)?;
        session.last_used = Instant::now();
        Ok(InUse { _requests: Arc::clone(&session.requests) })
    }

    /// Gives a new session its owner, or closes it if there is no room.
    pub async fn admit(&self, id: SessionId, owner: Arc<Caller>) -> Result<(), Refusal> {
        let room = {
            let open = self.manager.sessions.read().await;
            let mut owners = self.owners.lock();
            owners.retain(|id, _| open.contains_key(id));
            let room = self.make_room(&mut owners, &owner);
            if room.is_ok() {
                owners.insert(
                    id.clone(),
                    Session { owner, last_used: Instant::now(), requests: Arc::default() },
                );
            }
            room
        };
        if let Some(closed) = room.as_ref().map_or(Some(&id), Option::as_ref)
            && let Err(error) = self.manager.close_session(closed).await
        {
            tracing::warn!("a session did not close: {error}");
        }
        room.map(drop)
    }

    /// Many clients leave without ending their session, so at a limit the account's longest idle
    /// one gives way. Another account's never does.
    fn make_room(
        &self,
        owners: &mut HashMap<SessionId, Session>,
        caller: &Caller,
    ) -> Result<Option<SessionId>, Refusal> {
        let own = || owners.iter().filter(|(_, session)| session.owner.account() == caller.account());
        let full = if own().count() >= self.per_account {
            Refusal::ActorFull(self.per_account, "sessions")
        } else if owners.len() >= self.total {
            Refusal::ServerFull(self.total, "sessions")
        } else {
            return Ok(None);
        };
        let idle = own().filter(|(_, session)| Arc::strong_count(&session.requests) == 1);
        let oldest =
            idle.min_by_key(|(_, session)| session.last_used).map(|(id, _)| id.clone()).ok_or(full)?;
        owners.remove(&oldest);
        Ok(Some(oldest))
    }
}
