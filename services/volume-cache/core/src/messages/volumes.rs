//! Views as the API's messages.

use moorage_model::Name;
use moorage_model::name::split_key;
use moorage_proto::meta::v1::ObjectReference;
use moorage_proto::time::timestamp;
use moorage_proto::volumecache::v1 as api;

use crate::cache::{NodeView, Presence, Slots};
use crate::declaration::Stamp;
use crate::findings::Chain;
use crate::graph::{AttachState, Backing, OnNode, User, Volume};
use crate::objects::{AttachError, ClaimRef, Location, source};

impl From<&Volume> for api::Volume {
    fn from(volume: &Volume) -> Self {
        Self {
            name: volume.name.to_string(),
            driver: volume.driver.to_string(),
            observed: volume.is_observed(),
            declared: volume.declared.as_deref().map(Into::into),
            persistent_volumes: volume.backings.iter().map(Into::into).collect(),
            nodes: volume.nodes.iter().map(Into::into).collect(),
            unidentified: source::is_stand_in(&volume.name),
            unused: volume.unused,
            idle_since: volume.idle_since.map(timestamp),
        }
    }
}

/// The sizes of `volumes`, added up. PersistentVolumes that stand for one volume count once.
pub fn total_bytes(volumes: &[api::Volume]) -> i64 {
    let size = |it: &api::Volume| it.persistent_volumes.iter().map(|it| it.capacity_bytes).max();
    volumes.iter().filter_map(size).fold(0, i64::saturating_add)
}

impl From<&Stamp> for api::Declaration {
    fn from(stamp: &Stamp) -> Self {
        Self {
            user: stamp.user.clone(),
            client: stamp.client.clone(),
            time: Some(timestamp(stamp.time)),
        }
    }
}

impl From<&Backing> for api::PersistentVolume {
    fn from(backing: &Backing) -> Self {
        let details = backing.details.as_ref().map(|it| {
            let mut zones = Location { affinity: it.affinity.as_ref(), labels: &it.labels }.zones();
            zones.sort_unstable();
            zones.dedup();
            Self {
                capacity_bytes: it.bytes,
                zones: zones.into_iter().map(Into::into).collect(),
                phase: format!("{:?}", it.phase),
                reclaim_policy: it.reclaim_policy.to_string(),
                claim_ref: it.claim_ref.as_deref().map(Into::into),
                ..Self::default()
            }
        });
        Self {
            name: backing.name.to_string(),
            claims: backing.claims.iter().map(Into::into).collect(),
            storage_class: backing.class.to_string(),
            local: backing.local.as_ref().map(|local| api::LocalSource {
                path: local.path.to_string(),
                hosts: local.hosts.iter().map(ToString::to_string).collect(),
            }),
            missing: backing.missing,
            ..details.unwrap_or_default()
        }
    }
}

impl From<&ClaimRef> for ObjectReference {
    fn from(claim: &ClaimRef) -> Self {
        let (namespace, name) = split_key(&claim.key);
        Self { namespace: namespace.into(), name: name.into(), uid: claim.uid.to_string() }
    }
}

impl From<AttachState> for api::AttachState {
    fn from(state: AttachState) -> Self {
        match state {
            AttachState::Pending => Self::Pending,
            AttachState::Attaching => Self::Attaching,
            AttachState::Attached => Self::Attached,
            AttachState::Detaching => Self::Detaching,
            AttachState::Failing => Self::Failing,
            AttachState::NoAttachNeeded => Self::NoAttachNeeded,
            AttachState::Unknown => Self::Unknown,
        }
    }
}

impl From<&Chain<'_>> for api::Chain {
    fn from(chain: &Chain) -> Self {
        let text = |name: Option<&Name>| name.map(ToString::to_string).unwrap_or_default();
        Self {
            pod: text(chain.pod),
            claim: text(chain.claim),
            persistent_volume: text(chain.persistent_volume),
            volume: text(chain.volume),
            volume_attachment: text(chain.on.and_then(|on| on.attachment.as_ref())),
            node: text(chain.node),
            state: chain.on.map(|on| api::AttachState::from(on.state).into()),
            error: chain.on.and_then(|on| on.error.as_deref()).map(Into::into),
        }
    }
}

impl From<&OnNode> for api::VolumeNode {
    fn from(on: &OnNode) -> Self {
        Self {
            node: on.node.to_string(),
            state: api::AttachState::from(on.state).into(),
            since: on.since.map(timestamp),
            in_use: on.in_use,
            volume_attachment: on.attachment.as_deref().unwrap_or_default().into(),
            error: on.error.as_deref().map(Into::into),
            pods: on.pods.iter().map(Into::into).collect(),
            observed: on.observed,
            declared: on.declared.as_deref().map(Into::into),
        }
    }
}

impl From<&AttachError> for api::AttachError {
    fn from(error: &AttachError) -> Self {
        Self {
            detach: error.detach,
            message: error.message.clone(),
            code: error.code,
            time: error.time.map(timestamp),
        }
    }
}

impl From<&User> for api::VolumePod {
    fn from(user: &User) -> Self {
        Self {
            pod: user.pod.to_string(),
            uid: user.uid.as_deref().unwrap_or_default().into(),
            terminating: user.terminating,
            observed: user.uid.is_some(),
            declared: user.declared.as_deref().map(Into::into),
        }
    }
}

impl From<&NodeView> for api::Node {
    fn from(node: &NodeView) -> Self {
        let presence = match node.presence {
            Presence::Present => api::NodePresence::Present,
            Presence::Missing => api::NodePresence::Missing,
            Presence::Declared => api::NodePresence::Declared,
        };
        Self {
            name: node.name.to_string(),
            presence: presence.into(),
            ready: node.ready,
            ready_transition_time: node.ready_changed.map(timestamp),
            zone: node.zone.to_string(),
            volume_count: node.volumes,
            fenced: node.fenced,
            halted: node.halted,
            slots: node.slots.iter().map(Into::into).collect(),
        }
    }
}

impl From<&Slots> for api::Slots {
    fn from(slots: &Slots) -> Self {
        let Slots { driver, installed, used, declared, published, live } = slots;
        Self {
            driver: driver.to_string(),
            installed: *installed,
            used: *used,
            declared: *declared,
            allowed: slots.allowed(),
            published: *published,
            live: *live,
        }
    }
}
