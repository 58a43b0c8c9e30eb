//! Puts an interaction before its responders, and waits or suspends.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::gate::{Cx, Lookup, Operation};
use crate::identity::{AgentName, Caller, WorkflowId};
use crate::json;
use crate::limits;
use crate::newtypes::closed_set;
use crate::ops::{subject, workflow};
use crate::records::interaction::{Content, Interaction, InteractionKind, InteractionStatus};
use crate::records::subject::SubjectId;
use crate::store::Reach;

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

    /// The interaction as it would be. The records that a payload names must be visible.
    pub fn draft(self, cx: &mut Cx<'_>, content: Content) -> Result<Lookup<Interaction>> {
        if let Some(id) = self.workflow_id.as_ref().filter(|_| cx.caller.workflow_id.is_none()) {
            cx.reveal(workflow::lookup(cx, id)?)?;
        }
        self.task_id.as_ref().map(|id| subject::visible(cx, id)).transpose()?;
        limits::BODY.check("the request", json::text(&content)?.len())?;
        let Self { agent_id, workflow_id, task_id, .. } = self;
        Ok(Lookup::Given(Interaction {
            agent_id,
            workflow_id,
            task_id,
            ..Interaction::new(cx.caller, content, cx.now)
        }))
    }

    /// The interaction as it stands when the call returns.
    pub fn raise<O: Operation<Target = Interaction>>(
        self,
        cx: &mut Cx<'_>,
        input: &O::Input,
        draft: Interaction,
    ) -> Result<Interaction> {
        if self.wait == Some(Wait::Suspend) {
            return suspend(cx, draft);
        }
        let draft = Interaction {
            expires_at: Some(cx.now.after(Duration::from_secs(self.timeout_secs.into()))),
            ..draft
        };
        cx.store.save_interaction(&draft)?;
        let (id, cancel) = (draft.id, cx.call.cancel.clone());
        let is_over =
            |asked: &Interaction| asked.status != InteractionStatus::Pending || cancel.is_cancelled();
        cx.wait(|store| Ok(store.interaction(Reach::Everything, &id)?.filter(is_over)))?;

        let mut asked = cx
            .store
            .interaction(Reach::Everything, &id)?
            .ok_or_else(|| Error::not_found("interaction", &id))?;
        if asked.status != InteractionStatus::Answered {
            asked.status = InteractionStatus::Expired;
            cx.store.save_interaction(&asked)?;
            cx.keep()?;
        }
        cx.also::<O>(input, &asked)?;
        Ok(asked)
    }
}

/// A phase that is run again asks again, and then gets the answer that it was suspended for.
fn suspend(cx: &mut Cx<'_>, mut draft: Interaction) -> Result<Interaction> {
    let Some(workflow) = cx.suspendable(draft.workflow_id.as_ref())? else {
        return cx.store.save_interaction(&draft).map(|()| draft);
    };
    let mut content = draft.content.clone();
    if let Content::Approval { tool_use_id, .. } = &mut content {
        *tool_use_id = None;
    }
    let call = cx.fingerprint(&json::value(&content)?, Some(&workflow))?;
    match cx.store.hold_of(&call)?.filter(|earlier| earlier.status != InteractionStatus::Expired) {
        Some(pending) if pending.status == InteractionStatus::Pending => Ok(pending),
        Some(answered) => {
            // An answer to a question stands for the phase. An approval is good for one use.
            let spent = answered.kind() == InteractionKind::Approval;
            cx.deliver(answered, spent)
        }
        None => {
            cx.decide_pause(&workflow)?;
            draft.suspends = true;
            cx.store.save_interaction(&draft)?;
            cx.store.set_held_call(&draft.id, Some(&call))?;
            Ok(draft)
        }
    }
}
