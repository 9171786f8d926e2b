//! An object of each kind that is served.

use moorage_e2e::With;
use moorage_e2e::objects::{self, object, text};
use serde_json::{Value, json};

pub const DRIVER: &str = "disk.example.com";

/// One object of each of the sixteen kinds, with the path of its collection.
pub fn samples(name: &str) -> [(&'static str, Value); 16] {
    let labels = json!({"app": "a"});
    let containers = json!([{"name": "c", "image": "i"}]);
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    let workload = json!({"spec": {"selector": {"matchLabels": labels}, "template": template}});
    let replicator = json!({"spec": {"selector": labels, "template": template}});
    let attachment = objects::attachment(name, DRIVER, name, "n1");
    let (storage, scheduling) = ("storage.k8s.io/v1", "scheduling.k8s.io/v1");
    [
        ("pods", objects::pending_pod(name, &["data"])),
        ("nodes", objects::node(name)),
        ("configmaps", object("v1", "ConfigMap", name, json!({"data": {"queues": "é"}}))),
        ("persistentvolumes", objects::pv(name, DRIVER, name)),
        ("persistentvolumeclaims", objects::claim(name, "fast")),
        ("storageclasses", objects::storage_class(name, DRIVER)),
        ("csinodes", objects::csi_node(name, DRIVER, Some(3))),
        ("csidrivers", objects::csi_driver(name)),
        (
            "csistoragecapacities",
            object(storage, "CSIStorageCapacity", name, json!({"storageClassName": "fast"})),
        ),
        ("namespaces", objects::namespace(name)),
        ("priorityclasses", object(scheduling, "PriorityClass", name, json!({"value": 7}))),
        ("services", object("v1", "Service", name, json!({"spec": {"ports": [{"port": 80}]}}))),
        ("replicationcontrollers", object("v1", "ReplicationController", name, replicator)),
        ("replicasets", object("apps/v1", "ReplicaSet", name, workload.clone())),
        ("statefulsets", object("apps/v1", "StatefulSet", name, workload)),
        ("volumeattachments", attachment.with(json!({"metadata": {"name": name}}))),
    ]
    .map(|(plural, sample)| (plural, sample.with(json!({"status": null}))))
}

/// The path of a kind's objects in `namespace`, or of all of them if that is empty.
pub fn collection(plural: &str, sample: &Value, namespace: &str) -> String {
    let version = text(&sample["apiVersion"]);
    let root = if version.contains('/') { "apis" } else { "api" };
    let scope =
        if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    format!("/{root}/{version}{scope}/{plural}")
}
