//! A request on its way to the gate, and what is known of its client.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;

use super::message::Request;
use crate::base::error::{Error, Result};
use crate::base::json::{self, RawObject};
use crate::gate::{Asker, Call, Gate, Progress, ReplyData};
use crate::model::identity::Caller;
use crate::model::records::audit::{AuditKind, RequestIds};
use crate::store::SessionKey;
use crate::system::rpc::{Modes, Revision, RpcCode, RpcError};
use crate::upstream;

/// A request, with all that a call of the gate needs.
pub struct Asking {
    pub caller: Arc<Caller>,
    pub request: Request,
    pub revision: Revision,
    pub cancel: CancellationToken,
    pub outlet: Outlet,
    pub peer: Option<Arc<Peer>>,
    pub asker: Option<Asker>,
}

/// The ways to the client, while its request has no answer.
#[derive(Default)]
pub struct Outlet {
    pub progress: Option<Progress>,
    /// For whole messages. There is none unless the client can be asked questions.
    pub lines: Option<UnboundedSender<Vec<u8>>>,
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

impl Asking {
    /// A call with the request's ids, cancellation and progress.
    pub fn call(&mut self, kind: AuditKind, tool: &str, arguments: Result<Value>) -> Call {
        let meta = std::mem::take(&mut self.request.meta);
        let ids = RequestIds::read(|name| match meta.get(&format!("animus/{name}")) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(id)) => Ok(Some(id.clone())),
            Some(_) => Err(Error::invalid(format!("_meta `animus/{name}` must be a string"))),
        });
        let mut call = Call::new(kind, tool, ids.clone().and(arguments));
        call.ids = ids.unwrap_or_default();
        call.cancel = self.cancel.clone();
        call.progress = self.outlet.progress.take();
        call.asker = self.asker.take();
        call.meta = meta;
        call
    }

    /// The result of a call that is not a tool's, without what the upstream said of its form.
    pub async fn submit(&self, gate: &Gate, call: Call) -> Result<RawObject> {
        let reply = gate.submit(Arc::clone(&self.caller), call).await?;
        let mut result = match reply.data {
            ReplyData::Relayed(result) => result,
            ReplyData::Builtin(data) => serde_json::from_str(&json::text(&data)?).map_err(Error::internal)?,
        };
        result.0.retain(|name, _| !["resultType", "ttlMs", "cacheScope"].contains(&name.as_str()));
        if let Some(message) = reply.approver_message {
            let mut meta: json::Object = result.get("_meta").unwrap_or_default();
            meta.insert("animus/approver_message".to_owned(), message.into());
            result.set("_meta", &meta)?;
        }
        Ok(result)
    }

    /// Audits a request that names nothing that is served.
    pub async fn refuse(&mut self, gate: &Gate, kind: AuditKind, name: &str, error: Error) -> Error {
        let call = self.call(kind, name, Err(error.clone()));
        let _ = self.submit(gate, call).await;
        error.shown(self.caller.is_operator())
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
