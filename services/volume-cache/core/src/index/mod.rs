//! What placement looks up, kept in step with the cache as it settles.
//!
//! Nodes have small, dense ids, so that a set of them is a bitset and a table of them is an array.
//! An id is valid until the next settle: a deleted node's id goes to the next new one.

mod inventory;
mod occupancy;
mod place;
mod topology;

use std::sync::Arc;

use moorage_model::Name;

use self::inventory::Inventory;
pub use self::inventory::{Item, Regions};
pub use self::occupancy::{DriverSlots, Occupancy, Slot, SlotUse};
pub use self::place::Place;
pub use self::topology::{NodeId, NodeSet, Topology};
use crate::graph::{Graph, Outdated, Volume};
use crate::objects::{Capacity, PersistentVolume};
use crate::rules::Rules;
use crate::views::{NodeView, Table};

/// Nodes by label, slots by node, and free volumes and capacity by class and node.
#[derive(Clone, Debug, Default)]
pub struct Index {
    pub(crate) topology: Topology,
    pub(crate) occupancy: Occupancy,
    /// The rules differ on which nodes reach a volume, so each has an inventory.
    free_by_strict: Inventory<PersistentVolume>,
    free_by_upstream: Inventory<PersistentVolume>,
    pools: Inventory<Capacity>,
}

impl Index {
    /// Catches up with what is `outdated`, once the views have.
    pub fn update(
        &mut self,
        outdated: &Outdated,
        graph: &Graph,
        volumes: &Table<Volume>,
        nodes: &Table<NodeView>,
    ) {
        // Sorted, so that a cache that is built at once lists its nodes in order of name.
        let mut names: Vec<_> = outdated.nodes.iter().collect();
        names.sort();
        let mut moved = false;
        for name in names {
            if let Some(id) = self.topology.id(name) {
                self.occupancy.vacate(id);
            }
            moved |= self.topology.set(name, graph.node(name).map(|node| &node.labels));
            if let (Some(id), Some(view)) = (self.topology.id(name), nodes.get(name)) {
                self.occupancy.count(id, view, graph, volumes);
            }
        }
        if moved {
            self.free_by_strict.relocate(&self.topology);
            self.free_by_upstream.relocate(&self.topology);
            self.pools.relocate(&self.topology);
        }
        // In order of host, local volumes lie in memory as a filter reads them.
        let free = |name: &Name| graph.persistent_volume(name).filter(|it| it.is_free());
        let mut free: Vec<_> = outdated.free_volumes.iter().map(|it| (it, free(it))).collect();
        free.sort_by_cached_key(|(_, volume)| (*volume)?.local.as_ref()?.hosts.first());
        for (name, volume) in free {
            self.update_volume(name, volume);
        }
        for key in &outdated.capacities {
            self.update_pool(key, graph.capacity(key));
        }
    }

    fn update_volume(&mut self, name: &Name, volume: Option<&PersistentVolume>) {
        self.free_by_strict.remove(name, &self.topology);
        self.free_by_upstream.remove(name, &self.topology);
        let Some(volume) = volume else { return };
        let item = Arc::new(Item {
            bytes: volume.shape.bytes,
            name: name.clone(),
            record: volume.clone(),
        });
        for (rules, inventory) in [
            (Rules::Strict, &mut self.free_by_strict),
            (Rules::Upstream, &mut self.free_by_upstream),
        ] {
            let place = Place::of_unbound(volume, rules);
            inventory.insert(&volume.class, place, item.clone(), &self.topology);
        }
    }

    fn update_pool(&mut self, key: &Name, capacity: Option<&Capacity>) {
        self.pools.remove(key, &self.topology);
        if let Some(capacity @ Capacity { topology: Some(selector), .. }) = capacity {
            let bytes = capacity.free.or(capacity.largest).unwrap_or(0);
            let item = Arc::new(Item { bytes, name: key.clone(), record: capacity.clone() });
            self.pools.insert(&capacity.class, Place::of(selector), item, &self.topology);
        }
    }

    /// The free PersistentVolumes of `class`, if it has any.
    pub(crate) fn free(&self, class: &str, rules: Rules) -> Option<&Regions<PersistentVolume>> {
        match rules {
            Rules::Strict => self.free_by_strict.of_class(class),
            Rules::Upstream => self.free_by_upstream.of_class(class),
        }
    }

    /// The CSIStorageCapacities of `class`, if it has any.
    pub(crate) fn pools(&self, class: &str) -> Option<&Regions<Capacity>> {
        self.pools.of_class(class)
    }

    /// Nothing is left of any object.
    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.topology.is_empty()
            && self.occupancy.is_empty()
            && self.free_by_strict.is_empty()
            && self.free_by_upstream.is_empty()
            && self.pools.is_empty()
    }
}
