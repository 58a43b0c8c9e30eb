//! What a caller would be told about one action on a record that need not exist.

use crate::catalog::Action;
pub use crate::catalog::further::read_action;
use crate::error::Result;
use crate::identity::Caller;
use crate::json::Object;
use crate::newtypes::closed_set;
use crate::policy::{Approvers, Rulebook, Verdict};
use crate::records::access::{AccessRequest, ResourceType};

closed_set! {
    pub Answer {
        Allow = "allow",
        Deny = "deny",
        /// The record is hidden from the caller, who cannot tell that it exists.
        NotFound = "not-found",
        /// Denied, and a person's approval would allow it.
        NeedsApproval = "needs-approval",
    }
}

pub struct Finding {
    pub answer: Answer,
    /// The verdict that settled it.
    pub verdict: Verdict,
    /// Each question asked: whether the record is visible, then the action's.
    pub asked: Vec<AccessRequest>,
}

pub fn ask(rules: &Rulebook, caller: &Caller, question: AccessRequest) -> Result<Finding> {
    let mut asked = Vec::new();
    let verdict = rules.decide(caller, &question)?;
    // For the read action itself, an allow that needed no approval is the proof of sight.
    let proved = |sight: &AccessRequest| {
        sight.action == question.action && verdict.allowed && question.approval.is_none()
    };
    if let Some(sight) = sight(rules, &question)?.filter(|sight| !proved(sight)) {
        let verdict = rules.decide(caller, &sight)?;
        asked.push(sight);
        if !verdict.allowed {
            return Ok(Finding { answer: Answer::NotFound, verdict, asked });
        }
    }
    let answer = match verdict.allowed {
        true => Answer::Allow,
        false if rules.approvers(caller, &question)? != Approvers::Nobody => Answer::NeedsApproval,
        false => Answer::Deny,
    };
    asked.push(question);
    Ok(Finding { answer, verdict, asked })
}

pub fn named_record(action: &Action) -> Option<ResourceType> {
    action.named_record()
}

fn sight(rules: &Rulebook, question: &AccessRequest) -> Result<Option<AccessRequest>> {
    let Some(read) = named_record(rules.action(&question.action)?).and_then(read_action) else {
        return Ok(None);
    };
    let read = rules.action(read)?;
    Ok(Some(AccessRequest {
        action: read.name.clone(),
        input: super::sample::input(read, Some(&question.resource), Object::new())?,
        direct: false,
        approval: None,
        ..question.clone()
    }))
}
