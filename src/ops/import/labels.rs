//! Adds an upstream's tools to the site's labels, and takes them out again.

use serde_json::json;

use super::settings_text::Section;
use crate::base::error::{Error, Result};
use crate::model::config::GateConfig;
use crate::model::config::history::{LabelRule, Members};
use crate::model::records::conversation::LabelName;

/// A label that has a condition or exceptions is the operator's own work, and is not rewritten.
pub fn with_tools(settings: &str, label: &LabelName, tools: Members) -> Result<String> {
    match GateConfig::parse(settings)?.labels.get(label) {
        None => Section::Labels.with(settings, label, &json!({"tools": tools})),
        Some(rule) if is_plain(rule) => replace(settings, label, &rule.tools | &tools),
        Some(_) => Err(Error::conflict("it has a condition or exceptions")),
    }
}

pub fn without_tools(settings: &str, tools: &Members) -> Result<String> {
    let labels = GateConfig::parse(settings)?.labels;
    let mut naming_them = labels.iter().filter(|(_, rule)| is_plain(rule) && !rule.tools.is_disjoint(tools));
    naming_them
        .try_fold(settings.to_owned(), |text, (label, rule)| replace(&text, label, &rule.tools - tools))
}

fn is_plain(rule: &LabelRule) -> bool {
    rule.when.is_none() && rule.except.is_empty()
}

fn replace(settings: &str, label: &LabelName, tools: Members) -> Result<String> {
    let without = Section::Labels.without(settings, label)?;
    if tools.is_empty() {
        Ok(without)
    } else {
        Section::Labels.with(&without, label, &json!({"tools": tools}))
    }
}
