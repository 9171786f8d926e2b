//! A pod, as far as its volumes go.

use jiff::Timestamp;
use moorage_runtime::{Key, Name, name, wire};

use super::source::Source;

/// A pod that has at least one volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    /// Its UID.
    pub uid: Name,
    /// The node that it is bound to.
    pub node: Option<Name>,
    /// It has succeeded or failed, so it holds nothing.
    pub finished: bool,
    /// It is being deleted.
    pub terminating: bool,
    /// When it was bound, or created if that is not recorded.
    pub since: Option<Timestamp>,
    /// Its volumes, in the order of its spec.
    pub volumes: Box<[PodVolume]>,
}

/// One entry of a pod's `spec.volumes`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodVolume {
    /// A claim.
    Claim(Key),
    /// The claim made for a generic ephemeral volume. It counts only if the pod owns it.
    Ephemeral(Key),
    /// A volume that the pod spells out.
    Inline(Source),
}

impl Pod {
    /// The record of `pod`, unless it has no volumes.
    pub fn new(pod: &wire::Pod) -> Option<Self> {
        let metadata = &pod.metadata;
        let volumes: Box<[_]> =
            pod.spec.volumes.iter().filter_map(|volume| PodVolume::new(metadata, volume)).collect();
        let mut conditions = pod.status.conditions.iter();
        let scheduled = conditions.find(|c| c.r#type == "PodScheduled" && c.status == "True");
        let scheduled = scheduled.and_then(|condition| condition.last_transition_time.get());
        (!volumes.is_empty()).then(|| Self {
            uid: Name::new(&metadata.uid),
            node: Name::non_empty(&pod.spec.node_name),
            finished: matches!(&*pod.status.phase, "Succeeded" | "Failed"),
            terminating: metadata.deletion_timestamp.get().is_some(),
            since: scheduled.or(metadata.creation_timestamp.get()),
            volumes,
        })
    }

    /// The node where the pod wants its volumes, while it does.
    pub fn active_on(&self) -> Option<&Name> {
        self.node.as_ref().filter(|_| !self.finished)
    }
}

impl PodVolume {
    fn new(pod: &wire::ObjectMeta, volume: &wire::Volume) -> Option<Self> {
        if let Some(claim) = &volume.inline.persistent_volume_claim {
            Some(Self::Claim(name::key(&pod.namespace, &claim.claim_name)))
        } else if volume.inline.ephemeral.is_some() {
            Some(Self::Ephemeral(name::key(
                &pod.namespace,
                &format!("{}-{}", pod.name, volume.name),
            )))
        } else {
            Source::of_inline(pod, volume).map(Self::Inline)
        }
    }
}
