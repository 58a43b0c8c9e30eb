//! Turns each typed operation into a catalog entry and a handler of raw arguments.

use serde_json::Value;

use super::builtin::Handler;
use super::call::{Presentation, Reply, ReplyData, RunKind};
use super::operation::{Context, Operation, Returned, Step};
use super::read_only::ReadOnlyCall;
use super::stop::Stop;
use super::target::Target;
use super::writing::WritingCall;
use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::model::catalog::{Action, Audience, Declaration};
use crate::model::config::Project;

/// The built-in operations: the catalog's entry and the functions of each, in the same order.
#[derive(Default)]
pub struct Registry {
    actions: Vec<Action>,
    functions: Vec<Functions>,
}

#[derive(Clone, Copy)]
pub(super) struct Functions {
    pub handler: Handler,
    /// Takes a call's raw arguments to the input that policies see.
    pub parser: fn(&ReadOnlyCall) -> Result<Value>,
}

impl Registry {
    pub fn add<O: Operation>(&mut self) -> Result<()> {
        self.actions.push(Action::builtin::<O::Input, O::Output>(
            O::DECLARATION,
            O::Context::ACCESS,
            O::Target::TYPES,
        )?);
        let parser = |cx: &ReadOnlyCall| json::value(&O::complete(cx, parse::<O>(cx)?)?);
        self.functions.push(Functions { handler: handle::<O>, parser });
        Ok(())
    }

    pub fn actions(&self) -> &[Action] {
        &self.actions
    }

    pub(super) fn find(&self, name: &str) -> Option<(&Action, Functions)> {
        // No upstream's tool has a name that begins so.
        let place = name
            .starts_with("animus.")
            .then(|| self.actions.iter().position(|action| *action.name == *name))??;
        Some((&self.actions[place], self.functions[place]))
    }
}

/// Parse, locate and decide, run.
fn handle<O: Operation>(cx: &mut WritingCall) -> Result<Step<Reply>, Stop> {
    let step = parse::<O>(cx).map_err(Stop::from).and_then(|input| {
        let authorized = cx.authorize::<O>(input)?;
        // A dry run has nothing more to learn from an operator's handler that decides nothing further.
        if cx.state.kind == RunKind::Dry
            && O::DECLARATION.audience != Audience::ActorBound
            && O::DECLARATION.further.is_empty()
        {
            cx.end_dry_run()?;
        }
        O::run(O::Context::narrow(cx), authorized).into_step()
    });
    check_declared(cx)?;
    let presentation = cx.presentation();
    Ok(step?.and_then(move |output| {
        Ok(Reply {
            text: (presentation == Presentation::Text).then(|| O::text(&output)).flatten(),
            reported_failure: O::reported_failure(&output),
            ..Reply::new(ReplyData::Builtin(json::value(&output)?))
        })
    })?)
}

/// The review commands know a call's further actions only from its declaration.
fn check_declared(cx: &ReadOnlyCall) -> Result<()> {
    let further =
        cx.state.trail.decided.iter().map(|decided| &decided.request).filter(|request| !request.direct);
    for request in further {
        if cx.state.action().is_some_and(|it| cx.rules().catalog.further_entry(it, &request.action).is_none())
        {
            let message = format!("{} decides {}, and does not declare it", cx.tool(), request.action);
            return Err(Error::internal(message).fatal());
        }
    }
    Ok(())
}

fn parse<O: Operation>(cx: &ReadOnlyCall) -> Result<O::Input> {
    let mut arguments = plain(cx.state.call.argument_object()?, &O::DECLARATION, cx.project())?;
    O::prepare(&mut arguments)?;
    O::normalize(json::typed(arguments.into())?, cx.caller())
}

/// The arguments without nulls, aliases and `project_root`.
fn plain(mut arguments: Object, declaration: &Declaration, project: &Project) -> Result<Object> {
    declaration.resolve_aliases(&mut arguments)?;
    if let Some(root) = arguments.shift_remove("project_root") {
        let named = root.as_str().and_then(|root| Project::at(&project.path(root)).ok());
        if named.as_ref() != Some(project) {
            return Err(Error::invalid("`project_root` is not this server's project root; leave it out"));
        }
    }
    Ok(arguments)
}
