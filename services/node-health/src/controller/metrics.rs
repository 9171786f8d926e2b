//! node-health's metrics. Counters move on the leader; gauges are the same on every replica.

use std::sync::Arc;

use moorage_node_health_core::failover::status::Step;
use moorage_node_health_core::recipients::{self, FAILOVER_HALTED, NODE_FAILED, NODE_RECOVERED};
use moorage_node_health_core::record::Cause;
use moorage_node_health_core::state::State;
use moorage_runtime::metrics::{Labels, Metrics, Sample};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

const CAUSES: [(Cause, &str); 4] = [
    (Cause::NotReady, "NotReady"),
    (Cause::Unreachable, "Unreachable"),
    (Cause::Terminated, "Terminated"),
    (Cause::Deleted, "Deleted"),
];

#[derive(Default)]
pub struct Counters {
    failures: Family<Labels<1>, Counter>,
    events: Family<Labels<1>, Counter>,
    steps: Family<Labels<1>, Counter>,
    pub pods_deleted: Counter,
    pub webhook_failures: Counter,
}

impl Counters {
    pub fn register(metrics: &Metrics) -> Self {
        let counters = Self::default();
        metrics.register("node_failures", "Nodes declared failed", &counters.failures);
        metrics.register("node_events", "Events recorded on claims and pods", &counters.events);
        metrics.register("failover_steps", "Failover steps begun", &counters.steps);
        metrics.register("failover_pods_deleted", "Pods force-deleted", &counters.pods_deleted);
        metrics.register(
            "failover_webhook_failures",
            "Calls of the webhook that gave no proof",
            &counters.webhook_failures,
        );
        // A series that starts at 1 shows Prometheus no increase.
        for (_, cause) in CAUSES {
            counters.failures.get_or_create(&[("cause", cause)]).inc_by(0);
        }
        for reason in [NODE_FAILED, NODE_RECOVERED, FAILOVER_HALTED] {
            counters.events.get_or_create(&[("reason", reason)]).inc_by(0);
        }
        for step in Step::ALL {
            counters.steps.get_or_create(&[("step", step.name())]).inc_by(0);
        }
        counters
    }

    pub fn stepped(&self, step: Step) {
        self.steps.get_or_create(&[("step", step.name())]).inc();
    }

    pub fn failed(&self, cause: Cause) {
        if let Some((_, label)) = CAUSES.iter().find(|(known, _)| *known == cause) {
            self.failures.get_or_create(&[("cause", label)]).inc();
        }
    }

    pub fn event_recorded(&self, reason: &'static str) {
        self.events.get_or_create(&[("reason", reason)]).inc();
    }
}

/// Adds the gauges, which are read from the state at each scrape.
pub fn sample(metrics: &Metrics, state: &Arc<Mutex<State>>, installation: String) {
    let gauge = |name, help, read: fn(&State) -> Vec<Sample>| {
        let state = state.clone();
        metrics.sample(name, help, move || read(&state.lock()));
    };
    gauge("nodes_not_ready", "Nodes that are not Ready, failed or not", |state| {
        vec![(Vec::new(), count(state.nodes.count(None).down))]
    });
    gauge("nodes_failed", "Nodes whose failure goes on", |state| {
        let sample = |(cause, label): (Cause, &str)| {
            let failed = state.failures.all().filter(|r| r.is_failed() && r.status.cause == cause);
            (vec![("cause", label.to_owned())], count(failed.count()))
        };
        CAUSES.map(sample).into()
    });
    gauge("failovers", "Failovers on record, by their step", |state| {
        let sample = |step: Step| {
            let at_step = state.failures.all().filter(|record| record.step() == Some(step));
            (vec![("step", step.name().to_owned())], count(at_step.count()))
        };
        Step::ALL.map(sample).into()
    });
    gauge("node_events_pending", "Events that are owed and not yet recorded", |state| {
        vec![(Vec::new(), count(state.failures.all().map(|r| recipients::count_due(r)).sum()))]
    });
    let (state, help) = (state.clone(), "Other installations that own unfinished NodeFailures");
    metrics.sample("other_installations", help, move || {
        vec![(Vec::new(), count(state.lock().other_installations(&installation).len()))]
    });
}

fn count(items: usize) -> i64 {
    items.try_into().unwrap_or(i64::MAX)
}
