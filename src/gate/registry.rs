//! The built-in operations: the catalog's entry and the handler of each.

use std::marker::PhantomData;

use super::call::Reply;
use super::context::Cx;
use super::operation::{Operation, Target};
use crate::catalog::{Action, Declaration};
use crate::config::Project;
use crate::error::{Error, Result};
use crate::json::{self, Object};

/// Takes a call from its raw arguments to its reply, asking the context for each decision.
pub trait Handler: Send + Sync {
    fn handle(&self, cx: &mut Cx<'_>, action: &Action, arguments: Object) -> Result<Reply>;
}

#[derive(Default)]
pub struct Registry {
    actions: Vec<Action>,
    handlers: Vec<(&'static str, Box<dyn Handler>)>,
}

impl Registry {
    pub fn add<O: Operation>(&mut self) -> Result<()> {
        self.actions.push(Action::builtin::<O::Input, O::Output>(O::DECLARATION, O::Target::TYPES)?);
        self.handlers.push((O::DECLARATION.name, Box::new(Typed::<O>(PhantomData))));
        Ok(())
    }

    pub fn actions(&self) -> &[Action] {
        &self.actions
    }

    pub fn declaration(&self, name: &str) -> Option<&Declaration> {
        self.actions.iter().find(|action| *action.name == *name)?.declaration.as_ref()
    }

    pub(super) fn handler(&self, name: &str) -> Option<&dyn Handler> {
        self.handlers.iter().find(|(handled, _)| *handled == name).map(|(_, handler)| &**handler)
    }
}

struct Typed<O>(PhantomData<fn() -> O>);

impl<O: Operation> Handler for Typed<O> {
    fn handle(&self, cx: &mut Cx<'_>, _: &Action, arguments: Object) -> Result<Reply> {
        let mut arguments = plain(arguments, &O::DECLARATION, &cx.gate.project)?;
        O::prepare(&mut arguments)?;
        let input = O::normalize(json::typed(arguments.into())?, cx.caller)?;
        let call = cx.authorize::<O>(input)?;
        cx.stop_rehearsal(O::DECLARATION.audience)?;
        let output = O::run(cx, call)?;
        Ok(Reply {
            data: json::value(&output)?,
            text: cx.call.wants_text.then(|| O::text(&output)).flatten(),
            shortfall: O::shortfall(&output),
        })
    }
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
