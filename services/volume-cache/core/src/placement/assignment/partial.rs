//! An assignment in the making: which pods have a node so far, and what they hold there.

use foldhash::HashMap;

use super::neighbours::Neighbours;
use super::problem::Problem;
use crate::index::{NodeId, NodeSet};
use crate::placement::filter::PodFilter;
use crate::placement::reservation::record::ClaimPlan;
use crate::placement::reservation::store::ReservationStore;
use crate::placement::state::SchedulingState;
use crate::placement::victims::Victims;

/// A node for a pod, with how its claims get their volumes there.
#[derive(Clone)]
pub struct AssignedPod {
    pub node: NodeId,
    pub claims: Vec<ClaimPlan>,
}

pub struct PartialAssignment<'a> {
    pub problem: &'a Problem<'a>,
    pub neighbours: Neighbours,
    /// The problem's own reservations, and one for each pod that has a placement.
    store: ReservationStore,
    nodes: Vec<Option<NodeId>>,
    pods: HashMap<NodeId, Vec<usize>>,
}

impl<'a> PartialAssignment<'a> {
    pub fn new(problem: &'a Problem<'a>) -> Self {
        Self {
            problem,
            neighbours: problem.neighbours.clone(),
            store: problem.state.store.clone(),
            nodes: vec![None; problem.pods.len()],
            pods: HashMap::default(),
        }
    }

    pub fn state(&self) -> SchedulingState<'_> {
        self.problem.state.with(&self.store)
    }

    pub fn node(&self, pod: usize) -> Option<NodeId> {
        self.nodes[pod]
    }

    pub fn pods_on(&self, node: NodeId) -> &[usize] {
        self.pods.get(&node).map_or(&[], Vec::as_slice)
    }

    pub fn placement_of(&self, pod: usize) -> Option<AssignedPod> {
        let claims = self.store.get(&self.problem.pods[pod].key)?.claims.clone();
        Some(AssignedPod { node: self.nodes[pod]?, claims })
    }

    /// The first of `nodes`, which are in its reach, that takes `pod` now. `full` is told of each one
    /// before that which has no room for the pod's volumes.
    pub fn first_fit(
        &self,
        pod: usize,
        nodes: impl IntoIterator<Item = NodeId>,
        mut full: impl FnMut(NodeId),
    ) -> Option<AssignedPod> {
        let mut nodes = nodes.into_iter().filter(|it| self.neighbours.allow(pod, *it)).peekable();
        nodes.peek()?;
        let (candidate, victims) = (&self.problem.pods[pod], Victims::default());
        let mut filter = PodFilter::new(self.state(), candidate).ok()?;
        let node = nodes
            .find(|node| filter.judge(*node, &victims).inspect_err(|_| full(*node)).is_ok())?;
        Some(AssignedPod { node, claims: self.state().plans(candidate, &filter) })
    }

    pub fn fit(&self, pod: usize, node: NodeId) -> Option<AssignedPod> {
        self.first_fit(pod, [node], drop)
    }

    /// Whether none of `nodes` has room for the volumes of `pod`, were it allowed on them.
    pub fn is_full(&self, pod: usize, nodes: &NodeSet) -> bool {
        let victims = Victims::default();
        PodFilter::new(self.state(), &self.problem.pods[pod])
            .is_ok_and(|mut it| nodes.ones().all(|node| it.judge(node, &victims).is_err()))
    }

    /// Gives `pod` that placement, or none, and returns the one that it had.
    pub fn set(&mut self, pod: usize, placement: Option<AssignedPod>) -> Option<AssignedPod> {
        let (candidate, state) = (&self.problem.pods[pod], self.problem.state);
        let old = self.nodes[pod].take().and_then(|node| {
            self.neighbours.count(pod, node, -1);
            self.pods.get_mut(&node)?.retain(|other| *other != pod);
            Some(AssignedPod { node, claims: self.store.release(&candidate.key)?.claims })
        });
        if let Some(AssignedPod { node, claims }) = placement {
            self.nodes[pod] = Some(node);
            self.neighbours.count(pod, node, 1);
            self.pods.entry(node).or_default().push(pod);
            self.store.suppose(candidate, state.index().topology.name(node), state.rules, claims);
        }
        old
    }
}
