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
