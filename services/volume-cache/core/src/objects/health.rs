//! What a driver reports of a volume's health in a claim's or a pod's status.

use jiff::Timestamp;
use moorage_model::wire;

use super::record::{Message, message};

/// A volume's adverse conditions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    /// Each condition, in the driver's words.
    pub message: Message,
    /// The volume cannot be reached or has lost data, and is not merely degraded.
    pub severe: bool,
    /// When the conditions appeared.
    pub since: Option<Timestamp>,
}

impl Health {
    pub(super) fn of(conditions: &[wire::HealthCondition], since: wire::Time) -> Option<Self> {
        let words =
            conditions.iter().map(|it| format!("{} ({}) {}", it.status, it.reason, it.message));
        (!conditions.is_empty()).then(|| Self {
            message: message(&words.collect::<Vec<_>>().join("; ")),
            severe: conditions.iter().any(|it| it.status != "Degraded"),
            since: since.get(),
        })
    }
}
