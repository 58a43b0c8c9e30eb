//! How busy a gate is, for its metrics.

use super::state::Gate;
use crate::model::records::Time;
use crate::system::telemetry::{Gauges, Metrics};

impl Gate {
    /// Calls are counted from the first use of this.
    pub(crate) fn metrics(&self) -> &Metrics {
        self.0.telemetry.metrics()
    }

    /// It asks the store, so it may block.
    pub(crate) fn measure(&self, gauges: &mut Gauges) {
        let shared = &self.0;
        gauges.add("calls_in_flight", "Calls that have not ended", shared.executor.calls_in_flight());
        gauges.add("calls_waiting", "Calls that wait for a person or a workflow", shared.watcher.waiting());
        let queues = [
            ("handler", shared.executor.waiting_for_a_thread()),
            ("audit", shared.audit.waiting()),
            ("store", shared.store.waiting_writers()),
        ];
        gauges.add_each("queue", "Calls that wait for their turn", "queue", queues);
        let (busy, idle) = shared.store.connections();
        gauges.add_each(
            "store_connections",
            "Connections to the store",
            "state",
            [("busy", busy), ("idle", idle)],
        );
        shared.upstreams.measure(gauges);
        // While the store is down the others matter all the more.
        if let Ok(holds) = shared.store.read().and_then(|store| store.count_pending_holds(Time::now())) {
            gauges.add("holds_pending", "Held calls that nobody has answered, in the whole store", holds);
        }
    }
}
