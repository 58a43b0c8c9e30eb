//! Carries one request's progress and answer to its client.

use std::time::Duration;

use axum::body::Bytes;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;

use super::response::{self, event};
use crate::base::error::Error;
use crate::surfaces::http::{Busy, Refusal, Shares, counted};
use crate::surfaces::mcp::answer::{Answer, Reports};
use crate::system::rpc::{Revision, RpcCode};
use crate::system::run_to_end::RunToEnd;

/// An answer that is ready this soon goes as plain JSON. A later one needs a stream, with its pings.
const PROMPTLY: Duration = Duration::from_secs(1);

pub struct Exchange {
    /// The request's task keeps its shares until then, so hanging up does not make room for another.
    pub answer: oneshot::Receiver<(Answer, Shares)>,
    pub reports: Reports,
    /// Without a session a client cancels by hanging up.
    pub _cancel: Option<DropGuard>,
    /// In a session, hanging up only ends a wait for an approval.
    pub connected: Option<DropGuard>,
}

/// Where an exchange goes if its stream breaks, and the event id by which its client can ask for it.
pub struct Resumable {
    pub event_id: u64,
    pub park: Box<dyn FnOnce(Exchange) + Send>,
}

enum Next {
    Report(Vec<u8>),
    Answer(Answer, Shares),
    Failed(Error),
}

struct Streaming {
    exchange: Option<Exchange>,
    resumable: Option<Resumable>,
}

impl Exchange {
    /// `work` makes the answer. It goes on by itself once there is a stream, or the client has gone.
    pub async fn respond(
        mut self,
        mut work: RunToEnd<()>,
        revision: Revision,
        busy: Busy,
        resumable: impl FnOnce() -> Option<Resumable>,
    ) -> Response {
        let first = tokio::select! {
         biased;
         () = &mut work => Ok(self.next().await),
         report = self.reports.next() => Ok(Next::Report(report)),
         () = tokio::time::sleep(PROMPTLY) => Err(()),
        };
        match first {
            Ok(Next::Answer(answer, shares)) => match self.reports.try_next() {
                None => response::json(status(&answer, revision), counted(answer.line, shares)),
                Some(report) => {
                    let events = [event(&report).into(), self.last_events(&answer, shares)];
                    response::events(stream::iter(events), busy)
                }
            },
            Ok(Next::Report(report)) => self.stream(Some(report), revision, busy, resumable()),
            Ok(Next::Failed(error)) => Refusal::Fault(error).into_response(),
            Err(()) => self.stream(None, revision, busy, resumable()),
        }
    }

    pub fn stream(
        self,
        report: Option<Vec<u8>>,
        revision: Revision,
        busy: Busy,
        resumable: Option<Resumable>,
    ) -> Response {
        // Clients of earlier revisions do not expect an event without a message.
        let no_message = if revision >= Revision::November2025 { "data:\n\n" } else { "\n" };
        let id = resumable.as_ref().map(|resumable| format!("id: {}\n{no_message}", resumable.event_id));
        let first = id.map(Bytes::from).into_iter().chain(report.map(|report| event(&report).into()));
        let rest =
            stream::unfold(Streaming { exchange: Some(self), resumable }, |mut streaming| async move {
                let events = match streaming.exchange.as_mut()?.next().await {
                    Next::Report(report) => event(&report).into(),
                    Next::Answer(answer, shares) => streaming.exchange.take()?.last_events(&answer, shares),
                    Next::Failed(_) => streaming.exchange.take().and(None)?,
                };
                Some((events, streaming))
            });
        response::events(stream::iter(first).chain(rest), busy)
    }

    async fn next(&mut self) -> Next {
        tokio::select! {
            biased;
            ended = &mut self.answer => match ended {
                Ok((answer, shares)) => Next::Answer(answer, shares),
                Err(error) => Next::Failed(Error::internal(error)),
            },
            report = self.reports.next() => Next::Report(report),
        }
    }

    /// The reports that are still unread, and the answer.
    fn last_events(self, answer: &Answer, shares: Shares) -> Bytes {
        let reports = std::iter::from_fn(|| self.reports.try_next()).map(|report| event(&report));
        counted(reports.chain([event(&answer.line)]).collect::<Vec<_>>().concat(), shares)
    }
}

impl Drop for Streaming {
    fn drop(&mut self) {
        if let Some((mut exchange, resumable)) = self.exchange.take().zip(self.resumable.take()) {
            exchange.connected = None;
            (resumable.park)(exchange);
        }
    }
}

fn status(answer: &Answer, revision: Revision) -> StatusCode {
    let is_unknown = answer.code == Some(RpcCode::METHOD_NOT_FOUND) && !revision.has_sessions();
    if is_unknown { StatusCode::NOT_FOUND } else { StatusCode::OK }
}
