//! The ways in which a client can be asked for input.

use rmcp::model::ElicitationCapability;
use serde::Deserialize;
use serde_json::Value;

use crate::base::newtypes::{ClosedSet, closed_set};

/// The `resultType` of elicitations, in the revisions without sessions.
pub const INPUT_REQUIRED: &str = "input_required";

closed_set! { pub Mode { Form = "form", Url = "url" } }

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Modes {
    form: bool,
    url: bool,
}

impl Modes {
    pub const ALL: Self = Self { form: true, url: true };

    /// From a client's capabilities. Naming no mode means forms.
    pub fn of(capabilities: &Value) -> Self {
        match Option::<ElicitationCapability>::deserialize(&capabilities["elicitation"]) {
            Ok(Some(stated)) => Self { form: stated.supports_form(), url: stated.supports_url() },
            _ => Self::default(),
        }
    }

    pub fn capability(self) -> Option<ElicitationCapability> {
        let mut stated = ElicitationCapability::new();
        (stated.form, stated.url) = (self.form.then(Default::default), self.url.then(Default::default));
        self.any().then_some(stated)
    }

    pub fn any(self) -> bool {
        self.form || self.url
    }

    pub fn has(self, mode: Mode) -> bool {
        if mode == Mode::Form { self.form } else { self.url }
    }

    /// An ending for a session's id, by which every server knows them.
    pub fn suffix(self) -> String {
        self.each().map(|mode| format!("-{mode}")).collect()
    }

    pub fn of_session(id: &str) -> Self {
        Self { form: id.contains("-form"), url: id.contains("-url") }
    }

    fn each(self) -> impl Iterator<Item = Mode> {
        Mode::ALL.iter().copied().filter(move |mode| self.has(*mode))
    }
}
