//! The records, their links, and the views that changes to them have outdated.

use foldhash::{HashMap, HashSet};
use moorage_model::{Key, Name};

use super::identity::Identities;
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
}

/// What has changed, for the findings to be checked again.
#[derive(Debug, Default)]
pub struct Touched {
    /// The objects that changed, or whose Events did.
    pub(crate) objects: HashSet<(Kind, Key)>,
    /// The volumes whose records changed.
    pub(crate) volumes: HashSet<Name>,
    /// The nodes whose volumes or slots changed.
    pub(crate) nodes: HashSet<Name>,
    /// The keys of changed records, the names that they link to, and any of [`Touched::LAYOUT`]
    /// and the like.
    pub(crate) names: HashSet<Name>,
}

impl Touched {
    /// Adds what a later change touched.
    pub fn merge(&mut self, later: Self) {
        self.objects.extend(later.objects);
        self.volumes.extend(later.volumes);
        self.nodes.extend(later.nodes);
        self.names.extend(later.names);
    }

    /// Which nodes there are, their labels, states and drivers, and the storage classes.
    pub(crate) const LAYOUT: &str = "*layout";
    /// The slots of any node.
    pub(crate) const SLOTS: &str = "*slots";
    /// The pods of drivers.
    pub(crate) const DRIVER_PODS: &str = "*driver pods";
}

/// Everything that the watches have shown.
#[derive(Debug, Default)]
pub struct Graph {
    pub(crate) records: Records,

    pub(super) pods_by_uid: Links,
    pub(crate) pods_by_claim: Links,
    /// Only pods that are neither simply running nor done.
    pub(crate) unsettled_pods_by_claim: Links,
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

    /// Notes that what is known under `name` has changed.
    pub(super) fn touch(&mut self, name: &str) {
        if self.has_views && !self.touched.names.contains(name) {
            self.touched.names.insert(Name::new(name));
        }
    }

    /// Notes that an object, or what is said of it, has changed.
    pub(super) fn touch_object(&mut self, kind: Kind, key: &Key) {
        if self.has_views {
            self.touched.objects.insert((kind, key.clone()));
            self.touched.names.insert(key.clone());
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
            &self.pods_by_claim,
            &self.unsettled_pods_by_claim,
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
