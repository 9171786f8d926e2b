//! What holds for every node: the drivers' periods, the feature gate and the slots in use.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use moorage_model::Name;
use moorage_model::attach_limit::Period;

use super::csi_node::DriverEntry;
use super::limit::PublishContext;

/// Slots in use, by node and driver.
pub type Usage = HashMap<Name, Vec<(Name, i32)>>;

/// What the API server last did with a change of count.
#[derive(Clone, Copy, Debug)]
pub struct FeatureGate {
    pub open: bool,
    pub learned: Instant,
}

/// What holds for every node.
#[derive(Debug)]
pub struct Rules {
    pub observe_only: bool,
    /// How long a plugin may take.
    pub timeout: Duration,
    /// An entry for each CSIDriver.
    pub periods: HashMap<Name, Period>,
    pub gate: Option<FeatureGate>,
    /// The slots in use, or why they are unknown.
    pub usage: Result<Usage, String>,
}

impl Rules {
    pub fn count_is_fixed(&self) -> bool {
        self.gate.is_some_and(|gate| !gate.open)
    }

    pub fn context(&self, driver: &str, entry: Option<DriverEntry>) -> PublishContext<'_> {
        PublishContext {
            entry,
            period: self.periods.get(driver),
            count_is_fixed: self.count_is_fixed(),
            observe_only: self.observe_only,
        }
    }

    pub fn used(&self, node: &str, driver: &str) -> Option<i32> {
        let mut slots = self.usage.as_ref().ok()?.get(node).into_iter().flatten();
        Some(slots.find(|(name, _)| name.as_str() == driver).map_or(0, |(_, used)| *used))
    }
}
