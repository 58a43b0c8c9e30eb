//! Which connections are open, how long each may stay silent, and which gives way to a new one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

/// How long a connection that has shown no token has to send a whole request.
const STRANGER: Patience = Patience { most: Duration::from_secs(10), crowded: Duration::from_millis(100) };
/// Longer than proxies keep an idle connection.
const AUTHENTICATED: Patience = Patience { most: Duration::from_secs(120), crowded: Duration::from_secs(2) };
/// How soon to look again when the server is full and no connection can be closed.
const WHEN_FULL: Duration = Duration::from_millis(20);

struct Patience {
    most: Duration,
    /// After this long the connection may be closed to make room for another.
    crowded: Duration,
}

#[derive(Clone)]
pub struct Connections {
    open: Arc<Mutex<HashMap<u64, Activity>>>,
    most: usize,
}

/// A connection's place among the open ones, given up when it is dropped.
pub struct OpenConnection {
    connections: Connections,
    number: u64,
    pub activity: Activity,
}

/// What is happening on one connection. Each of its requests has this among its extensions.
#[derive(Clone)]
pub struct Activity(Arc<Watched>);

struct Watched {
    state: Mutex<State>,
    evicted: CancellationToken,
}

struct State {
    has_shown_token: bool,
    /// Put off by what is written, never by what is read: a trickle of bytes earns no time.
    quiet_since: Instant,
    answers_under_way: usize,
    /// What has been read since the last write.
    unanswered_bytes: usize,
}

/// While this lives its connection stays open, however silent.
pub struct Busy(Activity);

impl Connections {
    pub fn new(most: usize) -> Self {
        Self { open: Arc::default(), most }
    }

    /// Waits until there is room, or a connection that can be closed to make some.
    pub async fn admit(&self, number: u64) -> OpenConnection {
        while !self.make_room() {
            sleep(WHEN_FULL).await;
        }
        let state = State {
            has_shown_token: false,
            quiet_since: Instant::now(),
            answers_under_way: 0,
            unanswered_bytes: 0,
        };
        let activity =
            Activity(Arc::new(Watched { state: Mutex::new(state), evicted: CancellationToken::new() }));
        self.open.lock().insert(number, activity.clone());
        OpenConnection { connections: self.clone(), number, activity }
    }

    /// The connection that would have been closed first anyway gives way, so strangers go first.
    fn make_room(&self) -> bool {
        let mut open = self.open.lock();
        if open.len() < self.most {
            return true;
        }
        let now = Instant::now();
        let closable = open.iter().filter_map(|(number, activity)| {
            let (since, patience) = activity.quiet()?;
            (since + patience.crowded <= now).then_some((since + patience.most, *number))
        });
        let evicted = closable.min().and_then(|(_, number)| open.remove(&number));
        evicted.map(|activity| activity.0.evicted.cancel()).is_some()
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        self.connections.open.lock().remove(&self.number);
    }
}

impl Activity {
    pub fn busy(&self) -> Busy {
        self.0.state.lock().answers_under_way += 1;
        Busy(self.clone())
    }

    /// None once it has shown a token.
    pub(super) fn unanswered_bytes_of_stranger(&self) -> Option<usize> {
        let state = self.0.state.lock();
        (!state.has_shown_token).then_some(state.unanswered_bytes)
    }

    pub(super) fn note_read(&self, bytes: usize) {
        self.0.state.lock().unanswered_bytes += bytes;
    }

    pub fn note_token(&self) {
        let mut state = self.0.state.lock();
        state.has_shown_token = true;
        state.quiet_since = Instant::now();
    }

    pub(super) fn note_write(&self) {
        let mut state = self.0.state.lock();
        (state.quiet_since, state.unanswered_bytes) = (Instant::now(), 0);
    }

    /// Ends when the connection has been silent for too long, or must give way.
    pub(super) async fn must_close(&self) {
        let deadline = || self.quiet().map(|(since, patience)| since + patience.most);
        let silent = async {
            while deadline().is_none_or(|deadline| deadline > Instant::now()) {
                sleep_until(deadline().unwrap_or_else(|| Instant::now() + AUTHENTICATED.most)).await;
            }
        };
        self.0.evicted.run_until_cancelled(silent).await;
    }

    /// Since when nothing has happened, unless an answer is under way.
    fn quiet(&self) -> Option<(Instant, Patience)> {
        let state = self.0.state.lock();
        let patience = if state.has_shown_token { AUTHENTICATED } else { STRANGER };
        (state.answers_under_way == 0).then_some((state.quiet_since, patience))
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut state = self.0.0.state.lock();
        state.answers_under_way -= 1;
        state.quiet_since = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn age(place: &OpenConnection, seconds: u64) {
        place.activity.0.state.lock().quiet_since -= Duration::from_secs(seconds);
    }

    fn must_close(place: &OpenConnection) -> bool {
        place.activity.must_close().now_or_never().is_some()
    }

    #[tokio::test]
    async fn a_stranger_gets_less_time_than_a_known_caller_and_a_busy_connection_stays() {
        let connections = Connections::new(3);
        let places = [connections.admit(1).await, connections.admit(2).await, connections.admit(3).await];
        places[1].activity.note_token();
        let _busy = places[2].activity.busy();
        places.iter().for_each(|place| age(place, 11));
        assert_eq!(places.each_ref().map(must_close), [true, false, false]);
        places.iter().for_each(|place| age(place, 110));
        assert_eq!(places.each_ref().map(must_close), [true, true, false]);
    }

    #[tokio::test]
    async fn a_stranger_gives_way_before_an_idle_caller_and_a_busy_one_never_does() {
        let connections = Connections::new(2);
        let known = connections.admit(1).await;
        known.activity.note_token();
        age(&known, 60);
        let stranger = connections.admit(2).await;
        age(&stranger, 1);
        let third = connections.admit(3).await;
        assert!(stranger.activity.0.evicted.is_cancelled() && !known.activity.0.evicted.is_cancelled());

        let _busy = third.activity.busy();
        let fourth = connections.admit(4).await;
        assert!(known.activity.0.evicted.is_cancelled());
        let _also_busy = fourth.activity.busy();
        age(&third, 60);
        assert!(!connections.make_room());
    }
}
