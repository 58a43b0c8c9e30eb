//! Settings for the servers that the import knows, and for those that it has only the word of.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::draft::UpstreamDraft;
use crate::base::error::{Error, Result};
use crate::model::catalog::lock::{Definition, Tools};
use crate::model::config::upstream::{ArgumentPath, Destinations, Paths};
use crate::model::records::conversation::LabelName;

/// An argument with one of these in its name can carry data out.
const ADDRESSES: [&str; 9] =
    ["url", "uri", "host", "address", "email", "recipient", "endpoint", "link", "domain"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Preset {
    names: Vec<String>,
    tools: Vec<String>,
    read: Vec<String>,
    paths: Vec<ArgumentPath>,
    relative_to: BTreeMap<ArgumentPath, ArgumentPath>,
    destinations: Vec<ArgumentPath>,
    serial: bool,
    /// With no folder among its arguments, it would ask the client for one.
    needs_folder: bool,
    labels: BTreeMap<LabelName, Vec<String>>,
}

/// Says whether there is a preset for it.
pub fn apply(draft: &mut UpstreamDraft, tools: &Tools) -> Result<bool> {
    let presets: Vec<Preset> =
        serde_saphyr::from_str(include_str!("presets.yaml")).map_err(Error::internal)?;
    let fits = |preset: &Preset| {
        preset.names.iter().any(|name| draft.words().any(|word| word.contains(name)))
            && preset.tools.iter().all(|name| tools.contains_key(name))
    };
    let Some(mut preset) = presets.into_iter().find(fits) else { return Ok(false) };
    if preset.needs_folder && draft.folders().is_empty() {
        return Err(Error::invalid(
            "it gets its folders from the client, which the gateway does not ask; name them in its `args`",
        ));
    }
    let is_taken = |name: &ArgumentPath| tools.values().any(|tool| tool.names_argument(name));
    preset.paths.retain(is_taken);
    preset.destinations.retain(is_taken);
    preset.relative_to.retain(|name, other| is_taken(name) && is_taken(other));
    let mut bases = draft.folders().into_iter().map(|folder| folder.to_string_lossy().into_owned());
    let paths = Paths {
        base: bases.next(),
        other_bases: bases.collect(),
        arguments: preset.paths,
        relative_to: preset.relative_to,
    };
    draft.paths = Some(paths).filter(|paths| !paths.arguments.is_empty());
    draft.destinations = Some(Destinations { arguments: preset.destinations, ..Destinations::default() })
        .filter(|it| !it.arguments.is_empty());
    draft.read = preset.read.into_iter().filter(|name| tools.contains_key(name)).collect();
    preset.labels.values_mut().for_each(|names| names.retain(|name| tools.contains_key(name)));
    draft.labels = preset.labels.into_iter().filter(|(_, names)| !names.is_empty()).collect();
    draft.serial = preset.serial;
    Ok(true)
}

/// Whether it calls itself read-only, and shows no way to send data out.
pub fn seems_harmless(tool: &Definition) -> bool {
    let schema = serde_json::Value::from(tool.input_schema.clone());
    tool.hint("readOnlyHint") == Some(true)
        && tool.hint("openWorldHint") != Some(true)
        && !takes_an_address(&schema)
}

fn takes_an_address(schema: &serde_json::Value) -> bool {
    let is_address =
        |name: &str| name == "to" || ADDRESSES.iter().any(|word| name.to_lowercase().contains(word));
    let mut inner = schema
        .as_object()
        .into_iter()
        .flat_map(|it| it.values())
        .chain(schema.as_array().into_iter().flatten());
    schema["format"].as_str().is_some_and(is_address)
        || schema["properties"]
            .as_object()
            .is_some_and(|properties| properties.keys().any(|name| is_address(name)))
        || inner.any(takes_an_address)
}
