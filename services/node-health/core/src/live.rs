//! What the API server itself said of a node, its Lease and its pods a moment ago.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use moorage_model::wire;

use crate::node::Node;
use crate::taint::OutOfService;

const MIRROR: &str = "kubernetes.io/config.mirror";
/// The kubelet's default.
const LEASE_SECONDS: i32 = 40;

/// A kubelet's last signs of life, by its own clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Heartbeats {
    /// When it posted the Node's status.
    pub status: Option<Timestamp>,
    /// When it renewed its Lease.
    pub lease: Option<Timestamp>,
}

/// A Node and the signs of life of its kubelet.
#[derive(Clone, Debug, Default)]
pub struct LiveNode {
    /// Its UID is empty if there is no such Node.
    pub node: Node,
    /// The Ready condition is True, which `node` does not show of a Terminated one.
    pub ready: bool,
    pub heartbeats: Heartbeats,
    pub lease_duration: Duration,
    /// The Node as it came, to patch against.
    pub object: wire::Node,
}

impl LiveNode {
    pub fn new(object: wire::Node, lease: Lease) -> Self {
        let (ready, lease) = (object.ready_condition(), lease.spec.unwrap_or_default());
        let seconds = lease.lease_duration_seconds.unwrap_or(LEASE_SECONDS);
        Self {
            node: Node::from(&object),
            ready: ready.is_some_and(|ready| ready.status == "True"),
            heartbeats: Heartbeats {
                status: ready.and_then(|ready| ready.last_heartbeat_time.get()),
                lease: lease.renew_time.map(|time| time.0),
            },
            lease_duration: Duration::from_secs(seconds.unsigned_abs().into()),
            object,
        }
    }
}

/// A pod on the node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    /// It has not finished, and has a claim or a disk of its own.
    pub holds_volumes: bool,
    /// The claims that it names, as `namespace/name`.
    pub claims: Vec<String>,
    /// It stands for a static pod, which only its kubelet can stop.
    pub mirror: bool,
    pub tolerations: Vec<wire::Toleration>,
    /// It has a deletionTimestamp.
    pub terminating: bool,
    /// It has been force-deleted, and only a finalizer keeps it.
    pub forced: bool,
}

impl Pod {
    /// Whether a failover under `taint` has yet to force-delete it.
    pub fn is_to_go(&self, taint: &OutOfService) -> bool {
        self.holds_volumes && !self.forced && !self.is_exempt(taint)
    }

    /// Whether a failover under `taint` leaves it with its volumes.
    pub fn is_left(&self, taint: &OutOfService) -> bool {
        self.holds_volumes && !self.forced && self.is_exempt(taint)
    }

    fn is_exempt(&self, taint: &OutOfService) -> bool {
        self.mirror || self.stay_under(taint).is_none()
    }

    /// How long it may stay under `taint`, unless that is for ever. As in Kubernetes, the first
    /// toleration that matches decides.
    pub fn stay_under(&self, taint: &OutOfService) -> Option<Duration> {
        let toleration = self.tolerations.iter().find(|it| taint.is_tolerated_by(it));
        let seconds = toleration.map_or(Some(0), |it| it.toleration_seconds)?;
        Some(Duration::from_secs(seconds.try_into().unwrap_or(0)))
    }

    /// `namespace/name`.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

impl From<wire::Pod> for Pod {
    fn from(wire::Pod { metadata, spec, status }: wire::Pod) -> Self {
        let finished = matches!(&*status.phase, "Succeeded" | "Failed");
        let terminating = metadata.deletion_timestamp.get().is_some();
        let claims = spec.volumes.iter().filter_map(|v| v.inline.persistent_volume_claim.as_ref());
        Self {
            claims: claims.map(|it| format!("{}/{}", metadata.namespace, it.claim_name)).collect(),
            holds_volumes: !finished && spec.volumes.iter().any(|volume| is_held(&volume.inline)),
            mirror: metadata.annotations.contains_key(MIRROR),
            tolerations: spec.tolerations,
            terminating,
            forced: terminating && metadata.deletion_grace_period_seconds == Some(0),
            uid: metadata.uid,
            namespace: metadata.namespace,
            name: metadata.name,
        }
    }
}

/// A claim, or an inline disk. An inline share or CSI volume keeps nobody else waiting.
fn is_held(source: &wire::VolumeSource) -> bool {
    source.persistent_volume_claim.is_some()
        || source.ephemeral.is_some()
        || source.aws_elastic_block_store.is_some()
        || source.azure_disk.is_some()
        || source.cinder.is_some()
        || source.fc.is_some()
        || source.flex_volume.is_some()
        || source.gce_persistent_disk.is_some()
        || source.iscsi.is_some()
        || source.portworx_volume.is_some()
        || source.rbd.is_some()
        || source.vsphere_volume.is_some()
}
