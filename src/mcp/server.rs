//! The MCP handler: who a request is from, and telling clients when the tools change.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ErrorCode, Implementation, ListResourceTemplatesResult,
    ListResourcesResult, ListToolsResult, PaginatedRequestParams, ProtocolVersion, ReadResourceRequestParams,
    ReadResourceResponse, ServerCapabilities, ServerConfig, SubscriptionFilter, Tool,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{malformed, tools};
use crate::error::{self, Error, Result};
use crate::gate::{Gate, ToolNames};
use crate::identity::Caller;

const WATCH: Duration = Duration::from_millis(300);

/// Earlier versions have batches, or another transport, and no resource servers.
const HTTP_VERSIONS: &[ProtocolVersion] =
    &[ProtocolVersion::V_2025_06_18, ProtocolVersion::V_2025_11_25, ProtocolVersion::V_2026_07_28];

pub type Context = RequestContext<RoleServer>;

#[derive(Clone)]
pub struct Server {
    pub gate: Arc<Gate>,
    pub names: ToolNames,
    /// The one caller of a stdio server. Over HTTP each request brings its own, verified.
    pinned: Option<Arc<Caller>>,
    changes: watch::Receiver<()>,
    /// The one task that tells this session's client of changes. It ends with the session.
    notifier: Arc<OnceLock<AbortOnDropHandle<()>>>,
}

impl Server {
    /// A broken policy file does not stop the server: its calls say so until the file is mended.
    pub fn start(gate: Gate, pinned: Option<Caller>, names: ToolNames) -> Result<Self> {
        let gate = Arc::new(gate);
        let mut seen = gate.rules().ok();
        if let Some(rules) = &seen {
            tools::check_names(&rules.catalog, names)?;
        }
        let (changed, changes) = watch::channel(());
        let watched = Arc::downgrade(&gate);
        tokio::spawn(async move {
            while !changed.is_closed() {
                tokio::time::sleep(WATCH).await;
                let Some(gate) = watched.upgrade() else { return };
                let now = tokio::task::spawn_blocking(move || gate.refresh_rules().ok()).await.ok().flatten();
                if now.as_ref().map(Arc::as_ptr) != seen.as_ref().map(Arc::as_ptr) {
                    seen = now;
                    changed.send_replace(());
                }
            }
        });
        Ok(Self { gate, names, pinned: pinned.map(Arc::new), changes, notifier: Arc::default() })
    }

    /// The same server for one more client.
    pub fn for_session(&self) -> Self {
        Self { notifier: Arc::default(), ..self.clone() }
    }

    /// Runs blocking work for the request's caller, off the protocol's thread.
    pub async fn with_caller<T: Send + 'static>(
        &self,
        context: &Context,
        work: impl FnOnce(&Gate, &Caller) -> Result<T, ErrorData> + Send + 'static,
    ) -> Result<T, ErrorData> {
        let verified = || {
            context.extensions.get::<axum::http::request::Parts>()?.extensions.get::<Arc<Caller>>().cloned()
        };
        let caller = self
            .pinned
            .clone()
            .or_else(verified)
            .ok_or_else(|| ErrorData::invalid_request("the request has no verified caller", None))?;
        let gate = Arc::clone(&self.gate);
        tokio::task::spawn_blocking(move || work(&gate, &caller))
            .await
            .map_err(|error| protocol_error(Error::internal(error)))?
    }

    pub fn caller(&self, context: &Context) -> Result<Arc<Caller>, ErrorData> {
        let verified = || {
            context.extensions.get::<axum::http::request::Parts>()?.extensions.get::<Arc<Caller>>().cloned()
        };
        self.pinned
            .clone()
            .or_else(verified)
            .ok_or_else(|| ErrorData::invalid_request("the request has no verified caller", None))
    }

    fn changes_from_now(&self) -> watch::Receiver<()> {
        let mut changes = self.changes.clone();
        changes.mark_unchanged();
        changes
    }
}

/// For requests that have no result in which to carry a failure.
pub fn protocol_error(error: Error) -> ErrorData {
    let code = match error.code() {
        error::ErrorCode::InvalidInput => ErrorCode::INVALID_PARAMS,
        error::ErrorCode::NotFound => ErrorCode::RESOURCE_NOT_FOUND,
        error::ErrorCode::Forbidden => ErrorCode::INVALID_REQUEST,
        _ => ErrorCode::INTERNAL_ERROR,
    };
    ErrorData::new(code, error.to_string(), serde_json::to_value(&error).ok())
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let mut capabilities =
            ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build();
        if self.pinned.as_ref().is_some_and(|caller| self.offers_resources(caller)) {
            capabilities.resources = Some(rmcp::model::ResourcesCapability::default());
        }
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("animus-gate", env!("CARGO_PKG_VERSION")))
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        Cow::Borrowed(if self.pinned.is_some() { ProtocolVersion::KNOWN_VERSIONS } else { HTTP_VERSIONS })
    }

    /// The HTTP transport checks `Mcp-Param-*` headers against this schema. No client is shown it.
    fn get_tool(&self, name: &str) -> Option<Tool> {
        let rules = self.gate.rules().ok()?;
        let action = tools::resolve(&rules.catalog, self.names, name)?;
        Some(Tool::new(name.to_owned(), "", action.input_schema.clone()))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        let names = self.names;
        self.with_caller(&context, move |gate, caller| {
            tools::list(gate, caller, names).map_err(protocol_error)
        })
        .await
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = match context.meta.get(malformed::MARK) {
            Some(_) => Err(Error::invalid("tools/call takes a `name`, and `arguments` as a JSON object")),
            None => Ok(request.arguments.unwrap_or_default().into()),
        };
        self.call(request.name.into_owned(), arguments, &context).await.map(Into::into)
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Result<ListResourcesResult, ErrorData> {
        self.resources(&context).await
    }

    async fn list_resource_templates(
        &self,
        _: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        self.resources(&context).await.map(|_| ListResourceTemplatesResult::default())
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        self.resource(request.uri, &context).await.map(Into::into)
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let mut changes = self.changes_from_now();
        let peer = context.peer;
        let notify = async move {
            while changes.changed().await.is_ok() && peer.notify_tool_list_changed().await.is_ok() {}
        };
        self.notifier.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(notify)));
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(requested.clone())
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
        let mut changes = self.changes_from_now();
        let forward = async {
            while changes.changed().await.is_ok() {
                // Refused if the client did not ask for this kind of notice.
                let _ = subscription.sink().notify_tool_list_changed().await;
            }
        };
        tokio::select! {
            () = subscription.cancelled() => Ok(()),
            () = forward => Ok(()),
        }
    }
}
