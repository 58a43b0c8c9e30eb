//! What the gate reports about itself on the metrics page.

use std::sync::atomic::Ordering;

use super::shared::Gate;
use super::transaction::SharedStore;
use crate::model::records::Time;
use crate::system::telemetry::{Gauges, Metrics};
use crate::system::turns::LARGE_MESSAGES;

impl Gate {
    /// Calls are counted from the first use of this.
    pub(crate) fn metrics(&self) -> &Metrics {
        self.0.telemetry.metrics()
    }

    pub(crate) fn note_restart_needed(&self, is_needed: bool) {
        self.0.rules.needs_restart.store(is_needed, Ordering::Relaxed);
    }

    /// It asks the store, so it may block.
    pub(crate) fn measure(&self, gauges: &mut Gauges) {
        let SharedStore { store, calls, watcher } = &*self.0.audit.shared;
        gauges.add("calls_in_flight", "Calls that have not ended", calls.len());
        gauges.add("calls_waiting", "Calls that wait for a person or a workflow", watcher.waiting());
        let queues = [
            ("handler", self.0.executor.handler_threads.waiting() + LARGE_MESSAGES.waiting()),
            ("audit", self.0.audit.waiting()),
            ("store", store.waiting_writers()),
        ];
        gauges.add_each("queue", "Calls that wait for their turn", "queue", queues);
        let (busy, idle) = store.connections();
        gauges.add_each(
            "store_connections",
            "Connections to the store",
            "state",
            [("busy", busy), ("idle", idle)],
        );
        self.0.upstreams.measure(gauges);
        let needs_restart = self.0.rules.needs_restart.load(Ordering::Relaxed);
        let in_force =
            self.rules().ok().filter(|_| !needs_restart).map(|rules| (rules.rule_set_hash.clone(), 1));
        gauges.add_each("rule_set", "The rule set that is wholly in force", "hash", in_force);
        gauges.add("restart_needed", "Whether a changed setting waits for a restart", needs_restart.into());
        gauges.add_total(
            "failed_reloads",
            "Changes of the files that broke the rules",
            self.0.rules.failures.load(Ordering::Relaxed),
        );
        if let Ok(backlog) = store.read().and_then(|store| store.count_deliveries()) {
            gauges.add(
                "webhooks_backlog",
                "Messages that no receiver has taken, in the whole store",
                backlog as usize,
            );
        }
        // While the store is down the others matter all the more.
        if let Ok(holds) = store.read().and_then(|store| store.count_pending_holds(Time::now())) {
            gauges.add("holds_pending", "Held calls that nobody has answered, in the whole store", holds);
        }
    }
}
