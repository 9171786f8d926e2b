//! What keeps one mistake, or one network fault, from emptying a cluster or a zone.
//!
//! The count of failovers comes from the records, so it holds across restarts and leaders.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::status::Step;
use crate::node_index::Count;
use crate::record::Record;
use crate::settings::Settings;
use crate::state::State;
use crate::time::after;

/// A detach that is stuck must not bar every later failover.
const LONGEST_DETACH: Duration = Duration::from_secs(300);

/// How the cluster stands around one node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Brake {
    pub at_work: usize,
    pub cluster: Count,
    /// All zero for a node without a zone.
    pub zone: Count,
}

impl Brake {
    pub fn read(state: &State, zone: &str, now: Timestamp) -> Self {
        let counts = |record: &&Arc<Record>| {
            record.step() != Some(Step::Detaching)
                || now < after(state.failures.seen(&record.name).step, LONGEST_DETACH)
        };
        // A cloud deletes the Nodes of a dead zone, which must not make the zone look healthy.
        let count = |zone: Option<&str>| {
            let is_in_zone = |record: &&Arc<Record>| {
                zone.is_none() || zone == record.status.last_seen.as_ref().map(|it| &*it.zone)
            };
            let deleted = state.failures.of_deleted_nodes().filter(is_in_zone);
            let deleted =
                deleted.filter(|it| state.nodes.get(&it.spec.node_name).is_none()).count();
            let Count { down, all } = state.nodes.count(zone);
            Count { down: down + deleted, all: all + deleted }
        };
        Self {
            at_work: state.failures.at_work().filter(counts).count(),
            cluster: count(None),
            zone: if zone.is_empty() { Count::default() } else { count(Some(zone)) },
        }
    }

    /// Why no further failover may start. The words name no count that moves, which would have
    /// every waiting record rewritten.
    pub fn on_any(&self, settings: &Settings) -> Option<String> {
        let most = settings.max_at_once;
        (self.at_work >= most).then(|| format!("held: --failover-max-at-once={most} is reached"))
    }

    /// Why no failover may start without an operator.
    pub fn on_automatic(&self, settings: &Settings) -> Option<String> {
        let limits = [
            (self.cluster, settings.max_down_percent, "the nodes are down (--failover-max-down)"),
            (
                self.zone,
                settings.max_zone_down_percent,
                "its zone is down (--failover-max-zone-down)",
            ),
        ];
        let (_, most, what) =
            limits.iter().find(|(count, most, _)| count.down * 100 > count.all * most)?;
        Some(format!("held: more than {most}% of {what}, so only `moorage fence` counts"))
    }
}
