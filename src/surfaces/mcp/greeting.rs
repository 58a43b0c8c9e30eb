//! What the server says of itself to one caller.

use serde_json::{Value, json};

use super::resources;
use crate::base::error::Result;
use crate::gate::Gate;
use crate::model::config::upstream::Served;
use crate::model::identity::Caller;
use crate::policy::Rulebook;

/// Its `capabilities`, and its `instructions` if there are any.
pub fn of(gate: &Gate, caller: &Caller) -> Result<Value> {
    let mut capabilities = json!({"tools": {"listChanged": true}});
    if resources::own_are_offered(gate, caller) {
        capabilities["resources"] = json!({});
    }
    let Ok(rules) = gate.rules() else { return Ok(json!({"capabilities": capabilities})) };
    if rules.config.serves(Served::Resources) {
        capabilities["resources"] = json!({"subscribe": true, "listChanged": true});
        capabilities["completions"] = json!({});
    }
    if rules.config.serves(Served::Prompts) {
        capabilities["prompts"] = json!({"listChanged": true});
        capabilities["completions"] = json!({});
    }
    Ok(match instructions(&rules, caller)?.as_slice() {
        [] => json!({"capabilities": capabilities}),
        parts => json!({"capabilities": capabilities, "instructions": parts.join("\n\n")}),
    })
}

/// Those of each upstream of which the caller may use a tool, under its name.
fn instructions(rules: &Rulebook, caller: &Caller) -> Result<Vec<String>> {
    let mut parts = Vec::new();
    for server in rules.catalog.servers() {
        let Some(text) = &server.pin.instructions else { continue };
        for tool in
            rules.catalog.actions().filter(|action| action.is_tool() && action.family() == &*server.name)
        {
            if rules.certain_denial(caller, tool)?.is_none() {
                parts.push(format!("# {}\n\n{text}", server.name));
                break;
            }
        }
    }
    Ok(parts)
}
