//! The one way through: every surface hands its call to [`Gate::invoke`].

mod approval;
mod authorize;
mod call;
mod context;
mod operation;
mod pipeline;
mod registry;
mod rules;
mod suspension;
mod trail;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

pub use authorize::Authorized;
pub use call::{Call, Reply, ToolNames};
pub use context::Cx;
pub use operation::{Lookup, Nothing, Operation, Record, Scope, Whole};
pub use pipeline::Rehearsal;
pub use registry::{Handler, Registry};

use crate::catalog::Action;
use crate::config::Project;
use crate::error::Result;
use crate::identity::Caller;
use crate::policy::Rulebook;
use crate::records::audit::AuditKind;
use crate::store::Store;

/// Connections kept open between calls. Busier moments open more, and close them after.
const IDLE_STORES: usize = 8;

/// A project's gateway. It can be shared between threads.
pub struct Gate {
    pub(crate) project: Project,
    pub(crate) registry: &'static Registry,
    /// The `animus` binary, for runners and for agents' MCP servers.
    pub(crate) program: PathBuf,
    /// Handles the catalog's actions that are not built in.
    pub(crate) proxy: Option<Box<dyn Handler>>,
    rules: rules::Current,
    stores: Mutex<Vec<Store>>,
}

impl Gate {
    /// Decides, runs and audits one call of a tool, such as `animus.subject.get`. It blocks.
    pub fn call(&self, caller: &Caller, tool: &str, arguments: Value) -> Result<Value> {
        self.invoke(caller, &Call::new(AuditKind::Cli, tool, Ok(arguments))).map(|reply| reply.data)
    }

    pub(crate) fn new(
        project: Project,
        registry: &'static Registry,
        program: &Path,
        proxy: Option<Box<dyn Handler>>,
    ) -> Self {
        Self {
            project,
            registry,
            program: program.to_owned(),
            proxy,
            rules: rules::Current::default(),
            stores: Mutex::default(),
        }
    }

    /// The site's rules, at most a moment old.
    pub(crate) fn rules(&self) -> Result<Arc<Rulebook>> {
        self.rules.site(&self.project, self.registry.actions())
    }

    /// Reads the site's files now, so that calls need not. They go on meanwhile.
    pub(crate) fn refresh_rules(&self) -> Result<Arc<Rulebook>> {
        self.rules.refresh(&self.project, self.registry.actions())
    }

    /// Whether a call of this tool can wait for nothing but the store's lock.
    pub(crate) fn is_brief(&self, action: &Action) -> bool {
        action.declaration.is_some_and(|declaration| declaration.brief)
            && self
                .rules
                .at_hand()
                .is_some_and(|rules| rules.is_ok_and(|rules| rules.config.subject_backends.is_empty()))
    }

    /// Decides by these rules from now on. Only tests can go without a guardrail.
    #[cfg(test)]
    pub(crate) fn impose(&self, rules: Arc<Rulebook>) {
        self.rules.impose(rules);
    }

    /// Lends a connection. It is for bookkeeping outside any call, such as a runner's.
    pub(crate) fn with_store<T>(&self, work: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        let idle = self.stores.lock().pop();
        let store = idle.map_or_else(|| Store::open(&self.project), Ok)?;
        let result = work(&store);
        if store.rollback().is_ok() {
            let mut stores = self.stores.lock();
            if stores.len() < IDLE_STORES {
                stores.push(store);
            }
        }
        result
    }
}
