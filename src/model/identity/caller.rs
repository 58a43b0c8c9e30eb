//! The caller of an operation: an actor or the operator, on some surface.

use std::sync::Arc;

use super::account::{Account, Actor, UserId};
use super::acting::ActingIdentity;
use super::token::BearerToken;
use super::via::{AgentName, Origin, Via};
use crate::base::error::Result;
use crate::base::newtypes::{closed_set, text_type};

closed_set! {
    pub Surface { Cli = "cli", Mcp = "mcp", Http = "http", Api = "api" }
}

impl Surface {
    /// Whether a client there may be a model, with no agent named.
    pub fn speaks_mcp(self) -> bool {
        matches!(self, Self::Mcp | Self::Http)
    }
}

text_type!(pub WorkflowId, "a workflow id");
text_type!(pub ConversationId, "a conversation id");
text_type!(pub ClientId, "an OAuth client id");

/// Who makes a call. A program that embeds the gateway is a portal: its surface is `cli`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Caller {
    pub(super) who: Who,
    pub(crate) surface: Surface,
    /// A person, not a model, drives this MCP client.
    pub(crate) management: bool,
    /// Who may answer the interactions that this caller raises; if empty, the caller.
    pub(crate) responders: Vec<UserId>,
    /// The workflow that this caller is a phase of.
    pub(crate) workflow_id: Option<WorkflowId>,
    /// The conversation that the host says this call is part of.
    pub(crate) conversation: Option<ConversationId>,
    /// The OAuth client that the caller's token was issued to.
    pub(crate) client: Option<ClientId>,
    /// The operator has blocked its account or its tenant. The gate finds that out for each call.
    pub(crate) is_blocked: bool,
    pub(crate) token: Option<Arc<BearerToken>>,
    pub(crate) application: super::ApplicationData,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Who {
    Operator(Via),
    Actor(ActingIdentity),
}

impl From<ActingIdentity> for Caller {
    fn from(identity: ActingIdentity) -> Self {
        Self::new(Who::Actor(identity))
    }
}

impl Caller {
    /// The local operator, who has no account and whose records have no owner.
    pub fn operator() -> Self {
        Self::new(Who::Operator(Via::direct(Origin::Portal)))
    }

    pub(super) fn new(who: Who) -> Self {
        Self {
            who,
            surface: Surface::Cli,
            management: false,
            responders: Vec::new(),
            workflow_id: None,
            conversation: None,
            client: None,
            is_blocked: false,
            token: None,
            application: Default::default(),
        }
    }

    /// The Cedar principal and the partition. The operator has none.
    pub(crate) fn account(&self) -> Option<&Account> {
        self.identity().map(ActingIdentity::subject)
    }

    pub(crate) fn actor(&self) -> Option<&Actor> {
        self.identity().map(ActingIdentity::actor)
    }

    pub(crate) fn is_agent_account(&self) -> bool {
        self.identity().is_some_and(|identity| identity.on_behalf_of().is_none())
    }

    /// Whether a model may be driving. An agent account always has a chain, and only a person's word
    /// tells an MCP client that a person drives from one that a model does.
    pub(crate) fn may_be_a_model(&self) -> bool {
        !self.via().chain.is_empty() || (self.surface.speaks_mcp() && !self.management)
    }

    /// The operator in person, not one of the operator's agents.
    pub(crate) fn is_operator(&self) -> bool {
        matches!(&self.who, Who::Operator(via) if via.chain.is_empty())
    }

    pub(crate) fn via(&self) -> &Via {
        match &self.who {
            Who::Operator(via) => via,
            Who::Actor(identity) => &identity.via,
        }
    }

    pub(crate) fn calling_agent(&self) -> Option<&AgentName> {
        self.via().chain.last()
    }

    pub(crate) fn with_hop(self, name: &str) -> Result<Self> {
        let who = match self.who {
            Who::Operator(via) => Who::Operator(via.with_hop(name)?),
            Who::Actor(identity) => Who::Actor(identity.with_hop(name)?),
        };
        Ok(Self { who, management: false, ..self })
    }

    fn identity(&self) -> Option<&ActingIdentity> {
        match &self.who {
            Who::Operator(_) => None,
            Who::Actor(identity) => Some(identity),
        }
    }
}
