//! What a driver reports of its storage's health in a CSINode's status.

use moorage_model::{Name, wire};

use super::health::Health;
use super::record::message;
use super::storage::{AccessModes, Shape};

/// An adverse condition of a driver's storage, as one node finds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StorageHealth {
    /// The driver.
    pub driver: Name,
    /// The condition.
    pub health: Health,
    /// The only access mode that it concerns.
    mode: Option<AccessModes>,
    /// Whether it concerns only block volumes, or only file systems.
    block: Option<bool>,
}

impl StorageHealth {
    pub(super) fn of(report: &wire::StorageHealth) -> impl Iterator<Item = Self> {
        report.health_conditions.iter().map(|it| Self {
            driver: Name::new(&report.name),
            health: Health {
                message: message(&format!("{} ({}) {}", it.status, it.reason, it.message)),
                severe: it.status != "StorageDegraded",
                since: it.last_transition_time.get(),
            },
            mode: it.access_mode.clone().map(|mode| AccessModes::new(&[mode])),
            block: it.volume_mode.as_ref().map(|mode| mode == "Block"),
        })
    }

    /// Whether it concerns its driver's volumes of this shape.
    pub fn concerns(&self, shape: &Shape) -> bool {
        self.mode.is_none_or(|mode| shape.modes.contains(mode))
            && self.block.is_none_or(|block| block == shape.block)
    }
}
