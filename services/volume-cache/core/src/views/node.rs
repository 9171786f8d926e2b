//! The view of one node: whether it exists, and how full its attach slots are.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use moorage_model::Name;
use moorage_model::attach_limit::count_for;

use super::table::{Change, Facet, NO_NAME, View};
use crate::graph::{Graph, Volume};
use crate::objects::Node;

/// Whether Kubernetes has a Node of some name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// It has.
    Present,
    /// It has not, yet pods or attachments put volumes there.
    Missing,
    /// It has not, and only declarations name it.
    Declared,
}

/// A node that exists, or that a volume is on.
#[derive(Debug, PartialEq, Eq)]
pub struct NodeView {
    /// Its name.
    pub name: Name,
    /// Whether there is such a Node.
    pub presence: Presence,
    /// Its Ready condition is True.
    pub ready: bool,
    /// When that condition last changed.
    pub ready_changed: Option<Timestamp>,
    /// Its zone; empty for none.
    pub zone: Name,
    /// How many volumes are on it or wanted there.
    pub volumes: i32,
    /// Its slots, in order of driver.
    pub slots: Box<[Slots]>,
    /// It has the out-of-service taint.
    #[doc(hidden)]
    pub fenced: bool,
    /// It was fenced as powered off, and then showed life.
    #[doc(hidden)]
    pub halted: bool,
}

/// One CSI driver's slots on one node.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Slots {
    /// The driver's name.
    pub driver: Name,
    /// The CSINode lists the driver.
    pub installed: bool,
    /// Volumes that hold a slot, in either layer, each once.
    pub used: i32,
    /// Those of them that are only declared.
    pub declared: i32,
    /// The CSINode's count, if it has one.
    pub published: Option<i32>,
    /// csi-updater's correction to that count, where 0 is "no limit".
    pub live: Option<i32>,
}

impl Slots {
    /// The true limit, if there is one.
    pub fn allowed(&self) -> Option<i32> {
        self.live.map_or(self.published, count_for)
    }
}

impl NodeView {
    /// The view of the node `name`, which has `volumes` on it.
    pub(crate) fn build<'a>(
        name: &Name,
        graph: &'a Graph,
        volumes: impl Iterator<Item = &'a Arc<Volume>>,
    ) -> Option<Self> {
        let mut slots = BTreeMap::<&Name, Slots>::new();
        for installed in graph.csi_node(name).iter().flat_map(|node| &node.drivers) {
            let entry = slots.entry(&installed.driver).or_default();
            let kept_up = graph.csi_driver(&installed.driver).is_some_and(|it| it.has_live_limits);
            (entry.installed, entry.published) = (true, installed.limit);
            entry.live = installed.live.filter(|_| kept_up);
        }
        let (mut count, mut any_observed) = (0, false);
        for volume in volumes {
            let observed = volume.on(name).is_some_and(|on| on.observed);
            count += 1;
            any_observed |= observed;
            if volume.takes_slot {
                let entry = slots.entry(&volume.driver).or_default();
                entry.used += 1;
                entry.declared += i32::from(!observed);
            }
        }

        let node = graph.node(name);
        let is_resumed = |node: &Node| {
            node.ready && node.out_of_service.is_some() && node.fence.is_some_and(|it| it.same_boot)
        };
        let presence = match node {
            Some(_) => Presence::Present,
            None if any_observed => Presence::Missing,
            None if count > 0 => Presence::Declared,
            None => return None,
        };
        Some(Self {
            name: name.clone(),
            presence,
            ready: node.is_some_and(|node| node.ready),
            ready_changed: node.and_then(|node| node.ready_changed),
            zone: node.map(|node| node.zone.clone()).unwrap_or_default(),
            volumes: count,
            fenced: node.is_some_and(|node| node.out_of_service.is_some()),
            halted: graph.false_proofs_by_node.count(name) > 0 || node.is_some_and(is_resumed),
            slots: slots
                .into_iter()
                .map(|(driver, slots)| Slots { driver: driver.clone(), ..slots })
                .collect(),
        })
    }
}

/// The nodes whose views a change to a volume can alter. A share that is on every node does not
/// have them all rebuilt when it comes to one more.
pub(crate) fn affected_by(change: &Change<Volume>) -> Vec<&Name> {
    let [old, new] = [&change.old, &change.new].map(Option::as_deref);
    if old.map(|it| it.takes_slot) != new.map(|it| it.takes_slot) {
        return old.into_iter().chain(new).flat_map(|it| &it.nodes).map(|on| &on.node).collect();
    }
    let differences = Volume::nodes_of(old).differences(Volume::nodes_of(new)).into_iter();
    let altered =
        differences.filter(|it| it.old.map(|on| on.observed) != it.new.map(|on| on.observed));
    altered.map(|it| it.node).collect()
}

impl View for NodeView {
    fn name(&self) -> &Name {
        &self.name
    }

    fn terms(&self) -> impl Iterator<Item = (Facet, &Name)> {
        let missing = (self.presence == Presence::Missing).then_some((Facet::Troubled, &NO_NAME));
        self.slots.iter().map(|slots| (Facet::Driver, &slots.driver)).chain(missing)
    }
}
