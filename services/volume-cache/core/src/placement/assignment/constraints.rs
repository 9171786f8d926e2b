//! The nodes that a pod may go on by their state, their taints and their labels.

use std::collections::BTreeMap;

use super::obstacle::{Barrier, Obstacle};
use crate::cache::Cache;
use crate::index::{NodeId, NodeSet, Topology};
use crate::objects::{Scheduling, Taint};

/// The taint that stands for a cordon. A pod that tolerates it may go on a cordoned node.
pub const CORDON: &str = "node.kubernetes.io/unschedulable";

/// The nodes' states and taints, as sets.
pub struct Constraints<'a> {
    topology: &'a Topology,
    /// A pod may tolerate the others, but would not start there.
    running: NodeSet,
    taints: BTreeMap<Taint, NodeSet>,
}

impl<'a> Constraints<'a> {
    pub fn new(cache: &'a Cache) -> Self {
        let topology = &cache.placement().topology;
        let (mut running, mut taints) = (topology.none(), BTreeMap::new());
        let cordon = Taint::no_schedule(CORDON);
        for (name, node) in cache.graph.nodes() {
            let Some(id) = topology.id(name) else { continue };
            running.set(id, !node.unready && node.out_of_service.is_none());
            for taint in node.taints.iter().chain(node.cordoned.then_some(&cordon)) {
                taints.entry(taint.clone()).or_insert_with(|| topology.none()).insert(id);
            }
        }
        Self { topology, running, taints }
    }

    /// What keeps `pod` off nodes, apart from its volumes and other pods.
    pub fn barriers(&self, pod: &Scheduling) -> Vec<Barrier> {
        let mut barriers =
            vec![Barrier { obstacle: Obstacle::NotReady, allowed: self.running.clone() }];
        let mut taints: Vec<_> = self.untolerated(pod).collect();
        taints.sort_by_key(|(taint, _)| *taint.key != *CORDON);
        for alike in taints.chunk_by(|(one, _), (other, _)| one.key == other.key) {
            let key = &alike[0].0.key;
            let obstacle =
                if **key == *CORDON { Obstacle::Cordoned } else { Obstacle::Taint(key.clone()) };
            let mut allowed = self.topology.all();
            alike.iter().for_each(|(_, nodes)| allowed.difference_with(nodes));
            barriers.push(Barrier { obstacle, allowed });
        }
        barriers.push(Barrier { obstacle: Obstacle::NodeAffinity, allowed: self.selected(pod) });
        barriers
    }

    /// Whether none of those keeps `pod` off `node`.
    pub fn allow(&self, pod: &Scheduling, node: NodeId) -> bool {
        self.barriers(pod).iter().all(|barrier| barrier.allowed.contains(node))
    }

    /// The nodes that match the selectors of `pod`.
    pub fn selected(&self, pod: &Scheduling) -> NodeSet {
        let mut nodes = self.topology.all();
        pod.selectors.iter().for_each(|it| nodes.intersect_with(&self.topology.matching(it)));
        nodes
    }

    /// The taints that `pod` does not tolerate, in order, each with its nodes.
    pub fn untolerated(&self, pod: &Scheduling) -> impl Iterator<Item = (&Taint, &NodeSet)> {
        self.taints.iter().filter(|(taint, _)| !pod.tolerates(taint))
    }
}
