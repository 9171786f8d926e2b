//! Removes a stand-in Node that no failover needs, whoever created it.

use std::time::Duration;

use k8s_openapi::api::core::v1 as core;
use kube::Api;
use kube::api::{DeleteParams, Preconditions};
use moorage_node_health_core::node::Node;
use moorage_node_health_core::stand_in::{self, Cleanup};
use moorage_node_health_core::time::after;
use moorage_runtime::cluster::{ApiError, request};

use crate::controller::live;
use crate::controller::reconciler::{Next, NodeReconciler};
use crate::controller::store::{Written, written};

/// The watch's catching up wakes the loop, unless the Node changes back meanwhile.
const RECHECK: Duration = Duration::from_secs(1);

pub async fn round(reconciler: &NodeReconciler<'_>) -> Result<Next, ApiError> {
    let (context, name) = (reconciler.context, &reconciler.node);
    let is_to_go = |node: &Node| {
        let owner =
            node.out_of_service.owner().and_then(|it| context.state().failures.get(it).cloned());
        node.stand_in_label && !stand_in::is_needed(node, owner.as_deref())
    };
    if !context.view(name).node().is_some_and(is_to_go) {
        return Ok(Next::Wait(None));
    }
    let object = live::node(&context.cluster, name).await?.unwrap_or_default();
    let node = Node::from(&object);
    if let Some(owner) = node.out_of_service.owner() {
        context.load_record(owner).await?;
    }
    if is_to_go(&node) {
        match stand_in::cleanup(&object) {
            Cleanup::Delete => {
                let (uid, resource_version) =
                    (Some(object.metadata.uid), Some(object.metadata.resource_version));
                let only_this =
                    DeleteParams::default().preconditions(Preconditions { uid, resource_version });
                let nodes = Api::<core::Node>::all(context.cluster.client());
                if written(request(nodes.delete(name, &only_this)).await)? == Written::Stored {
                    tracing::info!(node = &**name, "deleted the stand-in Node");
                }
            }
            Cleanup::HandOver(patch) => {
                if context.patch_node(name, patch).await? == Written::Stored {
                    tracing::warn!(
                        node = &**name,
                        "a kubelet has taken the stand-in Node, which lacks the labels, taints and \
                         providerID that it sets on registering; delete the Node and restart the kubelet"
                    );
                }
            }
        }
    }
    Ok(Next::Wait(Some(after(context.clock.now(), RECHECK))))
}
