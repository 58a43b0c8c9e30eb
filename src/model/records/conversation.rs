//! A conversation, and what its earlier calls have left in it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ActionName, Time};
use crate::base::error::{Error, Result};
use crate::base::newtypes::{clip, text_type};
use crate::model::identity::{Account, Caller, ConversationId, WorkflowId};

text_type!(pub LabelName, "a label's name", check_name);

pub(super) fn check_name(what: &str, text: String) -> Result<String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if text.len() <= 64
        && text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.bytes().all(allowed)
    {
        return Ok(text);
    }
    Err(Error::invalid(format!(
        "`{}` cannot be {what}: use up to 64 letters, digits, `-` and `_`, starting with a letter",
        clip(&text, 64)
    )))
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ConversationKey {
    pub owner: Option<Account>,
    pub name: ConversationName,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum ConversationName {
    /// The account's one conversation for calls that name none.
    Default,
    Given(ConversationId),
    Workflow(WorkflowId),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Conversation {
    /// Each with the first call that set it.
    pub labels: BTreeMap<LabelName, LabelSource>,
    /// The tools that have succeeded.
    pub tools: BTreeSet<ActionName>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LabelSource {
    pub tool: ActionName,
    /// The same as in the call's audit record.
    pub time: Time,
}

/// A conversation as policies see it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub labels: BTreeSet<LabelName>,
    pub tools: BTreeSet<ActionName>,
}

impl ConversationKey {
    pub fn of(caller: &Caller) -> Self {
        let name = ConversationName::new(caller.workflow_id.clone(), caller.conversation.clone());
        Self { owner: caller.account().cloned(), name }
    }
}

impl ConversationName {
    pub fn new(workflow: Option<WorkflowId>, given: Option<ConversationId>) -> Self {
        workflow.map(Self::Workflow).or(given.map(Self::Given)).unwrap_or(Self::Default)
    }
}

/// No id that a host gives can pass for a workflow's, or for the default.
impl fmt::Display for ConversationName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Given(id) => write!(f, "id:{id}"),
            Self::Workflow(id) => write!(f, "workflow:{id}"),
        }
    }
}

impl Conversation {
    /// A label keeps its first source.
    pub fn add(&mut self, more: Self) {
        for (label, source) in more.labels {
            self.labels.entry(label).or_insert(source);
        }
        self.tools.extend(more.tools);
    }
}
