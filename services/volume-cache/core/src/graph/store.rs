//! The records, their links, and the views that changes to them have outdated.

use foldhash::HashSet;
use moorage_model::{Key, Name};

use super::identity::Identities;
use crate::links::Links;
use crate::objects::Records;
use crate::objects::declaration::Declaration;

/// The views that may no longer match the records.
#[derive(Debug, Default)]
pub struct Outdated {
    /// These volumes.
    pub volumes: HashSet<Name>,
    /// Every volume of these drivers.
    pub drivers: HashSet<Name>,
    /// These nodes.
    pub nodes: HashSet<Name>,
    /// These PersistentVolumes, which are or were free.
    pub free_volumes: HashSet<Name>,
    /// These CSIStorageCapacities.
    pub capacities: HashSet<Key>,
}

/// Everything that the watches have shown.
#[derive(Debug, Default)]
pub struct Graph {
    pub(super) records: Records,

    pub(super) pods_by_uid: Links,
    pub(super) pods_by_claim: Links,
    pub(super) pods_by_inline_volume: Links,
    /// Only pods that are active on a node.
    pub(super) pods_by_node: Links,
    /// Only pods that are active on a node.
    pub(super) pods_by_disk: Links,
    pub(super) claims_by_persistent_volume: Links,
    /// Only claims that have no volume yet.
    pub(super) claims_by_selected_node: Links,
    pub(super) persistent_volumes_by_claim: Links,
    pub(super) persistent_volumes_by_volume: Links,
    pub(super) attachments_by_persistent_volume: Links,
    pub(super) attachments_by_node: Links,
    pub(super) nodes_by_listed_volume: Links,
    pub(super) declarations_by_volume: Links,

    pub(super) identities: Identities,
    pub(super) outdated: Outdated,
    /// Until views are first built, each is outdated by the record that it stands on, and the
    /// search for those that a record bears on from afar can be skipped.
    pub(super) has_views: bool,
}

impl Graph {
    /// The views to rebuild since the last call. Build none before calling this.
    pub fn take_outdated(&mut self) -> Outdated {
        self.identify_attachments();
        self.has_views = true;
        std::mem::take(&mut self.outdated)
    }

    /// What is declared of this volume.
    pub fn declaration(&self, volume: &str) -> Option<&Declaration> {
        self.records.declarations.get(self.declarations_by_volume.of(volume).next()?)
    }

    /// Every declaration.
    pub fn declarations(&self) -> impl ExactSizeIterator<Item = &Declaration> {
        self.records.declarations.values()
    }

    /// No record or link is left.
    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        let links = [
            &self.pods_by_uid,
            &self.pods_by_claim,
            &self.pods_by_inline_volume,
            &self.pods_by_node,
            &self.pods_by_disk,
            &self.claims_by_persistent_volume,
            &self.claims_by_selected_node,
            &self.persistent_volumes_by_claim,
            &self.persistent_volumes_by_volume,
            &self.attachments_by_persistent_volume,
            &self.attachments_by_node,
            &self.nodes_by_listed_volume,
            &self.declarations_by_volume,
        ];
        links.iter().all(|links| links.is_empty()) && self.identities.is_empty()
    }
}
