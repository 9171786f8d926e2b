//! What every proof records, and the signs of life that void it.
//!
//! A proof notes the kubelet's last signs of life. Any later sign differs from those, so voiding
//! compares no clocks, and a proof from another episode can never match.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::live::LiveNode;
use crate::node::{Health, Reading};
use crate::time::after;

pub(super) const RENEWED: &str = "the node renewed its Lease after the proof";
pub(super) const REPORTED: &str = "the node has reported since the proof";

/// A machine may be switched on again and stay cut off, so an old proof is not acted on.
const PROOF_LIFETIME: Duration = Duration::from_secs(600);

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
            boot_id: live.node.boot_id.to_string(),
            reading: live.node.reading,
            heartbeat_time: live.heartbeat,
            lease_renew_time: live.renewal,
            ..Self::default()
        }
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        now > after(self.time, PROOF_LIFETIME)
    }

    /// How `live` shows that the machine has run since the proof, if it does.
    pub fn sign_of_life(&self, live: &LiveNode) -> Option<&'static str> {
        let node = &live.node;
        // Without a Lease, a node that fell silent looks like one that was Ready in between.
        let silent = match live.renewal {
            Some(_) => node.reading.follows_in_silence(&self.reading),
            None => node.reading == self.reading,
        };
        if live.ready || self.reading.health == Health::Ready {
            Some("the node is Ready")
        } else if live.renewal != self.lease_renew_time {
            Some(RENEWED)
        } else if *node.boot_id != self.boot_id {
            Some("the node has booted since the proof")
        } else if live.heartbeat != self.heartbeat_time || !silent {
            Some(REPORTED)
        } else {
            None
        }
    }
}

/// When a running kubelet would have renewed its Lease again, unless Kubernetes has already found
/// it silent. Until then a wrong proof cannot show itself.
pub fn next_renewal(live: &LiveNode) -> Option<Timestamp> {
    let Reading { health, transition_time } = live.node.reading;
    let renewal = live.renewal?;
    let silent = health == Health::Unreachable
        && transition_time.is_some_and(|time| renewal.as_second() <= time.as_second());
    // Kubelets renew after a quarter of the duration.
    (!silent).then(|| after(renewal, live.lease_duration / 3))
}
