//! Storage classes, and the free storage that drivers report for them.

use moorage_model::selector::Selector;
use moorage_model::{Name, quantity, wire};

use super::record::record;

const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

/// A StorageClass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Class {
    /// What makes its volumes.
    pub provisioner: Name,
    /// Its claims stay unbound until a pod's node is chosen.
    pub waits_for_pod: bool,
    /// The nodes that it may make volumes for, if it limits them.
    pub topology: Option<Selector>,
}

impl Class {
    /// The record of `class`.
    pub fn new(class: &wire::StorageClass) -> Self {
        let terms = &class.allowed_topologies;
        Self {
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
