//! What the requests of all clients share, whichever transport they come by.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::runtime::Builder;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::account_limit::AccountLimit;
use super::changes::{self, Changes};
use super::incoming::{Incoming, Peer};
use super::mailbox::Mailboxes;
use super::message::Request;
use super::tools;
use crate::base::error::{Error, Result};
use crate::base::limits::Limit;
use crate::base::newtypes::{ClosedSet, clip};
use crate::gate::{Gate, ToolNames};
use crate::model::identity::Caller;
use crate::ops::runner::turns;
use crate::ops::webhook_sender;
use crate::system::rpc::{self, Revision, RpcCode, RpcError};

/// How long the calls that a stopping server has cancelled get to record their outcome.
const TIME_TO_RECORD: Duration = Duration::from_secs(2);
pub const SUBSCRIPTIONS: Limit = Limit::new(256, "256 subscriptions");
const WAITING: Limit = Limit::new(64, "64 calls that wait for the user");

pub struct Server {
    pub gate: Gate,
    pub names: ToolNames,
    pub mailboxes: Arc<Mailboxes>,
    pub subscriptions: AccountLimit,
    pub waiting_calls: AccountLimit,
    pub revisions: &'static [Revision],
    rule_changes: watch::Sender<()>,
    stopping: CancellationToken,
}

impl Server {
    /// Serves on a runtime that the gate's calls share. `serve` must end by calling [`Self::stop`].
    pub fn run(
        gate: Gate,
        names: ToolNames,
        revisions: &'static [Revision],

        serve: impl AsyncFnOnce(Arc<Self>) -> Result<()>,
    ) -> Result<()> {
        let runtime = gate.server_runtime(Builder::new_current_thread())?;
        let served = runtime.block_on(async {
            let served = serve(Self::start(&gate, names, revisions, CancellationToken::new())?).await;
            gate.close().await;
            served
        });
        runtime.shutdown_timeout(Duration::from_millis(500));
        served
    }

    /// Starts on the current runtime. `stopping` cancels its calls and ends its own tasks.
    /// A broken policy file does not keep a server from starting: its calls say so until it is fixed.
    pub fn start(
        gate: &Gate,
        names: ToolNames,
        revisions: &'static [Revision],
        stopping: CancellationToken,
    ) -> Result<Arc<Self>> {
        if let Ok(rules) = gate.rules() {
            tools::check_names(&rules.catalog, names)?;
        }
        tokio::spawn(
            stopping.clone().run_until_cancelled_owned(webhook_sender::keep_delivering(gate.share())),
        );
        tokio::spawn(stopping.clone().run_until_cancelled_owned(turns::keep_starting(gate.share())));
        Ok(Arc::new(Self {
            gate: gate.share(),
            names,
            mailboxes: Mailboxes::new(gate.share()),
            subscriptions: AccountLimit::new(SUBSCRIPTIONS),
            waiting_calls: AccountLimit::new(WAITING),
            revisions,
            rule_changes: changes::watch_rules(gate.share(), stopping.clone()),
            stopping,
        }))
    }

    /// Cancels every call, and waits until each is on record and its client is `answered`.
    pub async fn stop(&self, answered: impl Future) {
        self.stopping.cancel();
        let ended = async { tokio::join!(self.gate.calls_ended(), answered) };
        let _ = tokio::time::timeout(TIME_TO_RECORD + Duration::from_secs(1), ended).await;
    }

    /// As [`Self::stop`], where the gate goes on serving others.
    pub async fn stop_alone(&self, answered: impl Future) {
        self.stopping.cancel();
        let _ = tokio::time::timeout(TIME_TO_RECORD + Duration::from_secs(1), answered).await;
    }

    /// What cancels one request.
    pub fn cancellation(&self) -> CancellationToken {
        self.stopping.child_token()
    }

    /// Ends once a stopping server no longer waits for the request that this cancels.
    pub async fn given_up(&self, cancel: &CancellationToken) {
        cancel.cancelled().await;
        self.stopping.cancelled().await;
        tokio::time::sleep(TIME_TO_RECORD).await;
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    pub fn changes(&self) -> Changes {
        Changes::of(self.rule_changes.subscribe())
    }

    /// The revision that a request names for itself, if it does. Others belong to a session.
    pub fn stated_revision(&self, request: &Request) -> Result<Option<Revision>, RpcError> {
        let Some(stated) = request.meta.get(rpc::META_VERSION) else { return Ok(None) };
        let revision = self.served(stated.as_str().unwrap_or_default())?;
        if !revision.has_sessions() && !request.meta.get(rpc::META_CAPABILITIES).is_some_and(Value::is_object)
        {
            return Err(missing_from_meta(rpc::META_CAPABILITIES));
        }
        Ok(Some(revision))
    }

    pub fn served(&self, requested: &str) -> Result<Revision, RpcError> {
        self.revisions.iter().copied().find(|revision| revision.as_str() == requested).ok_or_else(|| {
            RpcError {
                data: Some(Box::new(json!({"requested": clip(requested, 64), "supported": self.revisions}))),
                ..RpcError::new(RpcCode::UNSUPPORTED_REVISION, "this protocol version is not served")
            }
        })
    }

    pub fn incoming(
        &self,
        caller: &Arc<Caller>,
        request: Request,
        revision: Revision,
        peer: Option<Arc<Peer>>,
    ) -> Incoming {
        let (caller, cancel) = (Arc::clone(caller), self.cancellation());
        Incoming {
            caller,
            request,
            revision,
            cancel,
            left: None,
            peer,
            progress: None,
            to_client: None,
            asker: None,
        }
    }
}

pub fn missing_from_meta(key: &str) -> RpcError {
    Error::invalid(format!("a request outside a session needs `{key}` in its `_meta`")).into()
}

pub fn stopped() -> RpcError {
    Error::unavailable("the server is stopping; the request was cancelled, and may have taken effect").into()
}
