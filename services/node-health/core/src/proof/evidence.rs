//! Someone's word that a node is off, and what voids it.
//!
//! A proof notes the kubelet's last signs of life. Any later sign differs from those, so voiding
//! compares no clocks, and a proof from another episode can never match.

use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::scene::Scene;
use crate::episode::after;
use crate::node::{Health, Reading};

/// A machine may be switched on again and stay cut off, so an old word is not acted on.
const SHELF_LIFE: Duration = Duration::from_secs(600);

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
    /// A proof given at `time` about the node in `scene`.
    pub fn new(source: Source, time: Timestamp, scene: &Scene) -> Self {
        Self {
            source,
            time,
            boot_id: scene.node.boot_id.to_string(),
            reading: scene.node.reading,
            heartbeat_time: scene.heartbeat,
            lease_renew_time: scene.renewal,
            ..Self::default()
        }
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        now > after(self.time, SHELF_LIFE)
    }

    /// What in `scene` voids the proof, if anything does.
    pub fn fault(&self, scene: &Scene) -> Option<&'static str> {
        const RENEWED: &str = "the node renewed its Lease after the proof";
        const REPORTED: &str = "the node has reported since the proof";
        let node = &scene.node;
        // Without a Lease, a node that fell silent looks like one that was Ready in between.
        let silent = match scene.renewal {
            Some(_) => node.reading.follows_in_silence(&self.reading),
            None => node.reading == self.reading,
        };
        let by_taint = self.source == Source::ShutdownTaint;
        if scene.ready || self.reading.health == Health::Ready {
            Some("the node is Ready")
        } else if scene.renewal != self.lease_renew_time {
            Some(RENEWED)
        } else if *node.boot_id != self.boot_id {
            Some("the node has booted since the proof")
        } else if scene.heartbeat != self.heartbeat_time || !silent {
            Some(REPORTED)
        } else if by_taint && !node.shut_down {
            Some("the cloud provider's shutdown taint is gone")
        } else if by_taint && scene.renewal.is_some_and(|renewal| renewal > self.time) {
            // The taint is older than our first look at the node, so here clocks must be compared.
            Some(RENEWED)
        } else if by_taint && scene.heartbeat.is_some_and(|heartbeat| heartbeat > self.time) {
            Some(REPORTED)
        } else {
            None
        }
    }
}

/// When a running kubelet would have renewed its Lease again, unless Kubernetes has already found
/// it silent. Until then a wrong proof cannot show itself.
pub fn next_renewal(scene: &Scene) -> Option<Timestamp> {
    let Reading { health, transition_time } = scene.node.reading;
    let renewal = scene.renewal?;
    let silent = health == Health::Unreachable
        && transition_time.is_some_and(|time| renewal.as_second() <= time.as_second());
    // Kubelets renew after a quarter of the duration.
    (!silent).then(|| after(renewal, scene.lease_duration / 3))
}
