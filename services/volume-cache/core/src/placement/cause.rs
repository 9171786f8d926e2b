//! Why a node cannot take a pod, in plain words.
//!
//! A cause never mentions the node itself, so that nodes with the same trouble group together.

use moorage_model::{Key, Name};

/// Why a node cannot take a pod. Its `Display` is a sentence for people.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("there is no such node")]
    NodeUnknown,
    #[error("claim {claim} does not exist")]
    ClaimMissing { claim: Key },
    #[error("claim {claim} has not been made yet for the pod's ephemeral volume")]
    EphemeralClaimMissing { claim: Key },
    #[error("claim {claim} is being deleted")]
    ClaimTerminating { claim: Key },
    #[error("claim {claim} has lost its PersistentVolume")]
    ClaimLost { claim: Key },
    #[error("claim {claim} has the name of the pod's ephemeral volume, but is not the pod's")]
    ClaimNotOwned { claim: Key },
    #[error("claim {claim} is not bound yet, and Kubernetes must bind it before a node is chosen")]
    ClaimUnbound { claim: Key },
    #[error("claim {claim} is not bound, and its storage class {class} does not exist")]
    ClassMissing { claim: Key, class: Name },
    #[error("claim {claim} is bound to PersistentVolume {volume}, which does not exist")]
    VolumeMissing { claim: Key, volume: Name },
    #[error("in-tree volume {volume} is in a form that its CSI driver cannot take over")]
    VolumeInvalid { volume: Name },
    #[error("volume {volume} of claim {claim} cannot be reached from the node (node affinity)")]
    NodeAffinity { claim: Key, volume: Name },
    #[error("volume {volume} of claim {claim} is labelled for another zone or region")]
    Zone { claim: Key, volume: Name },
    #[error("the volume of claim {claim} is being provisioned for node {node}")]
    OtherNodeSelected { claim: Key, node: Name },
    #[error("no free volume on the node suits claim {claim}, and class {class} cannot make one")]
    NoVolume { claim: Key, class: Name },
    #[error(
        "class {class} may not make a volume for claim {claim} on the node (allowedTopologies)"
    )]
    ClassTopology { claim: Key, class: Name },
    #[error("class {class} has too little free storage on the node for claim {claim}")]
    Capacity { claim: Key, class: Name },
    #[error("driver {driver} is not registered on the node yet")]
    DriverNotInstalled { driver: Name },
    #[error("a pod on the node already uses {disk}, and they cannot share it")]
    DiskConflict { disk: Name },
    #[error("claim {claim} is ReadWriteOncePod, and pod {pod} has it")]
    ReadWriteOncePod { claim: Key, pod: Key },
    #[error("claim {claim} is ReadWriteOnce, and pod {pod} has it on node {node}")]
    ReadWriteOnce { claim: Key, pod: Key, node: Name },
    #[error("the node has too few free attach slots for driver {driver}")]
    AttachLimit { driver: Name },
}

impl Cause {
    /// Whether evicting pods could remove it.
    pub fn eviction_may_help(&self) -> bool {
        matches!(
            self,
            Self::DiskConflict { .. }
                | Self::ReadWriteOncePod { .. }
                | Self::ReadWriteOnce { .. }
                | Self::AttachLimit { .. }
        )
    }

    /// The claim that it concerns, if it concerns one.
    pub fn claim(&self) -> Option<&Key> {
        match self {
            Self::ClaimMissing { claim }
            | Self::EphemeralClaimMissing { claim }
            | Self::ClaimTerminating { claim }
            | Self::ClaimLost { claim }
            | Self::ClaimNotOwned { claim }
            | Self::ClaimUnbound { claim }
            | Self::ClassMissing { claim, .. }
            | Self::VolumeMissing { claim, .. }
            | Self::NodeAffinity { claim, .. }
            | Self::Zone { claim, .. }
            | Self::OtherNodeSelected { claim, .. }
            | Self::NoVolume { claim, .. }
            | Self::ClassTopology { claim, .. }
            | Self::Capacity { claim, .. }
            | Self::ReadWriteOncePod { claim, .. }
            | Self::ReadWriteOnce { claim, .. } => Some(claim),
            Self::NodeUnknown
            | Self::VolumeInvalid { .. }
            | Self::DriverNotInstalled { .. }
            | Self::DiskConflict { .. }
            | Self::AttachLimit { .. } => None,
        }
    }
}
