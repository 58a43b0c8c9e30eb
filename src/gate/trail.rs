//! What a call has asked Cedar so far, and what that comes to for its audit record.

use super::judge::Asked;
use crate::model::records::access::AccessRequest;
use crate::model::records::audit::Withheld;
use crate::model::records::audit::{Decided, Decision, Outcome, PolicyName};
use crate::model::records::interaction::InteractionId;
use crate::policy::Verdict;

#[derive(Default)]
pub struct Trail {
    pub decided: Vec<Decided>,
    /// The policies of a denial that no request of this call stands behind: no such call could be
    /// allowed, whatever its arguments, or the upstream's tool is no longer the one that was pinned.
    pub denied_outright: Option<Vec<PolicyName>>,
    /// The interaction in which the call is held.
    pub held: Option<InteractionId>,
    pub withheld: Option<Withheld>,
}

impl From<Asked> for Decided {
    fn from(Asked { request, verdict }: Asked) -> Self {
        Self { request, allowed: verdict.allowed, policies: verdict.names() }
    }
}

impl Trail {
    pub fn note(&mut self, request: AccessRequest, verdict: &Verdict) {
        self.decided.push(Decided { request, allowed: verdict.allowed, policies: verdict.names() });
    }

    /// The call's decision and the request that settled it: the denial that ended the call, or
    /// else the called action's own request.
    pub fn decision(&self, outcome: Outcome) -> (Decision, Option<&Decided>) {
        let refused = matches!(outcome, Outcome::Forbidden | Outcome::NotFound);
        let denial = self.decided.last().filter(|last| refused && !last.allowed);
        match (denial, self.decided.iter().find(|decided| decided.request.direct)) {
            (Some(_), _) if self.held.is_some() => (Decision::Held, denial),
            (Some(_), _) => (Decision::Deny, denial),
            (None, own) if self.denied_outright.is_some() => (Decision::Deny, own),
            (None, Some(own)) => (if own.allowed { Decision::Allow } else { Decision::Deny }, Some(own)),
            (None, None) => (Decision::None, None),
        }
    }

    pub fn policies(&self, settling: Option<&Decided>) -> Vec<PolicyName> {
        self.denied_outright
            .as_ref()
            .or(settling.map(|decided| &decided.policies))
            .cloned()
            .unwrap_or_default()
    }
}
