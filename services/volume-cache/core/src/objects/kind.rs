//! Kubernetes' objects, cut down on arrival to what the cache uses.
//!
//! Records are compared to tell whether an update matters, so they hold nothing that changes
//! without meaning something, such as a heartbeat.

mod attachment;
mod class;
mod deletion;
pub mod migration;
mod node;
mod pod;
pub mod source;
mod storage;

use moorage_model::object::{DecodeError, Encoded};
pub use moorage_model::selector;

pub use self::attachment::{AttachError, Attachment, Subject};
pub use self::class::{Capacity, Class};
pub use self::deletion::Deletion;
pub use self::node::{CsiDriver, CsiNode, Node};
pub use self::pod::{Disk, Pod, PodVolume};
pub use self::storage::{
    AccessModes, Claim, ClaimRef, Local, PersistentVolume, Phase, SELECTED_NODE, Shape,
};
use crate::declaration::Declaration;

/// A kind of object that the cache follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Pod,
    Claim,
    PersistentVolume,
    Attachment,
    Node,
    CsiNode,
    CsiDriver,
    Class,
    Capacity,
    Declaration,
}

/// The record of one object.
#[derive(Clone, Debug)]
pub enum Object {
    Pod(Pod),
    Claim(Claim),
    PersistentVolume(PersistentVolume),
    Attachment(Attachment),
    Node(Node),
    CsiNode(CsiNode),
    CsiDriver(CsiDriver),
    Class(Class),
    Capacity(Capacity),
    Declaration(Declaration),
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 10] = [
        Self::Pod,
        Self::Claim,
        Self::PersistentVolume,
        Self::Attachment,
        Self::Node,
        Self::CsiNode,
        Self::CsiDriver,
        Self::Class,
        Self::Capacity,
        Self::Declaration,
    ];

    /// The kind's API version, its name and its plural, as Kubernetes spells them.
    pub fn spelling(self) -> (&'static str, &'static str, &'static str) {
        const STORAGE: &str = "storage.k8s.io/v1";
        match self {
            Self::Pod => ("v1", "Pod", "pods"),
            Self::Claim => ("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
            Self::PersistentVolume => ("v1", "PersistentVolume", "persistentvolumes"),
            Self::Attachment => (STORAGE, "VolumeAttachment", "volumeattachments"),
            Self::Node => ("v1", "Node", "nodes"),
            Self::CsiNode => (STORAGE, "CSINode", "csinodes"),
            Self::CsiDriver => (STORAGE, "CSIDriver", "csidrivers"),
            Self::Class => (STORAGE, "StorageClass", "storageclasses"),
            Self::Capacity => (STORAGE, "CSIStorageCapacity", "csistoragecapacities"),
            Self::Declaration => ("moorage.io/v1", "VolumeDeclaration", "volumedeclarations"),
        }
    }

    /// The kind that Kubernetes calls `name` in the group of `api_version`, or in any if that is not
    /// known. Other projects have a `Node` and a `VolumeAttachment` too.
    pub fn named(api_version: Option<&str>, name: &str) -> Option<Self> {
        let group = |version: &str| version.rsplit_once('/').map(|(group, _)| group.to_owned());
        Self::ALL.into_iter().find(|kind| {
            let (own_version, own_name, _) = kind.spelling();
            own_name == name
                && api_version.is_none_or(|version| group(version) == group(own_version))
        })
    }

    /// Whether its objects are in namespaces.
    pub fn is_namespaced(self) -> bool {
        matches!(self, Self::Pod | Self::Claim | Self::Capacity)
    }

    /// The record of an object of this kind, or `None` if it has nothing to do with volumes.
    pub fn decode(self, object: &Encoded) -> Result<Option<Object>, DecodeError> {
        Ok(match self {
            Self::Pod => Pod::new(&object.slim()?).map(Object::Pod),
            Self::Claim => Some(Object::Claim(Claim::new(&object.slim()?))),
            Self::PersistentVolume => {
                Some(Object::PersistentVolume(PersistentVolume::new(&object.slim()?)))
            }
            Self::Attachment => Some(Object::Attachment(Attachment::new(object.slim()?))),
            Self::Node => Some(Object::Node(Node::new(&object.slim()?))),
            Self::CsiNode => Some(Object::CsiNode(CsiNode::new(&object.slim()?))),
            Self::CsiDriver => Some(Object::CsiDriver(CsiDriver::new(&object.slim()?))),
            Self::Class => Some(Object::Class(Class::new(&object.slim()?))),
            Self::Capacity => Some(Object::Capacity(Capacity::new(&object.slim()?))),
            Self::Declaration => Some(Object::Declaration(Declaration::decode(object)?)),
        })
    }
}
