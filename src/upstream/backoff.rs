//! An upstream that keeps failing to start is tried less and less often.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use quick_cache::sync::Cache;

use super::instance::{ConnectionKey, UpstreamInstance};
use crate::base::error::{Error, Result};

/// So many starts in a row may fail before there is a pause.
const TRIES_WITHOUT_PAUSE: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const MOST_REMEMBERED: usize = 1024;

/// They are counted for each connection, so one user's broken folder or credential stops nobody else.
pub struct FailedStarts(LazyLock<Cache<ConnectionKey, Arc<Failures>>>);

struct Failures {
    instance: UpstreamInstance,
    in_a_row: u32,
    next_try: Instant,
    error: Error,
}

impl Default for FailedStarts {
    fn default() -> Self {
        Self(LazyLock::new(|| Cache::new(MOST_REMEMBERED)))
    }
}

impl FailedStarts {
    /// During a pause, this gives the last failure and starts nothing. New settings or a new credential end it.
    pub async fn attempt<T>(
        &self,
        instance: &UpstreamInstance,
        start: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let key = instance.connection_key();
        let earlier = self.0.get(&key).filter(|earlier| {
            Arc::ptr_eq(&earlier.instance.upstream, &instance.upstream)
                && earlier.instance.credential == instance.credential
        });
        if let Some(earlier) = earlier.as_ref().filter(|earlier| Instant::now() < earlier.next_try) {
            return Err(earlier.error.clone());
        }
        let error = match start.await {
            Ok(started) => {
                self.0.remove(&key);
                return Ok(started);
            }
            Err(error) => error,
        };
        let in_a_row = earlier.map_or(1, |earlier| earlier.in_a_row.saturating_add(1));
        let pause = in_a_row.checked_sub(TRIES_WITHOUT_PAUSE).map_or(Duration::ZERO, |doublings| {
            FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(doublings)).min(LONGEST_PAUSE)
        });
        if !pause.is_zero() {
            tracing::warn!(
                "{in_a_row} starts in a row have failed, so the next is in {} s: {:?}",
                pause.as_secs(),
                error.cause()
            );
        }
        let failures = Failures {
            instance: instance.clone(),
            in_a_row,
            next_try: Instant::now() + pause,
            error: error.clone(),
        };
        self.0.insert(key, Arc::new(failures));
        Err(error)
    }
}
