//! Answers a request, whichever transport it came by, with the elicitations that it leads to.

use std::sync::Arc;

use super::answer::Answer;
use super::dispatch::dispatch;
use super::incoming::Incoming;
use super::server::{Server, stopped};
use super::{elicitation, rounds};

/// Answers anything but a subscription, which has no answer until it ends.
pub async fn respond(server: &Arc<Server>, incoming: Incoming) -> Answer {
    tracing::trace!(method = ?incoming.request.method, revision = %incoming.revision, "answering a request");
    let (id, cancel) = (incoming.request.id.clone(), incoming.cancel.clone());
    let answering = async {
        match elicitation::modes(server, &incoming) {
            _ if rounds::is_later_round(&incoming) => Box::pin(rounds::resume(server, incoming)).await,
            None => dispatch(server, incoming).await,
            Some(modes) if incoming.revision.has_sessions() => {
                Box::pin(elicitation::answer_in_session(server, incoming, modes)).await
            }
            Some(modes) => Box::pin(rounds::begin(server, incoming, modes)).await,
        }
    };
    let line = tokio::select! {
        biased;
        line = answering => line,
        () = server.given_up(&cancel) => Err(stopped()),
    };
    line.map_or_else(|error| Answer::failure(Some(&id), &error), |line| Answer { line, code: None })
}
