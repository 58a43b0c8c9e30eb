//! Held calls: a denial that a person's approval would lift becomes a question to that person.

use std::time::Duration;

use serde_json::{Value, json};

use super::decision_log::DecisionLog;
use super::ruling::{Approvable, Ruling, Stop};
use super::state::{GivenApproval, WriteCx};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::json;
use crate::model::catalog::Access;
use crate::model::identity::UserId;
use crate::model::records::access::Approval;
use crate::model::records::audit::AuditKind;
use crate::model::records::interaction::{Consent, Content, Interaction, InteractionStatus};
use crate::model::records::workflow::Workflow;
use crate::policy::Approvers;
use crate::store::Reach;

/// How long an answer stands outside a workflow. In one, it stands while the phase is current.
const ANSWER_STANDS: Duration = Duration::from_secs(10 * 60);
/// How long a hold waits for its answer outside a workflow.
const HOLD_WAITS: Duration = Duration::from_secs(24 * 60 * 60);

/// A call as a person is shown it, and as it is known again.
struct HeldCall {
    arguments: Value,
    fingerprint: String,
    /// The workflow that the caller is a phase of.
    workflow: Option<Workflow>,
}

impl WriteCx {
    /// Makes the attempt as the call stands, and if that needs an approval, again with each one
    /// that the call has. Unless the ruling is an allow, nothing that the attempts did is kept.
    pub(super) fn attempt_with_approvals<T>(
        &mut self,
        attempt: impl Fn(&mut Self) -> Result<T, Stop>,
    ) -> Result<Ruling<T>> {
        self.approval = None;
        self.learn_of_blocks()?;
        self.recall()?;
        let mut ruling = self.attempt(&attempt)?;
        for find in [Self::spend_answer, Self::find_grant] {
            let Ruling::NeedsApproval(_) = ruling else { break };
            self.access = Access::Write;
            self.approval = find(self)?;
            if self.approval.is_some() {
                ruling = self.attempt(&attempt)?;
            }
        }
        if let Ruling::NeedsApproval(_) = ruling {
            self.approval = None;
        }
        Ok(ruling)
    }

    fn attempt<T>(&mut self, attempt: impl Fn(&mut Self) -> Result<T, Stop>) -> Result<Ruling<T>> {
        self.log = DecisionLog::default();
        self.memory.forget_attempt();
        self.item = 0;
        let result = self
            .begin()
            .map_err(Stop::from)
            .and_then(|()| self.stop_if_blocked())
            .and_then(|()| attempt(self));
        if result.is_err() {
            self.roll_back();
        }
        Ruling::of(result).or_else(|error| self.rule_out(error))
    }

    /// A write waits for its lock first, so that it is decided by the rules of the moment it acts.
    fn begin(&mut self) -> Result<()> {
        if self.access == Access::Write || self.is_counted() {
            self.take_write_lock()?;
        }
        self.catch_up()
    }

    /// Asked first, or a blocked caller would be told that its records do not exist.
    fn stop_if_blocked(&mut self) -> Result<(), Stop> {
        let Some(action) = self.called_action().filter(|_| self.caller.is_blocked) else { return Ok(()) };
        let Some(verdict) = self.rules.certain_denial(&self.caller, action)? else { return Ok(()) };
        let denial = verdict.refusal(&action.name);
        self.log.ruled_out = Some(verdict);
        Err(Stop::Denied(denial))
    }

    /// A call that failed before its decision is denied if no such call could be allowed.
    fn rule_out<T>(&mut self, error: Error) -> Result<Ruling<T>> {
        let undecided = self.log.arguments.is_none() && self.gate.rules_for(&self.call.tool).is_ok();
        let Some(action) = self.rules.catalog.find(&self.call.tool).filter(|_| undecided) else {
            return Err(error);
        };
        let Some(verdict) = self.rules.certain_denial(&self.caller, action)? else { return Err(error) };
        let denial = verdict.refusal(&action.name);
        self.log.ruled_out = Some(verdict);
        Ok(Ruling::Deny(denial))
    }

    /// Uses up the approval in this transaction, so it is spent only if the transaction commits.
    fn spend_answer(&self) -> Result<Option<GivenApproval>> {
        let HeldCall { fingerprint, .. } = self.held_call()?;
        let approved =
            self.standing_hold(&fingerprint)?.filter(|hold| hold.consent() == Some(Consent::Allow));
        let Some(hold) = approved else { return Ok(None) };
        self.deliver_once(hold.clone())?;
        Ok(Some(GivenApproval {
            approval: Approval { by: hold.responder.clone(), standing: false },
            id: hold.id.to_string(),
            spent: Some((hold, fingerprint)),
        }))
    }

    /// Gives back an approval that was spent on a call which then could not be sent.
    pub(super) fn refund_approval(&mut self) -> Result<()> {
        let Some((hold, fingerprint)) = self.approval.take().and_then(|given| given.spent) else {
            return Ok(());
        };
        self.store()?.tie_to_call(&hold.id, &fingerprint)
    }

    fn find_grant(&self) -> Result<Option<GivenApproval>> {
        let Some(own) = self.log.own() else { return Ok(None) };
        let grants = self.store()?.grants(Reach::Partition(self.caller.account()))?;
        // A held call shows an upstream's arguments as they are sent, without the defaults in the input.
        let views = || self.log.arguments.iter().chain([&own.request.input]);
        let grant = grants.into_iter().find(|grant| {
            views().any(|view| grant.covers(&self.caller, &own.request.action, view, self.now))
        });
        Ok(grant.map(|grant| GivenApproval {
            approval: Approval { by: Some(grant.owner), standing: true },
            id: grant.id.to_string(),
            spent: None,
        }))
    }

    /// Puts the call before the people who could approve it, unless it is before them already.
    /// Gives the error that tells the caller so.
    pub(super) fn hold(&mut self, Approvable { denial, approvers }: Approvable) -> Result<Error> {
        let responders = match approvers {
            // A runner cannot retry, so what it may not do is only refused.
            _ if self.call.kind == AuditKind::Runner => return Ok(denial),
            Approvers::Nobody | Approvers::OnlyStanding => return Ok(denial),
            Approvers::Operator => Vec::new(),
            Approvers::Users(users) => users,
        };
        let call = self.held_call()?;
        let hold = match self.standing_hold(&call.fingerprint)? {
            Some(hold) if hold.consent() != Some(Consent::Allow) => hold,
            _ => self.raise(call, responders, &denial)?,
        };
        let mut next = match &hold.answer {
            None => {
                self.log.held = Some(hold.id.clone());
                format!(
                    "The call is held as {}: make the same call again once a person has approved it.",
                    hold.id
                )
            }
            Some(answer) => format!("A person refused it. {}", answer.message.as_deref().unwrap_or_default()),
        };
        let mut details = denial.details().cloned().unwrap_or_else(|| json!({}));
        details["interaction_id"] = json!(hold.id);
        if let Some(console) = &self.rules.config.console {
            let url = console.url.of_interaction(&hold.id);
            next.extend(hold.answer.is_none().then(|| format!(" They can do that at {url}")));
            details["approval_url"] = url.into();
        }
        let held =
            Error::new(ErrorCode::Forbidden, format!("{denial} {next}").trim_end()).with_details(details);
        Ok(held.because(format!("{} {next}", denial.cause()).trim_end()))
    }

    fn raise(&mut self, call: HeldCall, responders: Vec<UserId>, denial: &Error) -> Result<Interaction> {
        let policies =
            denial.details().map(|details| json::typed(details["policies"].clone())).transpose()?;
        // A caller that may not pause its workflow is held all the same. The log still ends with
        // the denial, which is what the audit record is about.
        let denial = self.log.decided.pop();
        let reasons = std::mem::take(&mut self.log.reasons);
        let suspends = call.workflow.is_some_and(|workflow| self.authorize_pause(&workflow).is_ok());
        self.log.decided.extend(denial);

        let via = self.caller.via().clone();
        let content = Content::HeldCall {
            tool: self.call.tool.parse()?,
            arguments: call.arguments,
            chain: via.chain,
            origin: via.origin,
            grant_scope: via.grant_scope,
            conversation: self.caller.conversation.clone(),
            policies: policies.unwrap_or_default(),
            history: self.memory.conversation.clone().map(Box::new),
            reasons,
            unknown_destinations: self.log.unknown_destinations.clone(),
        };
        let hold = Interaction {
            suspends,
            eligible_responder_user_ids: responders,
            expires_at: (!suspends).then(|| self.now.after(HOLD_WAITS)),
            ..Interaction::new(&self.caller, content, self.now)
        };
        self.add_interaction(&hold)?;
        self.store()?.tie_to_call(&hold.id, &call.fingerprint)?;
        Ok(hold)
    }

    fn held_call(&self) -> Result<HeldCall> {
        let arguments = self.log.arguments.clone().unwrap_or_default();
        let workflow = self.suspendable(self.caller.workflow_id.as_ref())?;
        Ok(HeldCall { fingerprint: self.fingerprint(&arguments, workflow.as_ref())?, arguments, workflow })
    }

    /// The call's hold, if it is pending or its answer still stands.
    fn standing_hold(&self, fingerprint: &str) -> Result<Option<Interaction>> {
        Ok(self.store()?.hold_of(fingerprint)?.filter(|hold| match hold.answered_at {
            Some(answered) => hold.suspends || self.now < answered.after(ANSWER_STANDS),
            None => hold.status == InteractionStatus::Pending,
        }))
    }
}
