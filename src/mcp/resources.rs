//! MCP's resources, each request decided as an action like any other.

use rmcp::ErrorData;
use rmcp::model::{CacheScope, ListResourcesResult, ReadResourceResult};
use serde_json::{Value, json};

use super::server::{Context, Server, protocol_error};
use super::tool_call::request;
use crate::error::{ErrorCode, Result};
use crate::identity::Caller;
use crate::json;
use crate::records::audit::AuditKind;

const LIST: &str = "animus.resources.list";
const READ: &str = "animus.resources.read";

impl Server {
    pub fn offers_resources(&self, caller: &Caller) -> bool {
        let denial = self.gate.rules().and_then(|rules| rules.certain_denial(caller, rules.action(LIST)?));
        matches!(denial, Ok(None))
    }

    /// A denied list is empty. Its audit record says why.
    pub async fn resources(&self, context: &Context) -> Result<ListResourcesResult, ErrorData> {
        let mut listed: ListResourcesResult = match self.ask(LIST, json!({}), context).await? {
            Err(error) if error.code() == ErrorCode::Forbidden => ListResourcesResult::default(),
            listed => listed.and_then(json::typed).map_err(protocol_error)?,
        };
        (listed.cache_scope, listed.ttl_ms) = (Some(CacheScope::Private), Some(0));
        Ok(listed)
    }

    pub async fn resource(&self, uri: String, context: &Context) -> Result<ReadResourceResult, ErrorData> {
        let mut read: ReadResourceResult = self
            .ask(READ, json!({"uri": uri}), context)
            .await?
            .and_then(json::typed)
            .map_err(protocol_error)?;
        (read.cache_scope, read.ttl_ms) = (Some(CacheScope::Private), Some(0));
        Ok(read)
    }

    async fn ask(
        &self,
        action: &str,
        arguments: Value,
        context: &Context,
    ) -> Result<Result<Value>, ErrorData> {
        let call = request(AuditKind::McpResource, action, Ok(arguments), context);
        self.with_caller(context, move |gate, caller| {
            Ok(gate.invoke(caller, call).and_then(|reply| reply.data.into_value()))
        })
        .await
    }
}
