//! Puts an interaction before its responders, and waits or suspends.

use std::time::Duration;

use crate::base::error::{Error, Result};
use crate::base::newtypes::closed_set;
use crate::base::{json, limits};
use crate::gate::{Lookup, Operation, ReadOnlyCall, RunningCall, Step, Stop, WritingCall};
use crate::model::catalog::further::{Further, On, SUBJECT_GET, Unless, WORKFLOW_GET, WORKFLOW_PAUSE, When};
use crate::model::identity::{AgentName, Caller, WorkflowId};
use crate::model::records::interaction::{
    Content, Interaction, InteractionId, InteractionKind, InteractionStatus,
};
use crate::model::records::subject::{Subject, SubjectId};
use crate::ops::{subject, workflow};
use crate::store::Awaited;

/// What raising an interaction decides.
pub const FURTHER: &[Further] = &[
    Further::visible(WORKFLOW_GET, On::Named("workflow_id")).unless(Unless::CallerIsAPhase),
    Further::visible(SUBJECT_GET, On::SubjectBehindNamed("workflow_id")).unless(Unless::CallerIsAPhase),
    Further::visible(SUBJECT_GET, On::Named("task_id")),
    Further::new(WORKFLOW_PAUSE, On::Named("workflow_id"))
        .when(When::Is("wait", "suspend"))
        .unless(Unless::WorkflowIsOver),
];

closed_set! {
    pub Wait { Block = "block", Suspend = "suspend" }
}

pub struct Delivery {
    pub agent_id: Option<AgentName>,
    pub workflow_id: Option<WorkflowId>,
    pub task_id: Option<SubjectId>,
    pub timeout_secs: u32,
    pub wait: Option<Wait>,
}

pub fn default_timeout() -> u32 {
    600
}

impl Delivery {
    /// What the host pinned beats what the payload says.
    pub fn pinned(self, caller: &Caller) -> Result<Self> {
        Ok(Self {
            agent_id: caller.calling_agent().cloned().or(self.agent_id),
            workflow_id: caller.workflow_id.clone().or(self.workflow_id),
            task_id: self.task_id.map(|id| id.full()).transpose()?,
            timeout_secs: self.timeout_secs.min(3600),
            wait: self.wait.or(Some(if caller.workflow_id.is_some() { Wait::Suspend } else { Wait::Block })),
        })
    }

    pub fn fetch(&self, cx: &mut RunningCall) -> Result<Option<Subject>> {
        subject::fetch_named(cx, self.task_id.as_ref())
    }

    /// The interaction as it would be. The records that a payload names must be visible.
    pub fn draft(self, cx: &mut ReadOnlyCall, content: Content) -> Result<Lookup<Interaction>> {
        if let Some(id) = self.workflow_id.as_ref().filter(|_| cx.caller().workflow_id.is_none()) {
            let lookup = workflow::lookup(cx, id)?;
            cx.require_visible(lookup)?;
        }
        self.task_id.as_ref().map(|id| subject::visible(cx, id)).transpose()?;
        limits::BODY.check("the request", json::text(&content)?.len())?;
        let Self { agent_id, workflow_id, task_id, .. } = self;
        Ok(Lookup::Given(Interaction {
            agent_id,
            workflow_id,
            task_id,
            ..Interaction::new(cx.caller(), content, cx.now())
        }))
    }

    /// The interaction as it stands when the call returns.
    pub fn raise<O: Operation>(
        self,
        cx: &mut WritingCall,
        input: &O::Input,
        draft: Interaction,
    ) -> Result<Step<Interaction>, Stop> {
        let suspends = self.wait == Some(Wait::Suspend);
        let timeout = Duration::from_secs(self.timeout_secs.into());
        let id = cx.idempotent::<O, _, Stop>(input, |cx| {
            if suspends {
                return Ok(suspend(cx, draft)?.id);
            }
            let asked = Interaction { expires_at: Some(cx.now().after(timeout)), ..draft };
            cx.add_interaction(&asked)?;
            Ok(asked.id)
        })?;
        let asked = stored(cx, &id)?;
        if suspends {
            return Ok(Step::Done(asked));
        }
        Ok(Step::wait(cx, Awaited::Answer(id.clone()), asked.expires_at, move |cx| {
            let mut asked = stored(cx, &id)?;
            // Nobody is left to use an answer, so none should be given.
            if asked.status != InteractionStatus::Answered {
                asked.status = InteractionStatus::Expired;
                cx.store()?.save_interaction(&asked)?;
                cx.commit_now()?;
                cx.fail_if_cancelled()?;
            }
            Ok(asked)
        }))
    }
}

fn stored(cx: &ReadOnlyCall, id: &InteractionId) -> Result<Interaction> {
    cx.store()?.interaction(cx.reach(), id)?.ok_or_else(|| Error::not_found("interaction", id))
}

/// A phase that is run again asks again, and then gets the answer that it was suspended for.
fn suspend(cx: &mut WritingCall, mut draft: Interaction) -> Result<Interaction, Stop> {
    let Some(workflow) = cx.suspendable(draft.workflow_id.as_ref())? else {
        cx.add_interaction(&draft)?;
        return Ok(draft);
    };
    let mut content = draft.content.clone();
    if let Content::Approval { tool_use_id, .. } = &mut content {
        *tool_use_id = None;
    }
    let call = cx.fingerprint(&json::value(&content)?, Some(&workflow))?;
    match cx
        .store()?
        .interactions_tied_to(&call)?
        .pop()
        .filter(|earlier| earlier.status != InteractionStatus::Expired)
    {
        Some(pending) if pending.status == InteractionStatus::Pending => Ok(pending),
        Some(answered) => {
            // An approval is good for one use. An answer to a question stands for the phase.
            if answered.kind() == InteractionKind::Approval {
                cx.store()?.untie_from_call(&answered.id)?;
            }
            // The phase has its answer, and need not be run again for it.
            let delivered = Interaction { suspends: false, ..answered };
            cx.store()?.save_interaction(&delivered)?;
            Ok(delivered)
        }
        None => {
            cx.authorize_pause(&workflow)?;
            draft.suspends = true;
            cx.add_interaction(&draft)?;
            cx.store()?.tie_to_call(&draft, &call)?;
            Ok(draft)
        }
    }
}
