//! Which rules decide a call, and waiting until they are up to date.

use std::sync::Arc;
use std::time::Instant;

use super::state::{Gate, RunKind};
use crate::base::error::Result;
use crate::model::catalog::{Access, Action};
use crate::model::identity::Caller;
use crate::model::records::rule_set::RuleScope;
use crate::policy::Rulebook;

impl Gate {
    /// Waits until the rules in force reflect every change that was written before now.
    pub(super) async fn await_rules(&self, tool: &str, run: RunKind) -> Result<()> {
        if self.0.registry.ignores_site_policies(tool) || self.0.rules.are_up_to_date() {
            return Ok(());
        }
        let (gate, asked) = (self.share(), Instant::now());
        // A broken file is reported to whoever then takes the rules.
        let read = move || drop(gate.0.rules.as_of(asked, gate.project(), gate.builtin_actions()));
        if run == RunKind::Task {
            return self.0.rules.read_in_turn(asked, read).await;
        }
        read();
        Ok(())
    }

    /// The rules that decide this tool now.
    pub(super) fn rules_for(&self, tool: &str) -> Result<Arc<Rulebook>> {
        if self.0.registry.ignores_site_policies(tool) { self.builtin_rules() } else { self.rules() }
    }

    /// As [`Self::rules_for`], but while a site's file is broken the built-in policies decide the
    /// operator's reads of the audit trail, which is where to find out what happened.
    pub(super) fn rules_for_call(&self, caller: &Caller, tool: &str) -> Result<(Arc<Rulebook>, RuleScope)> {
        if !self.0.registry.ignores_site_policies(tool) {
            let reads_audit =
                |(action, _): (&Action, _)| action.family() == "audit" && action.access == Access::Read;
            match self.rules() {
                Err(_) if caller.is_operator() && self.0.registry.find(tool).is_some_and(reads_audit) => {}
                site => return Ok((site?, RuleScope::Site)),
            }
        }
        Ok((self.builtin_rules()?, RuleScope::Builtin))
    }

    fn builtin_rules(&self) -> Result<Arc<Rulebook>> {
        self.0.rules.builtin(self.builtin_actions())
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
