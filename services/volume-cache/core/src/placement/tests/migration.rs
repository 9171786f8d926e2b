//! In-tree volumes, where the verdicts are those that the real kube-scheduler gave.

use serde_json::json;

use super::*;
use crate::samples::{self, with};

const PORTWORX: &str = "kubernetes.io/portworx-volume";

fn node_with_one_slot(name: &str, migrated: &str) -> [Value; 2] {
    let driver = json!({"name": "pxd.portworx.com", "nodeID": name, "allocatable": {"count": 1}});
    let csi_node = json!({
        "metadata": {"annotations": {"storage.alpha.kubernetes.io/migrated-plugins": migrated}},
        "spec": {"drivers": [driver]},
    });
    [samples::node(name), with(samples::csi_node(name, 1), csi_node)]
}

fn pod(name: &str, node: &str, volume: Value) -> Value {
    let volumes = json!([with(volume, json!({"name": "data"}))]);
    with(samples::pod(name, node, "unused"), json!({"spec": {"volumes": volumes}}))
}

#[test]
fn kube_scheduler_counts_in_tree_portworx_volumes_only_where_they_are_migrated() {
    let inline = |id| json!({"portworxVolume": {"volumeID": id}});
    let claimed = |class| json!({"persistentVolumeClaim": {"claimName": class}});
    let mut others = Vec::new();
    others.extend(node_with_one_slot("migrated", PORTWORX));
    others.extend(node_with_one_slot("in-tree", "kubernetes.io/aws-ebs"));
    for (class, provisioner) in [("old", PORTWORX), ("csi", "pxd.portworx.com")] {
        others.push(json!({
            "kind": "StorageClass",
            "metadata": {"name": class},
            "provisioner": provisioner,
            "volumeBindingMode": "WaitForFirstConsumer",
        }));
        others.push(json!({
            "kind": "PersistentVolumeClaim",
            "metadata": {"namespace": "ns", "name": class},
            "spec": {"storageClassName": class},
        }));
    }
    for (neighbours, ours) in [
        (inline("theirs"), inline("ours")),
        (inline("theirs"), claimed("old")),
        (inline("theirs"), claimed("csi")),
        (claimed("csi"), inline("ours")),
    ] {
        let neighbours = ["migrated", "in-tree"].map(|node| pod(node, node, neighbours.clone()));
        let cache = Cache::of(others.iter().cloned().chain(neighbours));
        let candidate = candidate(&pod("app", "", ours.clone()));
        let feasible = |rules| {
            SchedulingState::new(&cache, rules)
                .filter(&candidate, None, &Victims::default())
                .feasible
        };
        assert_eq!(feasible(Rules::Upstream), ["in-tree"], "{ours}");
        assert!(feasible(Rules::Strict).is_empty(), "{ours}");
    }
}
