//! Placement's cores on small clusters.

mod cases;
mod churn;
mod filter;
mod gangs;
mod migration;
mod reservations;

use moorage_model::name;
use serde_json::{Value, from_value, json};

use super::*;
use crate::cache::Cache;
use crate::objects::SELECTED_NODE;
use crate::samples::{self, DRIVER, with};

pub const HOST: &str = "kubernetes.io/hostname";
const BOTH: [Rules; 2] = [Rules::Strict, Rules::Upstream];

/// A node with its CSINode.
pub fn node(name: &str, limit: i32) -> [Value; 2] {
    let labelled = json!({"metadata": {"labels": {HOST: name}}});
    [with(samples::node(name), labelled), samples::csi_node(name, limit)]
}

/// The classes `made`, whose volumes the driver makes, and `local`, whose volumes exist.
pub fn classes() -> [Value; 2] {
    [("made", DRIVER), ("local", "kubernetes.io/no-provisioner")].map(|(name, provisioner)| {
        json!({
            "kind": "StorageClass",
            "metadata": {"name": name},
            "provisioner": provisioner,
            "volumeBindingMode": "WaitForFirstConsumer",
        })
    })
}

pub fn metered_driver() -> Value {
    with(samples::csi_driver(true), json!({"spec": {"storageCapacity": true}}))
}

/// The capacity of class `made` on `node`.
pub fn pool(node: &str, gibibytes: u32) -> Value {
    json!({
        "kind": "CSIStorageCapacity",
        "metadata": {"namespace": "ns", "name": node},
        "storageClassName": "made",
        "nodeTopology": {"matchLabels": {HOST: node}},
        "capacity": format!("{gibibytes}Gi"),
    })
}

pub fn waiting(name: &str, class: &str, gibibytes: u32) -> Value {
    let spec = json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": format!("{gibibytes}Gi")}},
    });
    with(samples::claim(name, ""), json!({"spec": spec}))
}

fn selected(claim: Value, node: &str) -> Value {
    with(claim, json!({"metadata": {"annotations": {SELECTED_NODE: node}}}))
}

pub fn bound_to(claim: Value, volume: &str) -> Value {
    let annotations = json!({"pv.kubernetes.io/bind-completed": "yes"});
    with(claim, json!({"metadata": {"annotations": annotations}, "spec": {"volumeName": volume}}))
}

/// A free volume of class `local` on `node`.
pub fn free(name: &str, node: &str, gibibytes: u32) -> Value {
    let term = json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]});
    let spec = json!({
        "claimRef": null,
        "storageClassName": "local",
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": format!("{gibibytes}Gi")},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    });
    let volume = samples::persistent_volume(name, name, "");
    with(volume, json!({"spec": spec, "status": {"phase": "Available"}}))
}

pub fn kept_for(volume: Value, claim: &str) -> Value {
    let reference = json!({"namespace": "ns", "name": claim, "uid": format!("uid-{claim}")});
    with(volume, json!({"spec": {"claimRef": reference}}))
}

/// A ReadWriteOnce claim and its volume, both called `name`, that every node reaches.
pub fn bound(name: &str) -> [Value; 2] {
    let volume = with(kept_for(free(name, "", 1), name), json!({"spec": {"nodeAffinity": null}}));
    [bound_to(waiting(name, "local", 1), name), volume]
}

/// A pod on `node`, or with an empty name a pending one.
pub fn pod(name: &str, node: &str, claims: &[&str]) -> Value {
    let volume = |claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}});
    let volumes: Vec<_> = claims.iter().map(volume).collect();
    with(samples::pod(name, node, ""), json!({"spec": {"volumes": volumes}}))
}

fn cluster(parts: &[&[Value]]) -> Cache {
    Cache::of(parts.concat().into_iter().chain(classes()))
}

fn update(cache: &mut Cache, objects: &[Value]) {
    objects.iter().for_each(|object| cache.put(object));
    cache.settle();
}

/// The nodes that take a pending pod with these claims, with spaces between.
fn feasible(state: SchedulingState<'_>, claims: &[&str]) -> String {
    let pod = candidate(&pod("new", "", claims));
    sorted(&state.filter(&pod, None, &Victims::default()).feasible).join(" ")
}

fn candidate(pod: &Value) -> Candidate {
    Candidate::new(&from_value(pod.clone()).unwrap())
}

fn sorted<'a>(nodes: &[&'a str]) -> Vec<&'a str> {
    let mut nodes = nodes.to_vec();
    nodes.sort_unstable();
    nodes
}
