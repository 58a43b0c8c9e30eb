//! MCP's prompts, and the completion of a prompt's or a resource template's arguments.

use serde::Serialize;
use serde_json::{Value, json};

use super::answer::{Complete, Listed};
use super::asking::Asking;
use crate::base::error::{Error, Result};
use crate::base::json::{Object, RawObject};
use crate::gate::{Gate, ToolNames};
use crate::model::catalog::lock::Prompt;
use crate::model::catalog::{Action, Catalog, Offer, ResourceUri, UpstreamTool};
use crate::model::identity::Caller;
use crate::model::records::audit::AuditKind;
use crate::system::rpc::{self, Id, Revision, RpcError};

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
    rpc::success(id, &Listed::new(json!({"prompts": prompts}), revision))
}

pub async fn get(gate: &Gate, names: ToolNames, mut asking: Asking) -> Result<Vec<u8>, RpcError> {
    let params = asking.request.params.take();
    let arguments =
        params.get("arguments").filter(|given| !given.is_null()).cloned().unwrap_or_else(|| json!({}));
    let call = gate.rules().and_then(|rules| {
        Ok((resolve(&rules.catalog, names, &params["name"])?.0.name.to_string(), arguments))
    });
    let result = submit(gate, &mut asking, (AuditKind::McpPrompt, Offer::Prompt), call).await?;
    Ok(rpc::success(&asking.request.id, &Complete::new(result, asking.revision))?)
}

pub async fn complete(gate: &Gate, names: ToolNames, mut asking: Asking) -> Result<Vec<u8>, RpcError> {
    let params = asking.request.params.take();
    let call = gate.rules().and_then(|rules| completion(&rules.catalog, names, &params));
    let result = submit(gate, &mut asking, (AuditKind::McpCompletion, Offer::Completion), call).await?;
    Ok(rpc::success(&asking.request.id, &Complete::new(result, asking.revision))?)
}

/// The action, and its arguments.
fn completion(catalog: &Catalog, names: ToolNames, params: &Value) -> Result<(String, Value)> {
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

async fn submit(
    gate: &Gate,
    asking: &mut Asking,
    (kind, offer): (AuditKind, Offer),
    call: Result<(String, Value)>,
) -> Result<RawObject, RpcError> {
    let result = match call {
        Ok((action, arguments)) => {
            let call = asking.call(kind, &action, Ok(arguments));
            asking.submit(gate, call).await
        }
        Err(error) => Err(asking.refuse(gate, kind, offer.method(), error).await),
    };
    result.map_err(|error| asking.rpc_error(error))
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
