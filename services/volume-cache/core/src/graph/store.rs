//! The records, their links, and the views that changes to them have outdated.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use moorage_model::{Key, Name};

use super::identity::Identities;
use super::touched::{Input, Touched};
use crate::links::Links;
use crate::objects::declaration::Declaration;
use crate::objects::{Kind, Records};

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
    /// Those of `volumes` that are outdated only on some nodes, or in whether they are used.
    #[doc(hidden)]
    pub only_on: HashMap<Name, BTreeSet<Name>>,
}

impl Outdated {
    /// Outdates all of a volume.
    pub(crate) fn volume(&mut self, volume: &Name) {
        self.volumes.insert(volume.clone());
        self.only_on.remove(volume);
    }
}

/// Everything that the watches have shown.
#[derive(Debug, Default)]
pub struct Graph {
    pub(crate) records: Records,

    pub(super) pods_by_uid: Links,
    /// By its name alone, which each record has anyway.
    pub(super) pods_by_controller: Links,
    pub(super) claims_by_controller: Links,
    pub(crate) pods_by_claim: Links,
    /// Only pods that are neither simply running nor done.
    pub(crate) unsettled_pods_by_claim: Links,
    /// Only pods that have no node, and have not finished.
    pub(super) unscheduled_pods_by_claim: Links,
    /// Only pods that have finished, and are being deleted.
    pub(crate) leaving_pods_by_node: Links,
    pub(crate) pods_by_inline_volume: Links,
    /// Only pods that are active on a node.
    pub(super) pods_by_node: Links,
    /// Only pods that are active on a node.
    pub(super) pods_by_disk: Links,
    pub(crate) claims_by_persistent_volume: Links,
    /// Only claims that have no volume yet.
    pub(super) claims_by_selected_node: Links,
    pub(super) persistent_volumes_by_claim: Links,
    pub(super) persistent_volumes_by_volume: Links,
    pub(super) attachments_by_persistent_volume: Links,
    pub(super) attachments_by_node: Links,
    pub(super) nodes_by_listed_volume: Links,
    pub(super) declarations_by_volume: Links,
    pub(crate) nodes_by_zone: Links,
    pub(crate) unready_nodes_by_zone: Links,
    pub(crate) nodes_by_driver: Links,
    /// Only volumes that are free or Released.
    pub(crate) spare_volumes_by_class: Links,
    /// Unbound claims, and snapshots that are not ready, by the claim that they copy.
    pub(crate) clones_by_claim: Links,
    pub(crate) snapshots_by_claim: Links,
    pub(crate) quotas_by_namespace: Links,
    pub(crate) false_proofs_by_node: Links,
    pub(super) events_by_object: Links,
    /// Under the empty name.
    pub(crate) driver_pods: Links,
    /// How many claims, and pods with storage, each namespace has.
    pub(super) storage_by_namespace: HashMap<Name, usize>,
    /// How many Events there may be before those of absent objects are dropped.
    pub(super) event_allowance: usize,
    pub(crate) touched: Touched,

    pub(super) identities: Identities,
    pub(super) outdated: Outdated,
    /// Until views are first built, each is outdated by the record that it stands on, and the
    /// search for those that a record bears on from afar can be skipped.
    pub(crate) has_views: bool,
}

impl Graph {
    /// The views to rebuild since the last call. Build none before calling this.
    pub fn take_outdated(&mut self) -> Outdated {
        self.identify_attachments();
        self.has_views = true;
        std::mem::take(&mut self.outdated)
    }

    /// Outdates whether a volume is used, and what it has on `node`.
    pub(super) fn outdate_on(&mut self, volume: &Name, node: Option<&Name>) {
        if self.outdated.volumes.insert(volume.clone()) && self.has_views {
            self.outdated.only_on.insert(volume.clone(), BTreeSet::new());
        }
        if let Some(nodes) = self.outdated.only_on.get_mut(volume) {
            nodes.extend(node.cloned());
        }
    }

    /// Notes that what is known under `name` has changed.
    pub(super) fn touch(&mut self, name: &str) {
        if self.has_views {
            self.touched.inputs.insert(Input::named(name));
        }
    }

    /// Notes that the pods which name `claim` have changed.
    pub(super) fn touch_users(&mut self, claim: &str) {
        if self.has_views {
            self.touched.inputs.insert(Input::users_of(claim));
        }
    }

    /// Notes that an object, or what is said of it, has changed.
    pub(super) fn touch_object(&mut self, kind: Kind, key: &Key) {
        if self.has_views {
            self.touched.objects.insert((kind, key.clone()));
            self.touch(key);
        }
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
            &self.pods_by_controller,
            &self.claims_by_controller,
            &self.pods_by_claim,
            &self.unsettled_pods_by_claim,
            &self.unscheduled_pods_by_claim,
            &self.leaving_pods_by_node,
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
            &self.nodes_by_zone,
            &self.unready_nodes_by_zone,
            &self.nodes_by_driver,
            &self.spare_volumes_by_class,
            &self.clones_by_claim,
            &self.snapshots_by_claim,
            &self.quotas_by_namespace,
            &self.false_proofs_by_node,
            &self.events_by_object,
            &self.driver_pods,
        ];
        links.iter().all(|links| links.is_empty())
            && self.identities.is_empty()
            && self.storage_by_namespace.is_empty()
    }
}
