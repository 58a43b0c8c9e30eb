//! The immutable identity that each of an actor's calls carries.

use super::account::{Account, Actor};
use super::via::{AgentName, GrantScope, Origin, Via};
use crate::base::error::{Error, Result};
use crate::base::limits;

/// Who acts, for whom, and through which agents.
///
/// Only its constructors make one; it cannot be deserialized:
///
/// ```compile_fail
/// let identity: animus_gate::ActingIdentity = serde_json::from_str("{}").unwrap();
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ActingIdentity {
    actor: Actor,
    on_behalf_of: Option<Account>,
    pub(super) via: Via,
}

/// Whether an account belongs to a person or to an agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    Person,
    Agent,
}

impl ActingIdentity {
    /// A person acting for themself, with no agent between.
    pub fn person(user: Actor, origin: Origin) -> Self {
        Self { on_behalf_of: Some(user.account().clone()), actor: user, via: Via::direct(origin) }
    }

    /// An agent that has an account of its own, acting as itself.
    pub fn agent(login: Actor, name: &str, origin: Origin) -> Result<Self> {
        let name: AgentName = name.parse()?;
        let grant_scope = Some(GrantScope::of_agent_account(&name));
        Self::new(login, Holder::Agent, None, Via { origin, chain: vec![name], grant_scope })
    }

    /// A person calling from a remote MCP client.
    pub fn external(user: Actor) -> Self {
        Self::person(user, Origin::ExternalMcp)
    }

    /// Hands the work to one more agent, whose name becomes the scope unless a source holds it.
    pub fn with_hop(self, name: &str) -> Result<Self> {
        Ok(Self { via: self.via.with_hop(name)?, ..self })
    }

    /// Sets the scope that standing approvals must match. A scope with `:` names a source and
    /// makes the origin unattended. A blank scope is none.
    pub fn with_grant_scope(self, scope: Option<&str>) -> Result<Self> {
        Ok(Self { via: self.via.with_grant_scope(scope)?, ..self })
    }

    /// The Cedar principal: the person the work is for, else the actor.
    pub fn subject(&self) -> &Account {
        self.on_behalf_of.as_ref().unwrap_or(self.actor.account())
    }

    /// The authenticated person or agent account.
    pub fn actor(&self) -> &Actor {
        &self.actor
    }

    /// The person the work is for. An agent account works for nobody else.
    pub fn on_behalf_of(&self) -> Option<&Account> {
        self.on_behalf_of.as_ref()
    }

    /// The agents that the work passed through, first to last.
    pub fn chain(&self) -> impl Iterator<Item = &str> {
        self.via.chain.iter().map(|name| &**name)
    }

    /// The last agent of the chain.
    pub fn calling_agent(&self) -> Option<&str> {
        self.via.chain.last().map(|name| &**name)
    }

    /// What set the work off.
    pub fn origin(&self) -> Origin {
        self.via.origin
    }

    /// The scope that a standing approval must name.
    pub fn grant_scope(&self) -> Option<&str> {
        self.via.grant_scope.as_deref()
    }

    /// Whether the scope names a source, such as `schedule:nightly`, and not an agent.
    pub fn is_source_scope(&self) -> bool {
        self.via.is_source_scope()
    }

    pub(super) fn new(actor: Actor, holder: Holder, on_behalf_of: Option<Account>, via: Via) -> Result<Self> {
        limits::CHAIN.check("the chain", via.chain.len())?;
        let refusal = match (holder, &on_behalf_of) {
            (Holder::Person, Some(person)) if person == actor.account() => None,
            (Holder::Person, _) => Some("a person acts for themself and for nobody else"),
            (Holder::Agent, Some(_)) => Some("an agent account cannot act for a person"),
            (Holder::Agent, None) if via.chain.is_empty() => Some("an agent account needs the agent's name"),
            (Holder::Agent, None) => None,
        };
        match refusal {
            Some(reason) => Err(Error::invalid(reason)),
            None => Ok(Self { actor, on_behalf_of, via }),
        }
    }
}
