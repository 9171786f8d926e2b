//! Small, valid Kubernetes objects as JSON, and ways to read them.
//!
//! Each builder gives the usual case, and [`With::with`] changes the rest. Claims, pods and
//! StatefulSets are named by a key: `NAME`, in the namespace `default`, or `NAMESPACE/NAME`.

use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// The label that holds a node's zone.
pub const ZONE: &str = "topology.kubernetes.io/zone";

/// The image of every pod built here. On real nodes it is BusyBox, and sleeps until it is stopped.
pub const APP_IMAGE: &str = "registry.test/app:1";

const STORAGE: &str = "storage.k8s.io/v1";

/// Changing a built object.
pub trait With {
    /// Applies a JSON merge patch: maps merge, `null` removes, and anything else replaces.
    #[must_use]
    fn with(self, patch: Value) -> Self;
}

impl With for Value {
    fn with(self, patch: Value) -> Value {
        let Value::Object(changes) = patch else { return patch };
        let mut fields = match self {
            Value::Object(fields) => fields,
            _ => serde_json::Map::new(),
        };
        for (name, change) in changes {
            let old = fields.remove(&name).unwrap_or_default();
            if !change.is_null() {
                fields.insert(name, old.with(change));
            }
        }
        Value::Object(fields)
    }
}

/// An object of any kind, with `fields` merged in.
pub fn object(api_version: &str, kind: &str, key: &str, fields: Value) -> Value {
    let metadata = match key.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None => json!({"name": key}),
    };
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}).with(fields)
}

/// A Namespace.
pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", name, json!({}))
}

/// A Node that has just become Ready.
pub fn node(name: &str) -> Value {
    node_with_ready(name, "True", Timestamp::now())
}

/// A Node whose Ready condition has been `status` ("True", "False" or "Unknown") since `since`.
pub fn node_with_ready(name: &str, status: &str, since: Timestamp) -> Value {
    let room = json!({"cpu": "16", "memory": "64Gi", "pods": "110"});
    let fields = json!({
        "metadata": {
            "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"},
            "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
        },
        "spec": {"providerID": format!("sandbox://{name}")},
        "status": ready(status, since).with(json!({
            "capacity": room,
            "allocatable": room,
            "nodeInfo": {"bootID": format!("{name}-boot-1")},
        })),
    });
    object("v1", "Node", name, fields)
}

/// A Node's status with only a Ready condition, for [`patch_status`](crate::Cluster::patch_status).
pub fn ready(status: &str, since: Timestamp) -> Value {
    let reason = match status {
        "True" => "KubeletReady",
        "False" => "KubeletNotReady",
        _ => "NodeStatusUnknown",
    };
    json!({"conditions": [{
        "type": "Ready",
        "status": status,
        "reason": reason,
        "lastTransitionTime": time(since),
        "lastHeartbeatTime": time(since),
    }]})
}

/// A CSINode with one driver, and its attach limit if it has one.
pub fn csi_node(node: &str, driver: &str, limit: Option<u32>) -> Value {
    let allocatable = limit.map(|count| json!({"count": count}));
    let entry = json!({"name": driver, "nodeID": node}).with(json!({"allocatable": allocatable}));
    object(STORAGE, "CSINode", node, json!({"spec": {"drivers": [entry]}}))
}

/// A CSIDriver whose volumes need attaching.
pub fn csi_driver(name: &str) -> Value {
    object(STORAGE, "CSIDriver", name, json!({"spec": {"attachRequired": true}}))
}

/// A StorageClass that waits for the first consumer.
pub fn storage_class(name: &str, driver: &str) -> Value {
    let fields = json!({"provisioner": driver, "volumeBindingMode": "WaitForFirstConsumer"});
    object(STORAGE, "StorageClass", name, fields)
}

/// A free 1Gi ReadWriteOnce CSI PersistentVolume.
pub fn pv(name: &str, driver: &str, handle: &str) -> Value {
    let fields = json!({
        "spec": {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "csi": {"driver": driver, "volumeHandle": handle},
        },
        "status": {"phase": "Available"},
    });
    object("v1", "PersistentVolume", name, fields)
}

/// A [`pv`] that is bound to `claim`.
pub fn bound_pv(name: &str, driver: &str, handle: &str, claim: &str) -> Value {
    let (namespace, claim) = split_key(claim);
    pv(name, driver, handle).with(json!({
        "spec": {"claimRef": {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "namespace": namespace,
            "name": claim,
        }},
        "status": {"phase": "Bound"},
    }))
}

/// An unbound 1Gi ReadWriteOnce claim of a class.
pub fn claim(key: &str, class: &str) -> Value {
    object("v1", "PersistentVolumeClaim", key, json!({"spec": claim_spec(class)}))
}

/// A claim that is bound to `pv`.
pub fn bound_claim(key: &str, pv: &str) -> Value {
    claim(key, "").with(json!({
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"volumeName": pv},
        "status": {"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}},
    }))
}

/// An unscheduled pod that uses these claims of its namespace.
pub fn pending_pod(key: &str, claims: &[&str]) -> Value {
    let volumes: Vec<Value> = claims
        .iter()
        .enumerate()
        .map(|(index, claim)| {
            json!({"name": format!("volume-{index}"), "persistentVolumeClaim": {"claimName": claim}})
        })
        .collect();
    object("v1", "Pod", key, json!({"spec": {"containers": [container()], "volumes": volumes}}))
}

/// A pod that is Running on `node` and uses these claims of its namespace.
pub fn pod(key: &str, node: &str, claims: &[&str]) -> Value {
    pending_pod(key, claims)
        .with(json!({"spec": {"nodeName": node}, "status": {"phase": "Running"}}))
}

/// A VolumeAttachment that is attached, under the name that Kubernetes would give it.
pub fn attachment(pv: &str, driver: &str, handle: &str, node: &str) -> Value {
    let fields = json!({
        "spec": {"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": pv}},
        "status": {"attached": true},
    });
    object(STORAGE, "VolumeAttachment", &attachment_name(driver, handle, node), fields)
}

/// The name of a volume's VolumeAttachment on a node.
pub fn attachment_name(driver: &str, handle: &str, node: &str) -> String {
    format!("csi-{}", hex::encode(Sha256::digest(format!("{handle}{driver}{node}"))))
}

/// A CSI volume's name, as in a Node's `volumesAttached`.
pub fn volume_name(driver: &str, handle: &str) -> String {
    format!("kubernetes.io/csi/{driver}^{handle}")
}

/// A StatefulSet whose pods start in parallel, each with a claim `data-NAME-N` of a class.
pub fn stateful_set(key: &str, replicas: u32, class: &str) -> Value {
    let labels = json!({"app": split_key(key).1});
    let mounts = json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    let spec = json!({
        "replicas": replicas,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": labels},
        "template": {
            "metadata": {"labels": labels},
            "spec": {"containers": [container().with(mounts)]},
        },
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim_spec(class)}],
    });
    object("apps/v1", "StatefulSet", key, json!({"spec": spec}))
}

fn claim_spec(class: &str) -> Value {
    json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    })
}

fn container() -> Value {
    json!({"name": "app", "image": APP_IMAGE})
}

/// A time as Kubernetes writes it, in whole seconds.
pub fn time(at: Timestamp) -> String {
    format!("{at:.0}")
}

/// An object's `NAMESPACE/NAME`, or its `NAME` if it has no namespace.
pub fn key(object: &Value) -> String {
    let name = text(&object["metadata"]["name"]);
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{namespace}/{name}"),
        None => name.to_owned(),
    }
}

pub(crate) fn split_key(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("default", key))
}

/// The status of an object's condition of this type, if it has one.
pub fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a str> {
    let conditions = items(&object["status"]["conditions"]);
    conditions.iter().find(|condition| condition["type"] == kind)?["status"].as_str()
}

/// The members of a list. A missing list has none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a string. A missing string is empty.
pub fn text(string: &Value) -> &str {
    string.as_str().unwrap_or_default()
}
