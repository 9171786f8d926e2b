//! What keeps one mistake, or one network fault, from emptying a cluster.
//!
//! The count of failovers comes from the records, so it holds across restarts and leaders.

use std::time::Duration;

use jiff::Timestamp;

use super::status::{Failover, Step};
use crate::settings::Settings;
use crate::state::State;
use crate::time::after;

/// A detach that is stuck must not bar every later failover.
const LONGEST_DETACH: Duration = Duration::from_secs(300);

/// How the cluster stands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Brake {
    pub at_work: usize,
    pub down: usize,
    pub nodes: usize,
}

impl Brake {
    pub fn read(state: &State, now: Timestamp) -> Self {
        let counts = |failover: &&Failover| {
            failover.step != Step::Detaching || now < after(failover.step_time(), LONGEST_DETACH)
        };
        let failovers =
            state.failures.at_work().filter_map(|record| record.status.failover.as_ref());
        let (down, nodes) = state.nodes.down_of_all();
        Self { at_work: failovers.filter(counts).count(), down, nodes }
    }

    /// Why no further failover may start. The words name no count that moves, which would have
    /// every waiting record rewritten.
    pub fn on_any(&self, settings: &Settings) -> Option<String> {
        let most = settings.max_at_once;
        (self.at_work >= most).then(|| format!("held: --failover-max-at-once={most} is reached"))
    }

    /// Why no failover may start without an operator.
    pub fn on_automatic(&self, settings: &Settings) -> Option<String> {
        let most = settings.max_down_percent;
        (self.down * 100 > self.nodes * most).then(|| {
            format!("held: more than {most}% of the nodes are down, so only `moorage fence` counts")
        })
    }
}
