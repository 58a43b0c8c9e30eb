//! Telling a caller which earlier calls, totals and destination a denial rests on.

use serde_json::json;

use super::state::ReadCx;
use crate::base::error::{Error, Result};
use crate::base::newtypes::clip;
use crate::model::records::access::AccessRequest;
use crate::policy::Verdict;

impl ReadCx {
    /// Says so if the call would have been held, had it a responder beside its own user.
    pub(super) fn with_missing_responder(&self, request: &AccessRequest, denial: Error) -> Result<Error> {
        if self.has_acted || !self.rules.needs_second_person(&self.caller, request)? {
            return Ok(denial);
        }
        let more = "It needs a second person's approval, and the call names no responder who could give it.";
        let mut details = denial.details().cloned().unwrap_or_default();
        details["needs_second_person"] = true.into();
        Ok(Error::new(denial.code(), after(denial.message(), more))
            .with_details(details)
            .because(after(denial.cause(), more)))
    }

    /// The error for a denied request. Its reasons are also kept for whoever is asked to approve it.
    pub(super) fn refusal(&mut self, request: &AccessRequest, verdict: &Verdict) -> Result<Error> {
        let denial = verdict.refusal(&request.action);
        if request.history.is_none() && request.usage.is_empty() && request.destination.is_none() {
            return Ok(denial);
        }
        let read = self.rules.read_by_denial(&self.caller, request, verdict)?;
        let (mut reasons, mut details) = (Vec::new(), denial.details().cloned().unwrap_or_default());
        let labels = self.memory.conversation.iter().flat_map(|conversation| &conversation.labels);
        for (label, source) in labels.filter(|(label, _)| read.has_label(label)) {
            reasons.push(format!("The label `{label}` was set by {} at {}.", source.tool, source.time));
            details["labels"][&**label] = json!(source);
        }
        for (counter, total) in
            request.usage.iter().filter(|(counter, _)| read.counters.contains(&***counter))
        {
            let Some((_, others)) = self.memory.others.get(counter) else { continue };
            let frees = others
                .until
                .map_or("It never starts again.".to_owned(), |until| format!("It starts again at {until}."));
            reasons.push(format!(
                "The counter `{counter}` is at {}, and would be at {total}. {frees}",
                others.total
            ));
            details["usage"][&**counter] =
                json!({"used": others.total, "with_this_call": total, "frees_at": others.until});
        }
        let waits = self.memory.others.iter().filter(|(counter, _)| read.counters.contains(&***counter));
        if let Some(until) = waits.filter_map(|(_, (_, others))| others.until).min() {
            details["retry_after_secs"] = json!(until.since(self.now).as_secs() + 1);
        }
        let told = reasons.join(" ");
        // The audit trail has the destination in the request, where it can be redacted and erased.
        if let Some(destination) = request.destination.as_ref().filter(|it| read.destination && !it.known) {
            let value = clip(&destination.address.value, 256);
            reasons.push(format!("The destination {value:?} in `{}` is not known.", destination.argument));
            details["destination"] =
                json!({"kind": destination.address.kind, "value": value, "argument": destination.argument});
        }
        if reasons.is_empty() {
            return Ok(denial);
        }
        let error = Error::new(denial.code(), after(denial.message(), &reasons.join(" ")));
        self.log.reasons = reasons;
        Ok(error.with_details(details).because(after(denial.cause(), &told)))
    }
}

fn after(text: &str, more: &str) -> String {
    format!("{}. {more}", text.trim_end_matches('.')).trim_end().to_owned()
}
