//! The Node that stands in for a deleted one.
//!
//! Kubernetes evicts and detaches at once only for a Node that has the out-of-service taint. So a
//! failover of a deleted node creates one of that name, cordoned and tainted from the start. It has
//! no finalizer: if a cloud controller deletes it, it is created again. It has no owner either, since
//! a kubelet that registers under the name takes it over, and must not lose it to garbage collection.
//!
//! Whether it is still needed follows from the Node and the record alone, so a crash leaks none.

use moorage_model::wire;
use serde_json::{Value, json};

use crate::failover::status::Step;
use crate::node::{Node, STAND_IN};
use crate::record::Record;
use crate::taint::{self, Mark};

/// A kubelet sets this when it registers, before it posts any status.
const HOSTNAME: &str = "kubernetes.io/hostname";

/// The Node to create.
pub fn manifest(name: &str, mark: &Mark) -> Value {
    let tainted = taint::adding(&wire::Node::default(), mark);
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {STAND_IN: "true"},
            "annotations": tainted["metadata"]["annotations"],
        },
        "spec": {"unschedulable": true, "taints": tainted["spec"]["taints"]},
    })
}

/// Whether `node` is a stand-in that `owner`, the record that its taint names, still needs.
pub fn is_needed(node: &Node, owner: Option<&Record>) -> bool {
    let step = owner.and_then(Record::step);
    node.is_stand_in()
        && matches!(step, Some(Step::Tainting | Step::Releasing | Step::Detaching | Step::Other))
}

/// How to be rid of a Node with our label that is not needed.
#[derive(Debug, PartialEq)]
pub enum Cleanup {
    Delete,
    /// Apply this merge patch. A kubelet registers only once, so its Node must not be deleted.
    HandOver(Value),
}

pub fn cleanup(object: &wire::Node) -> Cleanup {
    let node = Node::from(object);
    if node.is_stand_in() && !object.metadata.labels.contains_key(HOSTNAME) {
        return Cleanup::Delete;
    }
    // The very boot that was fenced may still have the volumes mounted, so it keeps the taint.
    let is_fenced_boot = !node.boot_id.is_empty() && node.boot_id == node.fenced_boot_id;
    let mut patch = if is_fenced_boot || node.out_of_service.is_foreign() {
        json!({"metadata": {"resourceVersion": object.metadata.resource_version}})
    } else {
        taint::removing(object)
    };
    patch["metadata"]["labels"] = json!({STAND_IN: null});
    patch["spec"]["unschedulable"] = json!(false);
    Cleanup::HandOver(patch)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_stand_in_is_deleted_unless_a_kubelet_has_taken_it() {
        let (hold_down, now) = (Duration::ZERO, jiff::Timestamp::UNIX_EPOCH);
        let created = manifest("n", &Mark { record: "n-1", boot_id: "old", hold_down, now });
        let after = |hostname: Option<&str>, boot_id: &str| {
            let mut node: wire::Node = serde_json::from_value(created.clone()).unwrap();
            node.metadata.labels.extend(hostname.map(|name| (HOSTNAME.into(), name.into())));
            node.status.node_info.boot_id = boot_id.into();
            match cleanup(&node) {
                Cleanup::Delete => "deleted",
                Cleanup::HandOver(patch) if patch["spec"]["taints"] == json!([]) => "untainted",
                Cleanup::HandOver(_) => "still tainted",
            }
        };
        assert_eq!(after(None, ""), "deleted");
        assert_eq!(after(Some("n"), ""), "untainted");
        assert_eq!(after(Some("n"), "new"), "untainted");
        assert_eq!(after(None, "old"), "still tainted");
    }
}
