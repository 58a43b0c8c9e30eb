//! MCP's prompts, and the completion of a prompt's or a resource template's arguments.

use serde::Serialize;
use serde_json::{Value, json};

use super::answer;
use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::gate::{Gate, ToolNames};
use crate::model::catalog::lock::Prompt;
use crate::model::catalog::{Action, Catalog, Offer, ResourceUri, UpstreamTool};
use crate::model::identity::Caller;
use crate::system::rpc::{Id, Revision};

#[derive(Serialize)]
struct Named<'a> {
    name: String,
    #[serde(flatten)]
    prompt: &'a Option<Prompt>,
}

/// The whole response, from the pins. It evaluates policies, so it is no work for an async worker.
pub fn list(gate: &Gate, caller: &Caller, names: ToolNames, id: &Id, revision: Revision) -> Result<Vec<u8>> {
    let rules = gate.rules_shown_to(caller)?;
    let mut prompts = Vec::new();
    for (action, tool) in rules.catalog.prompts() {
        if rules.certain_denial(caller, action)?.is_none() {
            prompts.push(Named { name: names.spell(&tool.served_name()), prompt: &tool.prompt });
        }
    }
    answer::uncached(id, revision, json!({"prompts": prompts}))
}

/// The action for `prompts/get`, and its arguments.
pub fn prompt(catalog: &Catalog, names: ToolNames, params: &Value) -> Result<(String, Value)> {
    let arguments = params.get("arguments").filter(|given| !given.is_null()).cloned();
    Ok((resolve(catalog, names, &params["name"])?.0.name.to_string(), arguments.unwrap_or_else(|| json!({}))))
}

/// The action for `completion/complete`, and its arguments.
pub fn completion(catalog: &Catalog, names: ToolNames, params: &Value) -> Result<(String, Value)> {
    let Value::Object(_) = params["argument"] else {
        return Err(Error::invalid("completion/complete takes an `argument`"));
    };
    let mut arguments = json!({"argument": params["argument"]["name"], "value": params["argument"]["value"]});
    let chosen = params["context"]["arguments"].as_object();
    if let Some(chosen) = chosen {
        arguments["arguments"] = chosen.clone().into();
    }
    let about = &params["ref"];
    let server = match (about["type"].as_str(), about["uri"].as_str()) {
        (Some("ref/prompt"), _) => {
            let (_, prompt) = resolve(catalog, names, &about["name"])?;
            arguments["prompt"] = prompt.name.clone().into();
            &prompt.server
        }
        (Some("ref/resource"), Some(template)) => {
            arguments["template"] = template.into();
            catalog.server_of(&ResourceUri::expand(template, chosen.unwrap_or(&Object::new()))?)?
        }
        _ => return Err(Error::invalid("completion/complete takes a `ref` to a prompt or a resource")),
    };
    Ok((Offer::Completion.action(server), arguments))
}

fn resolve<'a>(
    catalog: &'a Catalog,
    names: ToolNames,
    served: &Value,
) -> Result<(&'a Action, &'a UpstreamTool)> {
    let served = served.as_str().unwrap_or_default();
    let mut matching = catalog.prompts().filter(|(_, prompt)| names.spells(&prompt.served_name(), served));
    let found = matching.next().filter(|_| matching.next().is_none());
    found
        .map(|(action, prompt)| (action, &**prompt))
        .ok_or_else(|| Error::invalid("no prompt is served under this name"))
}
