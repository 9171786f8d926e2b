//! The annotations that carry attach limits where a CSINode's count cannot be changed.
//!
//! csi-updater writes a [`LiveLimit`] and volume-cache reads it. Nothing guarantees that the writer
//! comes back to remove it, so it counts only while the CSINode still has the count that it
//! corrects, and while the driver's [`Period`] is [`Period::Annotated`].

use std::num::IntErrorKind;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::text::clip;
use crate::wire;

/// On a CSIDriver, stands in for `spec.nodeAllocatableUpdatePeriodSeconds`.
pub const PERIOD_ANNOTATION: &str = "moorage.io/node-allocatable-update-period-seconds";

/// On a CSINode, followed by a driver's name, holds a [`LiveLimit`].
pub const LIVE_LIMIT_PREFIX: &str = "attach-limit.moorage.io/";

/// The least that Kubernetes accepts in the field.
const SHORTEST_PERIOD: u64 = 10;

/// How often a CSIDriver wants its limits refreshed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Period {
    /// It does not.
    Unset,
    /// Its spec says, which kubelet obeys too.
    Field(Duration),
    /// Only the annotation says.
    Annotated(Duration),
    /// The annotation is unusable, for this reason.
    Invalid(String),
}

impl Period {
    /// The period of `driver`. The field wins over the annotation.
    pub fn of(driver: &wire::CsiDriver) -> Self {
        if let Some(seconds @ 1..) = driver.spec.node_allocatable_update_period_seconds {
            return Self::Field(Duration::from_secs(seconds.cast_unsigned()));
        }
        let Some(text) = driver.metadata.annotations.get(PERIOD_ANNOTATION) else {
            return Self::Unset;
        };
        match text.trim().parse() {
            Ok(seconds @ SHORTEST_PERIOD..) => Self::Annotated(Duration::from_secs(seconds)),
            Err(error) if *error.kind() == IntErrorKind::PosOverflow => {
                Self::Annotated(Duration::MAX)
            }
            _ => Self::Invalid(format!(
                "{PERIOD_ANNOTATION} is {:?}; it must be a whole number of seconds, at least {SHORTEST_PERIOD}",
                clip(text, 40)
            )),
        }
    }

    /// The time between polls, if there are to be any.
    pub fn duration(&self) -> Option<Duration> {
        match self {
            Self::Field(period) | Self::Annotated(period) => Some(*period),
            Self::Unset | Self::Invalid(_) => None,
        }
    }

    /// Whether the driver's [`LiveLimit`]s are kept up, and so to be believed.
    pub fn is_annotated(&self) -> bool {
        matches!(self, Self::Annotated(_))
    }
}

/// A correction to one driver's count in a CSINode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveLimit {
    /// What the plugin says, where 0 is "no limit", as in CSI.
    pub live: i32,
    /// The count that this corrects.
    pub published: Option<i32>,
}

impl LiveLimit {
    /// The annotation's name for `driver`.
    pub fn key(driver: &str) -> String {
        [LIVE_LIMIT_PREFIX, driver].concat()
    }

    /// The annotation's value.
    pub fn value(self) -> String {
        serde_json::json!(self).to_string()
    }

    /// The live limit of one of `node`'s drivers, unless it is absent, garbled or outdated.
    pub fn read(node: &wire::CsiNode, driver: &wire::CsiNodeDriver) -> Option<i32> {
        let value = node.metadata.annotations.get(&Self::key(&driver.name))?;
        let Self { live, published } = serde_json::from_str(value).ok()?;
        (live >= 0 && published == driver.allocatable.count).then_some(live)
    }
}

/// The count that stands for a plugin's answer. "No limit" is no count: to kube-scheduler, a count
/// of 0 means that nothing fits.
pub fn count_for(live: i32) -> Option<i32> {
    (live > 0).then_some(live)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn period(field: Option<i64>, annotation: &str) -> Period {
        let driver = json!({
            "metadata": {"annotations": {PERIOD_ANNOTATION: annotation}},
            "spec": {"nodeAllocatableUpdatePeriodSeconds": field},
        });
        Period::of(&serde_json::from_value(driver).unwrap())
    }

    #[test]
    fn the_field_wins_and_the_annotation_follows_its_rules() {
        assert_eq!(period(Some(30), "nonsense"), Period::Field(Duration::from_secs(30)));
        assert_eq!(period(None, "10"), Period::Annotated(Duration::from_secs(10)));
        assert_eq!(period(None, &"9".repeat(30)), Period::Annotated(Duration::MAX));
        for wrong in ["", "9", "0", "-10", "1m", "10.5"] {
            assert!(matches!(period(None, wrong), Period::Invalid(_)), "{wrong}");
        }
    }

    #[test]
    fn a_live_limit_counts_only_over_the_count_that_it_corrects() {
        let read = |value: &str, count: Option<i32>| {
            let node: wire::CsiNode = serde_json::from_value(json!({
                "metadata": {"annotations": {"attach-limit.moorage.io/ebs": value}},
                "spec": {"drivers": [{"name": "ebs", "allocatable": {"count": count}}]},
            }))
            .unwrap();
            LiveLimit::read(&node, &node.spec.drivers[0])
        };
        let value = LiveLimit { live: 26, published: Some(27) }.value();
        assert_eq!(value, r#"{"live":26,"published":27}"#);
        assert_eq!(read(&value, Some(27)), Some(26));
        assert_eq!(read(&value, Some(25)), None);
        assert_eq!(read(&value, None), None);
        assert_eq!(read(r#"{"live":4,"published":null,"newer":1}"#, None), Some(4));
        assert_eq!(read(r#"{"live":-1,"published":27}"#, Some(27)), None);
        assert_eq!(read("26", Some(27)), None);
    }
}
