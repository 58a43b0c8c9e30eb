//! The catalog as MCP's `tools/list`, and served names back to actions.

use std::collections::HashMap;
use std::sync::Arc;

use rmcp::model::{CacheScope, ListToolsResult, Tool, ToolAnnotations};

use crate::catalog::{Access, Action, Catalog};
use crate::error::{Error, Result};
use crate::gate::{Gate, ToolNames};
use crate::identity::Caller;

pub fn list(gate: &Gate, caller: &Caller, names: ToolNames) -> Result<ListToolsResult> {
    let rules = gate.rules()?;
    check_names(&rules.catalog, names)?;
    let mut result = ListToolsResult::with_all_items(
        rules.tools_for(caller)?.into_iter().map(|action| describe(&rules.catalog, action, names)).collect(),
    );
    // The list depends on the caller and on policies that may change at any time.
    (result.cache_scope, result.ttl_ms) = (Some(CacheScope::Private), Some(0));
    Ok(result)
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

fn describe(catalog: &Catalog, action: &Action, names: ToolNames) -> Tool {
    let mut tool =
        Tool::new(names.spell(&action.name), action.description.clone(), action.input_schema.clone());
    tool.title = catalog.upstream_tool(action).and_then(|upstream| upstream.pin.title.clone());
    tool.output_schema = action.output_schema.clone().map(Arc::new);
    let annotations = ToolAnnotations::new().read_only(action.access == Access::Read);
    tool.annotations = Some(
        annotations
            .destructive(action.hints.destructive)
            .idempotent(action.hints.idempotent)
            .open_world(action.hints.open_world),
    );
    tool
}
