//! Held calls: a denial that a person's approval would lift becomes a question to that person.

use std::time::Duration;

use serde_json::{Value, json};

use super::call::Reply;
use super::context::Cx;
use crate::catalog::{Access, Action};
use crate::error::{Error, ErrorCode, Result};
use crate::identity::Account;
use crate::records::audit::AuditKind;
use crate::records::interaction::{Content, Interaction, InteractionStatus, Ruling};
use crate::records::question::{Approval, Question};
use crate::records::workflow::Workflow;
use crate::store::Reach;

/// How long an answer stands outside a workflow. In one, it stands while the phase is current.
const ANSWER_STANDS: Duration = Duration::from_secs(10 * 60);
/// How long a hold waits for its answer outside a workflow.
const HOLD_WAITS: Duration = Duration::from_secs(24 * 60 * 60);

/// An approval that a call is using, and the id of the hold or grant that it comes from.
pub struct Given {
    pub approval: Approval,
    pub id: String,
}

/// Whose approval would do, as [`crate::policy::Rulebook::approvers`] gives them.
pub struct Approvers(Vec<Option<Account>>);

impl Cx<'_> {
    /// Asks Cedar whose approval would allow a denied question. None if nobody's would.
    pub(super) fn approvers(&self, denied: &Question) -> Result<Option<Approvers>> {
        if self.trail.has_acted {
            return Ok(None);
        }
        Ok(self.rules.approvers(self.caller, denied)?.map(Approvers))
    }

    /// Runs the call again with each approval that it has, and holds it if none is enough.
    pub(super) fn seek_approval(&mut self, action: &Action, mut refusal: Error) -> Result<Reply> {
        let input = self.trail.input.clone().unwrap_or_default();
        self.access = Access::Write;
        self.resume()?;
        let workflow = self.suspendable(self.caller.workflow_id.as_ref())?;
        let call = self.fingerprint(&input, workflow.as_ref())?;
        for source in [Self::use_answer, Self::use_grant] {
            let Some(given) = source(self, action, &input, &call)? else { continue };
            self.approval = Some(given);
            match self.attempt(action) {
                Err(again) if self.trail.approvers.is_some() => refusal = again,
                result => return result,
            }
            self.approval = None;
            self.resume()?;
        }
        Err(self.hold(action, input, &call, workflow, refusal)?)
    }

    /// Uses up the approval in this transaction, so it is spent only if the call commits.
    fn use_answer(&self, _: &Action, _: &Value, call: &str) -> Result<Option<Given>> {
        let Some(hold) = self.standing_hold(call)?.filter(|hold| hold.ruling() == Some(Ruling::Allow)) else {
            return Ok(None);
        };
        let hold = self.deliver(hold, true)?;
        Ok(Some(Given {
            approval: Approval { by: hold.responder, standing: false },
            id: hold.id.to_string(),
        }))
    }

    fn use_grant(&self, action: &Action, input: &Value, _: &str) -> Result<Option<Given>> {
        let grants = self.store.grants(Reach::Partition(self.caller.account()))?;
        let grant = grants.into_iter().find(|grant| grant.covers(self.caller, &action.name, input, self.now));
        Ok(grant.map(|grant| Given {
            approval: Approval { by: Some(grant.owner), standing: true },
            id: grant.id.to_string(),
        }))
    }

    fn hold(
        &mut self,
        action: &Action,
        input: Value,
        call: &str,
        workflow: Option<Workflow>,
        refusal: Error,
    ) -> Result<Error> {
        let approvers = self.trail.approvers.take().map_or_else(Vec::new, |approvers| approvers.0);
        // A runner cannot retry, so what it may not do is only refused.
        if approvers.is_empty() || self.call.kind == AuditKind::Runner {
            return Ok(refusal);
        }
        let hold = match self.standing_hold(call)?.filter(|hold| hold.ruling() != Some(Ruling::Allow)) {
            Some(hold) => hold,
            None => {
                // A caller that may not pause its workflow is held all the same. The trail ends
                // with the denial, which is what the audit record is about.
                let denial = self.trail.decided.pop();
                let suspends = workflow.is_some_and(|workflow| self.decide_pause(&workflow).is_ok());
                self.trail.decided.extend(denial);
                self.raise(action, input, call, approvers, suspends)?
            }
        };
        let mut details = refusal.details().cloned().unwrap_or_else(|| json!({}));
        details["interaction_id"] = json!(hold.id);
        let next = match &hold.answer {
            None => {
                self.trail.held = Some(hold.id.to_string());
                format!(
                    "The call is held as {}: make the same call again once a person has approved it.",
                    hold.id
                )
            }
            Some(answer) => format!("A person refused it. {}", answer.message.as_deref().unwrap_or_default()),
        };
        Ok(Error::new(ErrorCode::Forbidden, format!("{refusal} {next}").trim_end()).with_details(details))
    }

    fn raise(
        &mut self,
        action: &Action,
        arguments: Value,
        call: &str,
        approvers: Vec<Option<Account>>,
        suspends: bool,
    ) -> Result<Interaction> {
        let via = self.caller.via().clone();
        let content = Content::HeldCall {
            tool: action.name.clone(),
            arguments,
            chain: via.chain,
            origin: via.origin,
            grant_scope: via.grant_scope,
        };
        let mut hold = Interaction { suspends, ..Interaction::new(self.caller, content, self.now) };
        hold.eligible_responder_user_ids =
            approvers.into_iter().flatten().map(|account| account.user_id).collect();
        hold.expires_at = (!hold.suspends).then(|| self.now.after(HOLD_WAITS));
        self.store.save_interaction(&hold)?;
        self.store.set_held_call(&hold.id, Some(call))?;
        Ok(hold)
    }

    /// The call's hold, if it is pending or its answer still stands.
    fn standing_hold(&self, call: &str) -> Result<Option<Interaction>> {
        Ok(self.store.hold_of(call)?.filter(|hold| match hold.answered_at {
            Some(answered) => hold.suspends || self.now < answered.after(ANSWER_STANDS),
            None => hold.status == InteractionStatus::Pending,
        }))
    }
}
