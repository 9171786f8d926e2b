//! The pods that need nodes, with where each could go if it were alone.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::constraints::Constraints;
use super::demand::{Demand, Demands};
use super::neighbours::{Neighbour, Neighbours};
use super::obstacle::{Barrier, Obstacle};
use crate::index::{NodeId, NodeSet};
use crate::placement::candidate::Candidate;
use crate::placement::filter::PodFilter;
use crate::placement::state::SchedulingState;
use crate::placement::victims::Victims;

/// Pods, which are known by their index, and the nodes that they may have.
pub struct Problem<'a> {
    pub(super) state: SchedulingState<'a>,
    pub(super) pods: &'a [Candidate],
    pub(super) nodes: NodeSet,
    pub(super) members: Vec<Member>,
    pub(super) demands: IndexSet<Demand<'a>, RandomState>,
    pub(super) reaches: IndexSet<NodeSet, RandomState>,
    /// As they stand before any of the pods has a node.
    pub(super) neighbours: Neighbours,
    constraints: Constraints<'a>,
}

/// What one pod has in common with others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Member {
    pub demand: usize,
    /// The nodes that would take it but for other pods.
    pub reach: usize,
}

impl<'a> Problem<'a> {
    /// `residents` are the pods that have a node and keep it, as far as they are known.
    pub fn new(
        state: SchedulingState<'a>,
        pods: &'a [Candidate],
        nodes: NodeSet,
        residents: &[Neighbour],
    ) -> Self {
        let (topology, constraints) = (&state.index().topology, Constraints::new(state.cache));
        let mut problem = Self {
            state,
            pods,
            nodes,
            members: Vec::new(),
            demands: IndexSet::default(),
            reaches: IndexSet::default(),
            neighbours: Neighbours::new(pods, residents, topology, &constraints),
            constraints,
        };
        problem.add_members();
        problem.try_alone();
        problem
    }

    fn add_members(&mut self) {
        let (demands, mut allowed) = (Demands::new(self.state, self.pods), HashMap::default());
        for (index, Candidate { pod, .. }) in self.pods.iter().enumerate() {
            let scheduling = &*pod.scheduling;
            let allowed = allowed.entry((&scheduling.selectors, &scheduling.tolerations));
            let allowed = allowed
                .or_insert_with(|| narrowed(&self.nodes, &self.constraints.barriers(scheduling)));
            let reach = narrowed(allowed, &self.volume_barriers(index));
            self.members.push(Member {
                demand: self.demands.insert_full(demands.of(pod)).0,
                reach: self.reaches.insert_full(reach).0,
            });
        }
    }

    /// Narrows each reach to the nodes that have room, with one pass over them for each demand.
    fn try_alone(&mut self) {
        let (mut narrowed, mut reaches) = (HashMap::default(), IndexSet::default());
        for pods in self.by_demand() {
            let mut wanted = NodeSet::with_capacity(self.nodes.len());
            pods.iter().for_each(|pod| wanted.union_with(self.reach(*pod)));
            let (mut fitting, victims) = (NodeSet::with_capacity(wanted.len()), Victims::default());
            if let Some(mut filter) = self.filter_for(&pods) {
                fitting.extend(wanted.ones().filter(|node| filter.judge(*node, &victims).is_ok()));
            }
            for pod in pods {
                narrowed.entry(self.members[pod]).or_insert_with(|| {
                    let mut reach = self.reach(pod).clone();
                    reach.intersect_with(&fitting);
                    reaches.insert_full(reach).0
                });
            }
        }
        self.members.iter_mut().for_each(|member| member.reach = narrowed[member]);
        self.reaches = reaches;
    }

    /// The pods of each demand.
    pub(super) fn by_demand(&self) -> Vec<Vec<usize>> {
        let mut groups = vec![Vec::new(); self.demands.len()];
        self.members.iter().enumerate().for_each(|(pod, it)| groups[it.demand].push(pod));
        groups
    }

    /// A filter that speaks for all of `pods`, which have one demand, unless none can go anywhere.
    pub(super) fn filter_for(&self, pods: &[usize]) -> Option<PodFilter<'a>> {
        let pod = pods.iter().find(|pod| !self.reach(**pod).is_clear())?;
        PodFilter::new(self.state, &self.pods[*pod]).ok()
    }

    fn volume_barriers(&self, pod: usize) -> Vec<Barrier> {
        let barrier = |cause, allowed| Barrier { obstacle: Obstacle::Volume(cause), allowed };
        match PodFilter::new(self.state, &self.pods[pod]) {
            Ok(filter) => {
                filter.into_gates().into_iter().map(|it| barrier(it.cause, it.allowed)).collect()
            }
            Err(cause) => vec![barrier(cause, NodeSet::new())],
        }
    }

    /// What keeps `pod` off nodes wherever the other pods go, its volumes first.
    pub(super) fn barriers(&self, pod: usize) -> Vec<Barrier> {
        let mut barriers = self.volume_barriers(pod);
        barriers.extend(self.constraints.barriers(&self.pods[pod].pod.scheduling));
        barriers
    }

    pub(super) fn reach(&self, pod: usize) -> &NodeSet {
        &self.reaches[self.members[pod].reach]
    }

    pub(super) fn demand(&self, pod: usize) -> &Demand<'a> {
        &self.demands[self.members[pod].demand]
    }

    /// The nodes that would take `pod` if it were scheduled first.
    pub(super) fn options(&self, pod: usize) -> impl Iterator<Item = NodeId> {
        self.reach(pod).ones().filter(move |node| self.neighbours.allow(pod, *node))
    }

    /// Whether some node would take `pod` if it were scheduled first.
    pub(super) fn fits_alone(&self, pod: usize) -> bool {
        self.options(pod).next().is_some()
    }

    /// Whether `pod` may get a node in some order of scheduling.
    pub(super) fn competes(&self, pod: usize) -> bool {
        self.fits_alone(pod) || self.neighbours.is_spread(pod) && !self.reach(pod).is_clear()
    }
}

fn narrowed(nodes: &NodeSet, barriers: &[Barrier]) -> NodeSet {
    let mut nodes = nodes.clone();
    barriers.iter().for_each(|barrier| nodes.intersect_with(&barrier.allowed));
    nodes
}
