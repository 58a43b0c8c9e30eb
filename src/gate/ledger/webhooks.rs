//! The webhook messages that commit with a raised or answered interaction.

use serde::Serialize;

use crate::base::error::Result;
use crate::base::json;
use crate::model::config::GateConfig;
use crate::model::config::people::WebhookEvent;
use crate::model::identity::{AgentName, TenantId, UserId, WorkflowId};
use crate::model::records::interaction::{Consent, Content, Interaction, InteractionId, InteractionKind};
use crate::model::records::{ActionName, Time};
use crate::store::WriteTx;

#[derive(Serialize)]
struct Message<'a> {
    #[serde(rename = "type")]
    event: WebhookEvent,
    timestamp: Time,
    data: Summary<'a>,
}

/// It holds no arguments, question or answer, unless the webhook asks for `interaction`.
#[derive(Serialize)]
struct Summary<'a> {
    id: &'a InteractionId,
    kind: InteractionKind,
    tenant_id: Option<&'a TenantId>,
    user_id: Option<&'a UserId>,
    responders: &'a [UserId],
    agent_id: Option<&'a AgentName>,
    workflow_id: Option<&'a WorkflowId>,
    tool: Option<&'a ActionName>,
    expires_at: Option<Time>,
    decision: Option<Consent>,
    responder: Option<&'a UserId>,
    approval_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    interaction: Option<&'a Interaction>,
}

pub fn announce(
    store: &WriteTx,
    config: &GateConfig,
    event: WebhookEvent,
    interaction: &Interaction,
    now: Time,
) -> Result<()> {
    for webhook in
        config.webhooks.iter().filter(|it| it.events.as_ref().is_none_or(|events| events.contains(&event)))
    {
        let data = Summary {
            id: &interaction.id,
            kind: interaction.kind(),
            tenant_id: interaction.workspace_id.as_ref(),
            user_id: interaction.initiated_by.as_ref(),
            responders: &interaction.eligible_responder_user_ids,
            agent_id: interaction.agent_id.as_ref(),
            workflow_id: interaction.workflow_id.as_ref(),
            tool: if let Content::HeldCall { tool, .. } = &interaction.content { Some(tool) } else { None },
            expires_at: interaction.expires_at,
            decision: interaction.consent(),
            responder: interaction.responder.as_ref().map(|account| &account.user_id),
            approval_url: config.console.as_ref().map(|console| console.url.of_interaction(&interaction.id)),
            interaction: webhook.arguments.then_some(interaction),
        };
        let body = json::text(&Message { event, timestamp: now, data })?;
        store.add_delivery(interaction.actor.as_ref(), &webhook.key(), &body)?;
    }
    Ok(())
}
