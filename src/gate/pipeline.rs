//! One call from end to end: decide, run, audit.

use std::sync::Arc;

use super::Gate;
use super::call::{Call, Reply};
use super::context::Cx;
use super::trail::{Trail, undecided};
use crate::catalog::{Access, Action, Audience};
use crate::error::{Error, ErrorCode, Result};
use crate::identity::Caller;
use crate::newtypes::clip;
use crate::policy::Rulebook;
use crate::records::Time;
use crate::records::audit::{AuditKind, Decided, Decision, Outcome, PolicyName};
use crate::store::Store;
use crate::{json, limits};

/// What a call would come to.
pub struct Rehearsal {
    pub decision: Decision,
    pub policies: Vec<PolicyName>,
    /// Every question that it would ask, in order.
    pub decided: Vec<Decided>,
    /// The error that the caller would get, as far as it can be known without acting.
    pub error: Option<Error>,
}

impl Gate {
    pub(crate) fn invoke(&self, caller: &Caller, call: &Call) -> Result<Reply> {
        self.with_store(|store| {
            let rules = match self.rules_for(&call.tool) {
                Ok(rules) => rules,
                Err(error) => {
                    let entry = undecided(caller, call, Time::now(), error.code().into(), Some(&error));
                    return store.save_audit(None, &entry, &[]).and(Err(error));
                }
            };
            let mut cx = self.context(caller, call, store, rules);
            let result = cx.run();
            let (outcome, error) = match &result {
                Ok(reply) => (Outcome::Ok, reply.shortfall.as_ref()),
                Err(error) => (error.code().into(), Some(error)),
            };
            if let Err(failure) = cx.resume().and_then(|()| cx.commit(outcome, error)) {
                // The change is lost with the commit. Its record may still fit.
                let recorded = cx
                    .undo()
                    .and_then(|()| cx.resume())
                    .and_then(|()| cx.commit(failure.code().into(), Some(&failure)));
                return Err(recorded.err().unwrap_or(failure));
            }
            result
        })
    }

    /// Takes a call through the same steps, in a transaction that is rolled back, up to the
    /// point where it would act outside the store. Nothing is changed or audited.
    pub(crate) fn rehearse(&self, caller: &Caller, call: &Call, rules: Arc<Rulebook>) -> Result<Rehearsal> {
        let rules = if self.mends(&call.tool) { self.rules_for(&call.tool)? } else { rules };
        self.with_store(|store| {
            let mut cx = Cx { rehearsal: true, ..self.context(caller, call, store, rules) };
            let error = cx.run().err().filter(|_| !cx.trail.has_acted);
            let (decision, settling) =
                cx.trail.decision(error.as_ref().map_or(Outcome::Ok, |error| error.code().into()));
            Ok(Rehearsal {
                decision,
                policies: cx.trail.policies(settling),
                decided: cx.trail.decided,
                error,
            })
        })
    }

    fn rules_for(&self, tool: &str) -> Result<Arc<Rulebook>> {
        if self.mends(tool) { self.rules.builtin(self.registry.actions()) } else { self.rules() }
    }

    fn mends(&self, tool: &str) -> bool {
        self.registry.declaration(tool).is_some_and(|declaration| declaration.mends)
    }

    fn context<'a>(
        &'a self,
        caller: &'a Caller,
        call: &'a Call,
        store: &'a Store,
        rules: Arc<Rulebook>,
    ) -> Cx<'a> {
        let access = rules.catalog.find(&call.tool).map_or(Access::Read, |action| action.access);
        Cx {
            gate: self,
            caller,
            call,
            store,
            rules,
            now: Time::now(),
            item: 0,
            access,
            approval: None,
            trail: Trail::default(),
            rehearsal: false,
        }
    }
}

impl Cx<'_> {
    /// Leaves the transaction open with whatever must be committed.
    fn run(&mut self) -> Result<Reply> {
        let rules = Arc::clone(&self.rules);
        let callable = |action: &&Action| action.is_tool() || self.call.kind != AuditKind::McpTool;
        let action = rules.catalog.find(&self.call.tool).filter(callable).ok_or_else(|| {
            Error::invalid(format!("there is no tool named `{}`", clip(&self.call.tool, limits::ID.max)))
        })?;
        self.store.begin(self.access)?;
        match self.attempt(action) {
            Err(refusal) if self.trail.approvers.is_some() => self.seek_approval(action, refusal),
            result => result,
        }
    }

    /// Runs the handler in the open transaction, and rolls back if it fails.
    pub(super) fn attempt(&mut self, action: &Action) -> Result<Reply> {
        self.trail = Trail { record: self.trail.record, ..Trail::default() };
        self.handle(action).or_else(|error| {
            self.undo()?;
            Err(self.rule_out(action, error)?)
        })
    }

    fn handle(&mut self, action: &Action) -> Result<Reply> {
        let arguments = self.call.arguments.clone()?;
        json::check_depth(&arguments)?;
        let arguments = json::object(arguments, "the arguments")?;
        let handler = match action.declaration {
            Some(_) => self.gate.registry.handler(&action.name),
            None => self.gate.proxy.as_deref(),
        };
        let handler = handler.ok_or_else(|| Error::internal(format!("{} has no handler", action.name)))?;
        handler.handle(self, action, arguments)
    }

    /// A call that failed before its decision is `forbidden` if no such call could be allowed.
    fn rule_out(&mut self, action: &Action, error: Error) -> Result<Error> {
        if self.trail.input.is_some() || error.code() == ErrorCode::Forbidden {
            return Ok(error);
        }
        self.trail.ruled_out = self.rules.certain_denial(self.caller, action)?;
        Ok(self.trail.ruled_out.as_ref().map_or(error, |verdict| verdict.refusal(&action.name)))
    }

    /// In a rehearsal, only the actor-bound operations' handlers run: only they decide further.
    pub(super) fn stop_rehearsal(&mut self, audience: Audience) -> Result<()> {
        if self.rehearsal && audience != Audience::ActorBound {
            return self.keep();
        }
        Ok(())
    }

    fn undo(&mut self) -> Result<()> {
        self.trail.uncommitted = None;
        self.store.rollback()
    }

    /// Opens a transaction if a failure has ended the last one.
    pub(super) fn resume(&mut self) -> Result<()> {
        if self.store.in_transaction() { Ok(()) } else { self.store.begin(self.access) }
    }
}
