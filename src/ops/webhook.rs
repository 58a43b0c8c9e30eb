//! Sending webhook messages where no server is running.

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::error::Result;
use crate::gate::{Authorized, Nothing, Operation, Registry, Whole, WritingCall};
use crate::model::catalog::Declaration;
use crate::ops::webhook_sender::{self, Sent};

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Deliver>()
}

struct Deliver;

#[derive(Serialize, JsonSchema)]
struct Delivered {
    #[serde(flatten)]
    sent: Sent,
    /// The messages that no receiver has acknowledged yet.
    waiting: u32,
}

impl Operation for Deliver {
    const DECLARATION: Declaration = Declaration::new(
        "animus.webhook.deliver",
        "Send the webhook messages that are due. A server does this by itself.",
    )
    .operator_only()
    .idempotent();
    type Context = WritingCall;
    type Input = Nothing;
    type Output = Delivered;
    type Target = Whole;

    fn run(cx: &mut WritingCall, _: Authorized<Self>) -> Result<Delivered> {
        let configured = cx.rules().config.webhooks.clone();
        cx.commit_then_act(|gate| {
            let store = gate.store().clone();
            let sent = gate.block_on(async move { webhook_sender::deliver(&store, &configured).await })?;
            Ok(Delivered { sent, waiting: gate.store().read()?.count_deliveries()? })
        })
    }
}
