//! The flags with which a host states an identity, and the caller that they make.

use super::account::{Actor, UserId};
use super::acting::ActingIdentity;
use super::caller::{Caller, ConversationId, Surface, Who, WorkflowId};
use super::stored::StoredCaller;
use super::via::{AgentName, GrantScope, Origin, Via};
use crate::base::error::{Error, Result};
use crate::base::{json, limits};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct IdentityFlags {
    pub actor: Option<Actor>,
    pub require_actor: bool,
    pub agent_account: Option<AgentName>,
    pub origin: Option<Origin>,
    pub grant_scope: Option<String>,
    pub hops: Vec<AgentName>,
    pub responders: Vec<UserId>,
    pub agent_id: Option<AgentName>,
    pub workflow_id: Option<WorkflowId>,
    pub conversation: Option<ConversationId>,
    pub management: bool,
}

impl IdentityFlags {
    /// The caller that the flags describe. With an inherited pin they may only repeat it.
    pub fn caller(&self, surface: Surface, inherited: Option<&StoredCaller>) -> Result<Caller> {
        let caller = match inherited {
            Some(pin) => Caller { surface, ..self.agree_with(pin)? },
            None => self.build(surface)?,
        };
        if surface == Surface::Api
            && (caller.actor().is_none() || caller.calling_agent().is_some() || self.management)
        {
            return Err(Error::invalid("the API is for users in person: it has no operator and no agents"));
        }
        if self.require_actor && caller.actor().is_none() {
            return Err(Error::invalid("--require-actor was given, but no --actor-json"));
        }
        if self.management
            && (inherited.is_some() || surface == Surface::Http || caller.calling_agent().is_some())
        {
            return Err(Error::invalid(
                "--management says that a person drives the client, so it is refused with an agent, an inherited pin or HTTP",
            ));
        }
        Ok(caller)
    }

    /// The flags that make `caller` again, whose last hop is the agent of a phase.
    pub fn of(caller: &Caller) -> Self {
        let via = caller.via();
        let mut hops = via.chain.clone();
        let agent_account = (caller.is_agent_account() && !hops.is_empty()).then(|| hops.remove(0));
        // The hops restore an agent's own scope, and --agent-account restores its account's.
        let implied = agent_account.as_ref().map(GrantScope::of_agent_account);
        let stated = |scope: &&GrantScope| {
            (scope.is_source() || implied.is_some()) && Some(*scope) != implied.as_ref()
        };
        Self {
            actor: caller.actor().cloned(),
            require_actor: caller.actor().is_some(),
            origin: Some(via.origin),
            grant_scope: via.grant_scope.as_ref().filter(stated).map(ToString::to_string),
            agent_account,
            agent_id: hops.pop(),
            hops,
            responders: caller.responders.clone(),
            workflow_id: caller.workflow_id.clone(),
            conversation: caller.conversation.clone(),
            management: false,
        }
    }

    /// The flags as command-line arguments. Each is one `--flag=value`, so a value stays a value.
    pub fn arguments(&self) -> Result<Vec<String>> {
        fn each<T: std::fmt::Display>(
            flag: &str,
            values: impl IntoIterator<Item = T>,
        ) -> impl Iterator<Item = String> {
            values.into_iter().map(move |value| format!("--{flag}={value}"))
        }
        Ok(self
            .require_actor
            .then(|| "--require-actor".to_owned())
            .into_iter()
            .chain(each("actor-json", self.actor.as_ref().map(json::text).transpose()?))
            .chain(each("agent-account", &self.agent_account))
            .chain(each("origin", &self.origin))
            .chain(each("grant-scope", &self.grant_scope))
            .chain(each("hop", &self.hops))
            .chain(each("responder", &self.responders))
            .chain(each("agent-id", &self.agent_id))
            .chain(each("workflow-id", &self.workflow_id))
            .chain(each("conversation", &self.conversation))
            .collect())
    }

    /// The scope is set before the hops, so an agent cannot borrow another agent's scope.
    fn build(&self, surface: Surface) -> Result<Caller> {
        let origin = self.origin.unwrap_or(match surface {
            Surface::Cli | Surface::Api => Origin::Portal,
            Surface::Mcp => Origin::Chat,
            Surface::Http => Origin::ExternalMcp,
        });
        let mut who = match (self.actor.clone(), &self.agent_account) {
            (Some(login), Some(name)) => Who::Actor(ActingIdentity::agent(login, name, origin)?),
            (Some(user), None) => Who::Actor(ActingIdentity::person(user, origin)),
            (None, Some(_)) => {
                return Err(Error::invalid("--agent-account needs the account's --actor-json"));
            }
            (None, None) => Who::Operator(Via::direct(origin)),
        };
        if let Some(scope) = self.grant_scope.as_deref() {
            who = match who {
                Who::Actor(identity) => Who::Actor(identity.with_grant_scope(Some(scope))?),
                Who::Operator(via) => Who::Operator(via.with_grant_scope(Some(scope))?),
            };
        }
        if self.workflow_id.is_some() && self.conversation.is_some() {
            return Err(Error::invalid(
                "a workflow is a conversation of its own, so leave out --conversation",
            ));
        }
        limits::RESPONDERS.check("the list of responders", self.responders.len())?;
        let caller = self
            .hops
            .iter()
            .chain(&self.agent_id)
            .try_fold(Caller::new(who), |caller, hop| caller.with_hop(hop))?;
        Ok(Caller {
            surface,
            management: self.management,
            responders: self.responders.clone(),
            workflow_id: self.workflow_id.clone(),
            conversation: self.conversation.clone(),
            ..caller
        })
    }

    fn agree_with(&self, pin: &StoredCaller) -> Result<Caller> {
        fn differs<T: PartialEq>(given: &Option<T>, pinned: &Option<T>) -> bool {
            given.is_some() && given != pinned
        }
        let caller = pin.caller()?;
        let pinned = Self::of(&caller);
        let hops = |flags: &Self| flags.hops.iter().chain(&flags.agent_id).cloned().collect::<Vec<_>>();
        let scope = pin.grant_scope.as_ref().map(ToString::to_string);
        let clashes = [
            ("--actor-json", differs(&self.actor, &pinned.actor)),
            ("--agent-account", differs(&self.agent_account, &pinned.agent_account)),
            ("--origin", differs(&self.origin, &pinned.origin)),
            ("--grant-scope", differs(&self.grant_scope, &scope)),
            ("--hop", !self.hops.is_empty() && hops(self) != hops(&pinned)),
            ("--responder", !self.responders.is_empty() && self.responders != pinned.responders),
            ("--agent-id", differs(&self.agent_id, &pinned.agent_id)),
            ("--workflow-id", differs(&self.workflow_id, &pinned.workflow_id)),
            ("--conversation", differs(&self.conversation, &pinned.conversation)),
        ];
        match clashes.iter().find(|(_, clash)| *clash) {
            Some((flag, _)) => Err(Error::invalid(format!(
                "{flag} differs from the identity that this phase or run inherited; leave the flag out"
            ))),
            None => Ok(caller),
        }
    }
}
