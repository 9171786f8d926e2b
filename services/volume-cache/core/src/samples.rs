//! Small Kubernetes objects for the cores' tests, and a way to feed them to a cache.

use moorage_model::attach_limit::{LiveLimit, PERIOD_ANNOTATION};
use moorage_model::object::Encoded;
use moorage_model::{Key, name};
use serde_json::{Value, json};

use crate::cache::Cache;
use crate::objects::{Kind, source};

pub const DRIVER: &str = "disk.example.com";

/// The name of the volume with this handle.
pub fn csi(handle: &str) -> String {
    format!("kubernetes.io/csi/{DRIVER}^{handle}")
}

/// `object` with `patch` merged in.
pub fn with(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

fn object(kind: &str, namespace: &str, name: &str, rest: Value) -> Value {
    let metadata = json!({"namespace": namespace, "name": name, "uid": format!("uid-{name}")});
    with(json!({"kind": kind, "metadata": metadata}), rest)
}

pub fn node(name: &str) -> Value {
    object(
        "Node",
        "",
        name,
        json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
    )
}

pub fn csi_node(name: &str, limit: i32) -> Value {
    object(
        "CSINode",
        "",
        name,
        json!({"spec": {"drivers": [{"name": DRIVER, "allocatable": {"count": limit}}]}}),
    )
}

pub fn csi_driver(attach_required: bool) -> Value {
    object("CSIDriver", "", DRIVER, json!({"spec": {"attachRequired": attach_required}}))
}

pub fn with_live_limit(csi_node: Value, live: i32, published: i32) -> Value {
    let limit = LiveLimit { live, published: Some(published) };
    with(csi_node, json!({"metadata": {"annotations": {LiveLimit::key(DRIVER): limit.value()}}}))
}

pub fn with_period_annotation(csi_driver: Value) -> Value {
    with(csi_driver, json!({"metadata": {"annotations": {PERIOD_ANNOTATION: "10"}}}))
}

pub fn persistent_volume(name: &str, handle: &str, claim: &str) -> Value {
    let spec = json!({"csi": {"driver": DRIVER, "volumeHandle": handle}, "claimRef": {"namespace": "ns", "name": claim}});
    object("PersistentVolume", "", name, json!({"spec": spec}))
}

pub fn claim(name: &str, persistent_volume: &str) -> Value {
    object("PersistentVolumeClaim", "ns", name, json!({"spec": {"volumeName": persistent_volume}}))
}

pub fn pod(name: &str, node: &str, claim: &str) -> Value {
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]);
    object("Pod", "ns", name, json!({"spec": {"nodeName": node, "volumes": volumes}}))
}

pub fn attachment(persistent_volume: &str, handle: &str, node: &str) -> Value {
    let name = source::attachment_name(&csi(handle), node).unwrap();
    let spec = json!({"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": persistent_volume}});
    object("VolumeAttachment", "", &name, json!({"spec": spec, "status": {"attached": true}}))
}

pub fn identify(object: &Value) -> (Kind, Key) {
    let kind = Kind::named(None, object["kind"].as_str().unwrap()).unwrap();
    let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default();
    (kind, name::key(field("namespace"), field("name")))
}

impl Cache {
    pub fn of(objects: impl IntoIterator<Item = Value>) -> Self {
        let mut cache = Self::default();
        objects.into_iter().for_each(|object| cache.put(&object));
        cache.settle();
        cache
    }

    /// Applies `object` without settling.
    pub fn put(&mut self, object: &Value) {
        let (kind, key) = identify(object);
        match kind.decode(&Encoded::Json(object.to_string().into())).unwrap() {
            Some(record) => self.graph.apply(key, record),
            None => self.graph.delete(kind, key),
        }
    }

    /// Deletes `object` without settling.
    pub fn take(&mut self, object: &Value) {
        let (kind, key) = identify(object);
        self.graph.delete(kind, key);
    }
}
