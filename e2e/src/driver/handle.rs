//! The handle to the driver, and what its sidecars have in common.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::time::timeout;
use tonic::Status;

use super::faults::{self, Call, Fault, Faults};
use crate::kubernetes::cluster::Cluster;
use crate::kubernetes::mirror::{Mirror, unchanged};
use crate::kubernetes::objects::{items, key, text};

/// How long a sidecar waits for the driver's answer.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// A handle to the driver. Clones share it.
#[derive(Clone)]
pub struct Driver {
    pub(super) cluster: Cluster,
    pub(crate) mirror: Arc<Mirror>,
    pub(crate) faults: Arc<Faults>,
}

impl Driver {
    /// Its name.
    pub const NAME: &str = "disk.sandbox.moorage.io";
    /// A StorageClass whose volumes are made in the zone of their first consumer.
    pub const CLASS: &str = "zonal";
    /// A StorageClass whose volumes are made at once, in any zone.
    pub const IMMEDIATE_CLASS: &str = "zonal-immediate";
    /// The attach limit that a node reports at first.
    pub const ATTACH_LIMIT: u32 = 25;
    /// The target of a fault that holds for every claim or node.
    pub const ALL: &str = faults::ALL;

    /// Makes `call` go wrong for `target`: a claim as `[NAMESPACE/]NAME`, which need not exist yet,
    /// or [`ALL`](Self::ALL). The target of [`Call::NodeGetInfo`] is a node.
    pub fn inject(&self, call: Call, target: &str, fault: Fault) {
        self.set(call, target, Some(fault));
    }

    /// Takes back what [`inject`](Self::inject) did. Calls that hang go on.
    pub fn heal(&self, call: Call, target: &str) {
        self.set(call, target, None);
    }

    pub(crate) fn set(&self, call: Call, target: &str, fault: Option<Fault>) {
        self.faults.set(call, target, fault);
        self.mirror.wake();
    }

    /// A sidecar's call to the driver, about the volume of `claim`.
    pub(super) async fn call(&self, call: Call, claim: &str) -> Result<(), Status> {
        let answer = timeout(CALL_TIMEOUT, self.faults.apply(call, claim)).await;
        answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("context deadline exceeded")))
    }

    /// Pauses after a failure, and then has the object looked at again.
    pub(super) async fn back_off(&self) {
        self.faults.back_off().await;
        self.mirror.wake();
    }

    /// The VolumeAttachments of a PV.
    pub(super) fn attachments(&self, pv: &str) -> Vec<Arc<Value>> {
        let mut all = self.mirror.all("VolumeAttachment");
        all.retain(|attachment| pv_of(attachment) == pv);
        all
    }

    pub(super) async fn set_finalizer(
        &self,
        object: &Value,
        finalizer: &str,
        present: bool,
    ) -> Result<()> {
        if has_finalizer(object, finalizer) == present {
            return Ok(());
        }
        let all = items(&object["metadata"]["finalizers"]).iter().map(text);
        let others = all.filter(|name| *name != finalizer);
        let finalizers: Vec<&str> = others.chain(present.then_some(finalizer)).collect();
        let patch = unchanged(object, json!({"metadata": {"finalizers": finalizers}}));
        self.cluster.patch(text(&object["kind"]), &key(object), patch).await.map(drop)
    }

    /// Merges `status` into that of `object`, if that is still as it was seen.
    pub(super) async fn set_status(&self, object: &Value, status: Value) -> Result<Value> {
        let mut patch = unchanged(object, json!({}));
        patch["status"] = status;
        self.cluster.patch_subresource(text(&object["kind"]), &key(object), "status", patch).await
    }
}

/// The key of the claim that a PV was bound to.
pub(crate) fn claim_of(pv: &Value) -> String {
    let claim = &pv["spec"]["claimRef"];
    format!("{}/{}", text(&claim["namespace"]), text(&claim["name"]))
}

/// The bytes in the `storage` of a list of resources. A missing list has none.
pub(crate) fn storage(resources: &Value) -> i64 {
    moorage_model::quantity::parse(text(&resources["storage"])).unwrap_or(0)
}

pub(super) fn pv_of(attachment: &Value) -> &str {
    text(&attachment["spec"]["source"]["persistentVolumeName"])
}

pub(super) fn has_finalizer(object: &Value, finalizer: &str) -> bool {
    items(&object["metadata"]["finalizers"]).iter().any(|name| name == finalizer)
}

/// An error as Go's gRPC words it.
pub(crate) fn rpc_error(error: &Status) -> String {
    format!("rpc error: code = {:?} desc = {}", error.code(), error.message())
}
