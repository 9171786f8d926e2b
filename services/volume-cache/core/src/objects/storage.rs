//! Claims and PersistentVolumes.

use std::sync::Arc;

use jiff::Timestamp;
use moorage_model::object::{DecodeError, Encoded};
use moorage_model::selector::{Labels, Selector};
use moorage_model::{Key, Name, name, wire};

use super::claim_status::ClaimStatus;
use super::class::bytes;
use super::deletion::Deletion;
use super::ignore::Ignore;
use super::location::Location;
use super::owner::Owner;
use super::record::{Message, Record, message, record};
use super::source::Source;

/// The annotation by which a scheduler asks for a claim's volume to be made for a node.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
/// Overrides `storageClassName`, on claims and on volumes.
const LEGACY_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

bitflags::bitflags! {
    /// The ways in which a volume may be mounted.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct AccessModes: u8 {
        /// By the pods of one node.
        const READ_WRITE_ONCE = 1;
        /// On many nodes, for reading.
        const READ_ONLY_MANY = 1 << 1;
        /// On many nodes.
        const READ_WRITE_MANY = 1 << 2;
        /// By one pod.
        const READ_WRITE_ONCE_POD = 1 << 3;
    }
}

impl AccessModes {
    pub(super) fn new(modes: &[String]) -> Self {
        let mode = |mode: &String| match &**mode {
            "ReadWriteOnce" => Self::READ_WRITE_ONCE,
            "ReadOnlyMany" => Self::READ_ONLY_MANY,
            "ReadWriteMany" => Self::READ_WRITE_MANY,
            "ReadWriteOncePod" => Self::READ_WRITE_ONCE_POD,
            _ => Self::empty(),
        };
        modes.iter().map(mode).collect()
    }

    /// Whether a volume with these modes is attached to only one node at a time.
    pub fn is_single_node(self) -> bool {
        !self.is_empty() && !self.intersects(Self::READ_ONLY_MANY | Self::READ_WRITE_MANY)
    }
}

/// The phase in a claim's or a PersistentVolume's status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Also stands for a phase that is unset or unknown.
    Pending,
    /// A volume is free.
    Available,
    /// It has its claim, or its volume.
    Bound,
    /// A volume's claim is gone.
    Released,
    /// A volume could not be reclaimed.
    Failed,
    /// A claim's volume is gone.
    Lost,
}

impl Phase {
    fn new(phase: &str) -> Self {
        match phase {
            "Available" => Self::Available,
            "Bound" => Self::Bound,
            "Released" => Self::Released,
            "Failed" => Self::Failed,
            "Lost" => Self::Lost,
            _ => Self::Pending,
        }
    }
}

/// What a claim asks for, or a PersistentVolume offers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// The size.
    pub bytes: i64,
    /// The access modes.
    pub modes: AccessModes,
    /// A raw block device, not a file system.
    pub block: bool,
    /// The VolumeAttributesClass; empty for none.
    pub attributes: Name,
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// Its UID.
    pub uid: Name,
    /// The UID of the object that controls it.
    pub owner: Option<Name>,
    /// The PersistentVolume that it names.
    pub persistent_volume: Option<Name>,
    /// Its phase.
    pub phase: Phase,
    /// The PersistentVolume controller has finished binding it.
    pub bind_completed: bool,
    /// When it was made.
    pub created: Option<Timestamp>,
    /// Set while it is being deleted.
    pub deletion: Option<Box<Deletion>>,
    /// Its storage class; empty for none.
    pub class: Name,
    /// What it asks for.
    pub shape: Shape,
    /// The labels that it asks of a free PersistentVolume.
    pub selector: Option<Selector>,
    /// The node that a scheduler chose for its volume.
    pub selected_node: Option<Name>,
    /// The findings that it accepts.
    #[doc(hidden)]
    pub ignore: Ignore,
    /// Set while it is being filled or changed, or is unhealthy.
    #[doc(hidden)]
    pub status: Option<Box<ClaimStatus>>,
    /// When its last pod went, in a cluster that records that.
    #[doc(hidden)]
    pub unused_since: Option<Timestamp>,
    /// What controls it, unless that is a pod.
    #[doc(hidden)]
    pub workload: Option<Owner>,
}

impl Claim {
    /// The record of `claim`.
    pub fn new(claim: &wire::PersistentVolumeClaim) -> Self {
        let wire::PersistentVolumeClaim { metadata, spec, status } = claim;
        let class = metadata.annotations.get(LEGACY_CLASS).or(spec.storage_class_name.as_ref());
        let owner = metadata.owner_references.iter().find(|owner| owner.controller);
        Self {
            uid: Name::new(&metadata.uid),
            owner: owner.map(|owner| Name::new(&owner.uid)),
            persistent_volume: Name::non_empty(&spec.volume_name),
            phase: Phase::new(&status.phase),
            bind_completed: metadata.annotations.contains_key(BIND_COMPLETED),
            created: metadata.creation_timestamp.get(),
            deletion: Deletion::of(metadata),
            ignore: Ignore::of(metadata),
            class: class.map(|class| Name::new(class)).unwrap_or_default(),
            shape: Shape {
                bytes: bytes(spec.resources.requests.get("storage")).unwrap_or(0),
                modes: AccessModes::new(&spec.access_modes),
                block: spec.volume_mode() == "Block",
                attributes: Name::new(spec.volume_attributes_class_name()),
            },
            selector: spec.selector.as_ref().map(Selector::of_labels),
            selected_node: metadata.annotations.get(SELECTED_NODE).map(|node| Name::new(node)),
            status: None,
            unused_since: None,
            workload: Owner::of(metadata).filter(|it| *it.kind != *"Pod"),
        }
    }

    /// Its PersistentVolume, once the binding is complete.
    pub fn bound_to(&self) -> Option<&Name> {
        self.persistent_volume.as_ref().filter(|_| self.bind_completed)
    }

    /// The node that its volume is being made for, until it has one.
    pub fn provisioning_for(&self) -> Option<&Name> {
        self.selected_node.as_ref().filter(|_| self.persistent_volume.is_none())
    }
}

/// Which claim is meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimRef {
    /// Its namespace and name.
    pub key: Key,
    /// Its UID; empty when any claim of that name will do.
    pub uid: Name,
}

/// A PersistentVolume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PersistentVolume {
    /// The volume that it stands for.
    pub source: Source,
    /// The claim that it is bound to or kept for.
    pub claim: Option<ClaimRef>,
    /// Its storage class; empty for none.
    pub class: Name,
    /// Set for a local volume.
    pub local: Option<Arc<Local>>,
    /// Its phase.
    pub phase: Phase,
    /// When it entered that phase.
    pub phase_changed: Option<Timestamp>,
    /// Set while it is being deleted.
    pub deletion: Option<Box<Deletion>>,
    /// What it offers.
    pub shape: Shape,
    /// Its labels.
    pub labels: Labels,
    /// The nodes that can reach it, if it limits them.
    pub affinity: Option<Selector>,
    /// The findings that it accepts.
    #[doc(hidden)]
    pub ignore: Ignore,
    /// Its UID, once it has lost its claim or is being deleted. Only then do its Events matter.
    #[doc(hidden)]
    pub uid: Name,
    /// Its reclaim policy is Delete, so its data goes with its claim.
    #[doc(hidden)]
    pub deletes_data: bool,
    /// Its reclaim policy.
    #[doc(hidden)]
    pub reclaim_policy: Name,
    /// Why it is Failed.
    #[doc(hidden)]
    pub failure: Option<Box<Message>>,
}

/// Where a local volume's data is.
#[derive(Debug, PartialEq, Eq)]
pub struct Local {
    /// A device or a directory.
    pub path: Name,
    /// The host names that its node affinity lists.
    pub hosts: Box<[Name]>,
}

impl PersistentVolume {
    /// The record of `volume`.
    pub fn new(volume: &wire::PersistentVolume) -> Self {
        let spec = &volume.spec;
        let in_use = matches!(&*volume.status.phase, "Bound" | "Available")
            && volume.metadata.deletion_timestamp.get().is_none();
        let failure = Some(&volume.status.message).filter(|words| !words.is_empty());
        let legacy_class = volume.metadata.annotations.get(LEGACY_CLASS);
        Self {
            source: Source::of_persistent(&volume.metadata, spec),
            claim: spec.claim_ref.as_ref().map(|claim| ClaimRef {
                key: name::key(&claim.namespace, &claim.name),
                uid: Name::new(&claim.uid),
            }),
            class: Name::new(legacy_class.unwrap_or(&spec.storage_class_name)),
            local: spec.inline.local.as_ref().map(|local| {
                Arc::new(Local { path: Name::new(&local.path), hosts: hosts(&spec.node_affinity) })
            }),
            phase: Phase::new(&volume.status.phase),
            phase_changed: volume.status.last_phase_transition_time.get(),
            deletion: Deletion::of(&volume.metadata),
            ignore: Ignore::of(&volume.metadata),
            shape: Shape {
                bytes: bytes(spec.capacity.get("storage")).unwrap_or(0),
                modes: AccessModes::new(&spec.access_modes),
                block: spec.volume_mode() == "Block",
                attributes: Name::new(spec.volume_attributes_class_name()),
            },
            labels: Labels::new(&volume.metadata.labels),
            affinity: spec.node_affinity.required.as_ref().map(Selector::of_nodes),
            uid: if in_use { Name::EMPTY } else { Name::new(&volume.metadata.uid) },
            deletes_data: spec.persistent_volume_reclaim_policy == "Delete",
            reclaim_policy: Name::new(&spec.persistent_volume_reclaim_policy),
            failure: failure.map(|words| Box::new(message(words))),
        }
    }

    pub(crate) fn location(&self) -> Location<'_> {
        Location { affinity: self.affinity.as_ref(), labels: &self.labels }
    }

    /// Whether any claim may take it.
    pub fn is_free(&self) -> bool {
        self.claim.is_none() && self.phase == Phase::Available && self.deletion.is_none()
    }

    /// Whether a claim that names this volume has it: it does unless the volume names another.
    pub fn accepts(&self, key: &Key, claim: &Claim) -> bool {
        self.claim
            .as_ref()
            .is_none_or(|own| own.key == *key && (own.uid.is_empty() || own.uid == claim.uid))
    }
}

fn hosts(affinity: &wire::VolumeNodeAffinity) -> Box<[Name]> {
    let terms = affinity.required.iter().flat_map(|selector| &selector.node_selector_terms);
    terms
        .flat_map(|term| term.match_expressions.iter().chain(&term.match_fields))
        .filter(|rule| {
            rule.operator == "In"
                && matches!(&*rule.key, "kubernetes.io/hostname" | "metadata.name")
        })
        .flat_map(|rule| rule.values.iter().map(|host| Name::new(host)))
        .collect()
}

impl Record for Claim {
    fn read(object: &Encoded) -> Result<Option<Self>, DecodeError> {
        let (claim, detail): (_, wire::ClaimDetail) = (object.slim()?, object.slim()?);
        let mut conditions = detail.status.conditions.iter();
        let unused = conditions.find(|it| it.r#type == "Unused" && it.status == "True");
        Ok(Some(Self {
            status: ClaimStatus::of(&claim, &detail),
            unused_since: unused.and_then(|it| it.last_transition_time.get()),
            ..Self::new(&claim)
        }))
    }
}

record!(PersistentVolume);
