//! Turns each typed operation into a catalog entry and a handler of raw arguments.

use serde_json::Value;

use super::call::{Presentation, Reply, ReplyData};
use super::operation::{Context, Operation, Returned};
use super::ruling::Stop;
use super::state::{Handler, ReadCx, Registry, RunKind, Step, WriteCx};
use super::target::Target;
use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::model::catalog::{Action, Audience, Declaration};
use crate::model::config::Project;

impl Registry {
    pub fn add<O: Operation>(&mut self) -> Result<()> {
        let action =
            Action::builtin::<O::Input, O::Output>(O::DECLARATION, O::Context::ACCESS, O::Target::TYPES)?;
        self.actions.push(action);
        self.handlers.push(if cfg!(debug_assertions) { handle_as_declared::<O> } else { handle::<O> });
        self.parsers.push(|cx| json::value(&O::complete(cx, parse::<O>(cx)?)?));
        Ok(())
    }

    /// The input of a built-in call as policies would see it.
    pub(super) fn input_of(&self, cx: &ReadCx) -> Result<Value> {
        let found = self.actions.iter().zip(&self.parsers).find(|(action, _)| *action.name == *cx.tool());
        found.map_or_else(|| Err(Error::no_such_tool(cx.tool())), |(_, parse)| parse(cx))
    }

    pub fn actions(&self) -> &[Action] {
        &self.actions
    }

    pub(super) fn find(&self, name: &str) -> Option<(&Action, Handler)> {
        self.actions.iter().zip(self.handlers.iter().copied()).find(|(action, _)| *action.name == *name)
    }

    pub(super) fn ignores_site_policies(&self, name: &str) -> bool {
        let declaration = self.find(name).and_then(|(action, _)| action.declaration);
        declaration.is_some_and(|declaration| declaration.builtin_policies_only)
    }
}

/// Makes every test of an operation a test of its declaration too.
fn handle_as_declared<O: Operation>(cx: &mut WriteCx) -> Result<Step<Reply>, Stop> {
    let result = handle::<O>(cx);
    let action = cx.rules.action(O::DECLARATION.name)?;
    let mut further = cx.log.decided.iter().map(|decided| &decided.request).filter(|request| !request.direct);
    match further.find(|request| cx.rules.catalog.further_entry(action, &request.action).is_none()) {
        Some(request) => {
            let message = format!("{} decides {}, and does not declare it", action.name, request.action);
            Err(Error::internal(message).fatal().into())
        }
        None => result,
    }
}

/// Parse, load and decide, run.
fn handle<O: Operation>(cx: &mut WriteCx) -> Result<Step<Reply>, Stop> {
    let input = parse::<O>(cx)?;
    let authorized = cx.authorize::<O>(input)?;
    // A dry run has nothing more to learn from an operator's handler that decides nothing further.
    if cx.run == RunKind::Dry
        && O::DECLARATION.audience != Audience::ActorBound
        && O::DECLARATION.further.is_empty()
    {
        cx.end_dry_run()?;
    }
    let presentation = cx.presentation();
    let step = O::run(O::Context::narrow(cx), authorized).into_step()?;
    Ok(step.and_then(move |output| {
        Ok(Reply {
            data: ReplyData::Builtin(json::value(&output)?),
            text: (presentation == Presentation::Text).then(|| O::text(&output)).flatten(),
            reported_failure: O::reported_failure(&output),
        })
    })?)
}

fn parse<O: Operation>(cx: &ReadCx) -> Result<O::Input> {
    let mut arguments = plain(cx.call.argument_object()?, &O::DECLARATION, cx.project())?;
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
