//! The decision. It is pure: it has no store and no clock, and changes nothing.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;

use super::situation::Situation;
use super::spend::{Spend, UsedApproval};
use crate::base::error::{Error, Result};
use crate::model::records::access::AccessRequest;
use crate::model::records::conversation::LabelName;
use crate::model::records::interaction::Interaction;
use crate::model::records::usage::Usage;
use crate::policy::request::SharedInput;
use crate::policy::{Approvers, Rulebook, Verdict};

/// Proof that Cedar allowed every part of a call. Only [`judge`] makes one.
#[must_use]
pub struct Permit(());

#[must_use]
pub enum Judgement {
    /// With all that the call spends, its earlier requests included.
    Allow(Permit, Spend),
    /// Denied, but an approval would allow it.
    Hold(Approvers, Denial),
    Deny(Denial),
}

pub enum Denial {
    ByPolicy(Box<Asked>),
    /// A counter's amount cannot be read, so the policies were not shown the true total.
    UnreadableAmount(Error),
}

/// A request as Cedar got it, and Cedar's answer.
#[derive(Clone)]
pub struct Asked {
    pub request: AccessRequest,
    pub verdict: Verdict,
}

pub struct Judged {
    pub judgement: Judgement,
    /// For the audit record. If a part is denied, they end with the denial that counts.
    pub asked: Vec<Asked>,
}

/// Judges one action with one input, which has a request for each of its paths, destinations and
/// items. A request that comes with its totals, having been counted before, is not counted again.
pub fn judge<Rules: Deref<Target = Rulebook>>(
    situation: &Situation<Rules>,
    parts: &[AccessRequest],
) -> Result<Judged> {
    let first = parts.first().ok_or_else(|| Error::internal("a call makes at least one request"))?;
    let mut spend = situation.spend.clone();
    let (usage, unreadable_amount) = count(situation, first, &mut spend)?;

    let input = SharedInput::default();
    let ask = |approval: Option<&UsedApproval>| ask_cedar(situation, parts, &usage, approval, &input);
    let mut round = ask(spend.approval.as_ref())?;
    for approval in situation.approvals() {
        if round.denial.as_ref().is_some_and(|(_, approvers)| *approvers != Approvers::Nobody) {
            round = ask(Some(&approval))?;
            spend.approval = Some(approval);
        }
    }

    let Round { mut asked, denial } = round;
    asked.extend(denial.as_ref().map(|(denied, _)| denied.clone()));
    let judgement = match (denial, unreadable_amount) {
        (Some((denied, Approvers::Nobody)), _) => Judgement::Deny(Denial::ByPolicy(denied.into())),
        (_, Some(error)) => Judgement::Deny(Denial::UnreadableAmount(error)),
        (Some((denied, approvers)), None) => Judgement::Hold(approvers, Denial::ByPolicy(denied.into())),
        (None, None) => {
            let holds = situation.answers.as_ref().map(|answers| &answers.holds);
            spend.holds = holds.filter(|holds| !holds.all.is_empty()).map(Arc::clone);
            spend.labels.extend(labels_set_by(situation, &asked, &input)?);
            Judgement::Allow(Permit(()), spend)
        }
    };
    Ok(Judged { judgement, asked })
}

/// Adds the request's charges to `spend`, and gives the totals that policies are to see.
fn count<Rules: Deref<Target = Rulebook>>(
    situation: &Situation<Rules>,
    request: &AccessRequest,
    spend: &mut Spend,
) -> Result<(Usage, Option<Error>)> {
    if situation.rules.config.counters.is_empty() || !request.usage.is_empty() {
        return Ok((request.usage.clone(), None));
    }
    let action = situation.rules.action(&request.action)?;
    let mut usage = action.no_usage();
    if !action.is_counted_for(&situation.caller) {
        return Ok((usage, None));
    }
    let charges = action.charges(&situation.caller, &request.input);
    for (counter, amount) in charges.iter().flatten() {
        spend.charges.entry(counter.clone()).or_default().raise_to(situation.batch_item, *amount);
    }
    for (counter, seen) in &mut usage {
        let total = situation.totals.get(counter).ok_or_else(|| Error::internal("a total was not loaded"))?;
        *seen = total.of_other_calls.plus(spend.total(counter));
    }
    Ok((usage, charges.err()))
}

/// Cedar's answers to all the parts, with one approval or with none.
struct Round {
    /// The allowed parts that come before any denial.
    asked: Vec<Asked>,
    /// A denied part, and whose approval would allow all of the parts.
    denial: Option<(Asked, Approvers)>,
}

fn ask_cedar<Rules: Deref<Target = Rulebook>>(
    situation: &Situation<Rules>,
    parts: &[AccessRequest],
    usage: &Usage,
    approval: Option<&UsedApproval>,
    input: &SharedInput,
) -> Result<Round> {
    let (rules, caller, refusal) = (&situation.rules, &situation.caller, situation.refusal());
    let mut round = Round { asked: Vec::with_capacity(parts.len()), denial: None };
    for part in parts {
        let request = AccessRequest {
            approval: approval.map(|used| &used.approval).or(part.approval.as_ref()).cloned(),
            refused: part.refused || (part.direct && refusal.is_some()),
            usage: usage.clone(),
            ..part.clone()
        };
        let verdict = rules.decide_part(caller, &request, input)?;
        if verdict.allowed {
            round.asked.extend(round.denial.is_none().then_some(Asked { request, verdict }));
            continue;
        }
        let approvers = only_who_refused(rules.approvers(caller, &request, input)?, refusal);
        let denied = Asked { request, verdict };
        // Nobody is asked to approve a call that must still be denied for another of its parts.
        if approvers == Approvers::Nobody {
            round.denial = Some((denied, approvers));
            break;
        }
        round.denial = Some(match round.denial {
            Some((first, of_earlier_parts)) => (first, in_common(of_earlier_parts, approvers)),
            None => (denied, approvers),
        });
    }
    Ok(round)
}

/// A call that one person denied is not put to another.
fn only_who_refused(approvers: Approvers, refusal: Option<&Interaction>) -> Approvers {
    let (Approvers::Users(users), Some(refusal)) = (&approvers, refusal) else { return approvers };
    match &refusal.responder {
        None => Approvers::Operator,
        Some(person) if users.contains(&person.user_id) => Approvers::Users(vec![person.user_id.clone()]),
        Some(_) => Approvers::Nobody,
    }
}

fn in_common(some: Approvers, others: Approvers) -> Approvers {
    match (some, others) {
        (Approvers::Operator, Approvers::Operator) => Approvers::Operator,
        (Approvers::Users(mut users), Approvers::Users(others)) => {
            users.retain(|user| others.contains(user));
            if users.is_empty() { Approvers::OnlyStanding } else { Approvers::Users(users) }
        }
        _ => Approvers::OnlyStanding,
    }
}

fn labels_set_by<Rules: Deref<Target = Rulebook>>(
    situation: &Situation<Rules>,
    asked: &[Asked],
    input: &SharedInput,
) -> Result<BTreeSet<LabelName>> {
    let mut labels = BTreeSet::new();
    for Asked { request, .. } in asked.iter().filter(|asked| asked.request.history.is_some()) {
        labels.extend(situation.rules.labels_set_by(&situation.caller, request, input)?);
    }
    Ok(labels)
}
