//! The catalog as MCP's `tools/list`, and served names back to actions.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;

use super::answer;
use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::gate::{Gate, ToolNames};
use crate::model::catalog::{Access, Action, Catalog};
use crate::model::identity::Caller;
use crate::system::rpc::{Id, Revision};

#[derive(Serialize)]
struct Tools<'a> {
    tools: Vec<Tool<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tool<'a> {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<&'a str>,
    description: &'a str,
    input_schema: &'a Object,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_schema: Option<&'a Object>,
    annotations: Annotations<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    icons: Option<&'a Value>,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<&'a Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Annotations<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<&'a str>,
    read_only_hint: bool,
    destructive_hint: bool,
    idempotent_hint: bool,
    open_world_hint: bool,
}

/// The whole response. It evaluates every policy, so it is no work for an async worker.
pub fn list(gate: &Gate, caller: &Caller, names: ToolNames, id: &Id, revision: Revision) -> Result<Vec<u8>> {
    let rules = gate.rules_shown_to(caller)?;
    check_names(&rules.catalog, names).map_err(|error| error.in_settings().shown(caller.is_operator()))?;
    let tools = rules
        .tools_for(&gate.with_tenant_rules(&rules, caller)?)?
        .into_iter()
        .map(|action| describe(&rules.catalog, action, names));
    answer::uncached(id, revision, Tools { tools: tools.collect() })
}

/// The one tool that is served under this name.
pub fn resolve<'a>(catalog: &'a Catalog, names: ToolNames, served: &str) -> Option<&'a Action> {
    if names == ToolNames::Dotted {
        return catalog.find(served).filter(|action| action.is_tool());
    }
    let mut matching =
        catalog.actions().filter(|action| action.is_tool() && names.spells(&action.name, served));
    matching.next().filter(|_| matching.next().is_none())
}

pub fn check_names(catalog: &Catalog, names: ToolNames) -> Result<()> {
    let mut served = HashMap::new();
    for action in catalog.actions().filter(|action| action.is_tool()) {
        if let Some(other) = served.insert(names.spell(&action.name), &action.name) {
            return Err(Error::invalid(format!(
                "`{other}` and `{}` would both be served as `{}`",
                action.name,
                names.spell(other)
            )));
        }
    }
    Ok(())
}

fn describe<'a>(catalog: &'a Catalog, action: &'a Action, names: ToolNames) -> Tool<'a> {
    let pin = catalog.upstream_tool(action).map(|upstream| &upstream.pin);
    Tool {
        name: names.spell(&action.name),
        title: pin.and_then(|pin| pin.title.as_deref()),
        // Some clients refuse a whole list for one member of the wrong type.
        icons: pin.and_then(|pin| pin.icons.as_ref()).filter(|icons| {
            icons.as_array().is_some_and(|all| all.iter().all(|icon| icon["src"].is_string()))
        }),
        meta: pin.and_then(|pin| pin.meta.as_ref()).filter(|meta| meta.is_object()),
        description: &action.description,
        input_schema: &action.input_schema,
        output_schema: action.output_schema.as_ref(),
        annotations: Annotations {
            title: pin.and_then(|pin| pin.annotations.as_ref()?.get("title")?.as_str()),
            read_only_hint: action.access == Access::Read,
            destructive_hint: action.hints.destructive,
            idempotent_hint: action.hints.idempotent,
            open_world_hint: action.hints.open_world,
        },
    }
}
