//! What Cedar is asked, as data that can be stored and asked again. With the caller, a
//! [`Question`] is everything that a decision depends on.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Time;
use super::grant::GrantFacts;
use super::interaction::InteractionFacts;
use super::subject::SubjectFacts;
use super::workflow::WorkflowFacts;
use crate::identity::{Account, Caller};
use crate::newtypes::{closed_set, text_type};

text_type!(pub ActionName, "a tool name");

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub action: ActionName,
    pub resource: Resource,
    /// The parsed, defaulted and normalized input.
    pub input: Value,
    /// False when the action is decided on behalf of another: visibility, a batch item.
    pub direct: bool,
    pub now: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    /// For a tool that takes paths, the one that this question is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<PathFacts>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    /// The approving account, or none for the operator.
    pub by: Option<Account>,
    pub standing: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathFacts {
    pub relative: String,
    pub name: String,
    pub segments: Vec<String>,
}

closed_set! {
    /// The Cedar entity types that can be a resource.
    pub ResourceType {
        Project = "Project",
        Partition = "Partition",
        Subject = "Subject",
        Workflow = "Workflow",
        Interaction = "Interaction",
        Grant = "Grant",
        SharedUpstream = "SharedUpstream",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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
    Subject(SubjectFacts),
    Workflow(WorkflowFacts),
    Interaction(InteractionFacts),
    Grant(GrantFacts),
    SharedUpstream,
}

impl Resource {
    pub fn project() -> Self {
        Self { id: "project".to_owned(), facts: Facts::Project }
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
            Self::Subject(_) => ResourceType::Subject,
            Self::Workflow(_) => ResourceType::Workflow,
            Self::Interaction(_) => ResourceType::Interaction,
            Self::Grant(_) => ResourceType::Grant,
            Self::SharedUpstream => ResourceType::SharedUpstream,
        }
    }

    pub fn owner(&self) -> Option<&Account> {
        match self {
            Self::Project | Self::SharedUpstream => None,
            Self::Partition { owner } => Some(owner),
            Self::Subject(subject) => subject.owner.as_ref(),
            Self::Workflow(workflow) => workflow.owner.as_ref(),
            Self::Interaction(interaction) => interaction.owner.as_ref(),
            Self::Grant(grant) => Some(&grant.owner),
        }
    }
}
