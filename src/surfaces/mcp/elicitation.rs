//! Puts an upstream's elicitations, once they are allowed, to the client whose call it is serving.
//! A client with a session gets each as a request on the call's own stream.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;
use tokio::time::timeout;

use super::dispatch::dispatch;
use super::incoming::Incoming;
use super::mailbox::{self, Address};
use super::server::Server;
use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::base::limits;
use crate::gate::{Asker, Elicitation};
use crate::model::catalog::Offer;
use crate::model::identity::Caller;
use crate::system::rpc::{self, Id, Modes, RpcError};

pub const TO_ANSWER: Duration = Duration::from_secs(10 * 60);

/// How this request's client can be asked, if an upstream may ask.
pub fn modes(server: &Server, incoming: &Incoming) -> Option<Modes> {
    let modes = match &incoming.peer {
        Some(peer) if incoming.revision.has_sessions() => peer.modes,
        _ => Modes::of(incoming.request.meta.get(rpc::META_CAPABILITIES)?),
    };
    (modes.any() && incoming.request.method.may_elicit() && is_configured(server)).then_some(modes)
}

pub fn is_configured(server: &Server) -> bool {
    server
        .gate
        .rules()
        .is_ok_and(|rules| rules.config.upstreams.values().any(|upstream| upstream.elicitation))
}

pub async fn answer_in_session(
    server: &Server,
    mut incoming: Incoming,
    modes: Modes,
) -> Result<Vec<u8>, RpcError> {
    let (asker, mut questions) = Asker::new(modes);
    let (caller, lines) = (Arc::clone(&incoming.caller), incoming.to_client.take());
    incoming.asker = lines.as_ref().map(|_| asker);
    let ask_each = async {
        while let Some((Elicitation { params, mut answer }, lines)) =
            questions.recv().await.zip(lines.as_ref())
        {
            tokio::select! {
                answered = ask_in_session(server, &caller, lines, params) => drop(answer.send(answered)),
                () = answer.closed() => {}
            }
        }
        std::future::pending().await
    };
    tokio::select! {
        line = dispatch(server, incoming) => line,
        never = ask_each => never,
    }
}

async fn ask_in_session(
    server: &Server,
    caller: &Arc<Caller>,
    lines: &UnboundedSender<Vec<u8>>,
    mut params: Object,
) -> Result<Object> {
    let token = mailbox::token()?;
    let mut answers = server.mailboxes.open(&Address::<Option<Object>>::new(caller, &token)?).await?;
    if params.contains_key("url") {
        params.entry("elicitationId").or_insert(mailbox::token()?.into());
    }
    let request = rpc::request(&Id::Text(token), Offer::Elicitation.method(), &params)?;
    lines.send(request).map_err(|_| unanswered())?;
    timeout(TO_ANSWER, answers.next()).await.ok().flatten().ok_or_else(unanswered)
}

/// A client's response to a request that [`ask_in_session`] made, on any server.
pub async fn take_response(
    server: &Server,
    caller: &Arc<Caller>,
    id: &str,
    result: Option<Object>,
) -> Result<()> {
    if is_configured(server) {
        server.mailboxes.post(&Address::new(caller, &id)?, &result.filter(is_small)).await?;
    }
    Ok(())
}

pub fn is_small(answer: &Object) -> bool {
    json::text(answer).is_ok_and(|text| text.len() <= limits::SMALL_MESSAGE)
}

pub fn unanswered() -> Error {
    Error::unavailable("the client gave no answer to the upstream's question")
}
