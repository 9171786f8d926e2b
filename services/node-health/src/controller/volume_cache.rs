//! What node-health asks of volume-cache.
//!
//! Only what Kubernetes shows counts: a declared pod is no object to record an Event on. An answer
//! that volume-cache marks as stale is no answer.

use futures::StreamExt;
use moorage_model::Name;
use moorage_node_health_core::state::State;
use moorage_node_health_core::volumes::{NodeVolumes, VolumeUse, Volumes};
use moorage_proto::meta::v1::{EventType, ObjectReference};
use moorage_proto::volumecache::v1::{AttachState, Volume, WatchNodesRequest, WatchVolumesRequest};
use moorage_runtime::peer::{Followed, follow};
use tokio::sync::watch;
use tracing::Instrument;

use super::context::Context;

fn volume_use(volume: &Volume, node: &str) -> Option<VolumeUse> {
    let here = volume.nodes.iter().find(|entry| entry.node == node && entry.observed)?;
    let claims = volume.persistent_volumes.iter().flat_map(|pv| &pv.claims);
    let claim = |ObjectReference { namespace, name, uid }: &ObjectReference| {
        (uid.clone(), format!("{namespace}/{name}"))
    };
    let pods = here.pods.iter().filter(|pod| pod.observed);
    Some(VolumeUse {
        driver: volume.driver.clone(),
        claims: claims.map(claim).collect(),
        pods: pods.map(|pod| (pod.uid.clone(), pod.pod.clone())).collect(),
        attachment: Some(here.volume_attachment.clone()).filter(|name| !name.is_empty()),
        attached: here.state() == AttachState::Attached,
    })
}

/// Keeps `volumes` in step with what is on `node`, for ever.
pub async fn follow_node(context: &Context, node: &str, volumes: &watch::Sender<NodeVolumes>) {
    let mut updates = follow(|| async {
        let request = WatchVolumesRequest { node: node.into(), ..Default::default() };
        let span = tracing::debug_span!("watch a node's volumes", node);
        context.volumes.clone().watch_volumes(request).instrument(span).await
    });
    let publish = |new| volumes.send_if_modified(|old| std::mem::replace(old, new) != *old);
    let (mut on_node, mut synced) = (Volumes::new(), false);
    while let Some(update) = updates.next().await {
        match update {
            Followed::Opened => (on_node, synced) = (Volumes::new(), false),
            Followed::Message(event) => {
                synced |= event.r#type() == EventType::Synced;
                if let Some(volume) = &event.volume {
                    match volume_use(volume, node).filter(|_| event.r#type() != EventType::Deleted)
                    {
                        Some(here) => on_node.insert(volume.name.clone(), here),
                        None => on_node.remove(&volume.name),
                    };
                }
                if event.stale.is_some() {
                    publish(NodeVolumes::Unavailable);
                } else if synced {
                    publish(NodeVolumes::Known(on_node.clone()));
                }
            }
            Followed::Lost(status) => {
                tracing::debug!(
                    node,
                    cause = status.message(),
                    "lost the watch of a node's volumes"
                );
                publish(NodeVolumes::Unavailable);
            }
        }
    }
}

/// Notes, for ever, which nodes have volumes and no Node: they may have been deleted unseen.
pub async fn follow_missing(context: &Context) {
    let mut updates = follow(|| async {
        let request = WatchNodesRequest { missing: true, ..Default::default() };
        let span = tracing::debug_span!("find missing nodes");
        context.volumes.clone().watch_nodes(request).instrument(span).await
    });
    while let Some(update) = updates.next().await {
        match update {
            Followed::Opened => context.change(State::forget_missing),
            Followed::Message(event) => {
                let missing = event.r#type() != EventType::Deleted;
                if let Some(node) = event.node {
                    context.change(|state| state.set_missing(&Name::new(&node.name), missing));
                }
            }
            Followed::Lost(status) => {
                tracing::debug!(cause = status.message(), "lost the watch of missing nodes");
            }
        }
    }
}
