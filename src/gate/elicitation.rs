//! An upstream's elicitations during a call. Each is a call of its own, whose effect is to ask the client.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::call::{Call, Reply, ReplyData};
use super::channels::{Elicitation, Elicitations};
use super::steps::Steps;
use super::upstreams::{Cleared, Delivery, Reservation};
use super::writing::WritingCall;
use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::model::catalog::Offer;
use crate::model::config::upstream::UpstreamName;
use crate::model::records::audit::AuditKind;
use crate::system::rpc::Mode;

/// Of an upstream's parameters, only these are decided and passed on.
const PARAMETERS: [&str; 5] = ["mode", "message", "requestedSchema", "url", "elicitationId"];

/// Stands where a connection does for other calls.
pub(super) struct OwnClient;

#[derive(Serialize, Deserialize)]
struct Answer {
    action: Choice,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<Object>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Choice {
    Accept,
    Decline,
    Cancel,
}

/// Waits for the delivery, and takes the upstream's elicitations meanwhile, one at a time.
pub async fn attend(
    steps: &Steps,
    server: &UpstreamName,
    mut delivery: BoxFuture<'static, Delivery>,
    mut elicitations: Elicitations,
) -> Delivery {
    loop {
        let Elicitation { params, mut answer } = tokio::select! {
            delivery = &mut delivery => return delivery,
            Some(elicitation) = elicitations.recv() => elicitation,
        };
        let call = call_to_ask(&steps.call, server, params);
        let _withdraw = call.cancel.clone().drop_guard();
        let asked = steps.gate.submit(Arc::clone(&steps.caller), call);
        let answered = tokio::select! {
            delivery = &mut delivery => return delivery,
            () = answer.closed() => continue,
            answered = asked => answered,
        };
        // A person may take minutes, and their answer lets the call go on.
        let allowed = steps.run(decide_again).await;
        let answered = allowed.and(answered).and_then(Reply::into_data);
        drop(answer.send(answered.and_then(|answer| json::object(answer, "the answer"))));
    }
}

/// A denial withholds the answer. The call itself was sent, and its record goes on saying so.
fn decide_again(call: &mut WritingCall) -> Result<()> {
    let length = call.state.trail.decided.len();
    call.decide_again().inspect_err(|_| call.state.trail.decided.truncate(length))
}

fn call_to_ask(during: &Call, server: &UpstreamName, mut params: Object) -> Call {
    params.retain(|name, _| PARAMETERS.contains(&name.as_str()));
    params.entry("mode").or_insert_with(|| Mode::Form.to_string().into());
    params.insert("tool".to_owned(), during.tool.clone().into());
    Call {
        ids: during.ids.clone(),
        meta: during.meta.clone(),
        asker: during.asker.clone(),
        ..Call::new(AuditKind::McpElicitation, &Offer::Elicitation.action(server), Ok(params.into()))
    }
}

impl Reservation for OwnClient {
    fn send(self: Box<Self>, cleared: Cleared) -> BoxFuture<'static, Delivery> {
        Box::pin(async move {
            let mut params = cleared.arguments().as_object().cloned().unwrap_or_default();
            params.shift_remove("tool");
            // The spelling that was decided must be the one that the client acts on.
            let stated = params.get("mode").and_then(Value::as_str);
            let mode =
                stated.and_then(|text| text.parse::<Mode>().ok().filter(|mode| mode.to_string() == text));
            let Some(asker) = cleared.asker().filter(|asker| mode.is_some_and(|mode| asker.modes.has(mode)))
            else {
                return Delivery::NotSent(Error::unavailable("the client cannot be asked such a question"));
            };
            let answered = cleared.cancel().run_until_cancelled(asker.ask(params)).await;
            Delivery::Sent(answered.unwrap_or_else(|| Err(Error::cancelled())).and_then(reply))
        })
    }
}

fn reply(answer: Object) -> Result<Reply> {
    let answer: Answer = json::typed(answer.into()).map_err(|error| error.within("the client's answer"))?;
    Ok(Reply::new(ReplyData::Builtin(json::value(&answer)?)))
}
