//! Why a call would be, or was, answered as it is.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::answer::Answer;
use super::candidate::Judges;
use super::listing;
use super::replay::Again;
use super::replay::definitions::Definitions;
use super::view::RequestView;
use super::wording::{indented, list};
use crate::base::error::{Error, Result};
use crate::base::spelling::suggestion;
use crate::gate::{Call, DryRun, ReadOnlyGate};
use crate::model::catalog::Action;
use crate::model::catalog::further::{Further, On};
use crate::model::identity::Caller;
use crate::model::records::ActionName;
use crate::model::records::audit::{Decided, Decision, Outcome, PolicyName};
use crate::policy::input::Hashes;
use crate::policy::{Approvers, Rulebook, request};
use crate::store::{AuditFilter, ReadTx};

#[derive(Serialize, JsonSchema)]
pub struct Explanation {
    /// Null if the call fails before anything is decided.
    pub answer: Option<Answer>,
    /// The decision as the audit trail has it.
    decision: Decision,
    policies: Vec<Cited>,
    /// The further action whose denial gave the answer, if it was not the call's own.
    further: Option<FurtherDenial>,
    /// The error that the caller would get, as far as it can be known without acting.
    error: Option<Error>,
    /// Why the call fails, including what the caller is not told.
    cause: Option<String>,
    /// Every request that Cedar is asked for the call, in order.
    requests: Vec<Step>,
    notes: Vec<String>,
    /// The answer that `--expect` named.
    pub expected: Option<Answer>,
}

#[derive(Serialize, JsonSchema)]
struct FurtherDenial {
    action: ActionName,
    policies: Vec<Cited>,
}

#[derive(Serialize, JsonSchema)]
struct Cited {
    id: PolicyName,
    /// Null for a policy that the set no longer has.
    source: Option<String>,
    reason: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Step {
    #[serde(flatten)]
    request: RequestView,
    allowed: bool,
    policies: Vec<PolicyName>,
    /// For an audited call, what the policies under review say to the same request.
    again: Option<Again>,
}

/// Takes the call through the gateway's own pipeline, without effect.
pub fn call(gate: &ReadOnlyGate, rules: Arc<Rulebook>, caller: &Caller, call: Call) -> Result<Explanation> {
    if rules.catalog.find(&call.tool).is_none() {
        let hint = suggestion(&call.tool, rules.catalog.actions().map(|action| &*action.name));
        return Err(Error::invalid(format!("there is no tool named `{}`{hint}", call.tool)));
    }
    let tool = call.tool.clone();
    let DryRun { caller, decision, policies, decided, error } =
        gate.dry_run(caller, call, Arc::clone(&rules))?;
    let caller = &*caller;
    let outcome = error.as_ref().map_or(Outcome::Ok, |error| error.code().into());
    let held =
        (decision == Decision::Held).then_some("A real call would be held for approval. This one was not.");
    let requests = decided.iter().map(|decided| step(&rules, caller, decided, Hashes::Literal));
    let (answer, further) = settled(&rules, &tool, answer(decision, outcome), &decided)?;
    Ok(Explanation {
        answer,
        further,
        decision,
        policies: cite(&rules, policies)?,
        cause: error.as_ref().map(|error| error.cause().to_owned()),
        error,
        requests: requests.collect::<Result<_>>()?,
        notes: held
            .into_iter()
            .map(str::to_owned)
            .chain(notes_on(&rules, caller, &tool, &decided)?)
            .collect(),
        expected: None,
    })
}

pub fn audited(judges: &Judges<'_>, store: &ReadTx, seq: i64) -> Result<Explanation> {
    let (after_seq, before_seq) = (Some(seq.saturating_sub(1)), Some(seq.saturating_add(1)));
    let mut found = None;
    store.each_audit(
        AuditFilter { after_seq, before_seq, ..AuditFilter::default() },
        |record, decided| {
            found = Some((record, decided));
            Ok(())
        },
    )?;
    let (record, decided) = found.ok_or_else(|| Error::not_found("audit record", seq))?;
    let (rules, entry) = (judges.of(&record.entry.action), record.entry);
    let caller = store.caller_of(&entry)?;
    let mut notes = vec![format!("Audit record {}: {} at {}.", record.seq, entry.action, entry.time)];
    if entry.policy_set_hash.as_ref().is_some_and(|hash| *hash != rules.hash) {
        notes.push("It was decided by other policies. Sources and reasons are the present ones.".to_owned());
    }
    if decided.is_none() {
        notes.push("Its requests were erased.".to_owned());
    }
    let mut requests = Vec::new();
    let definitions = Definitions::of(rules, store, &entry);
    for decided in decided.iter().flatten() {
        let mut today = decided.request.clone();
        definitions.forget_outdated(rules, &mut today);
        match step(rules, &caller, decided, Hashes::Unknown) {
            Ok(step) => requests.push(Step { again: Some(Again::of(rules, &caller, &today)?), ..step }),
            Err(_) => notes.push(no_longer_fits(&decided.request.action)),
        }
    }
    let (answer, further) = settled(
        rules,
        &entry.action,
        answer(entry.decision, entry.outcome),
        decided.as_deref().unwrap_or_default(),
    )?;
    Ok(Explanation {
        answer,
        further,
        decision: entry.decision,
        policies: cite(rules, entry.policies)?,
        error: None,
        cause: entry.cause,
        requests,
        notes,
        expected: None,
    })
}

/// The answer, and the further request behind it. The audit trail has a batch as allowed whatever
/// becomes of its items; here it gets the answer of the first item that fails.
fn settled(
    rules: &Rulebook,
    tool: &str,
    mut answer: Option<Answer>,
    decided: &[Decided],
) -> Result<(Option<Answer>, Option<FurtherDenial>)> {
    let Some(action) = rules.catalog.find(tool) else { return Ok((answer, None)) };
    let mut denials = decided.iter().filter(|it| !it.allowed).map(|it| {
        (it, rules.catalog.further_entry(action, &it.request.action).filter(|_| !it.request.direct))
    });
    let denial = match answer {
        Some(Answer::Allow) => {
            denials.find(|(_, further)| further.is_some_and(|further| further.if_denied.refuses()))
        }
        _ => denials.next_back(),
    };
    if answer == Some(Answer::Allow) {
        answer = Some(match denial {
            Some((_, Some(further))) if !further.is_sight() => Answer::Deny,
            None if !has_undecided_item(action, decided) => Answer::Allow,
            _ => Answer::NotFound,
        });
    }
    let Some((denied, Some(_))) = denial else { return Ok((answer, None)) };
    let policies = cite(rules, denied.policies.clone())?;
    Ok((answer, Some(FurtherDenial { action: denied.request.action.clone(), policies })))
}

/// An item of a batch fails before its decision if it names something that does not exist.
fn has_undecided_item(action: &Action, decided: &[Decided]) -> bool {
    action.further().any(|further| {
        let (On::EachItem(list), Some(own)) = (further.on, decided.first()) else { return false };
        let asked = decided.iter().filter(|it| *it.request.action == *further.action).count();
        own.request.input[list].as_array().is_some_and(|items| asked < items.len())
    })
}

/// What the answer alone does not say of the denied requests.
fn notes_on(rules: &Rulebook, caller: &Caller, tool: &str, decided: &[Decided]) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for Decided { request, .. } in decided.iter().filter(|decided| !decided.allowed) {
        let further =
            rules.catalog.further_entry(rules.action(tool)?, &request.action).filter(|_| !request.direct);
        let behind_a_hold =
            Some(Further::PAUSE_BEHIND_A_HOLD).filter(|it| !request.direct && *request.action == *it.action);
        match further.or(behind_a_hold) {
            Some(further) if !further.if_denied.refuses() => {
                notes.push(format!("{} is denied, so {}.", request.action, further.if_denied));
            }
            Some(further) if further.is_sight() => {}
            _ if rules.approvers(caller, request, &Default::default())? == Approvers::OnlyStanding => {
                notes.push("The call is not held, but a standing approval would allow it.".to_owned());
            }
            _ => {}
        }
    }
    Ok(notes)
}

fn no_longer_fits(action: &ActionName) -> String {
    format!("A request for {action} is left out: the tool is gone, or its arguments have changed.")
}

fn answer(decision: Decision, outcome: Outcome) -> Option<Answer> {
    match decision {
        _ if outcome == Outcome::NotFound => Some(Answer::NotFound),
        Decision::Allow => Some(Answer::Allow),
        Decision::Deny => Some(Answer::Deny),
        Decision::Held => Some(Answer::NeedsApproval),
        Decision::None => None,
    }
}

fn step(rules: &Rulebook, caller: &Caller, decided: &Decided, hashes: Hashes) -> Result<Step> {
    let Decided { request: question, allowed, policies } = decided;
    let (request, entities) = request::build(caller, rules.action(&question.action)?, question, hashes)?;
    let request = RequestView::new(&request, &entities)?;
    Ok(Step { request, allowed: *allowed, policies: policies.clone(), again: None })
}

fn cite(rules: &Rulebook, names: Vec<PolicyName>) -> Result<Vec<Cited>> {
    let listed = listing::policies(&rules.policy_index)?;
    let cite = |id| {
        let found = listed.iter().find(|policy| policy.id == id);
        Cited {
            source: found.map(|policy| policy.source.clone()),
            reason: found.and_then(|policy| policy.reason.clone()),
            id,
        }
    };
    Ok(names.into_iter().map(cite).collect())
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.answer {
            Some(answer) => writeln!(f, "{answer}")?,
            None => writeln!(f, "undecided: the call fails before any policy is asked")?,
        }
        let policies = self.further.as_ref().map_or(&self.policies, |further| &further.policies);
        for Cited { id, source, reason } in policies {
            let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            writeln!(f, "  by {id} ({}){reason}", source.as_deref().unwrap_or("removed since"))?;
        }
        self.further
            .iter()
            .try_for_each(|further| writeln!(f, "  in the further action {}", further.action))?;
        // A plain denial's cause only repeats its policies.
        let repeats = |cause: &str| {
            let quoted = |policy: &Cited| policy.reason.as_ref().is_some_and(|reason| cause.contains(reason));
            !policies.is_empty() && policies.iter().all(quoted)
        };
        let cause = self.cause.iter().filter(|cause| !repeats(cause));
        cause.chain(&self.notes).try_for_each(|note| writeln!(f, "  {note}"))?;
        for (position, Step { request, allowed, policies, again }) in self.requests.iter().enumerate() {
            let verdict = |allowed: bool, policies: &[PolicyName]| match (allowed, policies) {
                (true, _) => format!("allowed by {}", list(policies)),
                (false, []) => "denied, as no policy permits it".to_owned(),
                (false, _) => format!("denied by {}", list(policies)),
            };
            let again = match again {
                Some(Again { allowed: None, .. }) => "; now undecidable".to_owned(),
                Some(Again { allowed: Some(now), policies }) if now != allowed => {
                    format!("; now {}", verdict(*now, policies))
                }
                _ => String::new(),
            };
            write!(
                f,
                "\nRequest {}: {}{again}\n{}",
                position + 1,
                verdict(*allowed, policies),
                indented(request)
            )?;
        }
        Ok(())
    }
}
