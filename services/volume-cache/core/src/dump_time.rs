//! When a dump was taken, judged by the times that its objects record.
//!
//! The API server stamps creations and deletions. Kubelets and drivers report the rest by their own
//! clocks, and one that runs ahead would make all that is under way look long overdue.

use jiff::{SignedDuration, Timestamp};
use moorage_model::object::Encoded;
use moorage_model::wire;
use serde::Deserialize;

use crate::objects::Kind;

/// Twice as long as a Ready node goes without posting its status.
const QUIET: SignedDuration = SignedDuration::from_mins(10);

#[derive(Default)]
pub struct DumpTime {
    stamped: Option<Timestamp>,
    reported: Vec<Timestamp>,
    /// Of the nodes that are Ready.
    heartbeats: Vec<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Times {
    metadata: MetadataTimes,
    status: StatusTimes,
    #[serde(rename = "lastTimestamp", alias = "deprecatedLastTimestamp")]
    recorded: Option<Timestamp>,
    series: Option<wire::EventSeries>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MetadataTimes {
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    deletion_grace_period_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StatusTimes {
    conditions: Option<Vec<wire::Condition>>,
    attach_error: Option<wire::VolumeError>,
    detach_error: Option<wire::VolumeError>,
}

impl DumpTime {
    pub fn note(&mut self, kind: Kind, object: &Encoded) {
        let Ok(Times { metadata, status, recorded, series }) = object.json() else { return };
        // A deletionTimestamp is the end of the grace period, which may be yet to come.
        let grace = SignedDuration::from_secs(metadata.deletion_grace_period_seconds.unwrap_or(0));
        let deleted = metadata.deletion_timestamp.and_then(|due| due.checked_sub(grace).ok());
        self.stamped = self.stamped.max(metadata.creation_timestamp).max(deleted);

        let mut latest = recorded.max(series.and_then(|series| series.last_observed_time.get()));
        for condition in status.conditions.into_iter().flatten() {
            let heartbeat = condition.last_heartbeat_time.get();
            latest = latest.max(heartbeat).max(condition.last_transition_time.get());
            if (kind, &*condition.r#type, &*condition.status) == (Kind::Node, "Ready", "True") {
                self.heartbeats.extend(heartbeat);
            }
        }
        let errors = [status.attach_error, status.detach_error].into_iter().flatten();
        self.reported.extend(errors.filter_map(|error| error.time.get()).chain(latest));
    }

    /// The latest time that can be believed. It takes three nodes to outvote one.
    pub fn estimate(&self) -> Option<Timestamp> {
        let mut heartbeats = self.heartbeats.clone();
        heartbeats.sort_unstable();
        let median = heartbeats.get(heartbeats.len() / 2).filter(|_| heartbeats.len() >= 3);
        let believed = |time: &Timestamp| median.is_none_or(|it| time.duration_since(*it) <= QUIET);
        self.reported.iter().copied().filter(believed).chain(self.stamped).max()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn one_clock_that_runs_ahead_is_outvoted() {
        let mut time = DumpTime::default();
        let mut add = |heartbeat: &str| {
            let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": heartbeat});
            let node = json!({"status": {"conditions": [ready]}});
            time.note(Kind::Node, &Encoded::Json(node.to_string().into()));
            time.estimate().unwrap().to_string()
        };
        add("2026-03-01T10:00:00Z");
        assert_eq!(add("2027-01-01T00:00:00Z"), "2027-01-01T00:00:00Z");
        assert_eq!(add("2026-03-01T10:04:00Z"), "2026-03-01T10:04:00Z");
    }
}
