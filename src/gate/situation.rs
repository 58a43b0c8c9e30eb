//! All that a decision depends on, as one value.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;

use super::spend::{Holds, Spend, UsedApproval};
use crate::base::error::Result;
use crate::model::identity::Caller;
use crate::model::records::Time;
use crate::model::records::access::{AccessRequest, Approval, Resource};
use crate::model::records::conversation::{Conversation, History};
use crate::model::records::grant::Grant;
use crate::model::records::interaction::Interaction;
use crate::model::records::usage::{Amount, CounterName, Spender, Tally};
use crate::policy::Rulebook;

/// A call loads it after each wait. A review makes one up, and borrows the rules.
pub struct Situation<Rules = Arc<Rulebook>> {
    pub rules: Rules,
    /// It says whether the account is blocked.
    pub caller: Arc<Caller>,
    pub now: Time,
    /// As it was when the call arrived. The call's arguments were settled by then, so no later
    /// label can have shaped them. None if the rules keep no history.
    pub conversation: Option<Conversation>,
    /// Read under the write lock, and good only while that is held.
    pub totals: BTreeMap<CounterName, Total>,
    /// None until there is a reason to look them up.
    pub answers: Option<Answers>,
    /// What the call's earlier requests have come to.
    pub spend: Spend,
    /// The batch item being decided, counted from 1, or 0.
    pub batch_item: u32,
}

pub struct Total {
    pub spender: Spender,
    pub stored: Tally,
    /// `stored`, less what this call has already added to it.
    pub of_other_calls: Amount,
}

/// What people have said about this very call.
pub struct Answers {
    pub holds: Arc<Holds>,
    /// A standing approval that covers it.
    pub grant: Option<Grant>,
}

impl<Rules: Deref<Target = Rulebook>> Situation<Rules> {
    /// With nothing from the store.
    pub fn new(rules: Rules, caller: Arc<Caller>, now: Time) -> Self {
        Self {
            rules,
            caller,
            now,
            conversation: None,
            totals: BTreeMap::new(),
            answers: None,
            spend: Spend::default(),
            batch_item: 0,
        }
    }

    /// A request for the judge, which fills in its approval and its totals.
    pub fn request(
        &self,
        action: &str,
        resource: Resource,
        input: impl Into<Arc<Value>>,
    ) -> Result<AccessRequest> {
        Ok(AccessRequest {
            history: self.history(),
            ..AccessRequest::new(action.parse()?, resource, input, self.now)
        })
    }

    /// A request that only finds out what the caller may see. It has no approval, and its counters read zero.
    pub fn uncounted_request(
        &self,
        action: &str,
        resource: Resource,
        input: impl Into<Arc<Value>>,
    ) -> Result<AccessRequest> {
        let mut request = self.request(action, resource, input)?;
        if !self.rules.config.counters.is_empty() {
            request.usage = self.rules.action(action)?.no_usage();
        }
        Ok(request)
    }

    /// A label that the settings no longer have is kept, and not shown.
    pub fn history(&self) -> Option<History> {
        let Conversation { labels, tools } = self.conversation.as_ref()?;
        let labels = labels.keys().filter(|label| self.rules.catalog.labels().contains_key(label));
        Some(History { labels: labels.cloned().collect(), tools: tools.clone() })
    }

    /// The person's denial of this same call, if it still stands.
    pub fn refusal(&self) -> Option<&Interaction> {
        self.answers.as_ref()?.holds.refusal(self.now)
    }

    /// The approvals that the call could use, in the order in which they are tried.
    pub fn approvals(&self) -> impl Iterator<Item = UsedApproval> {
        self.answers.iter().flat_map(|Answers { holds, grant }| {
            // The application may since have taken away a person's right to approve.
            let is_still_eligible = |hold: &&Interaction| {
                !self.rules.has_responders_fact(&self.caller)
                    || self.rules.responders(&self.caller).is_ok_and(|users| {
                        hold.responder.as_ref().is_none_or(|by| users.contains(&by.user_id))
                    })
            };
            let answer = holds.allowed().filter(is_still_eligible).map(|hold| UsedApproval {
                approval: Approval { by: hold.responder.clone(), standing: false },
                id: hold.id.to_string(),
            });
            let standing = grant.as_ref().map(|grant| UsedApproval {
                approval: Approval { by: Some(grant.owner.clone()), standing: true },
                id: grant.id.to_string(),
            });
            answer.into_iter().chain(standing)
        })
    }
}
