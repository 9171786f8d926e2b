//! What volume-cache says is on a node.

use std::collections::BTreeMap;

/// One volume on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeUse {
    pub driver: String,
    /// The UID and `namespace/name` of each claim that is bound to it.
    pub claims: Vec<(String, String)>,
    /// The UID and `namespace/name` of each pod that wants it here.
    pub pods: Vec<(String, String)>,
    /// The name of its VolumeAttachment.
    pub attachment: Option<String>,
    /// It is attached, which an in-tree volume is without a VolumeAttachment.
    pub attached: bool,
}

impl VolumeUse {
    /// A pod has it attached without a claim.
    #[doc(hidden)]
    pub fn is_inline_disk(&self) -> bool {
        self.claims.is_empty()
            && !self.pods.is_empty()
            && (self.attached || self.attachment.is_some())
    }
}

/// The volumes on a node, by name.
pub type Volumes = BTreeMap<String, VolumeUse>;

/// What is known of the volumes on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum NodeVolumes {
    #[default]
    Pending,
    /// volume-cache is down or stale.
    Unavailable,
    Known(Volumes),
}

/// Whether a node's volumes can attach on another Ready node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Mobility {
    /// volume-cache is down or stale, or refused the question.
    #[default]
    Unknown,
    Known {
        /// At least one can.
        any_movable: bool,
        /// The claims that cannot, as `namespace/name`.
        pinned: Vec<String>,
    },
}
