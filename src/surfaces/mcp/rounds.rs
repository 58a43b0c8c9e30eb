//! Elicitations for a client without a session. It gets each as the call's result, and calls again with
//! the answer, on any server. The call itself waits where it began, so it is sent only once.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::dispatch::dispatch;
use super::elicitation::{TO_ANSWER, is_configured, is_small, unanswered};
use super::incoming::Incoming;
use super::mailbox::{self, Address, Mailbox};
use super::server::Server;
use crate::base::error::{Error, Result};
use crate::base::json::{self, Object, RawObject};
use crate::gate::{Asker, Elicitation};
use crate::model::catalog::Offer;
use crate::model::identity::Caller;
use crate::system::rpc::{self, Id, Modes, RpcError};

/// The name of the one elicitation in each round.
const INPUT_NAME: &str = "question";
const BETWEEN_HEARTBEATS: Duration = Duration::from_secs(10);
const FOR_FIRST_HEARTBEAT: Duration = Duration::from_secs(5);

/// From a later request to the call that waits.
#[derive(Serialize, Deserialize)]
enum ToCall {
    /// With the token of the box that the request reads.
    Answer(Option<Object>, String),
    Cancel,
}

/// From the call to that request.
#[derive(Serialize, Deserialize)]
enum ToRequest {
    Working,
    Done(Result<String, RpcError>),
}

/// The call outlives this request, but only while it waits for an answer.
pub async fn begin(server: &Arc<Server>, mut incoming: Incoming, modes: Modes) -> Result<Vec<u8>, RpcError> {
    let hung_up = std::mem::replace(&mut incoming.cancel, server.cancellation());
    let (cancel, caller, id) =
        (incoming.cancel.clone(), Arc::clone(&incoming.caller), incoming.request.id.clone());
    let about = fingerprint(&incoming);
    let (first, mut outcome) = oneshot::channel();
    let rounds = Rounds { server: Arc::clone(server), caller, about, id, cancel: cancel.clone() };
    tokio::spawn(rounds.run(incoming, modes, first));
    tokio::select! {
        line = &mut outcome => return line.map_err(Error::internal)?,
        () = hung_up.cancelled() => cancel.cancel(),
    }
    outcome.await.map_err(Error::internal)?
}

type Outcome = Result<Vec<u8>, RpcError>;

struct Rounds {
    server: Arc<Server>,
    caller: Arc<Caller>,
    /// What a later request must repeat.
    about: String,
    id: Id,
    cancel: CancellationToken,
}

/// The request that gets the call's next elicitation, or its result.
enum Waiting {
    First(oneshot::Sender<Outcome>),
    Later(Address<ToRequest>),
    None,
}

impl Rounds {
    async fn run(self, mut incoming: Incoming, modes: Modes, first: oneshot::Sender<Outcome>) {
        let (asker, mut questions) = Asker::new(modes);
        incoming.asker = Some(asker);
        let mut call = pin!(dispatch(&self.server, incoming));
        let mut waiting = Waiting::First(first);
        let mut from_client = None;
        let outcome = loop {
            let message = futures::future::OptionFuture::from(from_client.as_mut().map(Mailbox::next));
            let Elicitation { params, answer } = tokio::select! {
                outcome = &mut call => break outcome,
                Some(question) = questions.recv() => question,
                Some(message) = message => {
                    if let ToCall::Cancel = message {
                        self.cancel.cancel();
                    }
                    continue;
                }
                () = sleep(BETWEEN_HEARTBEATS) => {
                    self.send_heartbeat(&waiting).await;
                    continue;
                }
            };
            match self.ask(params, &mut waiting).await {
                Ok((answered, mailbox)) => {
                    from_client = Some(mailbox);
                    drop(answer.send(answered.ok_or_else(unanswered)));
                }
                Err(error) => {
                    drop(answer.send(Err(error)));
                    if let Waiting::None = waiting {
                        self.cancel.cancel();
                    }
                }
            }
        };
        self.conclude(waiting, outcome).await;
    }

    async fn ask(
        &self,
        mut params: Object,
        waiting: &mut Waiting,
    ) -> Result<(Option<Object>, Mailbox<ToCall>)> {
        let _slot = self.server.waiting_calls.take(&self.caller)?;
        let state = mailbox::token()?;
        let mut mailbox =
            self.server.mailboxes.open(&Address::new(&self.caller, &(&state, &self.about))?).await?;
        params.shift_remove("elicitationId");
        let request = json!({"method": Offer::Elicitation.method(), "params": params});
        let result = json!({"resultType": rpc::INPUT_REQUIRED, "inputRequests": {INPUT_NAME: request}, "requestState": state});
        self.conclude(std::mem::replace(waiting, Waiting::None), Ok(rpc::success(&self.id, &result)?)).await;

        let message = self.cancel.run_until_cancelled(timeout(TO_ANSWER, mailbox.next())).await;
        let Some(Ok(ToCall::Answer(answer, reply_to))) = message else { return Err(unanswered()) };
        *waiting = Waiting::Later(Address::new(&self.caller, &reply_to)?);
        self.send_heartbeat(waiting).await;
        Ok((answer, mailbox))
    }

    async fn send_heartbeat(&self, waiting: &Waiting) {
        if let Waiting::Later(address) = waiting {
            let _ = self.server.mailboxes.post(address, &ToRequest::Working).await;
        }
    }

    async fn conclude(&self, waiting: Waiting, outcome: Outcome) {
        match waiting {
            Waiting::First(first) => drop(first.send(outcome)),
            Waiting::Later(address) => {
                let done = ToRequest::Done(outcome.map(|line| String::from_utf8_lossy(&line).into_owned()));
                let _ = self.server.mailboxes.post(&address, &done).await;
            }
            Waiting::None => {}
        }
    }
}

pub fn is_later_round(incoming: &Incoming) -> bool {
    !incoming.revision.has_sessions()
        && incoming.request.method.may_elicit()
        && incoming.request.params["requestState"].is_string()
}

/// Hands the answer to the call that waits for it. It never starts a call.
pub async fn resume(server: &Server, incoming: Incoming) -> Result<Vec<u8>, RpcError> {
    let gone =
        || Error::invalid("no such call is waiting with this `requestState`; it may have taken effect");
    let Incoming { caller, request, cancel, .. } = &incoming;
    let call = Address::new(caller, &(&request.params["requestState"], fingerprint(&incoming)))?;
    let reply_to = mailbox::token()?;
    let mut replies = server.mailboxes.open(&Address::new(caller, &reply_to)?).await?;
    let answer = request.params["inputResponses"][INPUT_NAME].as_object().cloned().filter(is_small);
    if !(is_configured(server) && server.mailboxes.post(&call, &ToCall::Answer(answer, reply_to)).await?) {
        return Err(gone().into());
    }
    let mut patience = FOR_FIRST_HEARTBEAT;
    loop {
        let Some(reply) = cancel.run_until_cancelled(timeout(patience, replies.next())).await else {
            server.mailboxes.post(&call, &ToCall::Cancel).await?;
            return Err(Error::cancelled().into());
        };
        match reply.map_err(|_| gone())? {
            ToRequest::Working => patience = BETWEEN_HEARTBEATS * 3,
            ToRequest::Done(line) => {
                let response: RawObject = serde_json::from_str(&line?).map_err(Error::internal)?;
                return Ok(rpc::success(&request.id, &response.0.get("result"))?);
            }
        }
    }
}

fn fingerprint(incoming: &Incoming) -> String {
    let named: Value = ["name", "arguments", "uri"].map(|name| incoming.request.params[name].clone()).into();
    json::fingerprint(named)
}
