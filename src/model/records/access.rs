//! What Cedar is asked, as data that can be stored and asked again. With the caller, a
//! [`AccessRequest`] is everything that a decision depends on.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::conversation::History;
use super::destination::Destination;
use super::grant::{Grant, GrantFacts};
use super::interaction::{Content, Interaction, InteractionFacts};
use super::shell::SimpleCommand;
use super::subject::{SubjectFacts, SubjectId};
use super::usage::Usage;
use super::workflow::{Workflow, WorkflowFacts};
use super::{ActionName, Time};
use crate::base::newtypes::closed_set;
use crate::model::identity::{Account, Caller, TenantId};

pub const HASH_KEY: &str = "$hash";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AccessRequest {
    pub action: ActionName,
    pub resource: Resource,
    /// The parsed, defaulted and normalized input. The parts of one call share it.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub input: Arc<Value>,
    /// False when the action is decided on behalf of another: visibility, a batch item.
    pub direct: bool,
    pub now: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// A person's latest answer to this same call was to deny it, less than a day ago.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refused: bool,
    /// For a tool that takes paths, the one that this request is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathFacts>,
    /// The same for its destinations.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destination: Option<Destination>,
    /// For a shell, the simple command that this request is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Box<SimpleCommand>>,
    /// One item of each list that the upstream's `each` names.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub item: Value,
    /// None if the site kept no history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
    #[serde(default, skip_serializing_if = "Usage::is_empty")]
    pub usage: Usage,
    /// For a record in a result. Its values are never stored.
    #[serde(skip)]
    pub record: Option<Box<ResultRecord>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ResultRecord {
    pub attributes: Value,
    /// None for the record as a whole.
    pub field: Option<String>,
}

impl AccessRequest {
    /// A further request, with nothing optional.
    pub fn new(action: ActionName, resource: Resource, input: impl Into<Arc<Value>>, now: Time) -> Self {
        Self {
            action,
            resource,
            input: input.into(),
            direct: false,
            now,
            approval: None,
            refused: false,
            path: None,
            destination: None,
            command: None,
            item: Value::Null,
            history: None,
            usage: Usage::new(),
            record: None,
        }
    }

    /// A person's answer takes the place of their earlier denial. A standing approval does not.
    pub fn with_approval(&self, approval: Approval) -> Self {
        Self { refused: self.refused && approval.standing, approval: Some(approval), ..self.clone() }
    }

    /// Whether the audit trail kept some of it only as a hash.
    pub fn has_hashes(&self) -> bool {
        self.input.to_string().contains(HASH_KEY)
            || self.command.as_ref().is_some_and(|it| it.is_hashed)
            || self.destination.as_ref().is_some_and(|it| it.is_hashed)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    /// The approving account, or none for the operator.
    pub by: Option<Account>,
    pub standing: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathFacts {
    pub relative: String,
    pub name: String,
    pub segments: Vec<String>,
    /// For a client's own tool: it is not in the working folder, so `relative` starts at the root.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outside: bool,
    /// For a client's own tool: it is one of the gateway's files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gateway: bool,
}

closed_set! {
    /// The Cedar entity types that can be a resource.
    pub ResourceType {
        Project = "Project",
        Partition = "Partition",
        Tenant = "Tenant",
        Subject = "Subject",
        Workflow = "Workflow",
        Interaction = "Interaction",
        Grant = "Grant",
        SharedUpstream = "SharedUpstream",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Resource {
    /// The Cedar entity id.
    pub id: String,
    #[serde(flatten)]
    pub facts: Facts,
}

/// A resource's type and the attributes that policies can read.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum Facts {
    Project,
    Partition { owner: Account },
    Tenant { tenant: Option<TenantId> },
    Subject(SubjectFacts),
    Workflow(WorkflowFacts),
    Interaction(InteractionFacts),
    Grant(GrantFacts),
    SharedUpstream,
}

impl From<Vec<String>> for PathFacts {
    fn from(segments: Vec<String>) -> Self {
        let name = segments.last().cloned().unwrap_or_default();
        Self { relative: segments.join("/"), name, segments, ..Self::default() }
    }
}

impl Resource {
    pub fn project() -> Self {
        Self { id: "project".to_owned(), facts: Facts::Project }
    }

    pub fn tenant(tenant: Option<TenantId>) -> Self {
        Self { id: tenant.as_deref().unwrap_or_default().to_owned(), facts: Facts::Tenant { tenant } }
    }

    /// The resource of a call that names no record: the caller's partition, or the project.
    pub fn scope_of(caller: &Caller) -> Self {
        caller.account().map_or_else(Self::project, |owner| Self {
            id: owner.key(),
            facts: Facts::Partition { owner: owner.clone() },
        })
    }
}

impl std::fmt::Display for Resource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}::{:?}", self.facts.resource_type(), self.id)
    }
}

impl Facts {
    pub fn resource_type(&self) -> ResourceType {
        match self {
            Self::Project => ResourceType::Project,
            Self::Partition { .. } => ResourceType::Partition,
            Self::Tenant { .. } => ResourceType::Tenant,
            Self::Subject(_) => ResourceType::Subject,
            Self::Workflow(_) => ResourceType::Workflow,
            Self::Interaction(_) => ResourceType::Interaction,
            Self::Grant(_) => ResourceType::Grant,
            Self::SharedUpstream => ResourceType::SharedUpstream,
        }
    }

    pub fn owner(&self) -> Option<&Account> {
        match self {
            Self::Project | Self::Tenant { .. } | Self::SharedUpstream => None,
            Self::Partition { owner } => Some(owner),
            Self::Subject(subject) => subject.owner.as_ref(),
            Self::Workflow(workflow) => workflow.owner.as_ref(),
            Self::Interaction(interaction) => interaction.owner.as_ref(),
            Self::Grant(grant) => Some(&grant.owner),
        }
    }
}

impl Grant {
    pub fn resource(&self) -> Resource {
        let facts = GrantFacts {
            owner: self.owner.clone(),
            tool: self.tool.clone(),
            scope: self.scope.clone(),
            unattended: self.unattended,
        };
        Resource { id: self.id.to_string(), facts: Facts::Grant(facts) }
    }
}

impl Interaction {
    pub fn resource(&self) -> Resource {
        let facts = InteractionFacts {
            owner: self.actor.clone(),
            responders: self.eligible_responder_user_ids.clone(),
            kind: self.kind(),
            status: self.status,
            agent: self.agent_id.clone(),
            tool: match &self.content {
                Content::HeldCall { tool, .. } => Some(tool.clone()),
                _ => None,
            },
        };
        Resource { id: self.id.to_string(), facts: Facts::Interaction(facts) }
    }
}

impl Workflow {
    pub fn resource(&self) -> Resource {
        let facts = WorkflowFacts {
            owner: self.owner(),
            workflow_ref: self.workflow_ref.clone(),
            status: self.status,
            current_phase: self.current_phase().map(|phase| phase.phase_id.clone()),
        };
        Resource { id: self.id.to_string(), facts: Facts::Workflow(facts) }
    }
}

impl SubjectFacts {
    /// Numbers repeat across partitions, so the Cedar id holds the owner.
    pub fn resource(self, id: &SubjectId) -> Resource {
        let id = match &self.owner {
            Some(owner) => format!("{}/{}", owner.key(), Account::escape(id)),
            None => Account::escape(id),
        };
        Resource { id, facts: Facts::Subject(self) }
    }
}
