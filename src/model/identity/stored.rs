//! A caller written down by the gateway itself: in a workflow, an audit record or a socket's
//! pin. Reading one back goes through the same checks as making an identity.

use serde::{Deserialize, Serialize};

use super::account::{Account, Actor, ActorFields, UserId};
use super::acting::{ActingIdentity, Holder};
use super::caller::{Caller, ClientId, ConversationId, Surface, Who, WorkflowId};
use super::via::{AgentName, GrantScope, Origin, Via};
use crate::base::error::Result;

/// Leads a confined program to its socket, which stands for the identity that it inherits.
pub const PIN_VARIABLE: &str = "ANIMUS_PIN";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredCaller {
    // Required even when null: a pin that lost its actor must not read as the operator's.
    #[serde(deserialize_with = "Option::deserialize")]
    actor: Option<ActorFields>,
    agent_account: bool,
    pub chain: Vec<AgentName>,
    pub origin: Origin,
    pub grant_scope: Option<GrantScope>,
    pub responders: Vec<UserId>,
    pub surface: Surface,
    management: bool,
    pub workflow_id: Option<WorkflowId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<ClientId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<ConversationId>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    blocked: bool,
}

impl StoredCaller {
    pub fn of(caller: &Caller) -> Self {
        let Via { origin, chain, grant_scope } = caller.via().clone();
        Self {
            actor: caller.actor().map(Actor::fields),
            agent_account: caller.is_agent_account(),
            chain,
            origin,
            grant_scope,
            responders: caller.responders.clone(),
            surface: caller.surface,
            management: caller.management,
            workflow_id: caller.workflow_id.clone(),
            client: caller.client.clone(),
            conversation: caller.conversation.clone(),
            blocked: caller.is_blocked,
        }
    }

    pub fn account(&self) -> Option<Account> {
        self.actor.as_ref().map(ActorFields::account)
    }

    pub fn caller(&self) -> Result<Caller> {
        let pin = self.clone();
        let via = Via { origin: pin.origin, chain: pin.chain, grant_scope: pin.grant_scope };
        let who = match pin.actor.map(Actor::from_fields).transpose()? {
            None => Who::Operator(via),
            Some(login) if pin.agent_account => {
                Who::Actor(ActingIdentity::new(login, Holder::Agent, None, via)?)
            }
            Some(user) => Who::Actor(ActingIdentity::new(user, Holder::Person, self.account(), via)?),
        };
        Ok(Caller {
            who,
            surface: pin.surface,
            management: pin.management,
            responders: pin.responders,
            workflow_id: pin.workflow_id,
            client: pin.client,
            conversation: pin.conversation,
            is_blocked: pin.blocked,
            token: None,
            application: Default::default(),
        })
    }
}
