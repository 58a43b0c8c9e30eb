//! What a caller would be told about a call, from the requests that the call makes.

use std::sync::Arc;

use super::steps::Step;
use crate::base::error::Result;
use crate::base::newtypes::closed_set;
use crate::gate::{Judged, Judgement, Situation, judge};
use crate::model::identity::Caller;
use crate::model::records::ActionName;
use crate::model::records::access::Approval;
use crate::model::records::audit::PolicyName;
use crate::policy::partial::{Outlook, Unknown};
use crate::policy::{Approvers, Rulebook, Verdict};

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
    /// The further action whose denial settled it, if it was not the call's own.
    pub further: Option<ActionName>,
    /// Whether the gateway would put the call before a person. It does not where only a standing
    /// approval will do.
    pub is_held: bool,
    /// The batch items that would fail.
    pub failed_items: Vec<usize>,
    /// The policies that decided any of the call's requests.
    pub deciding: Vec<PolicyName>,
}

impl Finding {
    /// For a call that is refused before any of its requests.
    pub fn denied(verdict: Verdict) -> Self {
        let deciding = verdict.names();
        Self {
            answer: Answer::Deny,
            verdict,
            further: None,
            is_held: false,
            failed_items: Vec::new(),
            deciding,
        }
    }
}

/// Takes the steps as the gateway does. A batch with a failed item gets that item's answer.
/// None if the answer depends on something that is not known.
pub fn settle(rules: &Rulebook, caller: &Caller, steps: &[Step]) -> Result<Option<Finding>> {
    let goes_on =
        steps.iter().any(|step| step.further.is_none() && step.request.input["on_error"] == "continue");
    let mut finding = Finding {
        answer: Answer::Allow,
        verdict: Verdict { allowed: true, policies: Vec::new() },
        further: None,
        is_held: false,
        failed_items: Vec::new(),
        deciding: Vec::new(),
    };
    let mut is_open = false;
    for step in steps {
        if step.item.is_some_and(|item| finding.failed_items.contains(&item)) {
            continue;
        }
        let Some(Prediction { verdict, refusal }) =
            predict(rules, caller, step)?.filter(|it| it.verdict.allowed || step.is_certain)
        else {
            is_open = true;
            continue;
        };
        finding.deciding.extend(verdict.names());
        if verdict.allowed {
            if step.further.is_none() {
                finding.verdict = verdict;
            }
            continue;
        }
        let Some((answer, is_held)) = refusal else { return Ok(None) };
        // An approval is for the whole call, so one item can hold a batch.
        let fails_alone = step.item.filter(|_| answer != Answer::NeedsApproval);
        if finding.answer == Answer::Allow || fails_alone.is_none() {
            let further = step.further.map(|_| step.request.action.clone());
            finding = Finding { answer, verdict, further, is_held, ..finding };
        }
        finding.failed_items.extend(fails_alone);
        if fails_alone.is_none() || !goes_on {
            break;
        }
    }
    let is_refused = matches!(finding.answer, Answer::Deny | Answer::NotFound);
    Ok((is_refused || !is_open).then_some(finding))
}

/// For a call that is decided once for each of its parts. Nobody is asked to approve a call that
/// must still be denied for another of them.
pub fn worst(findings: Vec<Option<Finding>>) -> Option<Finding> {
    let rank = |finding: &Option<Finding>| match finding.as_ref().map(|finding| finding.answer) {
        Some(Answer::Deny | Answer::NotFound) => 0,
        None => 1,
        Some(Answer::NeedsApproval) => 2,
        Some(Answer::Allow) => 3,
    };
    findings.into_iter().min_by_key(rank).flatten()
}

/// The step as it would be with somebody's approval.
pub fn approved(step: &Step, caller: &Caller) -> Step {
    Step {
        request: step.request.with_approval(Approval { by: caller.account().cloned(), standing: false }),
        unknown: Unknown { approver: true, ..step.unknown },
        ..step.clone()
    }
}

/// Whether it is from a record without the history or the totals that these rules keep.
fn lacks_memory(rules: &Rulebook, Step { request, .. }: &Step) -> Result<bool> {
    Ok((request.history.is_none() && rules.keeps_history())
        || rules
            .action(&request.action)?
            .counters()
            .any(|counter| !request.usage.contains_key(&counter.name)))
}

struct Prediction {
    verdict: Verdict,
    /// For a denial: the answer, and whether the call is then held. None if there is no telling.
    refusal: Option<(Answer, bool)>,
}

/// A step that is wholly known goes to the gateway's own judge. None if its verdict depends on what
/// is not known.
fn predict(rules: &Rulebook, caller: &Caller, step: &Step) -> Result<Option<Prediction>> {
    let is_known = step.unknown == Unknown::default()
        && !rules.lacks_facts(caller, rules.action(&step.request.action)?)?
        && !step.request.has_hashes()
        && !lacks_memory(rules, step)?;
    if is_known && !step.is_sight() {
        let situation = Situation::new(rules, Arc::new(caller.clone()), step.request.now);
        let Judged { judgement, mut asked } = judge(&situation, std::slice::from_ref(&step.request))?;
        let can_be_granted = caller.account().is_some() && caller.via().grant_scope.is_some();
        let refusal = match judgement {
            Judgement::Allow(..) => None,
            Judgement::Hold(Approvers::Operator | Approvers::Users(_), _) => {
                Some((Answer::NeedsApproval, true))
            }
            Judgement::Hold(..) if can_be_granted => Some((Answer::NeedsApproval, false)),
            Judgement::Hold(..) | Judgement::Deny(_) => Some((Answer::Deny, false)),
        };
        return Ok(asked.pop().map(|asked| Prediction { verdict: asked.verdict, refusal }));
    }
    let Outlook::Certain(verdict) = step.outlook(rules, caller)? else { return Ok(None) };
    let refusal = match verdict.allowed {
        true => None,
        false if step.is_sight() => Some((Answer::NotFound, false)),
        false => match approved(step, caller).outlook(rules, caller)? {
            Outlook::Certain(Verdict { allowed: true, .. }) => Some((Answer::NeedsApproval, true)),
            Outlook::Certain(_) => Some((Answer::Deny, false)),
            Outlook::Open(_) => None,
        },
    };
    Ok(Some(Prediction { verdict, refusal }))
}
