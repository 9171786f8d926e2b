//! HwameiStor's disks and rules, for a cluster that does not run HwameiStor.

use serde_json::{Value, json};

use crate::kubernetes::objects::object;

/// Minimal CRDs that are compatible with HwameiStor's, for [`apply_crds`](crate::Sandbox::apply_crds).
pub const CRDS: &str = include_str!("../../crds/hwameistor.yaml");

const API_VERSION: &str = "hwameistor.io/v1alpha1";

/// A LocalDisk of `gib` GiB that is not reserved.
pub fn disk(name: &str, node: &str, device: &str, gib: i64) -> Value {
    let spec = json!({
        "nodeName": node,
        "devicePath": device,
        "devLinks": [format!("/dev/disk/by-id/wwn-{name}")],
        "capacity": gib << 30,
    });
    object(API_VERSION, "LocalDisk", name, json!({"spec": spec}))
}

/// A LocalDiskAction that reserves the disks that meet `conditions`.
pub fn rule(name: &str, conditions: Value) -> Value {
    let spec = json!({"action": "reserve", "rule": conditions});
    object(API_VERSION, "LocalDiskAction", name, json!({"spec": spec}))
}

/// A local PersistentVolume at `path` on `node`.
pub fn local_pv(name: &str, node: &str, path: &str) -> Value {
    let host = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    let spec = json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": path},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [host]}]}},
    });
    object("v1", "PersistentVolume", name, json!({"spec": spec}))
}
