//! What a call has asked Cedar so far, and what that comes to for its audit record.

use serde_json::Value;

use crate::model::records::access::AccessRequest;
use crate::model::records::audit::{Decided, Decision, Outcome, PolicyName};
use crate::model::records::destination::AddressPattern;
use crate::model::records::interaction::InteractionId;
use crate::policy::Verdict;

#[derive(Default)]
pub struct DecisionLog {
    /// The call's own arguments as they will be used, once they have parsed.
    pub arguments: Option<Value>,
    pub decided: Vec<Decided>,
    /// A denial that no request of this call stands behind: no such call could be allowed,
    /// whatever its arguments, or the upstream's tool is no longer the one that was pinned.
    pub ruled_out: Option<Verdict>,
    /// How many of `decided` came before the last commit.
    pub committed: usize,
    /// The interaction in which the call is held.
    pub held: Option<InteractionId>,
    /// What its denial rests on, beside the policies.
    pub reasons: Vec<String>,
    /// Those of its destinations that are not known, and could be.
    pub unknown_destinations: Vec<AddressPattern>,
}

impl DecisionLog {
    /// Notes the arguments if they are the called action's own, and says whether they are.
    pub fn begin(&mut self, arguments: &Value) -> bool {
        let first = self.arguments.is_none();
        self.arguments.get_or_insert_with(|| arguments.clone());
        first
    }

    pub fn note(&mut self, request: AccessRequest, verdict: &Verdict) {
        self.decided.push(Decided { request, allowed: verdict.allowed, policies: verdict.names() });
    }

    /// The request for the called action itself.
    pub fn own(&self) -> Option<&Decided> {
        self.decided.iter().find(|decided| decided.request.direct)
    }

    /// The call's decision and the request that settled it: the denial that ended the call, or
    /// else the called action's own request.
    pub fn decision(&self, outcome: Outcome) -> (Decision, Option<&Decided>) {
        let refused = matches!(outcome, Outcome::Forbidden | Outcome::NotFound);
        let denial = self.decided.last().filter(|last| refused && !last.allowed);
        match (denial, self.own()) {
            (Some(_), _) if self.held.is_some() => (Decision::Held, denial),
            (Some(_), _) => (Decision::Deny, denial),
            (None, own) if self.ruled_out.is_some() => (Decision::Deny, own),
            (None, Some(own)) => (if own.allowed { Decision::Allow } else { Decision::Deny }, Some(own)),
            (None, None) => (Decision::None, None),
        }
    }

    pub fn policies(&self, settling: Option<&Decided>) -> Vec<PolicyName> {
        let ruled_out = self.ruled_out.as_ref().map(Verdict::names);
        ruled_out.or_else(|| settling.map(|decided| decided.policies.clone())).unwrap_or_default()
    }
}
