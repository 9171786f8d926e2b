//! What volume-cache says is on a node.
//!
//! Only what Kubernetes shows counts: a declared pod is no object to record an Event on. An answer
//! that volume-cache marks as stale is no answer.

use std::collections::BTreeMap;
use std::time::Duration;

use moorage_model::Name;
use moorage_proto::meta::v1::{EventType, ObjectReference};
use moorage_proto::volumecache::v1::{Volume, WatchNodesRequest, WatchVolumesRequest};
use moorage_runtime::backoff::Backoff;
use tokio::sync::watch;
use tonic::Status;
use tracing::Instrument;

use crate::context::Context;
use crate::state::State;

/// The call itself waits for a replica, so short pauses cost little and catch up sooner.
const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));

/// One volume on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub driver: String,
    /// The UID and `namespace/name` of each claim that is bound to it.
    pub claims: Vec<(String, String)>,
    /// The UID and `namespace/name` of each pod that wants it here.
    pub pods: Vec<(String, String)>,
    /// The name of its VolumeAttachment.
    pub attachment: Option<String>,
}

impl Holding {
    fn of(volume: &Volume, node: &str) -> Option<Self> {
        let here = volume.nodes.iter().find(|entry| entry.node == node && entry.observed)?;
        let claims = volume.persistent_volumes.iter().flat_map(|pv| &pv.claims);
        let claim = |ObjectReference { namespace, name, uid }: &ObjectReference| {
            (uid.clone(), format!("{namespace}/{name}"))
        };
        let pods = here.pods.iter().filter(|pod| pod.observed);
        Some(Self {
            driver: volume.driver.clone(),
            claims: claims.map(claim).collect(),
            pods: pods.map(|pod| (pod.uid.clone(), pod.pod.clone())).collect(),
            attachment: Some(here.volume_attachment.clone()).filter(|name| !name.is_empty()),
        })
    }
}

/// The volumes on a node, by name.
pub type Contents = BTreeMap<String, Holding>;

/// How far the question has got.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Survey {
    #[default]
    Asking,
    /// volume-cache is down or stale.
    Unavailable,
    Known(Contents),
}

/// Keeps `survey` in step with what is on `node`, for ever.
pub async fn follow_node(context: &Context, node: &str, survey: &watch::Sender<Survey>) {
    let mut backoff = RETRY;
    let publish = |new: Survey| {
        survey.send_if_modified(|old| std::mem::replace(old, new) != *old);
    };
    loop {
        let following = async {
            let request = WatchVolumesRequest { node: node.into(), ..Default::default() };
            let span = tracing::debug_span!("survey node", node);
            let mut client = context.volumes.clone();
            let mut events = client.watch_volumes(request).instrument(span).await?.into_inner();
            let (mut contents, mut synced) = (Contents::new(), false);
            while let Some(event) = events.message().await? {
                match (event.r#type(), &event.volume) {
                    (EventType::Added | EventType::Modified, Some(volume)) => {
                        contents.remove(&volume.name);
                        contents
                            .extend(Holding::of(volume, node).map(|h| (volume.name.clone(), h)));
                    }
                    (EventType::Deleted, Some(volume)) => drop(contents.remove(&volume.name)),
                    (EventType::Synced, _) => synced = true,
                    _ => {}
                }
                if event.stale.is_some() {
                    publish(Survey::Unavailable);
                } else if synced {
                    backoff.reset();
                    publish(Survey::Known(contents.clone()));
                }
            }
            Ok::<_, Status>(())
        };
        if let Err(status) = following.await {
            tracing::debug!(node, cause = status.message(), "lost the watch of a node's volumes");
        }
        publish(Survey::Unavailable);
        backoff.wait().await;
    }
}

/// Notes, for ever, which nodes have volumes and no Node: they may have been deleted unseen.
pub async fn follow_missing(context: &Context) {
    let mut backoff = RETRY;
    loop {
        let following = async {
            let request = WatchNodesRequest { missing: true, ..Default::default() };
            let span = tracing::debug_span!("find missing nodes");
            let mut client = context.volumes.clone();
            let mut events = client.watch_nodes(request).instrument(span).await?.into_inner();
            context.change(State::forget_missing);
            while let Some(event) = events.message().await? {
                backoff.reset();
                let missing = match event.r#type() {
                    EventType::Added | EventType::Modified => true,
                    EventType::Deleted => false,
                    _ => continue,
                };
                if let Some(node) = event.node {
                    context.change(|state| state.set_missing(&Name::new(&node.name), missing));
                }
            }
            Ok::<_, Status>(())
        };
        if let Err(status) = following.await {
            tracing::debug!(cause = status.message(), "lost the watch of missing nodes");
        }
        backoff.wait().await;
    }
}
