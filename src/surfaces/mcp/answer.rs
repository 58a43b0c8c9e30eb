//! What the server sends about a request: its progress, and then its answer.

use futures::future::OptionFuture;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::incoming::Incoming;
use crate::base::error::Error;
use crate::base::error::Result;
use crate::base::json::RawObject;
use crate::base::json::{self, Object};
use crate::gate::Progress;
use crate::system::rpc::{self, Id, Revision, RpcCode, RpcError};

/// A response as one line, and its error code if it is an error.
pub struct Answer {
    pub line: Vec<u8>,
    pub code: Option<RpcCode>,
}

impl Answer {
    pub fn failure(id: Option<&Id>, error: &RpcError) -> Self {
        Self { line: rpc::failure(id, error).unwrap_or_default(), code: Some(error.code) }
    }
}

#[derive(Serialize)]
struct WithCaching<T> {
    #[serde(flatten)]
    result: T,
    #[serde(flatten)]
    caching: Option<Value>,
}

/// The response that has this result.
pub fn complete(id: &Id, revision: Revision, result: impl Serialize) -> Result<Vec<u8>> {
    if revision.has_sessions() {
        return rpc::success(id, &result);
    }
    let mut result: RawObject = serde_json::from_str(&json::text(&result)?).map_err(Error::internal)?;
    let mut meta: Object = result.get("_meta").unwrap_or_default();
    meta.insert("io.modelcontextprotocol/serverInfo".to_owned(), json::value(&rpc::implementation())?);
    result.set("_meta", &meta)?;
    result.set("resultType", &"complete")?;
    rpc::success(id, &result)
}

/// The result with which the server ends a `subscriptions/listen`.
pub fn end_of_subscription(id: &Id) -> Vec<u8> {
    complete(id, Revision::NEWEST, json!({"_meta": {rpc::META_SUBSCRIPTION: id}})).unwrap_or_default()
}

/// As [`complete`], for a kind of result that those revisions let a client cache. Ours depend on the
/// caller, and on policies that may change at any time.
pub fn uncached(id: &Id, revision: Revision, result: impl Serialize) -> Result<Vec<u8>> {
    let caching = (!revision.has_sessions()).then(|| json!({"ttlMs": 0, "cacheScope": "private"}));
    complete(id, revision, WithCaching { result, caching })
}

/// What goes to the client before a request's answer: progress, if it asked for that, and elicitations.
pub struct Reports {
    progress: Option<(Id, Progress)>,
    lines: Option<UnboundedReceiver<Vec<u8>>>,
}

impl Reports {
    /// Gives the request its ways to the client.
    pub fn open(incoming: &mut Incoming) -> Self {
        let token =
            incoming.request.meta.get("progressToken").and_then(|token| json::typed(token.clone()).ok());
        let progress = token.map(|token| (token, incoming.progress.insert(Progress::default()).clone()));
        let elicited = incoming.peer.as_ref().filter(|peer| peer.modes.any());
        let (to_client, lines) = elicited.map(|_| mpsc::unbounded_channel()).unzip();
        incoming.to_client = to_client;
        Self { progress, lines }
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

    /// Elicitations are of no use once there is an answer.
    pub fn try_next(&self) -> Option<Vec<u8>> {
        let (token, progress) = self.progress.as_ref()?;
        Some(notification(token, progress.try_next()?))
    }
}

fn notification(token: &Id, mut report: Object) -> Vec<u8> {
    report.insert("progressToken".to_owned(), json!(token));
    rpc::notification("notifications/progress", &report).unwrap_or_default()
}
