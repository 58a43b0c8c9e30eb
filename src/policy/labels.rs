//! Which labels an allowed request sets.

use super::context_use::ContextUse;
use super::decide::evaluate;
use super::input::Hashes;
use super::nulls::HiddenNulls;
use super::request::SharedInput;
use super::rulebook::Rulebook;
use crate::base::error::Result;
use crate::model::identity::Caller;
use crate::model::records::access::AccessRequest;
use crate::model::records::conversation::LabelName;

impl Rulebook {
    /// Whether calls must read and add to their conversations.
    pub fn keeps_history(&self) -> bool {
        !self.catalog.labels().is_empty() || self.policy_index.context_use.has(ContextUse::HISTORY)
    }

    /// A condition that fails to evaluate sets its label.
    pub fn labels_set_by(
        &self,
        caller: &Caller,
        asked: &AccessRequest,
        input: &SharedInput,
    ) -> Result<Vec<LabelName>> {
        let action = self.action(&asked.action)?;
        let mut set = Vec::new();
        for label in &action.memory.labels {
            let holds = match self.label_conditions.of(label, &self.catalog)? {
                Some(condition) => {
                    if self.reads_facts(caller, condition) {
                        caller.application.required_facts()?;
                    }
                    let parties = self.policy_index.parties.of(caller, action, asked)?;
                    let request = parties.request(
                        condition.context_use,
                        caller,
                        action,
                        asked,
                        Hashes::Literal,
                        input,
                    )?;
                    let guarded = HiddenNulls::of(action, asked).guard(condition)?;
                    // A verdict cites a permit both when it matches and when it fails.
                    !evaluate(&request, &guarded, &parties.entities)?.policies.is_empty()
                }
                None => true,
            };
            set.extend(holds.then(|| label.clone()));
        }
        Ok(set)
    }
}
