//! The fleet's objects, with names as long as a cloud's.

use jiff::{SignedDuration, Timestamp};
use moorage_model::selector::ZONE;
use moorage_volume_cache_core::objects::source;
use serde_json::{Value, json};

pub const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
pub const ZONES: usize = 3;
pub const VOLUMES_PER_NODE: usize = 10;
const HOST: &str = "kubernetes.io/hostname";
const DRIVER: &str = "disk.example.com";
const FILE_DRIVER: &str = "file.example.com";

pub fn with(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

fn object(kind: &str, namespace: &str, name: &str, rest: Value) -> Value {
    let (uid, created) =
        (moorage_model::name::digest(&[kind, name]), START - SignedDuration::from_hours(1));
    let metadata =
        json!({"namespace": namespace, "name": name, "uid": uid, "creationTimestamp": created});
    with(json!({"kind": kind, "metadata": metadata}), rest)
}

/// A zone has a subnet, so its nodes lie together in order of name.
pub fn node_name(node: usize) -> String {
    format!("ip-10-{}-{}-{}.eu-central-1.compute.internal", node % ZONES, node / 250, node % 250)
}

fn affinity(key: &str, value: &str) -> Value {
    let rule = json!({"key": key, "operator": "In", "values": [value]});
    json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}})
}

fn handle(name: &str) -> String {
    format!("vol-{}", &moorage_model::name::digest(&[name])[..17])
}

fn volume_name(driver: &str, name: &str) -> String {
    format!("kubernetes.io/csi/{driver}^{}", handle(name))
}

/// The workload of the pods on a node.
pub fn workload(node: usize) -> String {
    format!("database-{node}")
}

/// What the claim and the pod of a node's own volume are called.
pub fn replica(node: usize, slot: usize) -> String {
    format!("{}-{slot}", workload(node))
}

pub fn stateful_set(node: usize) -> Value {
    let replicas = json!({"replicas": VOLUMES_PER_NODE});
    object("StatefulSet", "shop", &workload(node), json!({"spec": replicas, "status": replicas}))
}

pub fn node(node: usize, ready: bool) -> Value {
    let name = node_name(node);
    let volumes = || (0..VOLUMES_PER_NODE).map(|slot| volume_name(DRIVER, &replica(node, slot)));
    let status = if ready { "True" } else { "Unknown" };
    let rest = json!({
        "metadata": {"labels": {HOST: name, ZONE: format!("z{}", node % ZONES)}},
        "status": {
            "conditions": [{"type": "Ready", "status": status, "lastTransitionTime": START}],
            "volumesAttached": Vec::from_iter(volumes().map(|name| json!({"name": name}))),
            "volumesInUse": Vec::from_iter(volumes()),
        },
    });
    object("Node", "", &name, rest)
}

pub fn csi_node(node: usize) -> Value {
    let drivers = json!([{"name": DRIVER, "allocatable": {"count": 25}}, {"name": FILE_DRIVER}]);
    object("CSINode", "", &node_name(node), json!({"spec": {"drivers": drivers}}))
}

pub fn drivers_and_classes(files_attach: bool) -> [Value; 3] {
    let local = json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
    [
        object("CSIDriver", "", DRIVER, json!({})),
        object("CSIDriver", "", FILE_DRIVER, json!({"spec": {"attachRequired": files_attach}})),
        object("StorageClass", "", "local", local),
    ]
}

fn bound(name: &str, driver: &str, mode: &str, affinity: Value) -> [Value; 2] {
    let spec = json!({
        "csi": {"driver": driver, "volumeHandle": handle(name)},
        "accessModes": [mode],
        "claimRef": {"namespace": "shop", "name": name},
        "nodeAffinity": affinity,
    });
    let claim = json!({
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"volumeName": format!("pvc-{name}"), "accessModes": [mode]},
        "status": {"phase": "Bound"},
    });
    let volume = json!({"spec": spec, "status": {"phase": "Bound"}});
    [
        object("PersistentVolume", "", &format!("pvc-{name}"), volume),
        object("PersistentVolumeClaim", "shop", name, claim),
    ]
}

fn attachment(name: &str, driver: &str, node: usize) -> Value {
    let (node, source) = (node_name(node), json!({"persistentVolumeName": format!("pvc-{name}")}));
    let own = source::attachment_name(&volume_name(driver, name), &node).unwrap_or_default();
    let spec = json!({"attacher": driver, "nodeName": node, "source": source});
    object("VolumeAttachment", "", &own, json!({"spec": spec, "status": {"attached": true}}))
}

pub fn pod(name: &str, claim: &str, node: Option<usize>, phase: &str) -> Value {
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}});
    let spec = json!({"nodeName": node.map(node_name), "volumes": [volume]});
    object("Pod", "shop", name, json!({"spec": spec, "status": {"phase": phase}}))
}

pub fn event(pod: &Value, reason: &str, time: Timestamp) -> Value {
    let about = with(pod["metadata"].clone(), json!({"kind": "Pod"}));
    let name = format!("{}.{}", about["name"].as_str().unwrap_or_default(), time.as_second());
    let rest = json!({"involvedObject": about, "type": "Normal", "reason": reason, "message": "Done", "lastTimestamp": time});
    object("Event", "shop", &name, rest)
}

/// A volume in use, with its claim, its attachment, its pod and an Event. Half are tied to a zone.
pub fn volume_in_use(node: usize, slot: usize) -> [Value; 5] {
    let name = replica(node, slot);
    let zone = slot.is_multiple_of(2).then(|| affinity(ZONE, &format!("z{}", node % ZONES)));
    let [volume, claim] = bound(&name, DRIVER, "ReadWriteOnce", zone.into());
    let owner = json!({"kind": "StatefulSet", "name": workload(node), "controller": true});
    let owned = json!({"metadata": {"ownerReferences": [owner]}});
    let pod = with(pod(&name, &name, Some(node), "Running"), owned);
    [volume, claim, attachment(&name, DRIVER, node), event(&pod, "Pulled", START), pod]
}

/// The ReadWriteMany claim `shared`, and its volume.
pub fn share() -> [Value; 2] {
    bound("shared", FILE_DRIVER, "ReadWriteMany", Value::Null)
}

pub fn share_attachment(node: usize) -> Value {
    attachment("shared", FILE_DRIVER, node)
}

pub fn free_volume(number: usize, node: usize) -> Value {
    let spec = json!({
        "local": {"path": format!("/mnt/{number}")},
        "storageClassName": "local",
        "capacity": {"storage": "100Gi"},
        "accessModes": ["ReadWriteOnce"],
        "nodeAffinity": affinity(HOST, &node_name(node)),
    });
    let rest = json!({"spec": spec, "status": {"phase": "Available"}});
    object("PersistentVolume", "", &format!("local-{number}"), rest)
}

/// A pod that the scheduler refuses, and its claim for a local volume of `size`.
pub fn pending(number: usize, size: &str) -> [Value; 2] {
    let name = format!("pending-{number}");
    let spec = json!({"storageClassName": "local", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
    let words = "0/5000 nodes are available: 5000 node(s) didn't find available persistent volumes to bind.";
    let refused = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": words});
    [
        object("PersistentVolumeClaim", "shop", &name, json!({"spec": spec})),
        with(pod(&name, &name, None, "Pending"), json!({"status": {"conditions": [refused]}})),
    ]
}
