//! The further actions that a call decides beside its own. Review reads them from here, and the gate
//! fails a call whose handler decides one that is not here.

use std::fmt;

use serde_json::Value;

use super::{Action, Catalog};
use crate::model::records::access::ResourceType;

pub const SUBJECT_GET: &str = "animus.subject.get";
pub const WORKFLOW_GET: &str = "animus.workflow.get";
pub const WORKFLOW_PAUSE: &str = "animus.workflow.pause";

/// One more request of a call. It has the same caller, and `context.direct` is false.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Further {
    pub action: &'static str,
    pub when: When,
    pub unless: Option<Unless>,
    pub on: On,
    pub if_denied: IfDenied,
    /// Those of its arguments that are the same in every call, with their text.
    pub fixed: &'static [(&'static str, &'static str)],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum When {
    Always,
    /// The call has this argument.
    Given(&'static str),
    /// This switch is on.
    True(&'static str),
    /// This argument has this value.
    Is(&'static str, &'static str),
    IsNot(&'static str, &'static str),
    /// Only the stored records can tell. The text says when, to a reader.
    Stored(&'static str),
}

/// What can spare a call a further request that its arguments call for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unless {
    CallerIsAPhase,
    WorkflowIsOver,
}

/// The resource of a further request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum On {
    /// The call's own resource. Arguments of the same name are passed on.
    Same,
    /// The subject that the call creates, as it would be with the default status.
    NewSubject,
    /// The record that this argument names. Without the argument there is no request.
    Named(&'static str),
    /// Each item of this list is a whole call of the action, with that action's further ones.
    EachItem(&'static str),
    /// The subject that the call's workflow or interaction is about, if there is one.
    SubjectBehind,
    /// The subject of the workflow that this argument names, if there is one.
    SubjectBehindNamed(&'static str),
    /// Each file that the shell command is redirected to or from. Arguments of the same name are passed on.
    Redirected,
    /// A resource that the call makes or implies. The text names it, to a reader.
    Other(&'static str),
}

/// What a denial of a further request does to the call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IfDenied {
    /// The call is denied, or held if an approval would allow the request.
    Refused,
    /// The call is `not_found`. No approval changes that.
    NotFound,
    /// That item fails. If an approval would allow it, the whole batch is held.
    ItemFails,
    /// The call goes ahead, and the subject keeps its status.
    SubjectStays,
    /// The call is held all the same, and its workflow does not wait for the answer.
    WorkflowGoesOn,
}

impl Further {
    /// Of any call that is held, whatever its action. It is in no action's own list.
    pub const PAUSE_BEHIND_A_HOLD: Self = Self::new(WORKFLOW_PAUSE, On::Other("the caller's workflow"))
        .when(When::Stored("the call is held, and comes from a workflow's phase"))
        .if_denied(IfDenied::WorkflowGoesOn);

    /// Decided in every call, which a denial refuses.
    pub const fn new(action: &'static str, on: On) -> Self {
        Self { action, when: When::Always, unless: None, on, if_denied: IfDenied::Refused, fixed: &[] }
    }

    /// The record must be visible: `read` is its family's read action.
    pub const fn visible(read: &'static str, on: On) -> Self {
        Self::new(read, on).if_denied(IfDenied::NotFound)
    }

    pub const fn each_item(action: &'static str, list: &'static str) -> Self {
        Self::new(action, On::EachItem(list)).if_denied(IfDenied::ItemFails)
    }

    pub const fn when(self, when: When) -> Self {
        Self { when, ..self }
    }

    pub const fn unless(self, unless: Unless) -> Self {
        Self { unless: Some(unless), ..self }
    }

    pub const fn if_denied(self, if_denied: IfDenied) -> Self {
        Self { if_denied, ..self }
    }

    pub const fn fixed(self, fixed: &'static [(&'static str, &'static str)]) -> Self {
        Self { fixed, ..self }
    }

    /// Whether it asks if a record is visible. Such a request never carries an approval.
    pub fn is_sight(&self) -> bool {
        self.if_denied == IfDenied::NotFound
    }

    /// The guardrails hide every subject from its owner's colleagues, who may still have to answer
    /// an interaction about it. So only a site's forbids hide a record through its subject.
    pub fn only_site_forbids_count(&self) -> bool {
        self.is_sight() && matches!(self.on, On::SubjectBehind | On::SubjectBehindNamed(_))
    }
}

impl When {
    /// Whether it holds for this parsed input. None if the input cannot tell.
    pub fn holds(self, input: &Value) -> Option<bool> {
        match self {
            Self::Always => Some(true),
            Self::Given(argument) => Some(!input[argument].is_null()),
            // The audit trail keeps some values as hashes only.
            Self::True(argument) | Self::Is(argument, _) | Self::IsNot(argument, _)
                if input[argument].is_object() =>
            {
                None
            }
            Self::True(argument) => Some(input[argument] == true),
            Self::Is(argument, value) => Some(input[argument] == value),
            Self::IsNot(argument, value) => Some(input[argument] != value),
            Self::Stored(_) => None,
        }
    }
}

impl IfDenied {
    /// Whether the caller is refused the call, or a part of it.
    pub fn refuses(self) -> bool {
        matches!(self, Self::Refused | Self::NotFound | Self::ItemFails)
    }
}

/// The action that must allow a caller to see a stored record of this type.
pub fn read_action(record: ResourceType) -> Option<&'static str> {
    match record {
        ResourceType::Subject => Some(SUBJECT_GET),
        ResourceType::Workflow => Some(WORKFLOW_GET),
        ResourceType::Interaction => Some("animus.interactions.show"),
        ResourceType::Grant => Some("animus.grant.get"),
        ResourceType::Project
        | ResourceType::Partition
        | ResourceType::Tenant
        | ResourceType::SharedUpstream => None,
    }
}

impl Action {
    /// The type of stored record that is the action's resource. A create has none.
    pub fn named_record(&self) -> Option<ResourceType> {
        let &[record] = self.resources else { return None };
        let takes = |name: &str| self.takes(name);
        let named =
            takes("id") || record == ResourceType::Workflow && (takes("workflow_id") || takes("run_id"));
        (named && read_action(record).is_some()).then_some(record)
    }

    pub fn takes(&self, argument: &str) -> bool {
        self.input_type.at(&[argument.to_owned()]).is_some()
    }

    /// Whether the further request comes before the call's own. An operation whose resource is a
    /// record looks at the records that it names while it finds that resource.
    pub fn decides_first(&self, further: &Further) -> bool {
        further.is_sight() && self.resources.iter().any(|record| read_action(*record).is_some())
    }

    /// The checks that the action's own record is visible, which the gate makes for every operation.
    pub fn sight(&self) -> impl Iterator<Item = Further> + use<> {
        let record = self.named_record();
        let own = record.and_then(read_action).map(|read| Further::visible(read, On::Same));
        let has_subject = matches!(record, Some(ResourceType::Workflow | ResourceType::Interaction));
        own.into_iter().chain(has_subject.then_some(Further::visible(SUBJECT_GET, On::SubjectBehind)))
    }

    /// Every further action of a call.
    pub fn further(&self) -> impl Iterator<Item = Further> + use<> {
        let declared = self.declaration.map_or(&[][..], |declaration| declaration.further);
        self.sight().chain(declared.iter().copied())
    }
}

impl Catalog {
    /// The entry under which a call of `action` decides `other`, be it for one of its items.
    pub fn further_entry(&self, action: &Action, other: &str) -> Option<Further> {
        let of_items = |further: Further| {
            let item = self.find(further.action).filter(|_| matches!(further.on, On::EachItem(_)))?;
            self.further_entry(item, other)
        };
        action
            .further()
            .find(|further| further.action == other)
            .or_else(|| action.further().find_map(of_items))
    }
}

impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Always => f.write_str("always"),
            Self::Given(argument) => write!(f, "`{argument}` is given"),
            Self::True(argument) => write!(f, "`{argument}` is true"),
            Self::Is(argument, value) => write!(f, "`{argument}` is `{value}`"),
            Self::IsNot(argument, value) => write!(f, "`{argument}` is not `{value}`"),
            Self::Stored(words) => f.write_str(words),
        }
    }
}

impl fmt::Display for Unless {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CallerIsAPhase => "the caller is a workflow's phase",
            Self::WorkflowIsOver => "the workflow is over",
        })
    }
}

impl fmt::Display for On {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Same => f.write_str("the same record"),
            Self::NewSubject => f.write_str("the new subject, as if it were `ready`"),
            Self::Named(argument) => write!(f, "the record that `{argument}` names"),
            Self::EachItem(list) => write!(f, "each of `{list}`"),
            Self::SubjectBehind => f.write_str("the record's subject"),
            Self::SubjectBehindNamed(argument) => {
                write!(f, "the subject of the workflow that `{argument}` names")
            }
            Self::Redirected => f.write_str("each such file"),
            Self::Other(words) => f.write_str(words),
        }
    }
}

impl fmt::Display for IfDenied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Refused => "the call is refused",
            Self::NotFound => "the call is `not_found`",
            Self::ItemFails => "that item fails",
            Self::SubjectStays => "the subject keeps its status",
            Self::WorkflowGoesOn => "the workflow does not wait",
        })
    }
}
