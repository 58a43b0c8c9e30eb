//! Whether a recorded history, total or destination still means what the rules under review mean by it.

use std::collections::BTreeSet;

use crate::model::catalog::Action;
use crate::model::config::GateConfig;
use crate::model::config::upstream::Upstream;
use crate::model::records::access::AccessRequest;
use crate::model::records::audit::AuditEntry;
use crate::model::records::usage::CounterName;
use crate::policy::Rulebook;
use crate::store::ReadTx;

/// What is defined now as it was when a call was decided.
#[derive(Default)]
pub struct Definitions {
    has_same_labels: bool,
    same_counters: BTreeSet<CounterName>,
    /// The upstreams with the same paths, destinations and items.
    same_upstreams: BTreeSet<String>,
}

impl Definitions {
    /// Nothing is the same if the store does not have the call's rules.
    pub fn of(rules: &Rulebook, store: &ReadTx, entry: &AuditEntry) -> Self {
        let kept = entry.rule_set_hash.as_ref().and_then(|hash| store.rule_set(hash).ok());
        let then = kept.and_then(|kept| GateConfig::parse(&kept.settings).ok());
        let (Some(then), now) = (then, &rules.config) else { return Self::default() };
        let reads_of = |config: &GateConfig| {
            Vec::from_iter(
                config.upstreams.iter().map(|(name, upstream)| (name.clone(), upstream.read.clone())),
            )
        };
        let has_same_groups = then.groups == now.groups && reads_of(&then) == reads_of(now);
        let counters = now
            .counters
            .iter()
            .filter(|(name, rule)| has_same_groups && then.counters.get(name) == Some(rule));
        let has_same_parts = |then: &Upstream, now: &Upstream| {
            (&then.paths, &then.destinations, &then.each) == (&now.paths, &now.destinations, &now.each)
        };
        let upstreams = now
            .upstreams
            .iter()
            .filter(|(name, now)| then.upstreams.get(name).is_some_and(|then| has_same_parts(then, now)));
        Self {
            has_same_labels: then.labels == now.labels && (has_same_groups || now.labels.is_empty()),
            same_counters: counters.map(|(name, _)| name.clone()).collect(),
            same_upstreams: upstreams.map(|(name, _)| name.to_string()).collect(),
        }
    }

    pub fn has_same_parts(&self, action: &Action) -> bool {
        self.same_upstreams.contains(action.family())
    }

    /// What it takes out is then unknown to the policies.
    pub fn forget_outdated(&self, rules: &Rulebook, request: &mut AccessRequest) {
        request.history.take_if(|_| !self.has_same_labels);
        let counts = |name: &CounterName| {
            rules
                .catalog
                .find(&request.action)
                .is_some_and(|action| action.counters().any(|it| it.name == *name))
        };
        request.usage.retain(|name, _| self.same_counters.contains(name) && counts(name));
    }
}
