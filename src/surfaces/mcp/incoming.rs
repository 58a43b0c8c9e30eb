//! A request on its way to the gate, and what is known of its client.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

use super::message::Request;
use crate::base::error::{Error, Result};
use crate::base::json::{self, Object, RawObject};
use crate::gate::{Asker, Call, Gate, Progress, ReplyData, Updates};
use crate::model::catalog::Offer;
use crate::model::identity::Caller;
use crate::model::records::audit::{AuditKind, RequestIds};
use crate::store::SessionKey;
use crate::system::rpc::{Modes, Revision, RpcCode, RpcError};
use crate::upstream;

/// A request, with all that a call of the gate needs.
pub struct Incoming {
    pub caller: Arc<Caller>,
    pub request: Request,
    pub revision: Revision,
    pub cancel: CancellationToken,
    pub left: Option<CancellationToken>,
    pub progress: Option<Progress>,
    /// For whole messages that go before the answer. There is none unless the client takes elicitations.
    pub to_client: Option<UnboundedSender<Vec<u8>>>,
    pub peer: Option<Arc<Peer>>,
    pub asker: Option<Asker>,
}

/// A client that has a session.
#[derive(Default)]
pub struct Peer {
    /// The session's id, which only the client and the servers that it has reached know.
    pub secret: String,
    /// Where the store has the session. It has none of those on stdio.
    pub key: Option<SessionKey>,
    pub modes: Modes,
    pub ended: CancellationToken,
}

impl Incoming {
    /// A call with the ids in `meta`, and the request's cancellation and progress.
    pub fn call(&self, kind: AuditKind, tool: &str, arguments: Result<Value>, meta: Object) -> Call {
        let ids = RequestIds::read(|name| match meta.get(&format!("animus/{name}")) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(id)) => Ok(Some(id.clone())),
            Some(_) => Err(Error::invalid(format!("_meta `animus/{name}` must be a string"))),
        });
        let call = Call::new(kind, tool, ids.clone().and(arguments));
        let (cancel, progress, asker) = (self.cancel.clone(), self.progress.clone(), self.asker.clone());
        Call { ids: ids.unwrap_or_default(), cancel, left: self.left.clone(), progress, asker, meta, ..call }
    }

    /// Makes a call that is not a tool's, and gives its result without what the upstream said of its
    /// form. `target` is the action and its arguments. A request that has none is audited too.
    pub async fn submit(
        &self,
        gate: &Gate,
        offer: Offer,
        target: Result<(String, Value)>,
        updates: Option<Updates>,
    ) -> Result<RawObject> {
        let kind = match offer {
            Offer::Prompt => AuditKind::McpPrompt,
            Offer::Completion => AuditKind::McpCompletion,
            _ => AuditKind::McpResource,
        };
        let submit = |action: &str, arguments| {
            let call = self.call(kind, action, arguments, self.request.meta.clone());
            gate.submit(Arc::clone(&self.caller), Call { updates, ..call })
        };
        let reply = match target {
            Ok((action, arguments)) => submit(&action, Ok(arguments)).await?,
            Err(error) => {
                let _ = submit(offer.method(), Err(error.clone())).await;
                return Err(error.shown(self.caller.is_operator()));
            }
        };
        let mut result = match reply.data {
            ReplyData::Relayed(result) => result,
            ReplyData::Builtin(data) => serde_json::from_str(&json::text(&data)?).map_err(Error::internal)?,
        };
        result.0.retain(|name, _| !["resultType", "ttlMs", "cacheScope"].contains(&name.as_str()));
        if let Some(message) = reply.approver_message {
            let mut meta: Object = result.get("_meta").unwrap_or_default();
            meta.insert("animus/approver_message".to_owned(), message.into());
            result.set("_meta", &meta)?;
        }
        Ok(result)
    }

    /// An upstream's own error if it is one, with the code that the client's revision has for it.
    pub fn rpc_error(&self, error: Error) -> RpcError {
        let error = upstream::protocol_error(&error).unwrap_or_else(|| error.into());
        match error.code {
            RpcCode::RESOURCE_NOT_FOUND if !self.revision.has_sessions() => {
                RpcError { code: RpcCode::INVALID_PARAMS, ..error }
            }
            _ => error,
        }
    }
}
