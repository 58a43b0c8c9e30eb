//! What held calls and suspended questions share: knowing a call when it comes again, and making
//! a workflow wait for the answer.

use serde_json::{Value, json};

use super::context::Cx;
use crate::error::Result;
use crate::identity::{Caller, Pin, Surface, WorkflowId};
use crate::json;
use crate::records::interaction::Interaction;
use crate::records::workflow::Workflow;

impl Cx<'_> {
    /// Identifies "the same call": identity, tool and input, on any surface. In a workflow it is
    /// the same only while the same phase is current.
    pub fn fingerprint(&self, input: &Value, workflow: Option<&Workflow>) -> Result<String> {
        let mut caller: Caller = self.caller.clone();
        caller.surface = Surface::Cli;
        let phase = workflow.map(|workflow| (&workflow.id, workflow.current_phase_index));
        Ok(json::fingerprint(json::value(&(Pin::of(&caller), &self.call.tool, input, phase))?))
    }

    /// The workflow, if the caller can see it and it has not ended.
    pub fn suspendable(&self, id: Option<&WorkflowId>) -> Result<Option<Workflow>> {
        let found = id.map(|id| self.store.workflow(self.reach(), id)).transpose()?.flatten();
        Ok(self.visible(found.filter(|workflow| !workflow.status.is_over()))?.pop())
    }

    /// Suspending a workflow pauses it, so it is decided as a pause.
    pub fn decide_pause(&mut self, workflow: &Workflow) -> Result<()> {
        let input = json!({"id": workflow.id, "confirm": workflow.id, "dry_run": false});
        self.decide_indirectly("animus.workflow.pause", workflow.resource(), input)
    }

    /// Hands an answer to the phase that asked, which then need not be run again for it.
    pub fn deliver(&self, answered: Interaction, spent: bool) -> Result<Interaction> {
        let delivered = Interaction { suspends: false, ..answered };
        self.store.save_interaction(&delivered)?;
        if spent {
            self.store.set_held_call(&delivered.id, None)?;
        }
        Ok(delivered)
    }
}
