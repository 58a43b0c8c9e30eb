//! Standing approvals: one account's consent, in advance, to some of its agents' calls.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::access::{AccessRequest, PathFacts};
use super::{ActionName, Data, Time};
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::newtypes::text_type;
use crate::model::identity::ConversationId;
use crate::model::identity::{Account, Caller, GrantScope};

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

    /// For a call of one of its tools. `parts` are the call's requests.
    pub fn covers(&self, caller: &Caller, parts: &[AccessRequest], input: &Value, now: Time) -> bool {
        let conversation = caller.conversation.as_deref().unwrap_or(DEFAULT_CONVERSATION);
        let via = caller.via();
        self.is_live(now)
            && caller.account() == Some(&self.owner)
            && self.under.as_ref().is_none_or(|folder| folder.holds(parts))
            && self
                .conversation
                .as_deref()
                .is_none_or(|own| own == conversation && caller.workflow_id.is_none())
            && via.grant_scope.as_ref() == Some(&self.scope)
            && (self.unattended || !via.origin.is_unattended())
            && self.arguments.iter().all(|(name, value)| input.get(name).unwrap_or(&Value::Null) == value)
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

impl Folder {
    /// The deepest that holds all of a call's paths.
    pub fn around(parts: &[AccessRequest]) -> Option<Self> {
        let segments = &parts.first()?.path.as_ref()?.segments;
        let above =
            (0..segments.len().max(1)).rev().map(|depth| format!("./{}", segments[..depth].join("/")));
        above.filter_map(|path| path.parse::<Self>().ok()).find(|folder| folder.holds(parts))
    }

    fn holds(&self, parts: &[AccessRequest]) -> bool {
        let is_inside = |path: &PathFacts| {
            !path.outside && (self.0 == "." || Path::new(&path.relative).starts_with(&self.0))
        };
        parts.iter().all(|part| part.destination.is_none() && part.path.as_ref().is_some_and(is_inside))
    }
}
