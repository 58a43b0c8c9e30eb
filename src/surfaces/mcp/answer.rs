//! What the server sends about a request: its progress, and then its answer.

use futures::future::OptionFuture;
use serde::Serialize;
use serde_json::json;
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::asking::{Outlet, Peer};
use super::message::Request;
use crate::base::json::{self, Object};
use crate::gate::Progress;
use crate::system::rpc::{self, Id, Revision, RpcCode, RpcError};

/// A response as one line, and its error code if it is an error.
pub struct Answer {
    pub line: Vec<u8>,
    pub code: Option<RpcCode>,
}

impl Answer {
    pub fn new(id: &Id, line: Result<Vec<u8>, RpcError>) -> Self {
        line.map_or_else(|error| Self::failure(Some(id), &error), |line| Self { line, code: None })
    }

    pub fn failure(id: Option<&Id>, error: &RpcError) -> Self {
        Self { line: rpc::failure(id, error).unwrap_or_default(), code: Some(error.code) }
    }
}

/// A result, with the mark that revisions without sessions want on each.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Complete<T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    result_type: Option<&'static str>,
    #[serde(flatten)]
    result: T,
}

impl<T> Complete<T> {
    pub fn new(result: T, revision: Revision) -> Self {
        Self { result_type: (!revision.has_sessions()).then_some("complete"), result }
    }
}

/// A result that those revisions let a client cache. Ours depend on the caller, and on policies
/// that may change at any time.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed<T> {
    #[serde(flatten)]
    result: Complete<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl_ms: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_scope: Option<&'static str>,
}

impl<T> Listed<T> {
    pub fn new(result: T, revision: Revision) -> Self {
        let may_cache = !revision.has_sessions();
        let result = Complete::new(result, revision);
        Self { result, ttl_ms: may_cache.then_some(0), cache_scope: may_cache.then_some("private") }
    }
}

/// What goes to the client before a request's answer: progress, if it asked for that, and questions.
pub struct Reports {
    progress: Option<(Id, Progress)>,
    lines: Option<UnboundedReceiver<Vec<u8>>>,
}

impl Reports {
    pub fn of(request: &Request, peer: Option<&Peer>) -> (Self, Outlet) {
        let token = request.meta.get("progressToken").and_then(|token| json::typed(token.clone()).ok());
        let progress = token.map(|token| (token, Progress::default()));
        let (sender, lines) = peer.filter(|peer| peer.modes.any()).map(|_| mpsc::unbounded_channel()).unzip();
        let outlet =
            Outlet { progress: progress.as_ref().map(|(_, progress)| progress.clone()), lines: sender };
        (Self { progress, lines }, outlet)
    }

    pub async fn next(&mut self) -> Vec<u8> {
        let report =
            self.progress.as_ref().map(async |(token, progress)| notification(token, progress.next().await));
        tokio::select! {
            biased;
            Some(Some(line)) = OptionFuture::from(self.lines.as_mut().map(UnboundedReceiver::recv)) => line,
            Some(report) = OptionFuture::from(report) => report,
            else => std::future::pending().await,
        }
    }

    /// Questions are of no use once there is an answer.
    pub fn try_next(&self) -> Option<Vec<u8>> {
        let (token, progress) = self.progress.as_ref()?;
        Some(notification(token, progress.try_next()?))
    }
}

fn notification(token: &Id, mut report: Object) -> Vec<u8> {
    report.insert("progressToken".to_owned(), json!(token));
    rpc::notification("notifications/progress", &report).unwrap_or_default()
}
