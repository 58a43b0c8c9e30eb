//! Tells that the project's rules have changed, and with them perhaps what a client is offered.

use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, stream};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use crate::gate::Gate;

const BETWEEN_READINGS: Duration = Duration::from_millis(300);

/// The changes that one client has not heard of. If it has several streams, only one tells it.
#[derive(Clone)]
pub struct Changes(Arc<Mutex<watch::Receiver<()>>>);

/// Reads the project's files between calls, so that calls need not, until it is stopped.
pub fn watch_rules(gate: Gate, stop: CancellationToken) -> watch::Sender<()> {
    let changed = watch::Sender::new(());
    let announce = changed.clone();
    let mut seen = gate.rules().ok();
    tokio::spawn(stop.run_until_cancelled_owned(async move {
        loop {
            tokio::time::sleep(BETWEEN_READINGS).await;
            let gate = gate.share();
            let now = tokio::task::spawn_blocking(move || gate.refresh_rules().ok()).await.ok().flatten();
            if now.as_ref().map(Arc::as_ptr) != seen.as_ref().map(Arc::as_ptr) {
                seen = now;
                announce.send_replace(());
            }
        }
    }));
    changed
}

impl Changes {
    pub fn of(changes: watch::Receiver<()>) -> Self {
        Self(Arc::new(Mutex::new(changes)))
    }

    pub fn each(self) -> impl Stream<Item = ()> + Send + use<> {
        stream::unfold(self, |changes| async move {
            changes.0.lock().await.changed().await.ok()?;
            Some(((), changes))
        })
    }
}
