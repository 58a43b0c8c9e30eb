//! Standing approvals: one account's consent, in advance, to some of its agents' calls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ActionName, Data, Time};
use crate::base::newtypes::text_type;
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

    pub fn covers(&self, caller: &Caller, tool: &ActionName, input: &Value, now: Time) -> bool {
        let via = caller.via();
        self.is_live(now)
            && caller.account() == Some(&self.owner)
            && self.tool == *tool
            && via.grant_scope.as_ref() == Some(&self.scope)
            && (self.unattended || !via.origin.is_unattended())
            && self.arguments.iter().all(|(name, value)| input.get(name).unwrap_or(&Value::Null) == value)
    }
}
