//! An upstream's questions during a call. Each is a call of its own, whose effect is to ask the client.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::call::{Call, Reply, ReplyData};
use super::channels::{Question, Questions};
use super::state::WriteCx;
use super::upstreams::{Cleared, Delivery, Reservation};
use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::model::catalog::Offer;
use crate::model::config::upstream::UpstreamName;
use crate::model::records::access::AccessRequest;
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

impl WriteCx {
    /// Waits for the delivery, and takes the upstream's questions meanwhile, one at a time.
    pub(super) async fn attend(
        mut self,
        server: &UpstreamName,
        mut delivery: BoxFuture<'static, Delivery>,
        mut questions: Questions,
    ) -> Result<(Self, Delivery)> {
        loop {
            let Question { params, mut answer } = tokio::select! {
                delivery = &mut delivery => return Ok((self, delivery)),
                Some(question) = questions.recv() => question,
            };
            let call = self.call_to_ask(server, params);
            let _withdraw = call.cancel.clone().drop_guard();
            let asked = self.submit_beside(call);
            let answered = tokio::select! {
                delivery = &mut delivery => return Ok((self, delivery)),
                () = answer.closed() => continue,
                answered = asked => answered,
            };
            let awaited = self.0.gate.await_rules(&self.0.call.tool, self.0.run).await;
            let allowed;
            (self, allowed) = self.blocking(false, |cx| cx.check_still_allowed()).await?;
            let answered = awaited.and(allowed).and(answered).and_then(Reply::into_data);
            drop(answer.send(answered.and_then(|answer| json::object(answer, "the answer"))));
        }
    }

    fn call_to_ask(&self, server: &UpstreamName, mut params: Object) -> Call {
        params.retain(|name, _| PARAMETERS.contains(&name.as_str()));
        params.entry("mode").or_insert_with(|| Mode::Form.to_string().into());
        params.insert("tool".to_owned(), self.call.tool.clone().into());
        Call {
            ids: self.call.ids.clone(),
            meta: self.call.meta.clone(),
            asker: self.call.asker.clone(),
            ..Call::new(AuditKind::McpElicitation, &Offer::Elicitation.action(server), Ok(params.into()))
        }
    }

    /// Boxed, since the type of a call's future cannot hold itself.
    fn submit_beside(&self, call: Call) -> BoxFuture<'static, Result<Reply>> {
        Box::pin(self.gate.submit(Arc::clone(&self.caller), call))
    }

    /// A person may take minutes, and their answer lets the call go on.
    fn check_still_allowed(&mut self) -> Result<()> {
        let caught_up = self.learn_of_blocks().and_then(|()| self.catch_up());
        self.roll_back();
        caught_up?;
        for decided in self.log.decided.iter().filter(|decided| decided.request.direct) {
            let request = AccessRequest { now: self.now, ..decided.request.clone() };
            let verdict = self.rules.decide(&self.caller, &request)?;
            if !verdict.allowed {
                return Err(verdict.refusal(&request.action));
            }
        }
        Ok(())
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
    Ok(Reply { data: ReplyData::Builtin(json::value(&answer)?), text: None, reported_failure: None })
}
