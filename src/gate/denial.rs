//! Putting a denial into words: its policies, and the labels, totals and destination that they read.

use std::collections::BTreeSet;

use serde_json::json;

use super::judge::Asked;
use super::situation::Situation;
use super::stop::Approvable;
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::base::newtypes::clip;
use crate::model::records::access::AccessRequest;
use crate::model::records::access::Approval;
use crate::model::records::grant::Folder;
use crate::model::records::interaction::Choices;
use crate::policy::Approvers;
use crate::policy::request::SharedInput;

/// The error for a request that nobody who is at hand could approve.
pub fn error(situation: &Situation, denied: &Asked) -> Result<Error> {
    let (denial, _) = with_reasons(situation, denied)?;
    if !situation.rules.needs_second_person(&situation.caller, &denied.request)? {
        return Ok(denial);
    }
    let more = "It needs a second person's approval, and the call names no responder who could give it.";
    let mut details = denial.details().cloned().unwrap_or_default();
    details["needs_second_person"] = true.into();
    Ok(Error::new(denial.code(), after(denial.message(), more))
        .with_details(details)
        .because(after(denial.cause(), more)))
}

/// `parts` are all the requests of the call, of which `denied` is one.
pub fn approvable(
    situation: &Situation,
    denied: &Asked,
    approvers: Approvers,
    parts: &[AccessRequest],
) -> Result<Approvable> {
    let (denial, reasons) = with_reasons(situation, denied)?;
    let policies = denial.details().map(|details| json::typed(details["policies"].clone())).transpose()?;
    let unknown = parts.iter().filter_map(|part| part.destination.as_ref());
    let unknown = unknown.filter(|it| !it.known && it.address.can_be_known());
    let unknown: BTreeSet<_> = unknown.map(|it| it.address.value.parse()).collect::<Result<_>>()?;
    Ok(Approvable {
        denial,
        approvers,
        policies: policies.unwrap_or_default(),
        reasons,
        choices: choices(situation, &denied.request, parts, !unknown.is_empty())?,
        unknown_destinations: unknown.into_iter().collect(),
    })
}

fn choices(
    situation: &Situation,
    denied: &AccessRequest,
    parts: &[AccessRequest],
    has_strangers: bool,
) -> Result<Choices> {
    let (caller, input) = (&situation.caller, SharedInput::default());
    let would_allow = |change: &dyn Fn(&mut AccessRequest)| {
        parts.iter().try_fold(true, |so_far, part| {
            let mut changed =
                AccessRequest { usage: denied.usage.clone(), refused: denied.refused, ..part.clone() };
            change(&mut changed);
            Result::<bool>::Ok(so_far && situation.rules.decide_part(caller, &changed, &input)?.allowed)
        })
    };
    let standing = Approval { by: caller.account().cloned(), standing: true };
    let remember = standing.by.is_some()
        && caller.via().grant_scope.is_some()
        && would_allow(&|part| part.approval = Some(standing.clone()))?;
    let trust = has_strangers
        && would_allow(&|part| {
            part.destination.iter_mut().for_each(|it| it.known |= it.address.can_be_known())
        })?;
    Ok(Choices { remember, trust, folder: Folder::around(parts).filter(|_| remember) })
}

fn with_reasons(situation: &Situation, Asked { request, verdict }: &Asked) -> Result<(Error, Vec<String>)> {
    let denial = verdict.refusal(&request.action);
    if request.history.is_none() && request.usage.is_empty() && request.destination.is_none() {
        return Ok((denial, Vec::new()));
    }
    let read = situation.rules.read_by_denial(&situation.caller, request, verdict)?;
    let (mut reasons, mut details) = (Vec::new(), denial.details().cloned().unwrap_or_default());
    let labels = situation.conversation.iter().flat_map(|conversation| &conversation.labels);
    for (label, source) in labels.filter(|(label, _)| read.has_label(label)) {
        reasons.push(format!("The label `{label}` was set by {} at {}.", source.tool, source.time));
        details["labels"][&**label] = json!(source);
    }
    let totals = situation.totals.iter().filter(|(counter, _)| read.counters.contains(&***counter));
    for (counter, total) in totals.clone() {
        let Some(with_this_call) = request.usage.get(counter) else { continue };
        let (used, until) = (total.of_other_calls, total.stored.until);
        let frees =
            until.map_or("It never starts again.".to_owned(), |until| format!("It starts again at {until}."));
        reasons
            .push(format!("The counter `{counter}` is at {used}, and would be at {with_this_call}. {frees}"));
        details["usage"][&**counter] =
            json!({"used": used, "with_this_call": with_this_call, "frees_at": until});
    }
    if let Some(until) = totals.filter_map(|(_, total)| total.stored.until).min() {
        details["retry_after_secs"] = json!(until.since(situation.now).as_secs() + 1);
    }
    // The audit trail has the destination in the request, where it can be redacted and erased.
    let cause = after(denial.cause(), &reasons.join(" "));
    if let Some(destination) = request.destination.as_ref().filter(|it| read.destination && !it.known) {
        let value = clip(&destination.address.value, 256);
        reasons.push(format!("The destination {value:?} in `{}` is not known.", destination.argument));
        details["destination"] =
            json!({"kind": destination.address.kind, "value": value, "argument": destination.argument});
    }
    if reasons.is_empty() {
        return Ok((denial, reasons));
    }
    let error = Error::new(denial.code(), after(denial.message(), &reasons.join(" ")));
    Ok((error.with_details(details).because(cause), reasons))
}

fn after(text: &str, more: &str) -> String {
    format!("{}. {more}", text.trim_end_matches('.')).trim_end().to_owned()
}
