//! The running upstreams: started on first use, capped in number, and stopped when idle.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};
use tokio::time::{Instant, sleep_until};

use super::backoff::FailedStarts;
use super::connection::Connection;
use super::instance::{ConnectionKey, ProcessScope, UpstreamInstance};
use super::listing::{Listing, ListingCache};
use crate::base::error::Result;
use crate::base::limits;
use crate::model::config::upstream::UpstreamName;
use crate::model::identity::Party;
use crate::system::telemetry::Gauges;
use crate::system::turns::Turns;

/// How soon an unused connection notices that its stored credential is gone. A call notices at once.
const BETWEEN_CREDENTIAL_CHECKS: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Pool {
    state: Mutex<State>,
    /// A connection has become idle, or a process has ended.
    room_made: Notify,
    /// A process has ended, so the reserve may have room for a call that is not first in the queue.
    process_ended: Notify,
    failed_starts: FailedStarts,
}

#[derive(Default)]
struct State {
    /// The connection that each instance's next call uses.
    current: HashMap<ConnectionKey, Arc<PooledConnection>>,
    /// Every process that may still run, including those on their way out.
    alive: Vec<(UpstreamName, Party, ProcessScope)>,
    /// For each upstream, the calls that wait for a process. The first holds the one place.
    queues: HashMap<UpstreamName, Turns>,
    /// The list that each upstream last gave. Most of its connections get the same, and share it.
    listings: HashMap<UpstreamName, Arc<Listing>>,
}

pub struct PooledConnection {
    instance: UpstreamInstance,
    scope: ProcessScope,
    connection: OnceCell<Result<Connection>>,
    pub listing: ListingCache,
    usage: Mutex<Usage>,
}

struct Usage {
    calls: usize,
    last: Instant,
}

/// A call's use of a connection, which is not idle while there is one.
pub struct ConnectionSlot {
    pooled: Arc<PooledConnection>,
    pool: Arc<Pool>,
}

impl Pool {
    /// The instance's connection, if it has one.
    pub fn existing(self: &Arc<Self>, instance: &UpstreamInstance) -> Option<ConnectionSlot> {
        self.state.lock().existing(instance).map(|pooled| self.lend(pooled))
    }

    /// The instance's connection. At the cap this waits, in its tenant's turn, until another
    /// connection is idle, and replaces that.
    pub async fn acquire(self: &Arc<Self>, instance: &UpstreamInstance) -> ConnectionSlot {
        let queue =
            self.state.lock().queues.entry(instance.server.clone()).or_insert_with(|| Turns::new(1)).clone();
        let mut first_in_queue = None;
        let mut turn = std::pin::pin!(queue.take(&instance.party));
        loop {
            let mut room_made = std::pin::pin!(self.room_made.notified());
            room_made.as_mut().enable();
            let process_ended = self.process_ended.notified();
            first_in_queue = first_in_queue.or_else(|| futures::FutureExt::now_or_never(turn.as_mut()));
            if let Some(slot) = self.try_acquire(instance, first_in_queue.is_some()) {
                return slot;
            }
            match first_in_queue {
                Some(_) => room_made.await,
                None => tokio::select! {
                    first = turn.as_mut() => first_in_queue = Some(first),
                    () = process_ended => {}
                },
            }
        }
    }

    fn try_acquire(self: &Arc<Self>, instance: &UpstreamInstance, is_first: bool) -> Option<ConnectionSlot> {
        let mut state = self.state.lock();
        if let Some(pooled) = state.existing(instance) {
            return Some(self.lend(pooled));
        }
        state.current.remove(&instance.connection_key());
        let running: Vec<_> = state.alive.iter().filter(|(server, ..)| *server == instance.server).collect();
        let cap = instance.upstream.max_connections;
        let ending = running.iter().filter(|(.., scope)| scope.stop.is_cancelled()).count();
        let has_room = is_first && running.len() < cap;
        let may_use_reserve = running.len() < cap + limits::reserve(cap)
            && running.iter().all(|(_, party, scope)| *party != instance.party || scope.stop.is_cancelled());
        if !has_room {
            let room_is_coming = running.len() - ending < cap;
            if is_first && (room_is_coming || state.stop_longest_idle(&instance.server)) {
                return None;
            }
            // One tenant may have every process. The reserve gives each other tenant one all the same.
            if !may_use_reserve {
                return None;
            }
        }
        let pooled = Arc::new(PooledConnection::new(instance));
        state.alive.push((instance.server.clone(), instance.party.clone(), pooled.scope.clone()));
        state.current.insert(instance.connection_key(), Arc::clone(&pooled));
        tokio::spawn(Arc::clone(self).stop_when_idle(Arc::downgrade(&pooled), pooled.scope.clone()));
        Some(self.lend(&pooled))
    }

    fn lend(self: &Arc<Self>, pooled: &Arc<PooledConnection>) -> ConnectionSlot {
        pooled.usage.lock().calls += 1;
        ConnectionSlot { pooled: Arc::clone(pooled), pool: Arc::clone(self) }
    }

    /// Follows one connection to its end, and then makes room for another.
    async fn stop_when_idle(self: Arc<Self>, pooled: Weak<PooledConnection>, scope: ProcessScope) {
        while let Some(due) = Box::pin(self.next_check(&pooled)).await
            && scope.stop.run_until_cancelled(sleep_until(due)).await.is_some()
        {}
        scope.end().await;
        self.state.lock().alive.retain(|(.., other)| !other.is(&scope));
        self.room_made.notify_waiters();
        self.process_ended.notify_waiters();
    }

    /// None if it is time to end. A call in flight keeps a withdrawn connection until it is over.
    async fn next_check(&self, pooled: &Weak<PooledConnection>) -> Option<Instant> {
        let pooled = pooled.upgrade()?;
        let UpstreamInstance { host, credential, upstream, .. } = &pooled.instance;
        let stored = credential.as_ref().filter(|credential| credential.is_stored());
        let is_withdrawn = match stored {
            Some(credential) => host.credentials.is_withdrawn(credential).await,
            None => false,
        };
        let mut state = self.state.lock();
        let (now, idle_since) = (Instant::now(), pooled.idle_since());
        // A subscription keeps it from stopping by itself, but not from giving way to a call.
        let has_subscribers =
            pooled.connected().is_some_and(|connection| !connection.inbox.subscribers.is_empty());
        let due = idle_since.filter(|_| !has_subscribers).unwrap_or(now) + upstream.idle;
        if due <= now || is_withdrawn {
            state.retire(&pooled);
            if idle_since.is_some() {
                return None;
            }
        }
        Some(stored.map_or(due, |_| due.min(now + BETWEEN_CREDENTIAL_CHECKS)))
    }

    pub fn measure(&self, gauges: &mut Gauges) {
        let state = self.state.lock();
        let open = state.alive.iter().map(|(server, ..)| (server, 1));
        gauges.add_each("upstream_connections", "Processes and remote sessions", "upstream", open);
        let waiting = state
            .queues
            .iter()
            .map(|(server, queue)| (server, queue.waiting() + usize::from(queue.is_full())));
        gauges.add_each("upstream_queue", "Calls that wait for a process", "upstream", waiting);
    }

    pub async fn close(&self) {
        let alive = std::mem::take(&mut *self.state.lock()).alive;
        futures::future::join_all(alive.iter().map(|(.., scope)| scope.end())).await;
    }
}

impl State {
    fn existing(&self, instance: &UpstreamInstance) -> Option<&Arc<PooledConnection>> {
        self.current.get(&instance.connection_key()).filter(|pooled| pooled.serves(instance))
    }

    fn retire(&mut self, pooled: &Arc<PooledConnection>) {
        let key = pooled.instance.connection_key();
        if self.current.get(&key).is_some_and(|current| Arc::ptr_eq(current, pooled)) {
            self.current.remove(&key);
        }
    }

    /// Says whether there was one.
    fn stop_longest_idle(&mut self, server: &UpstreamName) -> bool {
        let of_server = self.current.values().filter(|pooled| pooled.instance.server == *server);
        let longest = of_server
            .filter_map(|pooled| Some((pooled.idle_since()?, pooled)))
            .min_by_key(|(since, _)| *since);
        let longest = longest.map(|(_, pooled)| pooled.instance.connection_key());
        longest.and_then(|key| self.current.remove(&key)).inspect(|idle| idle.scope.stop.cancel()).is_some()
    }
}

impl PooledConnection {
    fn new(instance: &UpstreamInstance) -> Self {
        Self {
            instance: instance.clone(),
            scope: ProcessScope::default(),
            connection: OnceCell::new(),
            listing: ListingCache::default(),
            usage: Mutex::new(Usage { calls: 0, last: Instant::now() }),
        }
    }

    /// Calls that arrive while it starts share the one attempt, and its failure.
    async fn connect(&self, failed_starts: &FailedStarts) -> Result<&Connection> {
        let open = async || {
            let began = Instant::now();
            let opened =
                failed_starts.attempt(&self.instance, Connection::open(&self.instance, &self.scope)).await;
            // A list of resources may have gone out without this server's.
            if opened.is_ok() && began.elapsed() >= limits::WAIT_FOR_A_LIST / 2 {
                self.instance.tell_owner_of_resources();
            }
            opened
        };
        let connection = self.connection.get_or_init(|| Box::pin(open())).await;
        connection.as_ref().map_err(Clone::clone)
    }

    pub fn connected(&self) -> Option<&Connection> {
        self.connection.get()?.as_ref().ok()
    }

    /// Whether the project's files have been read again since it was started.
    pub fn predates(&self, instance: &UpstreamInstance) -> bool {
        !Arc::ptr_eq(&self.instance.upstream, &instance.upstream)
    }

    /// Stops the process, and waits until it is gone.
    pub async fn end(&self) {
        self.scope.end().await;
    }

    fn idle_since(&self) -> Option<Instant> {
        let usage = self.usage.lock();
        (usage.calls == 0).then_some(usage.last)
    }

    fn serves(&self, instance: &UpstreamInstance) -> bool {
        let is_open =
            |opened: &Result<Connection>| opened.as_ref().is_ok_and(|connection| connection.inbox.is_open());
        // A replaced secret may be another identity at the upstream, so it gets a new session too.
        let is_fixed = instance.upstream.program().is_some()
            || instance.credential.as_ref().is_some_and(|it| it.is_stored() && !it.is_grant());
        self.connection.get().is_none_or(is_open)
            && self.instance.upstream == instance.upstream
            && (!is_fixed || self.instance.credential == instance.credential)
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        self.scope.stop.cancel();
    }
}

impl ConnectionSlot {
    /// Connects if need be, and gives the server's tools.
    pub async fn current_listing(&self, instance: &UpstreamInstance) -> Result<Arc<Listing>> {
        let share = |listing: Listing| {
            let mut state = self.pool.state.lock();
            let latest = state.listings.entry(instance.server.clone()).or_default();
            if **latest != listing {
                *latest = Arc::new(listing);
            }
            Arc::clone(latest)
        };
        let connection = self.connect(&self.pool.failed_starts).await?;
        connection.renew(instance.credential.as_ref())?;
        self.listing.current(connection, share).await.inspect_err(|_| self.retire())
    }

    /// Later calls get a new process. This one stops when its calls in flight have ended.
    pub fn retire(&self) {
        self.pool.state.lock().retire(&self.pooled);
    }
}

impl Deref for ConnectionSlot {
    type Target = PooledConnection;

    fn deref(&self) -> &PooledConnection {
        &self.pooled
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        let mut usage = self.pooled.usage.lock();
        *usage = Usage { calls: usage.calls - 1, last: Instant::now() };
        if usage.calls == 0 {
            self.pool.room_made.notify_waiters();
        }
    }
}
