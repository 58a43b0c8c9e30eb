//! Tells clients that their tools may have changed.

use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};

use super::message::Request;
use crate::gate::Gate;
use crate::rpc;

const BETWEEN_READINGS: Duration = Duration::from_millis(300);
const LIST_CHANGED: &str = "notifications/tools/list_changed";

/// The changes that one client has not heard of. If it has several streams, only one tells it.
#[derive(Clone)]
pub struct Changes(Arc<Mutex<watch::Receiver<()>>>);

pub struct RuleWatcher(watch::Sender<()>);

impl RuleWatcher {
    /// Reads the project's files between calls, so that calls need not, until the runtime ends.
    pub fn start(gate: Gate) -> Self {
        let changed = watch::Sender::new(());
        let announce = changed.clone();
        let mut seen = gate.rules().ok();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(BETWEEN_READINGS).await;
                let gate = gate.share();
                let now = tokio::task::spawn_blocking(move || gate.refresh_rules().ok()).await.ok().flatten();
                if now.as_ref().map(Arc::as_ptr) != seen.as_ref().map(Arc::as_ptr) {
                    seen = now;
                    announce.send_replace(());
                }
            }
        });
        Self(changed)
    }

    pub fn subscribe(&self) -> Changes {
        Changes(Arc::new(Mutex::new(self.0.subscribe())))
    }
}

impl Changes {
    /// For a client that has a session.
    pub fn notices(self) -> impl Stream<Item = Vec<u8>> + Send + use<> {
        self.repeating(notice(LIST_CHANGED, &json!({})))
    }

    /// For `subscriptions/listen`: what the client will hear of, and then each such notice.
    pub fn subscription(self, request: &Request) -> impl Stream<Item = Vec<u8>> + Send + use<> {
        let meta = json!({"io.modelcontextprotocol/subscriptionId": request.id});
        let wanted = request.params["notifications"]["toolsListChanged"] == true;
        let accepted = if wanted { json!({"toolsListChanged": true}) } else { json!({}) };
        let acknowledgement = notice(
            "notifications/subscriptions/acknowledged",
            &json!({"notifications": accepted, "_meta": meta}),
        );
        let changes = self.repeating(notice(LIST_CHANGED, &json!({"_meta": meta})));
        stream::iter([acknowledgement]).chain(changes.filter(move |_| std::future::ready(wanted)))
    }

    fn repeating(self, line: Vec<u8>) -> impl Stream<Item = Vec<u8>> + Send + use<> {
        let changes = stream::unfold(self, |changes| async move {
            changes.0.lock().await.changed().await.ok()?;
            Some(((), changes))
        });
        changes.map(move |()| line.clone())
    }
}

fn notice(method: &str, params: &Value) -> Vec<u8> {
    rpc::notification(method, params).unwrap_or_default()
}
