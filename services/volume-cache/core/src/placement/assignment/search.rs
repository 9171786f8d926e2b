//! The search for an assignment that leaves out the fewest pods.
//!
//! Pods that cannot affect each other are searched apart. A group is first filled greedily. If that
//! leaves pods out, others are moved aside for them along augmenting paths, which is exact for pods
//! that differ only in where they can go. Anything else is bin packing: other greedy orders are tried,
//! and then every assignment. That effort is bounded, and the result says whether it was cut short.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use moorage_model::Name;

use super::demand::VolumeDemand;
use super::partial::{AssignedPod, PartialAssignment};
use super::problem::Problem;
use crate::index::{NodeId, NodeSet};
use crate::placement::reservation::record::ClaimPlan;

/// The most effort for trying every assignment of one group, and the largest such group.
const EXHAUSTIVE_EFFORT: usize = 1_000_000;
const EXHAUSTIVE_PODS: usize = 200;
/// What it costs to make a pod's filter, or to give or take its placement.
const POD_EFFORT: usize = 40;

/// A node for as many pods as could be given one.
pub struct Assignment<'a> {
    pub(super) partial: PartialAssignment<'a>,
    /// No assignment leaves out fewer pods.
    pub is_best: bool,
    effort: usize,
}

/// An order for a greedy pass. Pods with fewer nodes always come first.
#[derive(Clone, Copy, PartialEq)]
enum Greedy {
    /// The largest first, on each node in turn.
    Spreading,
    /// The largest first, filling one node before the next.
    Packing,
    SmallestFirst,
}

/// The best placements found so far for a group, in its order.
struct Best {
    placements: Vec<Option<AssignedPod>>,
    left_out: usize,
}

impl<'a> Problem<'a> {
    /// Gives nodes to as many pods as it can. `effort` may be spent on bettering greedy assignments.
    /// It counts nodes tried, of which ten million take about a second.
    pub fn assign(&'a self, effort: usize) -> Assignment<'a> {
        let mut assignment =
            Assignment { partial: PartialAssignment::new(self), is_best: true, effort };
        for group in groups(self) {
            assignment.is_best &= assignment.solve(group);
        }
        assignment
    }

    /// Whether `pod`, which `assignment` leaves out, may have a node where another pod is left out.
    pub fn is_contested(&self, pod: usize, assignment: &Assignment<'_>) -> bool {
        let mut rivals = self.neighbours.limiting(pod).flat_map(|counter| counter.movers.iter());
        self.fits_alone(pod)
            || self.competes(pod) && rivals.any(|other| assignment.partial.node(*other).is_some())
    }
}

impl Assignment<'_> {
    /// The node that `pod` was given.
    pub fn node(&self, pod: usize) -> Option<&Name> {
        Some(self.partial.problem.state.index().topology.name(self.partial.node(pod)?))
    }

    /// How the claims of `pod` get their volumes on that node.
    pub fn claims(&self, pod: usize) -> Option<Vec<ClaimPlan>> {
        Some(self.partial.placement_of(pod)?.claims)
    }

    fn spend(&mut self, effort: usize) -> bool {
        self.effort = self.effort.saturating_sub(effort);
        self.effort > 0
    }

    fn left_out(&self, group: &[usize]) -> Vec<usize> {
        group.iter().copied().filter(|pod| self.partial.node(*pod).is_none()).collect()
    }

    fn note(&self, group: &[usize]) -> Best {
        let placements = group.iter().map(|pod| self.partial.placement_of(*pod)).collect();
        Best { placements, left_out: self.left_out(group).len() }
    }

    fn clear(&mut self, group: &[usize]) {
        group.iter().for_each(|pod| drop(self.partial.set(*pod, None)));
    }

    /// Places a group, and returns whether that is known to leave out the fewest.
    fn solve(&mut self, mut group: Vec<usize>) -> bool {
        self.sort(&mut group, Greedy::Spreading);
        self.attempt(&group, Greedy::Spreading);
        if self.is_evidently_best(&group) {
            return true;
        }
        let mut best = self.note(&group);
        for greedy in [Greedy::Packing, Greedy::SmallestFirst] {
            if best.left_out > 0 && self.spend(group.len() * 3 * POD_EFFORT) {
                let mut order = group.clone();
                self.sort(&mut order, greedy);
                self.clear(&group);
                self.attempt(&order, greedy);
                best = std::cmp::min_by_key(best, self.note(&group), |it| it.left_out);
            }
        }
        self.clear(&group);
        let floor = self.effort.saturating_sub(EXHAUSTIVE_EFFORT);
        let tried_all =
            group.len() <= EXHAUSTIVE_PODS && self.try_all(&group, 0, 0, floor, &mut best);
        for (pod, placement) in group.iter().zip(best.placements) {
            self.partial.set(*pod, placement);
        }
        self.fill(&group, Greedy::Packing);
        // Only one order was tried, and under a spread constraint another may do better.
        let is_spread = group.iter().any(|pod| self.partial.neighbours.is_spread(*pod));
        tried_all && !is_spread || self.left_out(&group).is_empty()
    }

    fn sort(&self, group: &mut [usize], greedy: Greedy) {
        let problem = self.partial.problem;
        group.sort_by_cached_key(|pod| {
            let demand = problem.demand(*pod);
            let bytes =
                demand.iter().filter_map(|it| it.new.as_ref()).map(|it| i128::from(it.bytes));
            let size = (demand.len(), bytes.sum::<i128>());
            let smallest = (greedy == Greedy::SmallestFirst).then_some(size);
            (smallest, problem.reach(*pod).count_ones(..), Reverse(size), problem.members[*pod])
        });
    }

    fn attempt(&mut self, group: &[usize], greedy: Greedy) {
        self.fill(group, greedy);
        // Until a pod has moved, a node where no room could be made stays so for the same demand.
        let mut visited = HashMap::<usize, NodeSet>::default();
        for pod in self.left_out(group) {
            let nodes = visited.entry(self.partial.problem.members[pod].demand).or_default();
            if self.effort > 0 && self.make_room(pod, nodes) {
                visited.clear();
            }
        }
    }

    /// Gives each pod that has no placement the first that it finds.
    fn fill(&mut self, group: &[usize], greedy: Greedy) {
        let problem = self.partial.problem;
        // By demand, the nodes that have no room for it; by reach, the node whose turn it is.
        let (mut full, mut turns) = (HashMap::<usize, NodeSet>::default(), HashMap::default());
        let mut waiting = self.left_out(group);
        loop {
            let before = waiting.len();
            waiting.retain(|&pod| {
                let member = problem.members[pod];
                let (full, turn) = (
                    full.entry(member.demand).or_default(),
                    turns.entry(member.reach).or_insert(0),
                );
                let mut nodes = problem.reach(pod).clone();
                nodes.difference_with(full);
                let mut earlier = nodes.clone();
                earlier.remove_range(*turn..);
                nodes.remove_range(..*turn);
                let nodes = nodes.ones().chain(earlier.ones());
                let Some(placement) =
                    self.partial.first_fit(pod, nodes, |it| full.grow_and_insert(it))
                else {
                    return true;
                };
                *turn = if greedy == Greedy::Spreading { placement.node + 1 } else { 0 };
                self.partial.set(pod, Some(placement));
                false
            });
            waiting.retain(|pod| self.partial.neighbours.is_spread(*pod));
            if waiting.len() == before {
                return;
            }
        }
    }

    /// Looks breadth first for a chain of pods, each of which takes the node of the next, and the last
    /// of which finds room. It looks at no node in `visited`, and adds those that it looks at.
    fn make_room(&mut self, pod: usize, visited: &mut NodeSet) -> bool {
        let problem = self.partial.problem;
        // Each pod that could give way, and the entry of the pod that would take its node.
        let (mut queue, mut queued, mut next) = (vec![(pod, None)], HashSet::default(), 0);
        while let Some(&(mover, _)) = queue.get(next) {
            let placement = self.partial.set(mover, None);
            let allowed = |node: &NodeId| self.partial.neighbours.allow(mover, *node);
            let nodes: Vec<_> = problem.reach(mover).difference(visited).filter(allowed).collect();
            visited.extend(nodes.iter().copied());
            let found = self.partial.first_fit(mover, nodes.iter().copied(), drop);
            self.spend(POD_EFFORT + nodes.len());
            for node in nodes.into_iter().filter(|_| found.is_none()) {
                for other in self.partial.pods_on(node).to_vec() {
                    let neighbours = &self.partial.neighbours;
                    let kind = (problem.members[other], neighbours.involving(other).next());
                    if !queued.contains(&kind)
                        && !neighbours.is_spread(other)
                        && !problem.reach(other).is_subset(visited)
                        && self.gives_way(other, mover, node)
                    {
                        queued.insert(kind);
                        queue.push((other, Some(next)));
                    }
                    self.spend(1);
                }
            }
            self.partial.set(mover, placement);
            if let Some(placement) = found {
                let entries = std::iter::successors(Some(next), |entry| queue[*entry].1);
                return self
                    .shift(&Vec::from_iter(entries.map(|entry| queue[entry].0)), placement.node);
            }
            next += if self.effort > 0 { 1 } else { queue.len() };
        }
        false
    }

    /// Whether `pod` would fit on `node` without `other`.
    fn gives_way(&mut self, other: usize, pod: usize, node: NodeId) -> bool {
        let placement = self.partial.set(other, None);
        let fits = self.spend(3 * POD_EFFORT) && self.partial.fit(pod, node).is_some();
        self.partial.set(other, placement);
        fits
    }

    /// Moves the first pod of `chain` to `node`, and each later one to where the one before it was.
    /// Moves that were each possible may not be so together, and are then undone.
    fn shift(&mut self, chain: &[usize], node: NodeId) -> bool {
        let old: Vec<_> = chain.iter().map(|pod| self.partial.set(*pod, None)).collect();
        let nodes =
            std::iter::once(node).chain(old.iter().flatten().map(|placement| placement.node));
        let shifted = chain.iter().zip(nodes).all(|(pod, node)| {
            let placement = self.partial.fit(*pod, node);
            placement.map(|placement| self.partial.set(*pod, Some(placement))).is_some()
        });
        for (pod, placement) in chain.iter().zip(old).filter(|_| !shifted) {
            self.partial.set(*pod, placement);
        }
        shifted
    }

    /// Whether the placements that an attempt has found need no further search.
    fn is_evidently_best(&self, group: &[usize]) -> bool {
        let (problem, left_out) = (self.partial.problem, self.left_out(group));
        let Some(&pod) = left_out.first().filter(|_| left_out.len() < group.len()) else {
            return true;
        };
        let same = |other: &usize| problem.members[*other].demand == problem.members[pod].demand;
        if !group.iter().all(same) || !problem.demand(pod).iter().all(VolumeDemand::is_plain) {
            return false;
        }
        // Each node then takes so many of these pods, whichever they are.
        if group.iter().all(|pod| problem.neighbours.involving(*pod).next().is_none())
            && self.effort > 0
        {
            return true;
        }
        let mut nodes = NodeSet::new();
        group.iter().for_each(|pod| nodes.union_with(problem.reach(*pod)));
        self.partial.is_full(pod, &nodes)
    }

    /// Tries every node, and none, for the pods of `group` from `next` on, of which those before have
    /// `left_out`. Returns false if the effort fell to `floor` first.
    fn try_all(
        &mut self,
        group: &[usize],
        next: usize,
        left_out: usize,
        floor: usize,
        best: &mut Best,
    ) -> bool {
        if left_out >= best.left_out {
            return true;
        }
        let Some(&pod) = group.get(next) else {
            *best = self.note(group);
            return true;
        };
        let problem = self.partial.problem;
        // To swap two pods that are alike changes nothing, so they take their nodes in order.
        let twin = group[..next].last().filter(|earlier| {
            problem.members[**earlier] == problem.members[pod]
                && problem.neighbours.are_alike(**earlier, pod)
        });
        let first = twin.map_or(0, |twin| self.partial.node(*twin).unwrap_or(NodeId::MAX));
        let mut nodes = problem.reach(pod).ones().filter(|node| *node >= first);
        loop {
            let mut tried = 0;
            let placement =
                self.partial.first_fit(pod, nodes.by_ref().inspect(|_| tried += 1), drop);
            if !self.spend(2 * POD_EFFORT + tried) || self.effort <= floor {
                return false;
            }
            let placed = placement.is_some();
            self.partial.set(pod, placement);
            let done = self.try_all(group, next + 1, left_out + usize::from(!placed), floor, best);
            self.partial.set(pod, None);
            if !done || !placed || left_out >= best.left_out {
                return done;
            }
        }
    }
}

/// Something by which one pod's node can bear on another's.
#[derive(PartialEq, Eq, Hash)]
enum Tie<'a> {
    Node(NodeId),
    /// A storage class, or a shared volume.
    Storage(&'a Name),
    DomainCounts(usize),
}

/// The pods that may get a node, in groups that have no bearing on each other, the smallest first.
fn groups(problem: &Problem<'_>) -> Vec<Vec<usize>> {
    fn root(parents: &mut [usize], mut pod: usize) -> usize {
        while parents[pod] != pod {
            parents[pod] = parents[parents[pod]];
            pod = parents[pod];
        }
        pod
    }
    let pods: Vec<_> = (0..problem.pods.len()).filter(|pod| problem.competes(*pod)).collect();
    let mut parents: Vec<_> = (0..problem.pods.len()).collect();
    let (mut holders, mut reaches) = (HashMap::default(), HashSet::default());
    for &pod in &pods {
        let (demand, reach) = (problem.demand(pod), problem.reach(pod));
        // The first pod of a reach ties all its nodes together, so for later ones one node will do.
        let nodes = match demand.is_empty() {
            true => 0,
            false if reaches.insert(problem.members[pod].reach) => usize::MAX,
            false => 1,
        };
        let classes = demand.iter().filter_map(|need| Some(need.new.as_ref()?.class));
        let storage = classes.chain(demand.iter().filter_map(|need| Some(need.shared?.0)));
        let ties = reach.ones().take(nodes).map(Tie::Node).chain(storage.map(Tie::Storage));
        for tie in ties.chain(problem.neighbours.involving(pod).map(Tie::DomainCounts)) {
            let other = root(&mut parents, *holders.entry(tie).or_insert(pod));
            let own = root(&mut parents, pod);
            parents[own] = other;
        }
    }
    let mut groups = vec![Vec::new(); parents.len()];
    pods.into_iter().for_each(|pod| groups[root(&mut parents, pod)].push(pod));
    groups.retain(|group| !group.is_empty());
    groups.sort_by_key(Vec::len);
    groups
}
