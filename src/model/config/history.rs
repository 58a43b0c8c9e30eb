//! The settings that let policies remember and count.

use std::collections::BTreeSet;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::upstream::ArgumentPath;
use super::yaml::or_default;
use crate::base::newtypes::closed_set;
use crate::model::records::conversation::ConversationKey;
use crate::model::records::usage::Spender;
use crate::model::records::{ActionName, Period, Time};

/// Actions and groups of them.
pub type Members = BTreeSet<ActionName>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LabelRule {
    /// The actions and groups whose calls set it.
    pub tools: Members,
    /// Those among them that do not.
    #[serde(default, deserialize_with = "or_default")]
    pub except: Members,
    /// A Cedar condition that the call must also meet.
    pub when: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CounterRule {
    /// Who shares one total.
    pub per: CounterScope,
    /// The length of its fixed windows, such as `1d`. Without one, the total never starts again.
    pub window: Option<Period>,
    /// The actions and groups whose calls it counts.
    pub tools: Members,
    /// Those among them that it does not.
    #[serde(default, deserialize_with = "or_default")]
    pub except: Members,
    /// The argument to add up, in place of counting calls.
    pub sum: Option<ArgumentPath>,
}

closed_set! {
    pub CounterScope { Conversation = "conversation", Account = "account", Tenant = "tenant" }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HistoryConfig {
    /// How long an account's default conversation lasts with no call and no pending hold.
    pub idle: Period,
}

impl Default for HistoryConfig {
    fn default() -> Self {
        Self { idle: Period(Duration::from_secs(24 * 60 * 60)) }
    }
}

impl CounterRule {
    /// None for the operator, who is not counted. Callers with no tenant are never pooled.
    pub fn spender(&self, conversation: &ConversationKey) -> Option<Spender> {
        let account = conversation.owner.clone()?;
        Some(match (self.per, account.tenant_id.clone()) {
            (CounterScope::Conversation, _) => Spender::Conversation(account, conversation.name.clone()),
            (CounterScope::Tenant, Some(tenant)) => Spender::Tenant(tenant),
            (CounterScope::Account | CounterScope::Tenant, _) => Spender::Account(account),
        })
    }

    /// Windows are laid end to end from the start of 1970, so a day's ends at midnight, UTC.
    pub fn window_end(&self, now: Time) -> Option<Time> {
        let length = i64::try_from(self.window?.0.as_millis()).ok()?;
        Some(Time::from_millis((now.millis().div_euclid(length) + 1).saturating_mul(length)))
    }
}
