//! Which of an upstream's resources and prompts a caller may know of: those that it could use, at
//! least with a person's approval. The rest are in no list, completion or notification.

use std::sync::Arc;

use serde_json::{Value, json};

use super::call::{Call, Reply, ReplyData, RunKind};
use super::read_only::ReadOnlyCall;
use super::running::RunningCall;
use super::shared::Gate;
use super::steps::Steps;
use super::stop::Stop;
use super::upstreams::UpstreamRequest;
use super::writing::WritingCall;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::json::{Object, RawObject};
use crate::model::catalog::{Offer, ResourceUri, UpstreamTool};
use crate::model::config::upstream::UpstreamName;
use crate::model::identity::Caller;
use crate::model::records::access::{AccessRequest, Approval};
use crate::model::records::audit::AuditKind;

use crate::policy::{Approvers, Verdict};

#[derive(Clone, Copy)]
enum Need<'a> {
    /// To know of it.
    Sight,
    /// To read it now, with the approval that the call has.
    Content(Option<&'a Approval>),
}

/// A subscription or a completion is refused if what it is about is hidden.
pub fn require_shown(call: &mut ReadOnlyCall, tool: &UpstreamTool, arguments: &Value) -> Result<(), Stop> {
    let uri = match (tool.offer, arguments["prompt"].as_str(), arguments["template"].as_str()) {
        (Offer::Subscription, ..) => ResourceUri::of(arguments)?,
        (Offer::Completion, None, Some(template)) => ResourceUri::expand(template, &chosen(arguments))?,
        (Offer::Completion, Some(prompt), None) => {
            let action = call.rules().catalog.find(&(Offer::Prompt.action(&tool.server) + prompt));
            let action = action.ok_or_else(|| Error::not_found("prompt", prompt))?;
            let Some(verdict) = call.rules().certain_denial(call.caller(), action)? else { return Ok(()) };
            let denial = verdict.refusal(&action.name);
            call.state.trail.denied_outright = Some(verdict.names());
            return Err(Stop::Denied(denial));
        }
        (Offer::Completion, ..) => {
            return Err(Error::invalid("name either a `prompt` or a `template`").into());
        }
        _ => return Ok(()),
    };
    let Some((request, verdict)) = denial_of(call, &tool.server, &uri, Need::Sight)? else {
        return Ok(());
    };
    let denial = verdict.refusal(&request.action);
    call.state.trail.note(AccessRequest { direct: false, ..request }, &verdict);
    Err(Stop::Denied(denial))
}

/// To a tenant that does not have an upstream, its tools do not exist.
pub fn as_absent_if_not_offered(stop: Stop, call: &ReadOnlyCall) -> Stop {
    let tool = call.state.action().and_then(|action| call.rules().catalog.upstream_tool(action));
    match stop {
        Stop::Denied(denial)
            if tool.is_some_and(|tool| !tool.upstream.is_offered_to(call.caller().account())) =>
        {
            Stop::Denied(Error::no_such_tool(call.tool()).because(denial.cause()))
        }
        stop => stop,
    }
}

/// Takes what is hidden out of an upstream's result.
pub async fn without_hidden(steps: &Steps, tool: Arc<UpstreamTool>, reply: Reply) -> Result<Reply> {
    if tool.offer == Offer::Tool {
        return Ok(reply);
    }
    let mut reply = Some(reply);
    let filter = move |call: &mut WritingCall| {
        call.state.transaction.require_thread_that_may_wait()?;
        remove_hidden(
            call,
            &tool,
            reply.take().ok_or_else(|| Error::internal("a result was filtered twice"))?,
        )
    };
    steps.run(filter).await
}

fn remove_hidden(call: &ReadOnlyCall, tool: &UpstreamTool, mut reply: Reply) -> Result<Reply> {
    let ReplyData::Relayed(result) = &mut reply.data else { return Ok(reply) };
    let arguments = call.state.arguments.as_deref().unwrap_or(&Value::Null);
    let may_see = |uri: Result<ResourceUri>, need| may_see_resource(call, &tool.server, uri, need);
    match tool.offer {
        Offer::ResourceList => retain(result, "resources", |it| may_see(ResourceUri::of(it), Need::Sight))?,
        Offer::TemplateList => retain(result, "resourceTemplates", |it| {
            may_see(
                ResourceUri::expand(it["uriTemplate"].as_str().unwrap_or_default(), &Object::new()),
                Need::Sight,
            )
        })?,
        // Reading a folder may give the files in it.
        Offer::Resource => {
            let asked = ResourceUri::of(arguments)?;
            let need =
                Need::Content(call.state.situation.spend.approval.as_ref().map(|given| &given.approval));
            retain(result, "contents", |it| match ResourceUri::of(it) {
                Ok(uri) if uri.seen() == asked.seen() => Ok(true),
                uri => may_see(uri, need),
            })?;
        }
        Offer::Completion => {
            let Some(template) = arguments["template"].as_str() else { return Ok(reply) };
            let mut completion: RawObject = result.get("completion").unwrap_or_default();
            let count = |completion: &RawObject| completion.get::<Vec<Value>>("values").map(|all| all.len());
            let is_whole = completion.get("total") == count(&completion);
            retain(&mut completion, "values", |value| {
                let mut values = chosen(arguments);
                values.insert(arguments["argument"].as_str().unwrap_or_default().to_owned(), value.clone());
                may_see(ResourceUri::expand(template, &values), Need::Sight)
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

/// A URI that could not be read through this upstream is hidden too.
fn may_see_resource(
    call: &ReadOnlyCall,
    server: &UpstreamName,
    uri: Result<ResourceUri>,
    need: Need<'_>,
) -> Result<bool> {
    match uri.and_then(|uri| denial_of(call, server, &uri, need)) {
        Ok(denial) => Ok(denial.is_none()),
        Err(error) if matches!(error.code(), ErrorCode::InvalidInput | ErrorCode::NotFound) => Ok(false),
        Err(error) => Err(error),
    }
}

fn denial_of(
    call: &ReadOnlyCall,
    server: &UpstreamName,
    uri: &ResourceUri,
    need: Need<'_>,
) -> Result<Option<(AccessRequest, Verdict)>> {
    let catalog = &call.rules().catalog;
    let found =
        catalog.find(&Offer::Resource.action(server)).and_then(|it| Some((it, catalog.upstream_tool(it)?)));
    let (action, tool) = found.ok_or_else(|| Error::not_found("resource", uri.sent()))?;
    let arguments = Object::from_iter([("uri".to_owned(), uri.sent().into())]);
    let UpstreamRequest { input, paths, .. } =
        call.gate.0.upstreams.request(catalog, tool, call.caller().account(), arguments)?;
    let mut whole =
        call.state.situation.uncounted_request(&action.name, action.scope_of(call.caller()), input)?;
    whole.direct = true;
    if let Need::Content(approval) = need {
        whole.approval = approval.cloned();
    }
    for request in tool.requests(whole, paths, || call.known_destinations())? {
        let verdict = call.rules().decide(call.caller(), &request)?;
        let is_approvable = || {
            call.rules()
                .approvers(call.caller(), &request, &Default::default())
                .map(|who| who != Approvers::Nobody)
        };
        if !(verdict.allowed || (matches!(need, Need::Sight) && is_approvable()?)) {
            return Ok(Some((request, verdict)));
        }
    }
    Ok(None)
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
        let mut call =
            RunningCall::new(ReadOnlyCall::new(self.arrival(caller, call, RunKind::Dry), self.rules()?));
        call.load_situation()?;
        may_see_resource(&call, server, ResourceUri::parse(uri), Need::Sight)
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
