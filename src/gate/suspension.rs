//! What held calls and suspended questions share: knowing a call when it comes again, and making
//! a workflow wait for the answer.

use serde_json::{Value, json};

use super::ruling::Stop;
use super::state::{ReadCx, WriteCx};
use crate::base::error::Result;
use crate::base::json;
use crate::model::identity::{Caller, StoredCaller, Surface, WorkflowId};
use crate::model::records::interaction::Interaction;
use crate::model::records::workflow::Workflow;

impl ReadCx {
    /// Identifies "the same call": identity, tool and input, on any surface. In a workflow it is
    /// the same only while the same phase is current.
    pub fn fingerprint(&self, input: &Value, workflow: Option<&Workflow>) -> Result<String> {
        let mut caller = Caller::clone(&self.caller);
        caller.surface = Surface::Cli;
        let phase = workflow.map(|workflow| (&workflow.id, workflow.current_phase_index));
        Ok(json::fingerprint(json::value(&(StoredCaller::of(&caller), &self.call.tool, input, phase))?))
    }

    /// The workflow, if it has not ended and the caller can see it. A phase can always wait in its
    /// own workflow, even one whose subject is hidden from it.
    pub fn suspendable(&self, id: Option<&WorkflowId>) -> Result<Option<Workflow>> {
        let found = id.map(|id| self.store()?.workflow(self.reach(), id)).transpose()?.flatten();
        let Some(workflow) = found.filter(|workflow| !workflow.status.is_over()) else { return Ok(None) };
        let input = json!({"id": workflow.id});
        let read = self.request("animus.workflow.get", workflow.resource(), input, false)?;
        Ok(self.rules.decide(&self.caller, &read)?.allowed.then_some(workflow))
    }

    /// Suspending a workflow pauses it, so it is decided as a pause.
    pub fn authorize_pause(&mut self, workflow: &Workflow) -> Result<(), Stop> {
        let input = json!({"id": workflow.id, "confirm": workflow.id, "dry_run": false});
        self.authorize_further("animus.workflow.pause", workflow.resource(), input)
    }
}

impl WriteCx {
    /// Hands an answer to the phase that asked, which then need not be run again for it.
    pub fn deliver(&self, answered: Interaction) -> Result<Interaction> {
        let delivered = Interaction { suspends: false, ..answered };
        self.store()?.save_interaction(&delivered)?;
        Ok(delivered)
    }

    /// As [`Self::deliver`], for an approval, which is good for one use.
    pub fn deliver_once(&self, answered: Interaction) -> Result<Interaction> {
        self.store()?.use_up_approval(&answered.id)?;
        self.deliver(answered)
    }
}
