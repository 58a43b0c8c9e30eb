//! Which calls need the application's facts.

use super::Rulebook;
use super::context_use::ContextUse;
use super::index::Slice;
use crate::base::error::Result;
use crate::model::catalog::{Action, Offer, record_action};
use crate::model::config::facts::RESPONDERS;
use crate::model::identity::{Caller, UserId};

impl Rulebook {
    pub(super) fn reads_facts(&self, caller: &Caller, slice: &Slice) -> bool {
        slice.context_use.has(ContextUse::FACTS) && self.config.facts.is_some() && caller.account().is_some()
    }

    /// Whether the action cannot be decided with what is known of the caller.
    pub fn lacks_facts(&self, caller: &Caller, action: &Action) -> Result<bool> {
        Ok(self.config.facts.is_some()
            && caller.application.known_facts().is_none()
            && self.reads_facts(caller, &*self.slice(caller, action)?))
    }

    /// Whether any request that a call of the action goes on to could read the facts.
    pub fn may_need_facts(&self, caller: &Caller, action: &Action) -> Result<bool> {
        let further = |action: &Action| Vec::from_iter(action.further().map(|it| it.action.to_owned()));
        let mut names = further(action);
        names.extend(names.clone().iter().filter_map(|name| self.catalog.find(name)).flat_map(further));
        if let Some(tool) = self.catalog.upstream_tool(action) {
            names.extend(tool.records().map(|(name, ..)| record_action(&tool.server, name)));
            names.extend((!tool.offer.is_pinned()).then(|| Offer::Resource.action(&tool.server)));
        }
        if caller.workflow_id.is_some() {
            names.extend(["animus.workflow.get", "animus.workflow.pause"].map(str::to_owned));
        }
        for action in names.iter().filter_map(|name| self.catalog.find(name)).chain([action]) {
            let slice = self.slice(caller, action)?;
            let mut of_labels =
                action.memory.labels.iter().map(|it| self.label_conditions.of(it, &self.catalog));
            if self.reads_facts(caller, &slice)
                || (slice.context_use.has(ContextUse::APPROVAL) && self.has_responders_fact(caller))
                || of_labels.any(|it| it.is_ok_and(|it| it.is_some_and(|it| self.reads_facts(caller, it))))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Callers with no tenant have no colleagues.
    pub fn has_responders_fact(&self, caller: &Caller) -> bool {
        self.config.facts.as_ref().is_some_and(|facts| facts.names_responders())
            && caller.account().is_some_and(|account| account.tenant_id.is_some())
    }

    /// Who may answer the caller's held calls: those whom the host or the facts name, or else the caller.
    pub fn responders(&self, caller: &Caller) -> Result<Vec<UserId>> {
        let mut users = caller.responders.clone();
        if self.has_responders_fact(caller) {
            let named =
                caller.application.required_facts()?.values.get(RESPONDERS).and_then(|it| it.as_array());
            for user in named.into_iter().flatten().filter_map(|it| it.as_str()?.parse().ok()) {
                users.extend((!users.contains(&user)).then_some(user));
            }
        }
        users.extend(caller.account().filter(|_| users.is_empty()).map(|own| own.user_id.clone()));
        Ok(users)
    }
}
