//! Kubernetes' objects, cut down on arrival to what the cache uses.
//!
//! Records are compared to tell whether an update matters, so they hold nothing that changes
//! without meaning something, such as a heartbeat.

mod attachment;
mod class;
pub(crate) mod declaration;
mod deletion;
mod kind;
pub mod migration;
mod node;
mod pod;
mod record;
pub mod source;
mod storage;

pub use moorage_model::selector;

pub use self::attachment::{AttachError, Attachment, Subject};
pub use self::class::{Capacity, Class};
pub use self::deletion::Deletion;
pub use self::kind::{Kind, Object};
pub(crate) use self::kind::{Records, each_kind};
pub use self::node::{CsiDriver, CsiNode, Node};
pub use self::pod::{Disk, Pod, PodVolume};
pub use self::storage::{
    AccessModes, Claim, ClaimRef, Local, PersistentVolume, Phase, SELECTED_NODE, Shape,
};
