//! Answers a request, whichever transport it came by.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::runtime::Builder;
use tokio_util::sync::CancellationToken;

use super::answer::{Answer, Listed};
use super::changes::{Changes, RuleWatcher};
use super::message::{Method, Request};
use super::tool_call::{self, Asking};
use super::{resources, tools};
use crate::error::{Error, Result};
use crate::gate::{Gate, Progress, ToolNames};
use crate::identity::{Caller, Surface};
use crate::newtypes::{ClosedSet, clip};
use crate::rpc::{self, Revision, RpcCode, RpcError};
use crate::webhooks;

/// How long the calls that a stopping server has cancelled get to record their outcome.
const TIME_TO_RECORD: Duration = Duration::from_secs(2);

pub struct Server {
    pub gate: Gate,
    pub names: ToolNames,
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
            tokio::spawn(webhooks::keep_delivering(gate.share()));
            let stopping = CancellationToken::new();
            let served =
                serve(Arc::new(Self { gate: gate.share(), names, revisions, rules, stopping })).await;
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
    pub async fn answer(
        &self,
        caller: Arc<Caller>,
        request: Request,
        revision: Revision,
        cancel: CancellationToken,
        progress: Option<Progress>,
    ) -> Answer {
        tracing::trace!(method = ?request.method, %revision, "answering a request");
        let id = request.id.clone();
        let given_up = async {
            cancel.cancelled().await;
            self.stopping.cancelled().await;
            tokio::time::sleep(TIME_TO_RECORD).await;
        };
        let asking = Asking { caller, request, revision, cancel: cancel.clone(), progress };
        let line = tokio::select! {
            biased;
            line = self.dispatch(asking) => line,
            () = given_up => Err(stopped()),
        };
        Answer::new(&id, line)
    }

    async fn dispatch(&self, asking: Asking) -> Result<Vec<u8>, RpcError> {
        let Asking { caller, request, revision, .. } = &asking;
        match request.method {
            Method::CallTool => {
                let is_cut_off = || self.is_stopping().then(stopped);
                tool_call::answer(&self.gate, self.names, asking, is_cut_off).await
            }
            Method::ListTools => {
                let (gate, names) = (self.gate.share(), self.names);
                let (owner, id, revision) = (Arc::clone(caller), request.id.clone(), *revision);
                let list = move || tools::list(&gate, &owner, names, &id, revision);
                Ok(self.gate.on_handler_thread(caller, list).await??)
            }
            Method::ListResources | Method::ListResourceTemplates | Method::ReadResource => {
                Box::pin(resources::answer(&self.gate, asking)).await
            }
            Method::Initialize => Ok(rpc::success(&request.id, &self.greeting(caller, request)?)?),
            Method::Discover => Ok(rpc::success(&request.id, &self.description(caller))?),
            Method::Ping if revision.has_sessions() => Ok(rpc::success(&request.id, &json!({}))?),
            Method::Ping | Method::Listen | Method::Unknown => {
                Err(RpcError::new(RpcCode::METHOD_NOT_FOUND, "the server has no such method"))
            }
        }
    }

    /// A client that asks for a revision that is not served is offered one that is.
    fn greeting(&self, caller: &Caller, request: &Request) -> Result<Value> {
        let wanted = request.params["protocolVersion"].as_str();
        let wanted = wanted.ok_or_else(|| Error::invalid("initialize takes a `protocolVersion`"))?;
        let agreed = self.served(wanted).ok().filter(|revision| revision.has_sessions());
        Ok(json!({
            "protocolVersion": agreed.unwrap_or(Revision::NEWEST_WITH_SESSIONS),
            "capabilities": self.capabilities(caller),
            "serverInfo": rpc::implementation(),
        }))
    }

    fn description(&self, caller: &Caller) -> Listed<Value> {
        let description = json!({
            "supportedVersions": self.revisions,
            "capabilities": self.capabilities(caller),
            "_meta": {"io.modelcontextprotocol/serverInfo": rpc::implementation()},
        });
        Listed::new(description, Revision::NEWEST)
    }

    fn capabilities(&self, caller: &Caller) -> Value {
        let mut capabilities = json!({"tools": {"listChanged": true}});
        // Only the operator can have them, and there is none over HTTP.
        if caller.surface != Surface::Http && resources::are_offered(&self.gate, caller) {
            capabilities["resources"] = json!({});
        }
        capabilities
    }
}

pub fn missing_from_meta(key: &str) -> RpcError {
    Error::invalid(format!("a request outside a session needs `{key}` in its `_meta`")).into()
}

pub fn stopped() -> RpcError {
    Error::unavailable("the server is stopping; the request was cancelled, and may have taken effect").into()
}
