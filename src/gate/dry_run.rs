//! What a call would come to, found by taking it through the same steps without any effect.

use std::sync::Arc;

use serde_json::Value;

use super::call::Call;
use super::ruling::Ruling;
use super::state::{ReadOnlyGate, RunKind, WriteCx};
use crate::base::error::{Error, Result};
use crate::model::identity::Caller;
use crate::model::records::audit::{AuditKind, Decided, Decision, Outcome, PolicyName};
use crate::policy::Rulebook;

pub struct DryRun {
    pub decision: Decision,
    pub policies: Vec<PolicyName>,
    /// Every request that it would make, in order.
    pub decided: Vec<Decided>,
    /// The error that the caller would get, as far as it can be known without acting.
    pub error: Option<Error>,
}

impl ReadOnlyGate {
    /// A built-in call's arguments as policies would see them: parsed, defaulted and normalized.
    pub fn parsed_input(&self, caller: &Caller, tool: &str, arguments: Value) -> Result<Value> {
        let rules = self.0.0.rules.builtin(self.builtin_actions())?;
        let call = Call::new(AuditKind::Cli, tool, Ok(arguments));
        let cx = self.0.share().context(Arc::new(caller.clone()), call, rules, RunKind::Dry);
        self.0.0.registry.input_of(&cx)
    }

    /// Runs the call under these rules, in a transaction that is rolled back, up to the point where
    /// it would act outside the store or wait. Nothing is changed or audited.
    pub fn dry_run(&self, caller: &Caller, call: Call, rules: Arc<Rulebook>) -> Result<DryRun> {
        let gate = self.0.share();
        let rules = if gate.0.registry.ignores_site_policies(&call.tool) {
            gate.rules_for(&call.tool)?
        } else {
            rules
        };
        let builtin = gate.0.registry.find(&call.tool);
        let mut cx = gate.context(Arc::new(caller.clone()), call, rules, RunKind::Dry);
        let ruling = match builtin {
            Some((action, handler)) => {
                cx.check_served(action).and_then(|()| cx.attempt_with_approvals(|cx| handler(cx).map(drop)))
            }
            None => cx.attempt_with_approvals(|cx| WriteCx::decide_upstream_call(cx).map(drop)),
        };
        let error = match ruling {
            Ok(Ruling::Allow(())) => None,
            Ok(Ruling::NeedsApproval(approvable)) => Some(cx.hold(approvable)?),
            Ok(Ruling::Deny(error)) | Err(error) => Some(error).filter(|_| !cx.has_acted),
        };
        let (decision, settling) =
            cx.log.decision(error.as_ref().map_or(Outcome::Ok, |error| error.code().into()));
        let policies = cx.log.policies(settling);
        Ok(DryRun { decision, policies, decided: std::mem::take(&mut cx.log.decided), error })
    }
}
