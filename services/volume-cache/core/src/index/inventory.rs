//! Free volumes, or pools of capacity, by class and node.
//!
//! Items in the same [`Place`] form a region, and each node lists the regions that it is in. So a
//! thousand volumes of one zone cost each of its nodes one entry, not a thousand.

use std::sync::Arc;

use foldhash::HashMap;
use moorage_model::Name;
use moorage_model::hash_table::make_room;
use slab::Slab;
use smallvec::SmallVec;

use super::place::Place;
use super::topology::{NodeId, Topology};

/// One thing in inventory.
#[derive(Debug)]
pub struct Item<R> {
    /// Its size.
    pub bytes: i64,
    /// Its name or key.
    pub name: Name,
    /// Its record.
    pub record: R,
}

#[derive(Clone, Debug)]
struct Region<R> {
    place: Place,
    /// In order of size, then name.
    items: SmallVec<[Arc<Item<R>>; 2]>,
}

/// The items of one class.
#[derive(Clone, Debug)]
pub struct Regions<R> {
    regions: Slab<Region<R>>,
    by_place: HashMap<Place, usize>,
    by_node: Vec<SmallVec<[usize; 2]>>,
}

/// The items of every class.
#[derive(Clone, Debug)]
pub(super) struct Inventory<R> {
    by_class: HashMap<Name, Regions<R>>,
    /// Each item's class, region and size.
    shelved: HashMap<Name, (Name, usize, i64)>,
}

impl<R> Default for Inventory<R> {
    fn default() -> Self {
        Self { by_class: HashMap::default(), shelved: HashMap::default() }
    }
}

impl<R> Inventory<R> {
    pub fn insert(&mut self, class: &Name, place: Place, item: Arc<Item<R>>, topology: &Topology) {
        let regions = self.by_class.entry(class.clone()).or_insert_with(Regions::new);
        let id = regions.open(place, topology);
        make_room(&mut self.shelved).insert(item.name.clone(), (class.clone(), id, item.bytes));
        let region = &mut regions.regions[id];
        region.items.insert(region.position(item.bytes, &item.name), item);
    }

    pub fn remove(&mut self, name: &Name, topology: &Topology) {
        let Some((class, id, bytes)) = self.shelved.remove(name) else { return };
        let Some(regions) = self.by_class.get_mut(&class) else { return };
        let region = &mut regions.regions[id];
        region.items.remove(region.position(bytes, name));
        if region.items.is_empty() {
            regions.close(id, topology);
        }
        if regions.regions.is_empty() {
            self.by_class.remove(&class);
        }
    }

    /// Works out afresh which nodes are in each region. Call it whenever the topology has changed,
    /// before anything else.
    pub fn relocate(&mut self, topology: &Topology) {
        for regions in self.by_class.values_mut() {
            regions.by_node.clear();
            for (id, region) in &regions.regions {
                enter(&mut regions.by_node, id, &region.place, topology);
            }
        }
    }

    pub fn of_class(&self, class: &str) -> Option<&Regions<R>> {
        self.by_class.get(class)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.by_class.is_empty() && self.shelved.is_empty()
    }
}

impl<R> Region<R> {
    fn position(&self, bytes: i64, name: &Name) -> usize {
        self.items.partition_point(|item| (item.bytes, &item.name) < (bytes, name))
    }
}

impl<R> Regions<R> {
    fn new() -> Self {
        Self { regions: Slab::new(), by_place: HashMap::default(), by_node: Vec::new() }
    }

    fn open(&mut self, place: Place, topology: &Topology) -> usize {
        *self.by_place.entry(place).or_insert_with_key(|place| {
            let id = self.regions.insert(Region { place: place.clone(), items: SmallVec::new() });
            enter(&mut self.by_node, id, place, topology);
            id
        })
    }

    fn close(&mut self, id: usize, topology: &Topology) {
        let Region { place, .. } = self.regions.remove(id);
        for node in place.nodes(topology).ones() {
            self.by_node[node].retain(|region| *region != id);
        }
        self.by_place.remove(&place);
    }

    /// A number above every region's id.
    pub fn id_limit(&self) -> usize {
        self.regions.capacity()
    }

    /// The ids of the regions that `node` is in.
    pub fn around(&self, node: NodeId) -> &[usize] {
        self.by_node.get(node).map_or(&[], |regions| regions)
    }

    /// The items of a region, smallest first.
    pub fn items(&self, region: usize) -> &[Arc<Item<R>>] {
        &self.regions[region].items
    }

    /// Every item.
    pub fn all(&self) -> impl Iterator<Item = &Item<R>> {
        self.regions.iter().flat_map(|(_, region)| &region.items).map(|item| &**item)
    }

    /// Every item that `node` reaches.
    pub fn reached_from(&self, node: NodeId) -> impl Iterator<Item = &Item<R>> {
        self.around(node).iter().flat_map(|region| self.items(*region)).map(|item| &**item)
    }
}

fn enter(by_node: &mut Vec<SmallVec<[usize; 2]>>, id: usize, place: &Place, topology: &Topology) {
    for node in place.nodes(topology).ones() {
        if by_node.len() <= node {
            by_node.resize_with(node + 1, SmallVec::new);
        }
        by_node[node].push(id);
    }
}
