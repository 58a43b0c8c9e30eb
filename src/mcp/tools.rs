//! The catalog as MCP's `tools/list`, and served names back to actions.

use std::collections::HashMap;

use serde::Serialize;

use super::answer::Listed;
use crate::catalog::{Access, Action, Catalog};
use crate::error::{Error, Result};
use crate::gate::{Gate, ToolNames};
use crate::identity::Caller;
use crate::json::Object;
use crate::rpc::{self, Id, Revision};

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
    annotations: Annotations,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Annotations {
    read_only_hint: bool,
    destructive_hint: bool,
    idempotent_hint: bool,
    open_world_hint: bool,
}

/// The whole response. It evaluates every policy, so it is no work for an async worker.
pub fn list(gate: &Gate, caller: &Caller, names: ToolNames, id: &Id, revision: Revision) -> Result<Vec<u8>> {
    let rules = gate.rules()?;
    check_names(&rules.catalog, names)?;
    let tools = rules.tools_for(caller)?.into_iter().map(|action| describe(&rules.catalog, action, names));
    rpc::success(id, &Listed::new(Tools { tools: tools.collect() }, revision))
}

/// The one tool that is served under this name.
pub fn resolve<'a>(catalog: &'a Catalog, names: ToolNames, served: &str) -> Option<&'a Action> {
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
    Tool {
        name: names.spell(&action.name),
        title: catalog.upstream_tool(action).and_then(|upstream| upstream.pin.title.as_deref()),
        description: &action.description,
        input_schema: &action.input_schema,
        output_schema: action.output_schema.as_ref(),
        annotations: Annotations {
            read_only_hint: action.access == Access::Read,
            destructive_hint: action.hints.destructive,
            idempotent_hint: action.hints.idempotent,
            open_world_hint: action.hints.open_world,
        },
    }
}
