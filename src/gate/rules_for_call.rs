//! Which rules decide a call, and waiting until they are up to date.

use std::sync::Arc;
use std::time::Instant;

use super::call::RunKind;
use super::shared::Gate;
use crate::base::error::Result;
use crate::model::catalog::{Access, Action};
use crate::model::identity::Caller;
use crate::model::records::rule_set::RuleScope;
use crate::policy::Rulebook;

impl Gate {
    /// Waits until the rules in force reflect every change that was written before now.
    pub(super) async fn await_rules(&self, tool: &str, kind: RunKind) -> Result<()> {
        if self.0.rules.are_up_to_date() || self.ignores_site_policies(tool) {
            return Ok(());
        }
        let (gate, asked) = (self.share(), Instant::now());
        // A broken file is reported to whoever then takes the rules.
        let read = move || drop(gate.0.rules.as_of(asked, gate.project(), gate.builtin_actions()));
        if kind == RunKind::Task {
            return self.0.rules.read_in_turn(asked, read).await;
        }
        read();
        Ok(())
    }

    /// While a site's file is broken, the built-in policies decide the operator's reads of the audit
    /// trail, which is where to find out what happened.
    pub(super) fn rules_for_call(&self, caller: &Caller, tool: &str) -> Result<(Arc<Rulebook>, RuleScope)> {
        if !self.ignores_site_policies(tool) {
            let reads_audit = |action: &Action| action.family() == "audit" && action.access == Access::Read;
            match self.rules() {
                Err(_) if caller.is_operator() && self.builtin_action(tool).is_some_and(reads_audit) => {}
                site => return Ok((site?, RuleScope::Site)),
            }
        }
        Ok((self.builtin_rules()?, RuleScope::Builtin))
    }

    /// The site's rules, at most a moment old.
    pub(crate) fn rules(&self) -> Result<Arc<Rulebook>> {
        self.0.rules.site(self.project(), self.builtin_actions())
    }

    /// The same, for a surface that will show the caller any error.
    pub(crate) fn rules_shown_to(&self, caller: &Caller) -> Result<Arc<Rulebook>> {
        self.rules().map_err(|error| error.shown(caller.is_operator()))
    }

    /// Reads the site's files now, so that calls need not. They go on meanwhile.
    pub(crate) fn refresh_rules(&self) -> Result<Arc<Rulebook>> {
        self.0.rules.refresh(self.project(), self.builtin_actions())
    }

    /// Decides by these rules from now on. Only tests can go without a guardrail.
    #[cfg(test)]
    pub(crate) fn impose(&self, rules: Arc<Rulebook>) {
        self.0.rules.impose(rules);
    }
}
