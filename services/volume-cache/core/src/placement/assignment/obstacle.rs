//! What keeps a pod off a node: its volumes, the node's state, or its own constraints.

use moorage_model::Name;
use moorage_proto::volumecache::v1::PlanReason;

use crate::index::NodeSet;
use crate::placement::cause::Cause;

/// Why a node cannot take a pod. Its `Display` is for people, and never names the node.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error(transparent)]
    Volume(Cause),
    #[error("the node is not Ready, or is fenced")]
    NotReady,
    #[error("the node is cordoned")]
    Cordoned,
    #[error("the pod does not tolerate the taint {0}")]
    Taint(Name),
    #[error("the node does not match the pod's node selector or node affinity")]
    NodeAffinity,
    #[error("a required pod anti-affinity on {0} keeps the pod off")]
    AntiAffinity(Name),
    #[error("the pod's topology spread constraint on {0} does not allow the node")]
    Spread(Name),
}

impl From<&Obstacle> for PlanReason {
    fn from(obstacle: &Obstacle) -> Self {
        match obstacle {
            Obstacle::NotReady | Obstacle::Cordoned | Obstacle::Volume(Cause::NodeUnknown) => {
                Self::NoAvailableNode
            }
            Obstacle::Taint(_) => Self::Taint,
            Obstacle::NodeAffinity => Self::NodeAffinity,
            Obstacle::AntiAffinity(_) => Self::PodAntiAffinity,
            Obstacle::Spread(_) => Self::TopologySpread,
            Obstacle::Volume(
                Cause::NodeAffinity { .. } | Cause::Zone { .. } | Cause::OtherNodeSelected { .. },
            ) => Self::VolumeTopology,
            Obstacle::Volume(
                Cause::NoVolume { .. } | Cause::ClassTopology { .. } | Cause::Capacity { .. },
            ) => Self::NoStorage,
            Obstacle::Volume(Cause::DriverNotInstalled { .. }) => Self::DriverNotInstalled,
            Obstacle::Volume(Cause::AttachLimit { .. }) => Self::AttachLimit,
            Obstacle::Volume(cause) if cause.eviction_may_help() => Self::VolumeInUse,
            Obstacle::Volume(_) => Self::ClaimUnusable,
        }
    }
}

/// The only nodes that are free of one obstacle, wherever other pods go.
#[derive(Clone)]
pub struct Barrier {
    pub obstacle: Obstacle,
    pub allowed: NodeSet,
}
