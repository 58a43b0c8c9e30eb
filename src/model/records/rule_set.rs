//! The rules that have decided calls, as the store keeps them.

use serde::{Deserialize, Serialize};

use super::Time;
use crate::base::error::Result;
use crate::base::newtypes::closed_set;

closed_set! {
    /// Which calls a rule set decides.
    pub RuleScope {
        Site = "site",
        /// Those that must work while a site's file is broken, and so see the built-in policies alone.
        Builtin = "builtin",
    }
}

/// All that a decision depends on. In the store's own record, each text is its digest.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RuleSet {
    pub policy_set_hash: String,
    /// A `gate.yaml` with only the settings that bear on decisions.
    pub settings: String,
    pub pins: Option<String>,
    pub policies: Vec<KeptPolicyFile>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptPolicyFile {
    pub name: String,
    pub text: String,
    pub builtin: bool,
}

/// A rule set is in force from the first call that it decides until another of its scope decides one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RulePeriod {
    pub scope: RuleScope,
    pub since: Time,
    pub hash: String,
}

/// Rules that are deciding calls. The store asks for their texts only if it does not have them.
pub trait LiveRules: Send + Sync {
    fn rule_set_hash(&self) -> &str;

    fn rule_set(&self) -> Result<RuleSet>;
}

impl RuleSet {
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let policies = self.policies.iter_mut().map(|file| &mut file.text);
        policies.chain([&mut self.settings]).chain(&mut self.pins)
    }
}
