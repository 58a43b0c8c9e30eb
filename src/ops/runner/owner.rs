//! Calls made for a workflow's owner: as the stored identity, and through the gate like any other.

use serde_json::{Value, json};

use super::progress::Progress;
use crate::base::error::Result;
use crate::gate::{Call, Gate};
use crate::model::records::audit::{AuditKind, RequestIds};
use crate::model::records::run::DecisionKind;
use crate::model::records::subject::SubjectStatus;
use crate::model::records::workflow::Workflow;
use crate::store::Lock;

pub fn move_subject(gate: &Gate, workflow: &Workflow, status: SubjectStatus) -> Result<()> {
    match workflow.subject_id.as_ref().filter(|_| workflow.withheld_status != Some(status)) {
        Some(id) => call(
            gate,
            workflow,
            "animus.subject.status",
            json!({"id": id, "status": status}),
            &format!("the subject was not set to {status}"),
        ),
        None => Ok(()),
    }
}

pub fn resume(gate: &Gate, workflow: &Workflow) -> Result<()> {
    call(
        gate,
        workflow,
        "animus.workflow.resume",
        json!({"id": workflow.id}),
        "the answer did not resume the workflow",
    )
}

/// A refusal changes nothing, and is noted among the workflow's decisions.
fn call(gate: &Gate, workflow: &Workflow, tool: &str, arguments: Value, otherwise: &str) -> Result<()> {
    let ids = RequestIds { correlation_id: Some(workflow.id.parse()?), ..RequestIds::default() };
    let Err(refusal) = gate.invoke(
        &workflow.identity.caller()?,
        Call { ids, ..Call::new(AuditKind::Runner, tool, Ok(arguments)) },
    ) else {
        return Ok(());
    };
    let note = Some(format!("{otherwise}: {refusal}"));
    gate.store().change(Lock::of(workflow.owner().as_ref()), |store| {
        Progress::new(store, workflow.clone(), None).decide(DecisionKind::Refused, note)
    })
}
