//! What accounts' calls of upstreams' and clients' tools have used.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::model::catalog::Action;
use crate::model::catalog::cedar_type::CedarType;
use crate::model::catalog::quote;
use crate::model::records::access::{AccessRequest, PathFacts};

/// Cedar conditions, each with whether it rests only on calls that were made after untrusted text.
#[derive(Default)]
pub struct Alternatives(pub BTreeMap<String, bool>);

#[derive(Default)]
pub struct ToolUsage {
    /// By the Cedar test for the part of a request that they are about.
    pub parts: BTreeMap<String, Alternatives>,
    /// Parts that the trail kept only as a hash, so that nothing can be said of them.
    unknown: BTreeSet<String>,
    pub is_erased: bool,
}

impl Alternatives {
    pub fn add(&mut self, condition: String, after_untrusted_text: bool) {
        *self.0.entry(condition).or_insert(true) &= after_untrusted_text;
    }
}

impl ToolUsage {
    pub fn add(&mut self, action: &Action, request: &AccessRequest) {
        let mut note = |part: &str, condition: Option<String>| match condition {
            Some(condition) => self
                .parts
                .entry(part.to_owned())
                .or_default()
                .add(condition, is_after_untrusted_text(request)),
            None => drop(self.unknown.insert(part.to_owned())),
        };
        if let Some(path) = &request.path {
            note("context has path", Some(folder_of(path)));
        }
        if let Some(destination) = &request.destination {
            let condition = match &destination.address.host {
                Some(host) => {
                    format!("(context.destination has host && context.destination.host == {})", quote(host))
                }
                None => format!("context.destination.value == {}", quote(&destination.address.value)),
            };
            note("context has destination", Some(condition).filter(|_| !destination.is_hashed));
        }
        if let Some(command) = &request.command {
            let condition = format!("context.command.program == {}", quote(&command.program));
            note("context has command", Some(condition).filter(|_| !command.is_hashed));
        }
        for field in action.input_type.fields().into_iter().flatten().filter(|_| action.offer.is_some()) {
            let value = match (&field.cedar_type, &request.input[&field.name]) {
                (CedarType::Enum { name, .. }, Value::String(member)) => {
                    Some(format!("{name}::{}", quote(member)))
                }
                (CedarType::Bool, Value::Bool(flag)) => Some(flag.to_string()),
                (CedarType::Enum { .. } | CedarType::Bool, Value::Object(_)) => None,
                _ => continue,
            };
            let name = quote(&field.name);
            note(
                &format!("context.input has {name}"),
                value.map(|value| format!("context.input[{name}] == {value}")),
            );
        }
    }

    /// The parts of which every use is known.
    pub fn limits(&self) -> impl Iterator<Item = (&String, &Alternatives)> {
        self.parts.iter().filter(|(part, _)| !self.is_erased && !self.unknown.contains(*part))
    }
}

pub fn is_after_untrusted_text(request: &AccessRequest) -> bool {
    request.history.iter().flat_map(|history| &history.labels).any(|label| label.contains("untrusted"))
}

/// All that is in the path's folder. In the base folder or outside it, only that very path.
fn folder_of(path: &PathFacts) -> String {
    match path.relative.rsplit_once('/').filter(|_| !path.outside) {
        Some((folder, _)) if !folder.is_empty() => {
            format!(
                "context.path.relative like \"{}/*\"",
                folder.escape_default().to_string().replace('*', r"\*")
            )
        }
        _ => format!("context.path.relative == {}", quote(&path.relative)),
    }
}
