//! Storage classes, and the free storage that drivers report for them.

use jiff::Timestamp;
use moorage_model::selector::Selector;
use moorage_model::{Name, quantity, wire};

use super::record::record;

const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
const IS_DEFAULT: [&str; 2] = [
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
];

/// A StorageClass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Class {
    /// What makes its volumes.
    pub provisioner: Name,
    /// Its claims stay unbound until a pod's node is chosen.
    pub waits_for_pod: bool,
    /// The nodes that it may make volumes for, if it limits them.
    pub topology: Option<Selector>,
    /// When it was made, if it is a default class.
    #[doc(hidden)]
    pub default_since: Option<Timestamp>,
}

impl Class {
    /// The record of `class`.
    pub fn new(class: &wire::StorageClass) -> Self {
        let terms = &class.allowed_topologies;
        let wire::ObjectMeta { annotations, creation_timestamp, .. } = &class.metadata;
        let is_default =
            IS_DEFAULT.iter().any(|key| annotations.get(*key).is_some_and(|it| it == "true"));
        Self {
            default_since: is_default.then(|| creation_timestamp.get().unwrap_or_default()),
            provisioner: Name::new(&class.provisioner),
            waits_for_pod: class.volume_binding_mode() == "WaitForFirstConsumer",
            topology: (!terms.is_empty()).then(|| Selector::of_topologies(terms)),
        }
    }

    /// Whether it makes volumes at all.
    pub fn provisions(&self) -> bool {
        !matches!(&*self.provisioner, "" | NO_PROVISIONER)
    }
}

/// A CSIStorageCapacity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// The class that it is for.
    pub class: Name,
    /// The nodes that can use it; none if unset.
    pub topology: Option<Selector>,
    /// The bytes that are free in all.
    pub free: Option<i64>,
    /// The largest single volume that can be made.
    pub largest: Option<i64>,
}

impl Capacity {
    /// The record of `capacity`.
    pub fn new(capacity: &wire::CsiStorageCapacity) -> Self {
        Self {
            class: Name::new(&capacity.storage_class_name),
            topology: capacity.node_topology.as_ref().map(Selector::of_labels),
            free: bytes(capacity.capacity.as_ref()),
            largest: bytes(capacity.maximum_volume_size.as_ref()),
        }
    }
}

pub(super) fn bytes(amount: Option<&wire::Quantity>) -> Option<i64> {
    quantity::parse(&amount?.text).ok()
}

record!(Class, Capacity);
