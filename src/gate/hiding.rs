//! Which of an upstream's resources and prompts a caller may know of: those that it could use, at
//! least with a person's approval. The rest are in no list, completion or notification.

use std::sync::Arc;

use serde_json::{Value, json};

use super::call::{Call, Reply, ReplyData};
use super::ruling::Stop;
use super::state::{Gate, ReadCx, RunKind};
use super::upstreams::UpstreamRequest;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::json::{Object, RawObject};
use crate::model::catalog::{Offer, ResourceUri, UpstreamTool};
use crate::model::config::upstream::UpstreamName;
use crate::model::identity::Caller;
use crate::model::records::access::{AccessRequest, Approval};
use crate::model::records::audit::AuditKind;
use crate::model::records::destination::AddressPattern;
use crate::policy::{Approvers, Verdict};

#[derive(Clone, Copy)]
enum Need<'a> {
    /// To know of it.
    Sight,
    /// To read it now, with the approval that the call has.
    Content(Option<&'a Approval>),
}

impl ReadCx {
    /// A subscription or a completion is refused if what it is about is hidden.
    pub(super) fn require_shown(&mut self, tool: &UpstreamTool, arguments: &Value) -> Result<(), Stop> {
        let uri = match (tool.offer, arguments["prompt"].as_str(), arguments["template"].as_str()) {
            (Offer::Subscription, ..) => ResourceUri::of(arguments)?,
            (Offer::Completion, None, Some(template)) => ResourceUri::expand(template, &chosen(arguments))?,
            (Offer::Completion, Some(prompt), None) => {
                let action = self.rules.catalog.find(&(Offer::Prompt.action(&tool.server) + prompt));
                let action = action.ok_or_else(|| Error::not_found("prompt", prompt))?;
                let Some(verdict) = self.rules.certain_denial(&self.caller, action)? else { return Ok(()) };
                let denial = verdict.refusal(&action.name);
                self.log.ruled_out = Some(verdict);
                return Err(Stop::Denied(denial));
            }
            (Offer::Completion, ..) => {
                return Err(Error::invalid("name either a `prompt` or a `template`").into());
            }
            _ => return Ok(()),
        };
        let Some((request, verdict)) = self.denial_of(&tool.server, &uri, Need::Sight)? else {
            return Ok(());
        };
        let denial = verdict.refusal(&request.action);
        self.log.note(AccessRequest { direct: false, ..request }, &verdict);
        Err(Stop::Denied(denial))
    }

    /// Takes what is hidden out of an upstream's result.
    pub(super) fn without_hidden(&self, tool: &UpstreamTool, mut reply: Reply) -> Result<Reply> {
        let ReplyData::Relayed(result) = &mut reply.data else { return Ok(reply) };
        let arguments = self.log.arguments.as_ref().unwrap_or(&Value::Null);
        let meets = |uri: Result<ResourceUri>, need| self.meets(&tool.server, uri, need);
        match tool.offer {
            Offer::ResourceList => retain(result, "resources", |it| meets(ResourceUri::of(it), Need::Sight))?,
            Offer::TemplateList => retain(result, "resourceTemplates", |it| {
                meets(
                    ResourceUri::expand(it["uriTemplate"].as_str().unwrap_or_default(), &Object::new()),
                    Need::Sight,
                )
            })?,
            // Reading a folder may give the files in it.
            Offer::Resource => {
                let asked = ResourceUri::of(arguments)?;
                let need = Need::Content(self.approval.as_ref().map(|given| &given.approval));
                retain(result, "contents", |it| match ResourceUri::of(it) {
                    Ok(uri) if uri.seen() == asked.seen() => Ok(true),
                    uri => meets(uri, need),
                })?;
            }
            Offer::Completion => {
                let Some(template) = arguments["template"].as_str() else { return Ok(reply) };
                let mut completion: RawObject = result.get("completion").unwrap_or_default();
                let count =
                    |completion: &RawObject| completion.get::<Vec<Value>>("values").map(|all| all.len());
                let is_whole = completion.get("total") == count(&completion);
                retain(&mut completion, "values", |value| {
                    let mut values = chosen(arguments);
                    values
                        .insert(arguments["argument"].as_str().unwrap_or_default().to_owned(), value.clone());
                    meets(ResourceUri::expand(template, &values), Need::Sight)
                })?;
                // Any other total would count the hidden ones.
                if completion.0.remove("total").is_some() && is_whole {
                    completion.set("total", &count(&completion))?;
                }
                result.set("completion", &completion)?;
            }
            _ => {}
        }
        Ok(reply)
    }

    pub(super) fn own_destinations(&self) -> Result<Vec<AddressPattern>> {
        Ok(self.store()?.known_destinations(self.caller.account())?.into_iter().map(|(it, _)| it).collect())
    }

    /// A URI that could not be read through this upstream is hidden too.
    fn meets(&self, server: &UpstreamName, uri: Result<ResourceUri>, need: Need<'_>) -> Result<bool> {
        match uri.and_then(|uri| self.denial_of(server, &uri, need)) {
            Ok(denial) => Ok(denial.is_none()),
            Err(error) if matches!(error.code(), ErrorCode::InvalidInput | ErrorCode::NotFound) => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn denial_of(
        &self,
        server: &UpstreamName,
        uri: &ResourceUri,
        need: Need<'_>,
    ) -> Result<Option<(AccessRequest, Verdict)>> {
        let catalog = &self.rules.catalog;
        let found = catalog
            .find(&Offer::Resource.action(server))
            .and_then(|it| Some((it, catalog.upstream_tool(it)?)));
        let (action, tool) = found.ok_or_else(|| Error::not_found("resource", uri.sent()))?;
        let arguments = Object::from_iter([("uri".to_owned(), uri.sent().into())]);
        let UpstreamRequest { input, paths, .. } =
            self.gate.0.upstreams.request(catalog, tool, self.caller.account(), arguments)?;
        let mut whole = self.request(&action.name, action.scope_of(&self.caller), input, true)?;
        if let Need::Content(approval) = need {
            whole.approval = approval.cloned();
        }
        for request in tool.requests(whole, paths, || self.own_destinations())? {
            let verdict = self.rules.decide(&self.caller, &request)?;
            let is_approvable =
                || self.rules.approvers(&self.caller, &request).map(|who| who != Approvers::Nobody);
            if !(verdict.allowed || (matches!(need, Need::Sight) && is_approvable()?)) {
                return Ok(Some((request, verdict)));
            }
        }
        Ok(None)
    }
}

impl Gate {
    /// Whether a notification may name this resource now. It may block.
    pub(crate) fn shows_resource(
        &self,
        caller: Arc<Caller>,
        server: &UpstreamName,
        uri: &str,
    ) -> Result<bool> {
        let call = Call::new(AuditKind::McpResource, &Offer::Resource.action(server), Ok(json!({})));
        let mut cx = self.share().context(caller, call, self.rules()?, RunKind::Dry);
        cx.catch_up()?;
        cx.meets(server, ResourceUri::parse(uri), Need::Sight)
    }
}

/// The values that a completion's other arguments already have.
fn chosen(arguments: &Value) -> Object {
    arguments["arguments"].as_object().cloned().unwrap_or_default()
}

fn retain(result: &mut RawObject, member: &str, is_kept: impl Fn(&Value) -> Result<bool>) -> Result<()> {
    let mut kept = Vec::new();
    for item in result.get::<Vec<Value>>(member).unwrap_or_default() {
        kept.extend(is_kept(&item)?.then_some(item));
    }
    result.set(member, &kept)
}
