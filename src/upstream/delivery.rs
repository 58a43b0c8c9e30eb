//! Sends a call that the gate has cleared, in the form that MCP has for its kind.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde::Serialize;
use serde_json::{Value, json};

use super::connection::Connection;
use super::credential::Credential;
use super::failure::Unanswered;
use super::inbox::Response;
use super::outgoing::Outgoing;
use super::pages::Pages;
use super::pool::InUse;
use super::serial_lock::SerialLock;
use super::{answer, questions, subscription};
use crate::base::error::Error;
use crate::base::json::RawObject;
use crate::gate::{Cleared, Delivery, Reservation};
use crate::model::catalog::Offer;
use crate::system::rpc::RpcCode;

pub struct Reserved {
    pub connection: InUse,
    pub credential: Option<Arc<Credential>>,
    pub serial_lock: Option<SerialLock>,
}

#[derive(Serialize)]
struct CallParams<'a> {
    name: &'a str,
    arguments: &'a Value,
}

impl Reservation for Reserved {
    fn send(self: Box<Self>, cleared: Cleared) -> BoxFuture<'static, Delivery> {
        Box::pin(async move {
            match self.connection.connected() {
                Some(connection) if !cleared.cancel().is_cancelled() => {
                    self.deliver(connection, cleared).await
                }
                _ => Delivery::NotSent(Error::cancelled()),
            }
        })
    }
}

impl Reserved {
    async fn deliver(&self, connection: &Connection, cleared: Cleared) -> Delivery {
        let (tool, instance) = (cleared.tool(), &connection.instance);
        let outgoing = Outgoing { connection, cleared: &cleared, credential: self.credential.as_ref() };
        let late = |limit: std::time::Duration| {
            instance.failure(format_args!(
                "did not answer within {} s; the call may have taken effect",
                limit.as_secs()
            ))
        };
        let delivery = match outgoing.carry_out().await {
            Ok(response) => {
                return Delivery::Sent(answer::reply(instance, tool.offer, response, cleared.presentation()));
            }
            // A late question of this call must not be taken for one of the next.
            Err(Unanswered::Cancelled) if self.serial_lock.is_none() && cleared.asker().is_none() => {
                return Delivery::Sent(Err(Error::cancelled()));
            }
            Err(Unanswered::Cancelled) => Delivery::Sent(Err(Error::cancelled())),
            Err(Unanswered::Silent) => Delivery::Sent(Err(late(tool.upstream.timeout))),
            Err(Unanswered::TookTooLong) => Delivery::Sent(Err(late(tool.upstream.longest_call))),
            Err(Unanswered::Unauthorized) => return Delivery::NotSent(instance.refused_credential()),
            Err(Unanswered::SessionLost) => {
                self.connection.retire();
                return Delivery::SessionLost(
                    instance.failure("keeps forgetting our session; nothing was done"),
                );
            }
            Err(Unanswered::NotSent(cause)) => {
                self.connection.retire();
                Delivery::NotSent(connection.failure("did not take the call; nothing was done", &cause).await)
            }
            Err(Unanswered::Broken(cause)) => {
                self.connection.retire();
                let what = "failed before it answered; the call may have taken effect";
                Delivery::Sent(Err(connection.failure(what, &cause).await))
            }
        };
        self.connection.retire();
        if self.serial_lock.is_some() {
            // The next call must not begin while this one may still write.
            self.connection.end().await;
        }
        delivery
    }
}

impl Outgoing<'_> {
    async fn carry_out(&self) -> Result<Response, Unanswered> {
        let (tool, arguments) = (self.cleared.tool(), self.cleared.arguments());
        match tool.offer {
            Offer::Tool | Offer::Prompt => self.call(&CallParams { name: &tool.name, arguments }).await,
            _ => Box::pin(self.carry_out_unpinned(tool.offer, arguments)).await,
        }
    }

    async fn carry_out_unpinned(&self, offer: Offer, arguments: &Value) -> Result<Response, Unanswered> {
        match offer {
            Offer::ResourceList => self.list("resources").await,
            Offer::TemplateList => self.list("resourceTemplates").await,
            Offer::Subscription => subscription::open(self).await,
            Offer::Completion => Ok(match self.send(&completion(arguments)).await? {
                Response::Error(own) if is_unknown_method(&own) => {
                    result("completion", json!({"values": []}))
                }
                response => response,
            }),
            _ => self.call(arguments).await,
        }
    }

    async fn call(&self, params: &(impl Serialize + Sync)) -> Result<Response, Unanswered> {
        match self.send(params).await? {
            response if questions::are_in(&response) => {
                Box::pin(questions::see_through(self, params, response)).await
            }
            response => Ok(response),
        }
    }

    /// Every page, so that no cursor tells of what is hidden.
    async fn list(&self, member: &'static str) -> Result<Response, Unanswered> {
        let mut pages = Pages::new(&self.connection.instance, member);
        while let Some(params) = pages.next() {
            match self.send(&params).await? {
                Response::Result(page) => {
                    if let Err(error) = pages.add(&page) {
                        return Ok(Response::Failed(error));
                    }
                }
                Response::Error(own) if pages.may_have_ended() || is_unknown_method(&own) => break,
                other => return Ok(other),
            }
        }
        Ok(result(member, pages.items.into()))
    }
}

fn completion(arguments: &Value) -> Value {
    let about = match arguments.get("prompt") {
        Some(name) => json!({"type": "ref/prompt", "name": name}),
        None => json!({"type": "ref/resource", "uri": arguments["template"]}),
    };
    let mut params =
        json!({"ref": about, "argument": {"name": arguments["argument"], "value": arguments["value"]}});
    if let Some(chosen) = arguments.get("arguments") {
        params["context"] = json!({"arguments": chosen});
    }
    params
}

fn is_unknown_method(own: &Value) -> bool {
    own["code"] == RpcCode::METHOD_NOT_FOUND.0
}

fn result(member: &str, value: Value) -> Response {
    let mut result = RawObject::default();
    result.set(member, &value).map_or_else(Response::Failed, |()| Response::Result(result))
}
