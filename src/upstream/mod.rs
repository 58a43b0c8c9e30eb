//! Other MCP servers, behind the same pipeline.

mod answer;
mod child;
mod connection;
mod credentials;
mod listing;
mod paths;
pub mod pinning;
mod place;
mod pool;
mod relay;
mod session;
mod worker;

use std::sync::{Arc, OnceLock};

use serde_json::Value;

pub use answer::protocol_error;

use crate::catalog::Action;
use crate::config::upstream::Tenancy;
use crate::error::{Error, Result};
use crate::gate::{Cx, Handler, Reply};
use crate::json::Object;
use crate::records::audit::AuditKind;
use crate::records::question::{Facts, PathFacts, Question, Resource};
use paths::Base;
use place::Place;
use relay::Request;
use worker::Worker;

pub fn proxy() -> Option<Box<dyn Handler>> {
    Some(Box::new(Proxy::default()))
}

/// Starts nothing until a call has been allowed.
#[derive(Default)]
struct Proxy {
    worker: OnceLock<Result<Worker>>,
}

impl Handler for Proxy {
    fn handle(&self, cx: &mut Cx<'_>, action: &Action, arguments: Object) -> Result<Reply> {
        let rules = Arc::clone(&cx.rules);
        let tool = rules.catalog.upstream_tool(action);
        let tool = tool.ok_or_else(|| Error::internal("the action is no upstream's tool"))?;
        let (caller, call) = (cx.caller, cx.call);
        let place = Place::new(&cx.gate.project, &tool.server, &tool.upstream, caller.account());
        let resource = match tool.upstream.tenancy {
            Tenancy::Partitioned => Resource::scope_of(caller),
            Tenancy::Shared => Resource { id: tool.server.to_string(), facts: Facts::SharedUpstream },
        };

        let mut arguments = tool.check(arguments)?;
        let mut paths = Vec::new();
        if let Some(declared) = &tool.upstream.paths {
            paths::check_declared(&rules.catalog, &tool.server, declared)?;
            paths = Base::new(&place, declared)?.resolve_arguments(&mut arguments)?;
        }
        let mut permits = Vec::new();
        for path in hopeless_first(cx, action, &resource, &arguments, paths)? {
            permits.push(cx.require(resource.clone(), arguments.clone(), path)?);
        }

        let request = Request::new(tool, place, arguments, caller, call)?;
        let outcome = cx.outside(|| {
            let worker = self.worker.get_or_init(Worker::start).as_ref().map_err(Clone::clone)?;
            // The MCP server gives each call a thread. A host may call the library from anywhere.
            match call.kind {
                AuditKind::McpTool => worker.run_here(|pool| request.send(pool)),
                _ => worker.run(|pool| request.send(pool)),
            }
        });
        match outcome {
            Ok(result) => Ok(answer::reply(result, call.wants_text)),
            // What a server printed, or where it is, is for the operator and the audit trail.
            Err(error) if caller.is_operator() => Err(told_in_full(error)),
            Err(error) => Err(error),
        }
    }
}

/// The path of each question to ask. A path that no approval would allow comes first, so that
/// nobody is asked to approve a call that must still be denied.
fn hopeless_first(
    cx: &Cx<'_>,
    action: &Action,
    resource: &Resource,
    input: &Value,
    mut paths: Vec<PathFacts>,
) -> Result<Vec<Option<PathFacts>>> {
    if paths.len() < 2 {
        return Ok(vec![paths.pop()]);
    }
    let mut question = Question {
        action: action.name.clone(),
        resource: resource.clone(),
        input: input.clone(),
        direct: true,
        now: cx.now,
        approval: None,
        path: None,
    };
    for index in 0..paths.len() {
        question.path = Some(paths[index].clone());
        if !cx.rules.decide(cx.caller, &question)?.allowed
            && cx.rules.approvers(cx.caller, &question)?.is_none()
        {
            paths.swap(0, index);
            break;
        }
    }
    Ok(paths.into_iter().map(Some).collect())
}

fn told_in_full(error: Error) -> Error {
    if error.details().is_some() { error } else { Error::new(error.code(), error.cause()) }
}
