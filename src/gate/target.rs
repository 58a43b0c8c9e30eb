//! The kinds of thing that an operation can be about.

use serde_json::{Value, json};

use crate::base::error::Error;
use crate::model::identity::Caller;
use crate::model::records::access::{Facts, Resource, ResourceType};
use crate::model::records::dispatch::QueueEntry;
use crate::model::records::grant::Grant;
use crate::model::records::interaction::Interaction;
use crate::model::records::subject::{Subject, SubjectFacts, SubjectId};
use crate::model::records::workflow::Workflow;

/// A record that is hidden from whoever the subjects behind it are hidden from.
#[derive(Clone, Copy)]
pub enum AboutSubjects<'a> {
    Workflow(&'a Workflow),
    Interaction(&'a Interaction),
    /// The queue holds only the operator's subjects.
    QueueEntry(&'a QueueEntry),
}

pub enum Lookup<T> {
    /// Not a stored record: a partition, the project, or a record as it would be.
    Given(T),
    /// A record that the caller named. If it is absent or hidden, the answer is `missing`.
    Named { record: Option<T>, missing: Error },
}

impl<T> Lookup<T> {
    pub fn named(noun: &str, id: &str, record: Option<T>) -> Self {
        Self::Named { record, missing: Error::not_found(noun, id) }
    }
}

pub trait Target: Sized {
    const TYPES: &'static [ResourceType];

    fn resource_for(&self, caller: &Caller) -> Resource;

    /// The read action that must allow a caller to see this, and that action's input.
    fn read_request(&self) -> Option<(&'static str, Value)> {
        None
    }

    fn about_subjects(&self) -> Option<AboutSubjects<'_>> {
        None
    }

    /// The target, where there is only one that it can be.
    fn implied() -> Option<Self> {
        None
    }
}

/// The caller's partition, or for the operator the project.
pub struct Scope;

impl Target for Scope {
    const TYPES: &'static [ResourceType] = &[ResourceType::Partition, ResourceType::Project];

    fn resource_for(&self, caller: &Caller) -> Resource {
        Resource::scope_of(caller)
    }

    fn implied() -> Option<Self> {
        Some(Self)
    }
}

/// The caller's tenant, or for the operator the project.
pub struct OwnTenant;

impl Target for OwnTenant {
    const TYPES: &'static [ResourceType] = &[ResourceType::Tenant, ResourceType::Project];

    fn resource_for(&self, caller: &Caller) -> Resource {
        caller.account().map_or_else(Resource::project, |account| Resource::tenant(account.tenant_id.clone()))
    }

    fn implied() -> Option<Self> {
        Some(Self)
    }
}

/// The whole project, whoever calls.
pub struct Whole;

impl Target for Whole {
    const TYPES: &'static [ResourceType] = &[ResourceType::Project];

    fn resource_for(&self, _: &Caller) -> Resource {
        Resource::project()
    }

    fn implied() -> Option<Self> {
        Some(Self)
    }
}

/// A stored record, which is visible to a caller when its family's read action allows it.
pub trait Record {
    const TYPES: &'static [ResourceType];
    const READ: &'static str;

    fn resource(&self) -> Resource;

    fn read_input(&self) -> Value;

    fn facts(&self) -> Facts {
        self.resource().facts
    }

    fn about_subjects(&self) -> Option<AboutSubjects<'_>> {
        None
    }
}

impl<T: Record> Target for T {
    const TYPES: &'static [ResourceType] = <T as Record>::TYPES;

    fn resource_for(&self, _: &Caller) -> Resource {
        self.resource()
    }

    fn read_request(&self) -> Option<(&'static str, Value)> {
        Some((T::READ, self.read_input()))
    }

    fn about_subjects(&self) -> Option<AboutSubjects<'_>> {
        Record::about_subjects(self)
    }
}

impl Record for Subject {
    const TYPES: &'static [ResourceType] = &[ResourceType::Subject];
    const READ: &'static str = "animus.subject.get";

    fn resource(&self) -> Resource {
        Subject::facts(self).resource(&self.id)
    }

    fn read_input(&self) -> Value {
        json!({"kind": self.kind, "id": self.id})
    }
}

/// A stored subject as a list scans it: its number and its facts.
impl Record for (i64, SubjectFacts) {
    const TYPES: &'static [ResourceType] = <Subject as Record>::TYPES;
    const READ: &'static str = Subject::READ;

    fn resource(&self) -> Resource {
        self.1.clone().resource(&SubjectId::numbered(&self.1.kind, self.0))
    }

    fn read_input(&self) -> Value {
        json!({"kind": self.1.kind, "id": SubjectId::numbered(&self.1.kind, self.0)})
    }

    fn facts(&self) -> Facts {
        Facts::Subject(self.1.clone())
    }
}

impl Record for Workflow {
    const TYPES: &'static [ResourceType] = &[ResourceType::Workflow];
    const READ: &'static str = "animus.workflow.get";

    fn resource(&self) -> Resource {
        Workflow::resource(self)
    }

    fn about_subjects(&self) -> Option<AboutSubjects<'_>> {
        Some(AboutSubjects::Workflow(self))
    }

    fn read_input(&self) -> Value {
        json!({"id": self.id})
    }
}

impl Record for Interaction {
    const TYPES: &'static [ResourceType] = &[ResourceType::Interaction];
    const READ: &'static str = "animus.interactions.show";

    fn resource(&self) -> Resource {
        Interaction::resource(self)
    }

    fn about_subjects(&self) -> Option<AboutSubjects<'_>> {
        Some(AboutSubjects::Interaction(self))
    }

    fn read_input(&self) -> Value {
        json!({"id": self.id})
    }
}

impl Record for Grant {
    const TYPES: &'static [ResourceType] = &[ResourceType::Grant];
    const READ: &'static str = "animus.grant.get";

    fn resource(&self) -> Resource {
        Grant::resource(self)
    }

    fn read_input(&self) -> Value {
        json!({"id": self.id})
    }
}
