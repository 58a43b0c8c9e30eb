//! Which calls a standing approval covers.

use std::path::Path;

use serde_json::Value;

use super::Time;
use super::access::{AccessRequest, PathFacts};
use super::grant::{DEFAULT_CONVERSATION, Folder, Grant};
use crate::model::identity::Caller;

impl Grant {
    /// For a call of one of its tools. `parts` are the call's requests.
    pub fn covers(&self, caller: &Caller, parts: &[AccessRequest], input: &Value, now: Time) -> bool {
        let conversation = caller.conversation.as_deref().unwrap_or(DEFAULT_CONVERSATION);
        let via = caller.via();
        self.is_live(now)
            && caller.account() == Some(&self.owner)
            && self.under.as_ref().is_none_or(|folder| folder.holds(parts))
            && self
                .conversation
                .as_deref()
                .is_none_or(|own| own == conversation && caller.workflow_id.is_none())
            && via.grant_scope.as_ref() == Some(&self.scope)
            && (self.unattended || !via.origin.is_unattended())
            && self.arguments.iter().all(|(name, value)| input.get(name).unwrap_or(&Value::Null) == value)
    }
}

impl Folder {
    /// The deepest that holds all of a call's paths.
    pub fn around(parts: &[AccessRequest]) -> Option<Self> {
        let segments = &parts.first()?.path.as_ref()?.segments;
        let above =
            (0..segments.len().max(1)).rev().map(|depth| format!("./{}", segments[..depth].join("/")));
        above.filter_map(|path| path.parse::<Self>().ok()).find(|folder| folder.holds(parts))
    }

    fn holds(&self, parts: &[AccessRequest]) -> bool {
        let is_inside = |path: &PathFacts| {
            !path.outside && (&**self == "." || Path::new(&path.relative).starts_with(&**self))
        };
        parts.iter().all(|part| part.destination.is_none() && part.path.as_ref().is_some_and(is_inside))
    }
}
