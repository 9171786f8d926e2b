//! csi-updater's metrics. None has a label per node.

use std::collections::BTreeMap;
use std::sync::Arc;

use moorage_runtime::lease::Leadership;
use moorage_runtime::metrics::Sample;

use super::state::State;
use crate::core::fleet::{Filter, Fleet};

/// Adds the gauges. A standby has no agents, so it reports none of them.
pub fn sample(state: &Arc<State>, leadership: &Leadership) {
    let gauge = |name, help, read: fn(&Fleet) -> Vec<Sample>| {
        let (shared, leadership) = (state.clone(), leadership.clone());
        state.part.host().metrics().sample(name, help, move || {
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
