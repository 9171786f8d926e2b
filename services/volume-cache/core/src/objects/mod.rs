//! Kubernetes' objects, cut down on arrival to what the cache uses.
//!
//! Records are compared to tell whether an update matters, so they hold nothing that changes
//! without meaning something, such as a heartbeat.

mod attachment;
mod claim_status;
mod class;
mod container;
pub(crate) mod declaration;
mod deletion;
mod driver_pod;
mod event;
mod false_proof;
mod health;
mod ignore;
mod kind;
mod location;
pub mod migration;
mod node;
mod owner;
mod pod;
mod pod_status;
mod record;
mod scheduling;
mod snapshot;
pub mod source;
mod storage;
mod storage_health;
mod workload;

pub use moorage_model::selector;

pub use self::attachment::{AttachError, Attachment, Subject};
pub(crate) use self::claim_status::{Modify, Resize};
pub use self::class::{Capacity, Class};
pub(crate) use self::container::{ContainerProblem, Fault};
pub use self::deletion::Deletion;
pub(crate) use self::driver_pod::DriverPod;
pub(crate) use self::event::{Event, FINDING_CLEARED, FINDING_OPENED, Topic};
pub(crate) use self::false_proof::FalseProof;
pub(crate) use self::health::Health;
pub(crate) use self::ignore::{IGNORE, Ignore};
pub use self::kind::{Kind, Object};
pub(crate) use self::kind::{RecordTable, Records, each_kind};
pub(crate) use self::location::Location;
pub(crate) use self::node::OUT_OF_SERVICE;
pub use self::node::{CsiDriver, CsiNode, Node};
pub(crate) use self::owner::Owner;
pub use self::pod::{Disk, Pod, PodVolume};
pub(crate) use self::pod_status::{Named, PodStatus};
pub(crate) use self::scheduling::{AffinityTerm, Scheduling, Spread, Taint};
pub(crate) use self::snapshot::{SnapshotContent, VolumeSnapshot};
pub use self::storage::{
    AccessModes, Claim, ClaimRef, Local, PersistentVolume, Phase, SELECTED_NODE, Shape,
};
pub(crate) use self::workload::{
    ClaimTemplate, DaemonSet, Job, Quota, ReplicaSet, StatefulSet, Workload,
};
