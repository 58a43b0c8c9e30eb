//! The ways in which a client can be asked for input.

use serde_json::{Value, json};

use crate::base::json::Object;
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
        let Some(stated) = capabilities["elicitation"].as_object() else { return Self::default() };
        let url = stated.contains_key("url");
        Self { form: stated.contains_key("form") || !url, url }
    }

    pub fn capabilities(self) -> Value {
        let modes: Object = self.each().map(|mode| (mode.to_string(), json!({}))).collect();
        if modes.is_empty() { json!({}) } else { json!({"elicitation": modes}) }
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
