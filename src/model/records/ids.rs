//! The ids that several kinds of record refer to.

use crate::base::newtypes::text_type;
use crate::model::identity::AgentName;

text_type!(pub ActionName, "a tool name");
text_type!(pub RunId, "a run id");

/// A command phase joins the chain under its id, so a phase id obeys the rules of an agent name.
pub type PhaseId = AgentName;

impl RunId {
    pub fn new() -> Self {
        Self(new_id("run"))
    }
}

/// A new id that sorts by time and cannot be guessed.
pub(super) fn new_id(prefix: &str) -> String {
    format!("{prefix}-{}", uuid::Uuid::now_v7().simple())
}
