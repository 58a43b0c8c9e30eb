//! A client's subscriptions to upstreams' resources.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::account_limit::AccountSlot;
use super::incoming::{Incoming, Peer};
use super::mailbox::Address;
use super::message::Method;
use super::resources;
use super::server::Server;
use crate::base::error::{Error, ErrorCode, Result};
use crate::gate::{Call, Gate, Update};
use crate::model::catalog::Offer;
use crate::model::config::upstream::UpstreamName;
use crate::model::identity::Caller;
use crate::model::records::audit::AuditKind;
use crate::system::rpc;

const MOST_UNREAD: usize = 16;
const BETWEEN_UPDATES: Duration = Duration::from_millis(20);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const BETWEEN_SESSION_CHECKS: Duration = Duration::from_secs(5 * 60);

/// Dropping it ends it.
pub struct Subscription {
    gate: Gate,
    caller: Arc<Caller>,
    server: UpstreamName,
    /// As the client spelt it.
    pub uri: String,
    updates: mpsc::Receiver<Update>,
    opened: Instant,
    pause: Duration,
    _slot: AccountSlot,
}

/// A changed resource, of which the client has yet to be told if it may know of it.
#[derive(Serialize, Deserialize)]
pub struct Updated {
    server: UpstreamName,
    uri: String,
}

impl Subscription {
    pub async fn open(server: &Server, incoming: &Incoming, uri: &Value) -> Result<Self> {
        let gate = &server.gate;
        let found = gate.rules().and_then(|rules| resources::server_of(&rules.catalog, uri));
        let found = found.and_then(|upstream| Ok((upstream, server.subscriptions.take(&incoming.caller)?)));
        let target =
            found.as_ref().map(|(upstream, _)| (Offer::Subscription.action(upstream), json!({"uri": uri})));
        let (sender, updates) = mpsc::channel(MOST_UNREAD);
        incoming.submit(gate, Offer::Subscription, target.map_err(Clone::clone), Some(sender)).await?;
        let (upstream, slot) = found?;
        Ok(Self {
            gate: gate.share(),
            caller: Arc::clone(&incoming.caller),
            server: upstream,
            uri: uri.as_str().unwrap_or_default().to_owned(),
            updates,
            opened: Instant::now(),
            pause: FIRST_PAUSE,
            _slot: slot,
        })
    }

    /// None once the caller may no longer subscribe.
    pub async fn next(&mut self) -> Option<Updated> {
        tokio::time::sleep(BETWEEN_UPDATES).await;
        let uri = match self.updates.recv().await {
            Some(Update::Part(uri)) => uri,
            Some(Update::Whole) => self.uri.clone(),
            // It may have changed while nobody listened.
            None => self.open_again().await.map(|()| self.uri.clone())?,
        };
        Some(Updated { server: self.server.clone(), uri })
    }

    /// The upstream's connection has ended. Each attempt is decided and audited like the first.
    async fn open_again(&mut self) -> Option<()> {
        if self.opened.elapsed() > LONGEST_PAUSE * 2 {
            self.pause = FIRST_PAUSE;
        }
        loop {
            tokio::time::sleep(self.pause).await;
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
            let (sender, updates) = mpsc::channel(MOST_UNREAD);
            let action = Offer::Subscription.action(&self.server);
            let call = Call::new(AuditKind::McpResource, &action, Ok(json!({"uri": self.uri})));
            (self.updates, self.opened) = (updates, Instant::now());
            match self.gate.submit(Arc::clone(&self.caller), Call { updates: Some(sender), ..call }).await {
                Err(error) if error.code() == ErrorCode::Unavailable => {}
                opened => return opened.ok().map(drop),
            }
        }
    }
}

impl Updated {
    /// The URI, if the policies of the moment let this caller know of it.
    pub async fn shown_to(self, gate: Gate, caller: Arc<Caller>) -> Option<String> {
        let (asked, reader) = (gate.share(), Arc::clone(&caller));
        let check = move || asked.shows_resource(reader, &self.server, &self.uri).ok()?.then_some(self.uri);
        gate.on_handler_thread(&caller, check).await.ok()?
    }
}

/// Where a session's updates go: to whichever server has its stream.
pub fn updates_of(caller: &Arc<Caller>, peer: &Peer) -> Result<Address<Updated>> {
    Address::new(caller, &(&peer.secret, "updates"))
}

/// Answers `resources/unsubscribe`, and `resources/subscribe`, which replaces an earlier one.
pub async fn change(server: &Server, incoming: &Incoming) -> Result<Vec<u8>> {
    let uri = &incoming.request.params["uri"];
    let peer = incoming.peer.clone().ok_or_else(|| Error::invalid("a subscription needs a session"))?;
    let end = Address::new(&incoming.caller, &(&peer.secret, "subscription", uri))?;
    let opened = match incoming.request.method {
        Method::Subscribe => Some(Subscription::open(server, incoming, uri).await?),
        _ => None,
    };
    server.mailboxes.post(&end, &()).await?;
    if let Some(mut subscription) = opened {
        let (mailboxes, stream) = (Arc::clone(&server.mailboxes), updates_of(&incoming.caller, &peer)?);
        let (mut ended, gate) = (mailboxes.open(&end).await?, server.gate.share());
        let pass_on = async move {
            while let Some(updated) = subscription.next().await {
                let _ = mailboxes.post(&stream, &updated).await;
            }
        };
        tokio::spawn(async move {
            tokio::select! {
                () = pass_on => {}
                () = ended.next() => {}
                () = peer.ended.cancelled() => {}
                () = expiry(&gate, &peer) => {}
            }
        });
    }
    rpc::success(&incoming.request.id, &json!({}))
}

/// The session may be in use at another server, so only the store knows when it is over.
async fn expiry(gate: &Gate, peer: &Peer) {
    let Some(key) = &peer.key else { return std::future::pending().await };
    loop {
        tokio::time::sleep(BETWEEN_SESSION_CHECKS).await;
        let (store, key) = (gate.store().clone(), key.clone());
        if let Ok(Ok(false)) = tokio::task::spawn_blocking(move || store.read()?.has_session(&key)).await {
            return;
        }
    }
}
