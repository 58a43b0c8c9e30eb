//! Asking Cedar: the only way to get the proof that a handler or an upstream needs.

use serde_json::Value;

use super::audit::{millis_since, undecided};
use super::operation::{Authorized, Context, Operation, Returned};
use super::ruling::{Approvable, Permit, Ruling, Stop};
use super::state::{ReadCx, Step, WriteCx};
use super::target::{Lookup, Target};
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::model::records::access::{AccessRequest, Resource};
use crate::model::records::audit::{AuditEntry, AuditKind, Decision, Outcome};
use crate::model::records::usage::Usage;
use crate::policy::{Approvers, Verdict};
use crate::store::AuditRow;

impl ReadCx {
    /// Finds the target, hides it if the caller may not see it, and decides the operation.
    /// Handlers call this for whatever they do that another action names.
    pub fn authorize<O: Operation>(&mut self, input: O::Input) -> Result<Authorized<O>, Stop> {
        let name = O::DECLARATION.name;
        let input = O::complete(self, input)?;
        let seen = json::value(&input)?;
        let direct = self.log.begin(&seen);
        let lookup = O::locate(self, &input)?;
        if self.is_allowed_read(name, &lookup, &seen, direct)?
            && let Lookup::Named { record: Some(target), .. } = lookup
        {
            return Ok(Authorized::new(Permit(()), input, target));
        }
        let target = self.require_visible(lookup)?;
        let request = self.request(name, target.resource_for(&self.caller), seen, direct)?;
        Ok(Authorized::new(self.decide(request)?.or_stop()?, input, target))
    }

    /// Decides another operation on a target that is already in hand.
    pub fn authorize_also<O: Operation>(&mut self, input: &O::Input, target: &O::Target) -> Result<(), Stop> {
        self.authorize_further(O::DECLARATION.name, target.resource_for(&self.caller), json::value(input)?)
    }

    pub(super) fn authorize_further(
        &mut self,
        action: &str,
        resource: Resource,
        input: Value,
    ) -> Result<(), Stop> {
        self.decide(self.request(action, resource, input, false)?)?.or_stop().map(drop)
    }

    /// Decides one request, with the approval that the call is using, and logs the answer.
    pub(super) fn decide(&mut self, request: AccessRequest) -> Result<Ruling<Permit>> {
        let approval = self.approval.as_ref().map(|given| given.approval.clone());
        let mut request = AccessRequest { approval, ..request };
        let charges = self.meter(&mut request)?;
        let verdict = self.rules.decide(&self.caller, &request)?;
        // An approval is used by running the call again, which one that has acted cannot be.
        let approvers = match verdict.allowed || self.has_acted {
            true => Approvers::Nobody,
            false => self.rules.approvers(&self.caller, &request)?,
        };
        let ruling = match charges {
            _ if !verdict.allowed && approvers == Approvers::Nobody => {
                let denial = self.refusal(&request, &verdict)?;
                Ruling::Deny(self.with_missing_responder(&request, denial)?)
            }
            // The policies were not shown the true total, so neither their answer nor a person's counts.
            Err(unreadable) => {
                self.log.ruled_out =
                    (self.item == 0).then(|| Verdict { allowed: false, policies: Vec::new() });
                Ruling::Deny(unreadable)
            }
            Ok(_) if !verdict.allowed => {
                Ruling::NeedsApproval(Approvable { denial: self.refusal(&request, &verdict)?, approvers })
            }
            Ok(charges) => {
                self.memory.charge(self.item, charges);
                if request.history.is_some() {
                    self.memory.labels.extend(self.rules.labels_set_by(&self.caller, &request)?);
                }
                Ruling::Allow(Permit(()))
            }
        };
        self.log.note(request, &verdict);
        Ok(ruling)
    }

    /// A request without an approval, whose counters read zero.
    pub(super) fn request(
        &self,
        action: &str,
        resource: Resource,
        input: Value,
        direct: bool,
    ) -> Result<AccessRequest> {
        let usage = if self.rules.config.counters.is_empty() {
            Usage::new()
        } else {
            self.rules.action(action)?.no_usage()
        };
        Ok(AccessRequest {
            direct,
            history: self.history(),
            usage,
            ..AccessRequest::new(action.parse()?, resource, input, self.now)
        })
    }

    /// Whether this is a record's own read action, and is allowed. That one decision then also
    /// shows that the record is visible.
    fn is_allowed_read<T: Target>(
        &mut self,
        action: &str,
        lookup: &Lookup<T>,
        input: &Value,
        direct: bool,
    ) -> Result<bool> {
        let Lookup::Named { record: Some(record), .. } = lookup else { return Ok(false) };
        if self.approval.is_some() || record.read_request().is_none_or(|(read, _)| read != action) {
            return Ok(false);
        }
        let request = self.request(action, record.resource_for(&self.caller), input.clone(), direct)?;
        let sets_labels = request.history.is_some() && !self.rules.action(action)?.memory.labels.is_empty();
        if sets_labels || !request.usage.is_empty() {
            return Ok(false);
        }
        let verdict = self.rules.decide(&self.caller, &request)?;
        let allowed = verdict.allowed && self.hidden_subject(record.about_subjects())?.is_none();
        if allowed {
            self.log.note(request, &verdict);
        }
        Ok(allowed)
    }
}

impl WriteCx {
    /// Decides something that this call causes and that is then done under another identity, as a
    /// cancel moves its workflow's subject. It has an audit record of its own, and a denial does
    /// not stop the call.
    pub fn authorize_consequence(
        &mut self,
        action: &str,
        resource: Resource,
        input: Value,
    ) -> Result<Ruling<()>> {
        let request = self.request(action, resource, input, false)?;
        let (ruling, denial) = match self.decide(request)? {
            Ruling::Allow(_) => (Ruling::Allow(()), None),
            Ruling::Deny(denial) | Ruling::NeedsApproval(Approvable { denial, .. }) => {
                (Ruling::Deny(denial.clone()), Some(denial))
            }
        };
        let decided = self.log.decided.last().ok_or_else(|| Error::internal("nothing was decided"))?;
        let (decision, outcome) = if decided.allowed {
            (Decision::Allow, Outcome::Ok)
        } else {
            (Decision::Deny, Outcome::Forbidden)
        };
        let entry = AuditEntry {
            kind: AuditKind::Runner,
            action: action.to_owned(),
            resource: Some(decided.request.resource.to_string()),
            decision,
            policies: decided.policies.clone(),
            policy_set_hash: Some(self.rules.hash.clone()),
            rule_set_hash: Some(self.rules.rule_set_hash.clone()),
            duration_ms: Some(millis_since(self.began)),
            approver: decided.request.approval.clone(),
            ..undecided(&self.caller, &self.call, self.now, outcome, denial.as_ref())
        };
        self.store()?.add_record(AuditRow::new(None, &entry, &self.redacted(std::slice::from_ref(decided)))?);
        Ok(ruling)
    }
}

/// Authorizes and runs another operation as part of this call.
pub fn perform<O: Operation>(cx: &mut O::Context, input: O::Input) -> Result<O::Output, Stop> {
    let reading = cx.reading();
    let authorized = reading.authorize::<O>(O::normalize(input, &reading.caller)?)?;
    match O::run(cx, authorized).into_step()? {
        Step::Done(output) => Ok(output),
        Step::Wait(_) => Err(Error::internal("an operation that waits cannot be part of another").into()),
    }
}
