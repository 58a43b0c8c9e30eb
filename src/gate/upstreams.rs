//! What the gate asks of whoever talks to upstream servers, and the proof that it gives them.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::call::{Call, Presentation, Reply};
use super::channels::{Asker, Elicitations, Updates};
use super::ledger::Admission;
use super::progress::Progress;
use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::model::catalog::{Catalog, Offer, UpstreamTool};
use crate::model::config::facts::FactsConfig;
use crate::model::identity::AccountFacts;
use crate::model::identity::{Account, Caller};
use crate::model::records::access::PathFacts;
use crate::system::rpc;
use crate::system::telemetry::Gauges;

/// Where an error's details hold the upstream's own JSON-RPC error.
pub const OWN_ERROR: &str = "upstream_error";

pub trait Upstreams: Send + Sync {
    /// Checks the arguments against the pin, and resolves their paths. It starts nothing.
    fn request(
        &self,
        catalog: &Catalog,
        tool: &Arc<UpstreamTool>,
        owner: Option<&Account>,
        arguments: Object,
    ) -> Result<UpstreamRequest>;

    /// A reservation, if there is nothing to wait for.
    fn ready(&self, tool: &Arc<UpstreamTool>, caller: &Caller) -> Option<Box<dyn Reservation>>;

    /// Does all the waiting: for a turn, a credential, a process, and its list of tools. It is
    /// `forbidden` if the caller has no credential, or the server no longer offers the tool as it
    /// was pinned.
    fn reserve<'a>(
        &'a self,
        tool: &'a Arc<UpstreamTool>,
        caller: &'a Caller,
    ) -> BoxFuture<'a, Result<Box<dyn Reservation>>>;

    /// The names of those of one server's tools that it no longer offers as they were pinned. It
    /// starts the operator's copy of the server.
    fn stale_pins<'a>(&'a self, tools: &'a [Arc<UpstreamTool>]) -> BoxFuture<'a, Result<Vec<String>>>;

    /// What the application said about the account, if that is still good.
    fn cached_facts(&self, config: &Arc<FactsConfig>, account: &Account) -> Option<FetchedFacts>;

    fn fetch_facts<'a>(
        &'a self,
        config: &'a Arc<FactsConfig>,
        account: &'a Account,
    ) -> BoxFuture<'a, FetchedFacts>;

    /// Changes whenever an upstream that is this account's alone says that its resources have.
    fn resource_changes(&self, owner: Option<&Account>) -> watch::Receiver<()>;

    /// Adds how many connections there are, and how many calls wait for one.
    fn measure(&self, gauges: &mut Gauges);

    /// Stops every upstream, and waits until their processes are gone.
    fn close(&self) -> BoxFuture<'_, ()>;
}

#[derive(Clone)]
pub struct FetchedFacts {
    /// Or why they could not be had.
    pub facts: Result<Arc<AccountFacts>, Arc<str>>,
    pub until: std::time::Instant,
}

/// A connection on which one call can be sent at once.
pub trait Reservation: Send {
    fn send(self: Box<Self>, cleared: Cleared) -> BoxFuture<'static, Delivery>;
}

pub struct UpstreamRequest {
    /// What the upstream is to get.
    pub arguments: Value,
    /// The same as policies see it.
    pub input: Value,
    pub paths: Vec<PathFacts>,
}

pub enum Delivery<T = Reply> {
    /// The upstream got the call, or may have.
    Sent(Result<T>),
    /// It is certain that nothing reached the upstream.
    NotSent(Error),
    /// The upstream refused it unread, for a session that it no longer knows.
    SessionLost(Error),
}

/// Proof that Cedar allowed this very call, and that the ledger has admitted it.
#[must_use]
pub struct Cleared(Outgoing);

/// What is to be sent, once it is cleared.
pub(super) struct Outgoing {
    tool: Arc<UpstreamTool>,
    arguments: Arc<Value>,
    meta: Object,
    presentation: Presentation,
    cancel: CancellationToken,
    progress: Option<Progress>,
    asker: Option<Asker>,
    updates: Option<Updates>,
}

impl Outgoing {
    pub fn new(tool: Arc<UpstreamTool>, arguments: Arc<Value>, caller: &Caller, call: &Call) -> Result<Self> {
        let ids = json::object(json::value(&call.ids)?, "the ids")?;
        // The rest of a client's `_meta` stays behind: no policy has seen it.
        let traced = rpc::TRACE_KEYS.iter().filter_map(|key| call.meta.get_key_value(*key));
        let meta = traced
            .filter(|(_, value)| value.is_string())
            .map(|(key, value)| (key.clone(), value.clone()))
            .chain(ids.into_iter().map(|(name, id)| (format!("animus/{name}"), id)))
            .chain([("animus/actor".to_owned(), json::value(&caller.actor())?)]);
        let mut meta = meta.collect();
        call.observe(|observation| observation.pass_on(&mut meta));
        Ok(Self {
            // No upstream gets the client's own: its elicitations must be decided first.
            asker: call.asker.clone().filter(|_| tool.offer == Offer::Elicitation),
            updates: call.updates.clone(),
            progress: call
                .progress
                .as_ref()
                .map(|it| if tool.is_filtered() { it.numbers_only() } else { it.clone() }),
            tool,
            arguments,
            meta,
            presentation: call.presentation,
            cancel: call.cancel.clone(),
        })
    }

    pub fn tool(&self) -> &Arc<UpstreamTool> {
        &self.tool
    }
}

impl Cleared {
    pub(super) fn new(_: Admission, outgoing: Outgoing) -> Self {
        Self(outgoing)
    }

    /// Lets the upstream elicit, if its settings do, and gives where they arrive.
    pub(super) fn open_to_elicitations(&mut self, call: &Call) -> Option<Elicitations> {
        (self.0.tool.upstream.elicitation && self.0.tool.offer.may_elicit() && !self.0.tool.is_filtered())
            .then(|| {
                let (asker, elicitations) =
                    Asker::new(call.asker.as_ref().map(|own| own.modes).unwrap_or_default());
                self.0.asker = Some(asker);
                elicitations
            })
    }

    pub fn asker(&self) -> Option<&Asker> {
        self.0.asker.as_ref()
    }

    pub fn updates(&self) -> Option<&Updates> {
        self.0.updates.as_ref()
    }

    pub fn tool(&self) -> &UpstreamTool {
        &self.0.tool
    }

    pub fn arguments(&self) -> &Value {
        &self.0.arguments
    }

    /// The `_meta` that goes with the call.
    pub fn meta(&self) -> &Object {
        &self.0.meta
    }

    pub fn presentation(&self) -> Presentation {
        self.0.presentation
    }

    pub fn cancel(&self) -> &CancellationToken {
        &self.0.cancel
    }

    pub fn progress(&self) -> Option<&Progress> {
        self.0.progress.as_ref()
    }
}
