//! What the gate knows of one call while it is under way.

use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;

use super::call::{Call, RunKind};
use super::situation::Situation;
use super::trail::Trail;
use super::transaction::Transaction;
use crate::model::catalog::Action;
use crate::model::records::audit::AuditKind;
use crate::model::records::interaction::InteractionId;
use crate::model::records::rule_set::RuleScope;

pub struct CallState {
    pub call: Arc<Call>,
    pub kind: RunKind,
    pub began: Instant,
    /// The called action's own arguments as they will be used, once they have parsed.
    pub arguments: Option<Arc<Value>>,
    pub situation: Situation,
    /// Whether the situation's rules are the site's or the built-in ones alone.
    pub rule_scope: RuleScope,
    /// If not, no person can have denied this call, and it has no holds to end.
    pub tool_has_holds: bool,
    /// The hold that it has waited on, if it is being decided again for that.
    pub waited_on: Option<InteractionId>,
    pub trail: Trail,
    pub transaction: Transaction,
}

impl CallState {
    /// None if the rules have no such action.
    pub fn action(&self) -> Option<&Action> {
        self.situation.rules.catalog.find(&self.call.tool)
    }

    /// What a person does in the console, or about their inbox, is no part of an agent's conversation.
    pub fn joins_conversation(&self) -> bool {
        let is_about_inbox =
            |action: &Action| action.family() == "interactions" && !self.situation.caller.may_be_a_model();
        self.call.kind != AuditKind::Console
            && self.action().is_some_and(|it| it.joins_conversation() && !is_about_inbox(it))
    }

    /// Totals are good only under the lock that they were read with.
    pub fn roll_back(&mut self) {
        self.transaction.roll_back();
        self.situation.totals.clear();
    }
}
