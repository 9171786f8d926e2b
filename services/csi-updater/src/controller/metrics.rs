//! csi-updater's metrics. None has a label per node.

use std::collections::BTreeMap;
use std::sync::Arc;

use moorage_runtime::lease::Leadership;
use moorage_runtime::metrics::{Labels, Metrics, Sample};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use crate::fleet::{Filter, Fleet, Verdict};
use crate::updater::Updater;

#[derive(Default)]
pub struct Counters {
    readings: Family<Labels<1>, Counter>,
    writes: Family<Labels<1>, Counter>,
}

impl Counters {
    pub fn register(metrics: &Metrics) -> Self {
        let counters = Self::default();
        metrics.register("attach_limit_readings", "Polls that agents answered", &counters.readings);
        metrics.register("attach_limit_writes", "Patches of CSINodes", &counters.writes);
        counters
    }

    pub fn count_reading(&self, good: bool) {
        self.readings.get_or_create(&[("result", if good { "ok" } else { "failed" })]).inc();
    }

    pub fn count_write(&self, verdict: &Verdict) {
        let result = match verdict {
            Verdict::Stored => "ok",
            Verdict::Outdated => "conflict",
            Verdict::CountIsFixed => "gate_off",
            Verdict::Failed(_) => "failed",
        };
        self.writes.get_or_create(&[("result", result)]).inc();
    }
}

/// Adds the gauges. A standby has no agents, so it reports none of them.
pub fn sample(updater: &Arc<Updater>, leadership: &Leadership) {
    let gauge = |name, help, read: fn(&Fleet) -> Vec<Sample>| {
        let (shared, leadership) = (updater.clone(), leadership.clone());
        updater.part.host().metrics().sample(name, help, move || {
            if leadership.is_serving() { read(&shared.fleet.lock()) } else { Vec::new() }
        });
    };
    gauge("agents", "Nodes whose agent is connected", |fleet| vec![plain(fleet.agents())]);
    gauge("attach_limits", "Drivers on nodes, by refresh state", |fleet| {
        let mut counts = BTreeMap::new();
        for row in fleet.select(Filter::default(), "") {
            *counts.entry(row.state().as_str_name()).or_default() += 1;
        }
        let label = |state: &str| state.trim_start_matches("REFRESH_STATE_").to_lowercase();
        counts.into_iter().map(|(state, count)| (vec![("state", label(state))], count)).collect()
    });
    gauge("attach_limits_overcommitted", "Drivers on nodes with more in use than fits", |fleet| {
        let rows = fleet.select(Filter::default(), "").filter(|row| row.is_overcommitted());
        fleet.usage_error().is_none().then(|| plain(rows.count())).into_iter().collect()
    });
}

fn plain(count: usize) -> Sample {
    (Vec::new(), count.try_into().unwrap_or(i64::MAX))
}
