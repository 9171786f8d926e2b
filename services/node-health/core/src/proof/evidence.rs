//! What every proof records, and the signs of life that void it.
//!
//! A proof notes the kubelet's last signs of life. Any later sign differs from those, so voiding
//! compares no clocks, and a proof from another episode can never match.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::live::{Heartbeats, LiveNode};
use crate::node::{Health, Reading};

pub const NODE_DELETED: &str = "the Node was deleted";
pub const RENEWED: &str = "the node renewed its Lease after the proof";
const REPORTED: &str = "the node has reported since the proof";

/// A machine may be switched on again and stay cut off, so an old proof is not acted on.
pub const PROOF_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Operator,
    Webhook,
    ShutdownTaint,
    #[default]
    #[serde(other)]
    Other,
}

/// Someone's word that the node is powered off, with how the node stood then.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Proof {
    /// Operator, Webhook or ShutdownTaint.
    #[schemars(with = "String")]
    pub source: Source,
    /// The operator's user name.
    pub user: Option<String>,
    /// When it was given.
    pub time: Timestamp,
    /// It was given to a dry run, and is never acted on.
    pub dry_run: bool,
    /// It was given after the Node was deleted.
    pub node_deleted: bool,
    /// The node's boot ID.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// What the Node said.
    pub reading: Reading,
    /// The Ready condition's lastHeartbeatTime.
    pub heartbeat_time: Option<Timestamp>,
    /// The renewTime of the node's Lease.
    pub lease_renew_time: Option<Timestamp>,
    /// Why it no longer counts.
    pub void_reason: Option<String>,
}

impl Proof {
    /// A proof given at `time` about the node in `live`.
    pub fn new(source: Source, time: Timestamp, live: &LiveNode) -> Self {
        Self {
            source,
            time,
            node_deleted: !live.node.is_real(),
            boot_id: live.node.boot_id.to_string(),
            reading: live.node.reading,
            heartbeat_time: live.heartbeats.status,
            lease_renew_time: live.heartbeats.lease,
            ..Self::default()
        }
    }

    /// The node's Lease exists, and is not as it was.
    pub fn has_renewed(&self, live: &LiveNode) -> bool {
        live.heartbeats.lease.is_some_and(|time| Some(time) != self.lease_renew_time)
    }

    /// A kubelet has posted the Node's status since. Unlike a renewal, that carries its boot ID.
    pub fn has_reported(&self, live: &LiveNode) -> bool {
        let reading = live.node.reading;
        self.node_deleted
            || live.heartbeats.status != self.heartbeat_time
            || (reading.health == Health::NotReady && reading != self.reading)
    }

    /// How `live` shows that the machine has run since the proof, if it does.
    pub fn sign_of_life(&self, live: &LiveNode) -> Option<&'static str> {
        let node = &live.node;
        // Without a Lease, a node that fell silent looks like one that was Ready in between.
        let silent = match live.heartbeats.lease {
            Some(_) => node.reading.follows_in_silence(&self.reading),
            None => node.reading == self.reading,
        };
        if live.ready || self.reading.health == Health::Ready {
            Some("the node is Ready")
        } else if live.heartbeats.lease != self.lease_renew_time {
            Some(RENEWED)
        } else if *node.boot_id != self.boot_id {
            Some("the node has booted since the proof")
        } else if live.heartbeats.status != self.heartbeat_time || !silent {
            Some(REPORTED)
        } else {
            None
        }
    }
}

/// How long after a proof a running kubelet would renew its Lease, unless it is known to be silent.
/// Until then a wrong proof cannot show itself.
///
/// `reading` is the Node's, and `baseline` the heartbeats as first read after it.
pub fn renewal_wait(
    live: &LiveNode,
    reading: Reading,
    baseline: Option<Heartbeats>,
) -> Option<Duration> {
    let renewal = live.heartbeats.lease?;
    // This compares two clocks, and so it may only add the wait, never be the reason to skip it.
    let looks_later =
        reading.transition_time.is_none_or(|time| renewal.as_second() > time.as_second());
    let is_unchanged = baseline.is_some_and(|baseline| baseline.lease == Some(renewal));
    let is_silent = reading.health == Health::Unreachable && is_unchanged && !looks_later;
    // Kubelets renew after a quarter of the duration.
    (!is_silent).then_some(live.lease_duration / 3)
}
