//! What `policy diff` found, and how it is printed.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::newtypes::closed_set;
use crate::model::records::ActionName;
use crate::policy::Verdict;
use crate::review::view::RequestView;
use crate::review::wording::{count, indented, list};

closed_set! {
    pub Change {
        Same = "same",
        Narrower = "narrower",
        Wider = "wider",
        Both = "both",
        /// It may be wider, in a way that the solver cannot see.
        Unknown = "unknown",
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Difference {
    pub actions: Vec<ActionChange>,
    /// The settings of `gate.yaml` that differ, and whose effect is not compared.
    pub uncompared_settings: Vec<String>,
    #[serde(skip)]
    pub fail_on_wider: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct ActionChange {
    pub action: ActionName,
    change: Change,
    pub newly_allowed: Option<ExampleCall>,
    pub newly_denied: Option<ExampleCall>,
    /// Why it may allow more than the solver can see.
    uncompared: Option<&'static str>,
}

/// A call with what the gateway's authorizer says to it under each set.
#[derive(Serialize, JsonSchema)]
pub struct ExampleCall {
    pub request: RequestView,
    /// The further request that one set denies, if it allows the call's own.
    pub further: Option<RequestView>,
    pub old: Verdict,
    pub new: Verdict,
}

impl Difference {
    /// The actions for which something is, or may be, newly allowed.
    pub fn widened(&self) -> Vec<&ActionName> {
        let wider =
            self.actions.iter().filter(|each| !matches!(each.change, Change::Same | Change::Narrower));
        wider.map(|each| &each.action).collect()
    }
}

impl ActionChange {
    pub fn new(
        action: ActionName,
        newly_allowed: Option<ExampleCall>,
        newly_denied: Option<ExampleCall>,
        uncompared: Option<&'static str>,
    ) -> Self {
        let change = match (&newly_allowed, &newly_denied) {
            (Some(_), None) => Change::Wider,
            (Some(_), Some(_)) => Change::Both,
            _ if uncompared.is_some() => Change::Unknown,
            (None, Some(_)) => Change::Narrower,
            (None, None) => Change::Same,
        };
        Self { action, change, newly_allowed, newly_denied, uncompared }
    }
}

impl ExampleCall {
    pub fn reversed(self) -> Self {
        Self { old: self.new, new: self.old, ..self }
    }
}

impl fmt::Display for ExampleCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [old, new] = [&self.old, &self.new].map(|verdict| match verdict.names().as_slice() {
            [] => "denied for want of a permit".to_owned(),
            names => format!("{} by {}", if verdict.allowed { "allowed" } else { "denied" }, list(names)),
        });
        write!(f, "  Was {old}, and is now {new}:\n{}", indented(&self.request))?;
        self.further.iter().try_for_each(|further| {
            write!(f, "  The denial is of this further request:\n{}", indented(further))
        })
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for each in self.actions.iter().filter(|each| each.change != Change::Same) {
            writeln!(f, "{}: {}", each.action, each.change)?;
            each.uncompared
                .iter()
                .try_for_each(|why| writeln!(f, "  It may allow more than before: {why}."))?;
            each.newly_allowed
                .iter()
                .chain(&each.newly_denied)
                .try_for_each(|witness| write!(f, "{witness}"))?;
            writeln!(f)?;
        }
        if !self.uncompared_settings.is_empty() {
            writeln!(f, "Changed in gate.yaml, and not compared: {}.", list(&self.uncompared_settings))?;
        }
        let tallies = [Change::Wider, Change::Narrower, Change::Both, Change::Unknown, Change::Same]
            .map(|change| (self.actions.iter().filter(|each| each.change == change).count(), change));
        let shown = tallies.iter().filter(|tally| **tally != (0, Change::Unknown));
        let shown = shown.map(|(number, change)| format!("{number} {change}"));
        writeln!(f, "{}: {}.", count(self.actions.len(), "action"), list(shown))
    }
}
