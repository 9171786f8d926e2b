//! Who has each node's attach slots, counted both as kube-scheduler does and strictly.
//!
//! A node is counted afresh whenever anything on it changes, so the counts cannot drift.

use foldhash::HashMap;
use moorage_model::hash_table::make_room;
use moorage_model::{Key, Name};
use smallvec::SmallVec;

use super::topology::{NodeId, NodeSet};
use crate::graph::{Graph, Volume};
use crate::objects::migration::Plugin;
use crate::objects::source::{self, Attacher, Source};
use crate::objects::{Attachment, Claim, Pod, PodVolume};
use crate::views::{Facet, NodeView, Table};

/// The need of one volume for one attach slot.
#[derive(Clone, Copy, Debug)]
pub struct Slot<'a> {
    /// The volume's name, or its claim's key while there is no volume.
    pub id: &'a Name,
    /// The CSI driver.
    pub driver: &'a str,
    upstream: Counted,
}

/// Where kube-scheduler counts a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Counted {
    Everywhere,
    /// On nodes whose CSINode lists the plugin as migrated.
    WhereMigrated(Plugin),
    Nowhere,
}

impl Counted {
    fn of(plugin: Plugin) -> Self {
        match plugin {
            // For the others, kube-scheduler 1.34 takes migration for granted.
            Plugin::Portworx => Self::WhereMigrated(plugin),
            _ if plugin.is_known_to_scheduler() => Self::Everywhere,
            _ => Self::Nowhere,
        }
    }
}

impl<'a> Slot<'a> {
    /// Whether kube-scheduler counts it on `node`.
    pub fn is_counted_upstream(&self, graph: &Graph, node: &str) -> bool {
        match self.upstream {
            Counted::WhereMigrated(plugin) => {
                graph.csi_node(node).is_some_and(|it| it.migrated.contains(&plugin))
            }
            counted => counted == Counted::Everywhere,
        }
    }

    /// Whether kube-scheduler counts it on every node.
    pub fn is_always_counted(&self) -> bool {
        self.upstream == Counted::Everywhere
    }

    /// The slot of a volume, if it takes one.
    pub fn of_source(source: &'a Source) -> Option<Self> {
        if source.attacher != Attacher::Csi {
            return None;
        }
        let driver = source::csi_driver(&source.volume)?;
        let upstream = match source.migration {
            None => Counted::Everywhere,
            Some(it) if it.translatable => Counted::of(it.plugin),
            Some(_) => Counted::Nowhere,
        };
        Some(Self { id: &source.volume, driver, upstream })
    }

    /// The slot of a claim's volume, or without one, that of the volume which its class would make.
    pub fn of_claim(graph: &'a Graph, key: &'a Key, claim: &Claim) -> Option<Self> {
        let volume =
            claim.persistent_volume.as_ref().and_then(|name| graph.persistent_volume(name));
        if let Some(volume) = volume {
            return Self::of_source(&volume.source);
        }
        let provisioner = &graph.class(&claim.class)?.provisioner;
        Some(match Plugin::named(provisioner) {
            Some(it) => Self { id: key, driver: it.driver(), upstream: Counted::of(it) },
            None => Self { id: key, driver: provisioner, upstream: Counted::Everywhere },
        })
    }

    /// The slots of a pod's volumes, some of them perhaps twice.
    pub fn of_pod(graph: &'a Graph, pod: &'a Pod) -> impl Iterator<Item = Self> {
        pod.volumes.iter().filter_map(|volume| match volume {
            PodVolume::Inline(source) => Self::of_source(source),
            PodVolume::Claim(key) => Self::of_claim(graph, key, graph.claim(key)?),
            PodVolume::Ephemeral(key) => {
                let claim = graph.claim(key).filter(|it| it.owner.as_ref() == Some(&pod.uid))?;
                Self::of_claim(graph, key, claim)
            }
        })
    }
}

bitflags::bitflags! {
    /// The grounds on which something has a slot on a node.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SlotUse: u8 {
        /// kube-scheduler counts it for a pod on the node.
        const WANTED = 1;
        /// kube-scheduler counts it for a VolumeAttachment.
        const ATTACHED = 1 << 1;
        /// Strictly, it is there: wanted, attached, detaching or declared.
        const HELD = 1 << 2;
        /// It is being provisioned there, for a pod that has no node yet.
        const PROMISED = 1 << 3;
    }
}

/// The slots of one driver that a node's CSINode lists.
#[derive(Clone, Debug)]
pub struct DriverSlots {
    /// The driver.
    pub driver: Name,
    /// The limit in the CSINode.
    pub published: Option<i32>,
    /// The limit as it is best known.
    pub allowed: Option<i32>,
    /// Slots that are wanted or attached.
    pub counted: i32,
    /// Slots that are held.
    pub held: i32,
    /// Slots that are promised and not held.
    pub promised: i32,
}

#[derive(Clone, Debug, Default)]
struct NodeSlots {
    drivers: SmallVec<[DriverSlots; 1]>,
    users: Box<[Name]>,
}

/// The slots of every node.
#[derive(Clone, Debug, Default)]
pub struct Occupancy {
    nodes: Vec<NodeSlots>,
    uses: HashMap<(Name, NodeId), SlotUse>,
    /// How many nodes list each driver.
    installations: HashMap<Name, usize>,
    migrated: HashMap<Plugin, NodeSet>,
}

impl Occupancy {
    /// Forgets `node`.
    pub(super) fn vacate(&mut self, node: NodeId) {
        let Some(entry) = self.nodes.get_mut(node).map(std::mem::take) else { return };
        for id in entry.users {
            self.uses.remove(&(id, node));
        }
        for DriverSlots { driver, .. } in entry.drivers {
            if let Some(others @ 1..) = self.installations.remove(&driver).map(|nodes| nodes - 1) {
                self.installations.insert(driver, others);
            }
        }
        for nodes in self.migrated.values_mut().filter(|nodes| nodes.contains(node)) {
            nodes.remove(node);
        }
    }

    /// Counts a node that is vacant.
    pub(super) fn count(
        &mut self,
        node: NodeId,
        view: &NodeView,
        graph: &Graph,
        volumes: &Table<Volume>,
    ) {
        let slot_uses = slot_uses(&view.name, graph, volumes);
        let drivers = view.slots.iter().filter(|slots| slots.installed).map(|slots| {
            *self.installations.entry(slots.driver.clone()).or_default() += 1;
            let mut counts = DriverSlots {
                driver: slots.driver.clone(),
                published: slots.published,
                allowed: slots.allowed(),
                counted: 0,
                held: 0,
                promised: 0,
            };
            for (_, slot_use) in slot_uses.values().filter(|(driver, _)| **driver == *slots.driver)
            {
                counts.counted +=
                    i32::from(slot_use.intersects(SlotUse::WANTED | SlotUse::ATTACHED));
                counts.held += i32::from(slot_use.contains(SlotUse::HELD));
                counts.promised +=
                    i32::from(*slot_use & (SlotUse::HELD | SlotUse::PROMISED) == SlotUse::PROMISED);
            }
            counts
        });
        let entry =
            NodeSlots { drivers: drivers.collect(), users: slot_uses.keys().cloned().collect() };
        if self.nodes.len() <= node {
            self.nodes.resize_with(node + 1, NodeSlots::default);
        }
        self.nodes[node] = entry;
        for (id, (_, slot_use)) in slot_uses {
            make_room(&mut self.uses).insert((id, node), slot_use);
        }
        for plugin in graph.csi_node(&view.name).iter().flat_map(|node| &node.migrated) {
            self.migrated.entry(*plugin).or_default().grow_and_insert(node);
        }
    }

    /// The slots of `driver` on `node`, if its CSINode lists the driver.
    pub fn counts(&self, node: NodeId, driver: &str) -> Option<&DriverSlots> {
        self.nodes.get(node)?.drivers.iter().find(|counts| *counts.driver == *driver)
    }

    /// The grounds on which `id` has a slot on `node`.
    pub fn slot_use(&self, node: NodeId, id: &Name) -> SlotUse {
        self.uses.get(&(id.clone(), node)).copied().unwrap_or_default()
    }

    /// The driver's name, if any node lists it.
    pub fn installed(&self, driver: &str) -> Option<&Name> {
        self.installations.get_key_value(driver).map(|(name, _)| name)
    }

    /// The nodes that hand `plugin`'s volumes to its CSI driver.
    pub fn migrated(&self, plugin: Plugin) -> NodeSet {
        self.migrated.get(&plugin).cloned().unwrap_or_default()
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.uses.is_empty() && self.installations.is_empty()
    }
}

/// Everything that has a slot on `node`, with its driver.
fn slot_uses<'a>(
    node: &str,
    graph: &'a Graph,
    volumes: &'a Table<Volume>,
) -> HashMap<Name, (&'a str, SlotUse)> {
    let mut slot_uses = HashMap::<Name, (&str, SlotUse)>::default();
    let mut note = |id: &Name, driver: &'a str, slot_use: SlotUse| {
        slot_uses.entry(id.clone()).or_insert((driver, SlotUse::empty())).1 |= slot_use;
    };
    for volume in volumes.under(Facet::Node, node).filter(|volume| volume.takes_slot) {
        note(&volume.name, &volume.driver, SlotUse::HELD);
    }
    for slot in graph.pods_on(node).flat_map(|(_, pod)| Slot::of_pod(graph, pod)) {
        if slot.is_counted_upstream(graph, node) {
            note(slot.id, slot.driver, SlotUse::WANTED);
        }
        // A claim whose PersistentVolume is gone may be counted already, through its attachment.
        if !volumes.under(Facet::Claim, slot.id).any(|volume| volume.on(node).is_some()) {
            note(slot.id, slot.driver, SlotUse::HELD);
        }
    }
    for (_, attachment) in graph.attachments_on(node) {
        if let Some(id) = counted_upstream(graph, attachment) {
            note(&id, &attachment.driver, SlotUse::ATTACHED);
        }
    }
    for (key, claim) in graph.provisioning_for(node) {
        let awaited = graph.pods_naming(key).any(|(_, pod)| pod.node.is_none() && !pod.finished);
        if let Some(slot) = Slot::of_claim(graph, key, claim).filter(|_| awaited) {
            note(slot.id, slot.driver, SlotUse::PROMISED);
        }
    }
    slot_uses
}

/// kube-scheduler counts an attachment only if its PersistentVolume exists and is written for CSI.
fn counted_upstream(graph: &Graph, attachment: &Attachment) -> Option<Name> {
    let source = &graph.persistent_volume(attachment.persistent_volume()?)?.source;
    let (driver, handle) =
        source::csi_parts(&source.volume).filter(|_| source.migration.is_none())?;
    Some(match *attachment.driver == *driver {
        true => source.volume.clone(),
        false => source::csi_volume(&attachment.driver, handle),
    })
}
