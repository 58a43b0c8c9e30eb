//! Standing approvals: one account's consent, in advance, to some of its agents' calls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ActionName, Data, Time};
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::newtypes::text_type;
use crate::model::identity::ConversationId;
use crate::model::identity::{Account, GrantScope};

text_type!(pub GrantId, "a grant id");

impl GrantId {
    pub fn new() -> Self {
        Self(super::ids::new_id("grant"))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Grant {
    pub id: GrantId,
    pub owner: Account,
    pub tool: ActionName,
    pub scope: GrantScope,
    /// Argument values that a call must have exactly. Other arguments are free.
    pub arguments: Data,
    /// Every path of a call must be in this folder. `tool` can then be an upstream, for all its `write` tools.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub under: Option<Folder>,
    /// The one conversation that it is for. `default` is that of calls which name none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation: Option<ConversationId>,
    pub unattended: bool,
    pub created_at: Time,
    pub expires_at: Time,
    pub revoked_at: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GrantFacts {
    pub owner: Account,
    pub tool: ActionName,
    pub scope: GrantScope,
    pub unattended: bool,
}

impl Grant {
    pub fn is_live(&self, now: Time) -> bool {
        self.revoked_at.is_none() && now < self.expires_at
    }

    /// Whether the two cover the same calls.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.tool, &self.scope, self.unattended) == (&other.tool, &other.scope, other.unattended)
            && (&self.under, &self.conversation) == (&other.under, &other.conversation)
            && *self.arguments == *other.arguments
    }
}

pub const DEFAULT_CONVERSATION: &str = "default";

text_type!(
    /// A path as policies see it in `context.path.relative`. `.` is all of them.
    pub Folder,
    "a folder",
    check_folder
);

fn check_folder(what: &str, text: String) -> Result<String> {
    limits::PATH.check(what, text.len())?;
    let steps = Vec::from_iter(text.split('/').filter(|step| !["", "."].contains(step)));
    if text.trim().is_empty() || text.starts_with('~') || steps.contains(&"..") {
        return Err(Error::invalid(
            "name a folder from the tool's base folder, such as `src`, or `.` for all of it",
        ));
    }
    Ok(if steps.is_empty() { ".".to_owned() } else { steps.join("/") })
}
