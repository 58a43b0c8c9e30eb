//! How a call came about: its origin, the agents it passed through and its grant scope.

use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::newtypes::{check_id, closed_set, text_type};

closed_set! {
    /// What set the work off.
    #[non_exhaustive]
    pub Origin {
        /// A person talking to an agent.
        Chat = "chat",
        /// A remote MCP client.
        ExternalMcp = "external_mcp",
        /// A timer. Nobody is watching.
        Schedule = "schedule",
        /// An event from another system. Nobody is watching.
        Source = "source",
        /// An accepted proposal.
        Proposal = "proposal",
        /// A mention of an agent.
        Mention = "mention",
        /// A comment on a task.
        TaskComment = "task_comment",
        /// A mention in a room.
        RoomMention = "room_mention",
        /// A task given to an agent.
        TaskAssignment = "task_assignment",
        /// The host itself.
        System = "system",
        /// A person using the host's portal.
        Portal = "portal",
    }
}

impl Origin {
    /// Whether the work runs with no person present.
    pub fn is_unattended(self) -> bool {
        matches!(self, Self::Schedule | Self::Source)
    }
}

text_type!(pub AgentName, "an agent name", check_agent_name);
text_type!(pub GrantScope, "a grant scope", check_scope);

/// With a `:` an agent could take a source's scope, and that source's standing approvals.
fn check_agent_name(what: &str, name: String) -> Result<String> {
    if name.contains(':') {
        return Err(Error::invalid(format!("{what} cannot hold `:`")));
    }
    check_id(what, name)
}

/// An id, or an agent account's own scope, whose prefix does not count towards the limit.
fn check_scope(what: &str, scope: String) -> Result<String> {
    match scope.strip_prefix(AGENT_ACCOUNT_SCOPE).map(str::parse::<AgentName>) {
        Some(Ok(_)) => Ok(scope),
        _ => check_id(what, scope),
    }
}

const AGENT_ACCOUNT_SCOPE: &str = "agent-user:";

impl GrantScope {
    pub(super) fn of_agent_account(name: &AgentName) -> Self {
        Self(format!("{AGENT_ACCOUNT_SCOPE}{name}"))
    }

    pub fn is_source(&self) -> bool {
        self.contains(':')
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Via {
    pub origin: Origin,
    pub chain: Vec<AgentName>,
    pub grant_scope: Option<GrantScope>,
}

impl Via {
    pub(super) fn direct(origin: Origin) -> Self {
        Self { origin, chain: Vec::new(), grant_scope: None }
    }

    pub(super) fn with_hop(mut self, name: &str) -> Result<Self> {
        let name: AgentName = name.parse()?;
        limits::CHAIN.check("the chain", self.chain.len() + 1)?;
        if !self.is_source_scope() {
            self.grant_scope = Some(GrantScope(name.to_string()));
        }
        self.chain.push(name);
        Ok(self)
    }

    pub(super) fn with_grant_scope(mut self, scope: Option<&str>) -> Result<Self> {
        self.grant_scope = scope.filter(|scope| !scope.trim().is_empty()).map(str::parse).transpose()?;
        match &self.grant_scope {
            Some(scope) if scope.starts_with("schedule:") => self.origin = Origin::Schedule,
            Some(scope) if scope.is_source() => self.origin = Origin::Source,
            _ => {}
        }
        Ok(self)
    }

    pub(super) fn is_source_scope(&self) -> bool {
        self.grant_scope.as_ref().is_some_and(GrantScope::is_source)
    }
}
