//! Sends a call that the gate has cleared, in the form that MCP has for its kind.

use std::sync::Arc;

use futures::future::BoxFuture;
use rmcp::model::{ArgumentInfo, CompleteRequestParams, CompletionContext, Reference};
use serde::Serialize;
use serde_json::{Value, json};

use super::answer::{self, Response, has_own_code};
use super::connection::Connection;
use super::credential::Credential;
use super::listing::Fit;
use super::outgoing::Outgoing;
use super::pool::ConnectionSlot;
use super::serial_lock::SerialLock;
use super::{elicitation, pages, subscription};
use crate::base::error::Result;
use crate::base::error::{Error, ErrorCode};
use crate::base::json;
use crate::base::json::RawObject;
use crate::base::newtypes::clip;
use crate::gate::{Cleared, Delivery, Reservation};
use crate::model::catalog::Offer;
use crate::system::rpc::RpcCode;

pub struct Reserved {
    pub connection: ConnectionSlot,
    pub credential: Option<Arc<Credential>>,
    pub serial_lock: Option<SerialLock>,
    pub fit: Fit,
}

#[derive(Serialize)]
struct CallParams<'a> {
    name: &'a str,
    arguments: &'a Value,
}

impl Reservation for Reserved {
    fn send(self: Box<Self>, cleared: Cleared) -> BoxFuture<'static, Delivery> {
        Box::pin(async move {
            if self.fit == Fit::WithNewArguments
                && let Err(error) = require_pinned_arguments(&cleared)
            {
                return Delivery::NotSent(error);
            }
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
        let (offer, credential) = (cleared.tool().offer, self.credential.as_ref());
        let outgoing = Outgoing { connection, cleared: &cleared, credential, has_begun: false.into() };
        let reply = |result| Ok(answer::reply(&connection.instance, offer, result, cleared.presentation())?);
        let failed = match outgoing.carry_out().await.and_then(reply) {
            Ok(reply) => return Delivery::Sent(Ok(reply)),
            Err(failed) => failed,
        };
        // A cancelled call may still write, and its late elicitation must not be taken for the next call's.
        let may_disturb = self.serial_lock.is_some() || cleared.asker().is_some();
        let must_retire = connection.is_broken() || (may_disturb && cleared.cancel().is_cancelled());
        if must_retire {
            self.connection.retire();
        }
        let mut error = Box::pin(connection.call_failure(&failed)).await;
        if offer.has_uri() && has_own_code(&error, RpcCode::RESOURCE_NOT_FOUND) {
            error = error.with_code(ErrorCode::NotFound);
        }
        if must_retire && self.serial_lock.is_some() {
            // The next call must not begin while this one may still write.
            self.connection.end().await;
        }
        failed.with_error(error)
    }
}

impl Outgoing<'_> {
    async fn carry_out(&self) -> Response {
        let (tool, arguments) = (self.cleared.tool(), self.cleared.arguments());
        match tool.offer {
            Offer::Tool | Offer::Prompt => self.call(&CallParams { name: &tool.name, arguments }).await,
            _ => Box::pin(self.carry_out_unpinned(tool.offer, arguments)).await,
        }
    }

    async fn carry_out_unpinned(&self, offer: Offer, arguments: &Value) -> Response {
        let (response, member, nothing) = match offer {
            Offer::ResourceList => (self.list("resources").await, "resources", json!([])),
            Offer::TemplateList => (self.list("resourceTemplates").await, "resourceTemplates", json!([])),
            Offer::Completion => {
                (self.send(completion(arguments)?).await, "completion", json!({"values": []}))
            }
            Offer::Subscription => return subscription::open(self).await,
            _ => return self.call(arguments).await,
        };
        match response {
            Err(failed) if has_own_code(failed.error(), RpcCode::METHOD_NOT_FOUND) => result(member, nothing),
            response => response,
        }
    }

    async fn call(&self, params: &(impl Serialize + Sync)) -> Response {
        match self.send(params).await {
            response if elicitation::needs_input(&response) => {
                Box::pin(elicitation::answer_until_done(self, params, response)).await
            }
            response => response,
        }
    }

    /// Every page, so that no cursor tells of what is hidden.
    async fn list(&self, member: &'static str) -> Response {
        let items = pages::read_all(&self.connection.instance, member, |params| self.send(params)).await?;
        result(member, items.into())
    }
}

fn require_pinned_arguments(cleared: &Cleared) -> Result<()> {
    let pin = cleared.tool().definition()?;
    let mut given = cleared.arguments().as_object().into_iter().flat_map(|arguments| arguments.keys());
    given.find(|name| !pin.names_argument(name)).map_or(Ok(()), |name| {
        Err(Error::invalid(format!(
            "the tool is not pinned with an argument `{}`; nothing was done",
            clip(name, 64)
        )))
    })
}

fn completion(arguments: &Value) -> Result<CompleteRequestParams> {
    let text = |name: &str| arguments[name].as_str().unwrap_or_default();
    let about = match arguments.get("prompt") {
        Some(_) => Reference::for_prompt(text("prompt")),
        None => Reference::for_resource(text("template")),
    };
    let mut params = CompleteRequestParams::new(about, ArgumentInfo::new(text("argument"), text("value")));
    let chosen = arguments.get("arguments").cloned().map(json::typed).transpose()?;
    params.context = chosen.map(CompletionContext::with_arguments);
    Ok(params)
}

fn result(member: &str, value: Value) -> Response {
    let mut result = RawObject::default();
    result.set(member, &value)?;
    Ok(result)
}
