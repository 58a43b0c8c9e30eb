//! What `policy diff` found, and how it is printed.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::newtypes::closed_set;
use crate::model::records::ActionName;
use crate::policy::Verdict;
use crate::review::real_call::{RealCall, UNCONFIRMED};
use crate::review::view::RequestView;
use crate::review::wording::some_of;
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
    /// The settings of `gate.yaml` that differ, and may allow more in a way that no solver can judge.
    pub uncompared_settings: Vec<String>,
    #[serde(skip)]
    pub fail_on_wider: bool,
    #[serde(skip)]
    pub markdown: bool,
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
    /// Null if no real call was found for it. It counts all the same.
    pub real_call: Option<RealCall>,
}

impl Difference {
    /// The actions and the settings by which something is, or may be, newly allowed.
    pub fn widened(&self) -> String {
        let wider =
            self.actions.iter().filter(|each| !matches!(each.change, Change::Same | Change::Narrower));
        let settings = self.uncompared_settings.iter().map(|name| format!("the setting {name}"));
        some_of(&Vec::from_iter(settings.chain(wider.map(|each| each.action.to_string()))))
    }

    /// The changed actions that have the same verdicts, the wider ones first.
    fn groups(&self) -> Vec<Vec<&ActionChange>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for each in self.actions.iter().filter(|each| each.change != Change::Same) {
            let verdicts = Vec::from_iter(each.examples().map(ExampleCall::verdicts));
            groups
                .entry((each.change == Change::Narrower, each.change, each.uncompared, verdicts))
                .or_default()
                .push(each);
        }
        groups.into_values().collect()
    }
}

impl ActionChange {
    fn examples(&self) -> impl Iterator<Item = &ExampleCall> {
        self.newly_allowed.iter().chain(&self.newly_denied)
    }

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

impl ExampleCall {
    fn verdicts(&self) -> String {
        let [old, new] = [&self.old, &self.new].map(|verdict| match verdict.names().as_slice() {
            [] => "denied for want of a permit".to_owned(),
            names => format!("{} by {}", if verdict.allowed { "allowed" } else { "denied" }, list(names)),
        });
        let when =
            if self.request.context.contains_key("approval") { ", with a person's approval" } else { "" };
        format!("Was {old}, and is now {new}{when}:")
    }
}

impl fmt::Display for ExampleCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let further = self.further.as_ref().map(|it| format!("The denial is of this further request:\n{it}"));
        let unconfirmed = || format!("{}{}{UNCONFIRMED}", self.request, further.unwrap_or_default());
        write!(
            f,
            "{}\n{}",
            self.verdicts(),
            indented(self.real_call.as_ref().map_or_else(unconfirmed, ToString::to_string))
        )
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tallies = [Change::Wider, Change::Narrower, Change::Both, Change::Unknown, Change::Same]
            .map(|change| (self.actions.iter().filter(|each| each.change == change).count(), change));
        let shown = tallies.iter().filter(|tally| **tally != (0, Change::Unknown));
        let shown = shown.map(|(number, change)| format!("{number} {change}"));
        let verdict =
            if self.widened().is_empty() { "Nothing is newly allowed" } else { "More may be allowed" };
        let heading = if self.markdown { "### " } else { "" };
        writeln!(f, "{heading}{verdict}. {}: {}.", count(self.actions.len(), "action"), list(shown))?;
        let mut sections = Vec::new();
        if !self.uncompared_settings.is_empty() {
            sections.push(format!(
                "Changed in gate.yaml, and not compared: {}.",
                list(&self.uncompared_settings)
            ));
        }
        for group in self.groups() {
            let confirmed =
                |each: &&&ActionChange| each.examples().filter(|it| it.real_call.is_some()).count();
            let Some(each) = group.iter().rev().max_by_key(confirmed) else { continue };
            let names = some_of(&Vec::from_iter(group.iter().map(|each| &each.action)));
            let why = each.uncompared.map(|why| format!("It may allow more than before: {why}.\n"));
            let examples = each.examples().map(ToString::to_string);
            sections.push(format!(
                "{names}: {}\n{}",
                each.change,
                String::from_iter(why.into_iter().chain(examples))
            ));
        }
        // An indented block has no end mark that a name or an argument could hold.
        let shown = |text: String| if self.markdown { indented(text) } else { text };
        sections.into_iter().try_for_each(|text| writeln!(f, "\n{}", shown(text).trim_end()))
    }
}
