//! Answers a request, whichever transport it came by.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::runtime::Builder;
use tokio_util::sync::CancellationToken;

use super::answer::{Answer, Listed};
use super::asking::Asking;
use super::changes::{Changes, RuleWatcher};
use super::mailbox::Mailboxes;
use super::message::{Method, Request};
use super::places::Places;
use super::{elicitation, greeting, prompts, resources, rounds, subscriptions, tool_call, tools};
use crate::base::error::{Error, Result};
use crate::base::newtypes::{ClosedSet, clip};
use crate::gate::{Gate, ToolNames};
use crate::model::config::upstream::Served;
use crate::model::identity::Caller;
use crate::ops::webhook_sender;
use crate::policy::Rulebook;
use crate::system::rpc::{self, Id, Revision, RpcCode, RpcError};

/// How long the calls that a stopping server has cancelled get to record their outcome.
const TIME_TO_RECORD: Duration = Duration::from_secs(2);

/// Writes the whole response to a request for a list.
type WriteList = fn(&Gate, &Caller, ToolNames, &Id, Revision) -> Result<Vec<u8>>;

pub struct Server {
    pub gate: Gate,
    pub names: ToolNames,
    pub mailboxes: Arc<Mailboxes>,
    pub subscriptions: Places,
    pub waiting_calls: Places,
    revisions: &'static [Revision],
    rules: RuleWatcher,
    stopping: CancellationToken,
}

impl Server {
    /// Serves on a runtime that the gate's calls share. `serve` must end by calling [`Self::stop`].
    /// A broken policy file does not keep a server from starting: its calls say so until it is mended.
    pub fn run(
        gate: Gate,
        names: ToolNames,
        revisions: &'static [Revision],
        builder: Builder,
        serve: impl AsyncFnOnce(Arc<Self>) -> Result<()>,
    ) -> Result<()> {
        if let Ok(rules) = gate.rules() {
            tools::check_names(&rules.catalog, names)?;
        }
        let runtime = gate.server_runtime(builder)?;
        let served = runtime.block_on(async {
            let rules = RuleWatcher::start(gate.share());
            tokio::spawn(webhook_sender::keep_delivering(gate.share()));
            let server = Self {
                gate: gate.share(),
                names,
                mailboxes: Mailboxes::new(gate.share()),
                subscriptions: Places::new(subscriptions::SUBSCRIPTIONS),
                waiting_calls: Places::new(rounds::WAITING),
                revisions,
                rules,
                stopping: CancellationToken::new(),
            };
            let served = serve(Arc::new(server)).await;
            gate.close().await;
            served
        });
        runtime.shutdown_timeout(Duration::from_millis(500));
        served
    }

    /// Cancels every call, and waits until each is on record and its client is `answered`.
    pub async fn stop(&self, answered: impl Future) {
        self.stopping.cancel();
        let ended = async { tokio::join!(self.gate.calls_ended(), answered) };
        let _ = tokio::time::timeout(TIME_TO_RECORD + Duration::from_secs(1), ended).await;
    }

    /// What cancels one request.
    pub fn cancellation(&self) -> CancellationToken {
        self.stopping.child_token()
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    pub fn changes(&self) -> Changes {
        self.rules.subscribe()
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

    /// Answers anything but a subscription, which has no answer until it ends.
    pub async fn answer(self: &Arc<Self>, asking: Asking) -> Answer {
        tracing::trace!(method = ?asking.request.method, revision = %asking.revision, "answering a request");
        let (id, cancel) = (asking.request.id.clone(), asking.cancel.clone());
        let given_up = async {
            cancel.cancelled().await;
            self.stopping.cancelled().await;
            tokio::time::sleep(TIME_TO_RECORD).await;
        };
        let answering = async {
            match elicitation::modes(self, &asking) {
                _ if rounds::is_later_round(&asking) => Box::pin(rounds::go_on(self, asking)).await,
                None => self.dispatch(asking).await,
                Some(modes) if asking.revision.has_sessions() => {
                    Box::pin(elicitation::attend(self, asking, modes)).await
                }
                Some(modes) => Box::pin(rounds::begin(self, asking, modes)).await,
            }
        };
        let line = tokio::select! {
            biased;
            line = answering => line,
            () = given_up => Err(stopped()),
        };
        Answer::new(&id, line)
    }

    pub async fn dispatch(&self, asking: Asking) -> Result<Vec<u8>, RpcError> {
        if asking.request.method != Method::CallTool {
            return Box::pin(self.dispatch_other(asking)).await;
        }
        tool_call::answer(&self.gate, self.names, asking, || self.is_stopping().then(stopped)).await
    }

    async fn dispatch_other(&self, asking: Asking) -> Result<Vec<u8>, RpcError> {
        let Asking { caller, request, revision, .. } = &asking;
        let serves = |part| self.gate.rules().is_ok_and(|rules| rules.config.serves(part));
        match request.method {
            Method::ListTools => self.list(&asking, tools::list).await,
            Method::ListResources | Method::ListResourceTemplates => {
                resources::list(&self.gate, asking).await
            }
            Method::ReadResource => resources::read(&self.gate, asking).await,
            method @ (Method::Subscribe | Method::Unsubscribe)
                if revision.has_sessions() && serves(Served::Resources) =>
            {
                subscriptions::change(self, asking, method == Method::Subscribe).await
            }
            Method::ListPrompts if serves(Served::Prompts) => self.list(&asking, prompts::list).await,
            Method::GetPrompt if serves(Served::Prompts) => {
                prompts::get(&self.gate, self.names, asking).await
            }
            Method::Complete if serves(Served::Prompts) || serves(Served::Resources) => {
                prompts::complete(&self.gate, self.names, asking).await
            }
            Method::Initialize => Ok(rpc::success(&request.id, &self.initialized(caller, request).await?)?),
            Method::Discover => Ok(rpc::success(&request.id, &self.description(caller).await?)?),
            Method::Ping if revision.has_sessions() => Ok(rpc::success(&request.id, &json!({}))?),
            _ => Err(RpcError::new(RpcCode::METHOD_NOT_FOUND, "the server has no such method")),
        }
    }

    async fn list(&self, asking: &Asking, list: WriteList) -> Result<Vec<u8>, RpcError> {
        let (gate, names) = (self.gate.share(), self.names);
        let (caller, id, revision) = (Arc::clone(&asking.caller), asking.request.id.clone(), asking.revision);
        Ok(self
            .gate
            .on_handler_thread(&asking.caller, move || list(&gate, &caller, names, &id, revision))
            .await??)
    }

    /// A client that asks for a revision that is not served is offered one that is.
    async fn initialized(&self, caller: &Arc<Caller>, request: &Request) -> Result<Value> {
        let wanted = request.params["protocolVersion"].as_str();
        let wanted = wanted.ok_or_else(|| Error::invalid("initialize takes a `protocolVersion`"))?;
        let agreed = self.served(wanted).ok().filter(|revision| revision.has_sessions());
        let mut greeting = self.greeting(caller).await?;
        greeting["protocolVersion"] = json!(agreed.unwrap_or(Revision::NEWEST_WITH_SESSIONS));
        greeting["serverInfo"] = rpc::implementation();
        Ok(greeting)
    }

    async fn description(&self, caller: &Arc<Caller>) -> Result<Listed<Value>> {
        let mut greeting = self.greeting(caller).await?;
        greeting["supportedVersions"] = json!(self.revisions);
        greeting["_meta"] = json!({"io.modelcontextprotocol/serverInfo": rpc::implementation()});
        Ok(Listed::new(greeting, Revision::NEWEST))
    }

    /// Who gets instructions is for the policies to say, which may take a while.
    async fn greeting(&self, caller: &Arc<Caller>) -> Result<Value> {
        let has_instructions =
            |rules: Arc<Rulebook>| rules.catalog.servers().iter().any(|it| it.pin.instructions.is_some());
        if !self.gate.rules().is_ok_and(has_instructions) {
            return greeting::of(&self.gate, caller);
        }
        let (gate, reader) = (self.gate.share(), Arc::clone(caller));
        self.gate.on_handler_thread(caller, move || greeting::of(&gate, &reader)).await?
    }
}

pub fn missing_from_meta(key: &str) -> RpcError {
    Error::invalid(format!("a request outside a session needs `{key}` in its `_meta`")).into()
}

pub fn stopped() -> RpcError {
    Error::unavailable("the server is stopping; the request was cancelled, and may have taken effect").into()
}
