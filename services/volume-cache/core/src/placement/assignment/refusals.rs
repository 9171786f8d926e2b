//! Why each node refuses a pod that was left out.

use foldhash::HashMap;
use moorage_proto::volumecache::v1::{PlanReason, PlanRefusal};

use super::obstacle::{Barrier, Obstacle};
use super::partial::PartialAssignment;
use super::search::Assignment;
use crate::findings::wording::{counted, listed};
use crate::index::{NodeId, NodeSet};
use crate::placement::filter::PodFilter;
use crate::placement::victims::Victims;

const MOST_REFUSALS: usize = 10;
const EXAMPLES: usize = 3;

/// Explains the pods that an assignment leaves out.
pub struct Refusals<'a> {
    partial: &'a PartialAssignment<'a>,
    /// By demand, sets of nodes that each have one reason to refuse it.
    known: HashMap<usize, Vec<NodeSet>>,
}

/// Nodes by obstacle.
#[derive(Default)]
struct Tally(Vec<(Obstacle, NodeSet)>);

impl Tally {
    fn of(&mut self, obstacle: Obstacle) -> &mut NodeSet {
        let index = self.0.iter().position(|(known, _)| *known == obstacle).unwrap_or_else(|| {
            self.0.push((obstacle, NodeSet::new()));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }
}

impl<'a> Refusals<'a> {
    pub fn new(assignment: &'a Assignment<'a>) -> Self {
        Self { partial: &assignment.partial, known: HashMap::default() }
    }

    /// Why the nodes refuse `pod`, with those that came closest to taking it first.
    pub fn describe(&mut self, pod: usize) -> Vec<PlanRefusal> {
        let topology = &self.partial.problem.state.index().topology;
        let refusal = |(obstacle, nodes): (Obstacle, NodeSet)| {
            let mut examples: Vec<_> =
                nodes.ones().take(EXAMPLES).map(|it| topology.name(it).to_string()).collect();
            examples.sort();
            PlanRefusal {
                reason: PlanReason::from(&obstacle).into(),
                message: obstacle.to_string(),
                node_count: nodes.count_ones(..) as i32,
                nodes: examples,
            }
        };
        self.of(pod).into_iter().take(MOST_REFUSALS).map(refusal).collect()
    }

    /// The nodes by their first obstacle, in that order.
    fn of(&mut self, pod: usize) -> Vec<(Obstacle, NodeSet)> {
        let (problem, mut tally) = (self.partial.problem, Tally::default());
        let mut left = problem.nodes.clone();
        for Barrier { obstacle, allowed } in problem.barriers(pod) {
            let mut refused = left.clone();
            refused.difference_with(&allowed);
            left.intersect_with(&allowed);
            tally.of(obstacle).union_with(&refused);
        }
        let neighbours = &self.partial.neighbours;
        for node in left.clone().ones() {
            if let Some(obstacle) = neighbours.obstacle(pod, node) {
                tally.of(obstacle).grow_and_insert(node);
                left.remove(node);
            }
        }
        self.add_volumes(pod, left, &mut tally);
        tally.0.into_iter().rev().filter(|(_, nodes)| !nodes.is_clear()).collect()
    }

    /// One node speaks for each set that is known. It is asked again, as a cause names the pod's claim.
    fn add_volumes(&mut self, pod: usize, mut left: NodeSet, tally: &mut Tally) {
        let (problem, victims) = (self.partial.problem, Victims::default());
        let Ok(mut filter) = PodFilter::new(self.partial.state(), &problem.pods[pod]) else {
            return;
        };
        let mut judge = |node: NodeId| filter.judge(node, &victims).err().map(Obstacle::Volume);
        let known = self.known.entry(problem.members[pod].demand).or_default();
        for nodes in known.iter() {
            let mut refused = left.clone();
            refused.intersect_with(nodes);
            left.difference_with(nodes);
            if let Some(obstacle) = refused.minimum().and_then(&mut judge) {
                tally.of(obstacle).union_with(&refused);
            }
        }
        let mut found = Tally::default();
        for (obstacle, node) in left.ones().filter_map(|node| Some((judge(node)?, node))) {
            found.of(obstacle).grow_and_insert(node);
        }
        for (obstacle, nodes) in found.0 {
            tally.of(obstacle).union_with(&nodes);
            known.push(nodes);
        }
    }
}

/// Says what is wrong with the nodes that came closest to taking a pod.
pub fn summarize(refusals: &[PlanRefusal]) -> (PlanReason, String) {
    let Some(closest) = refusals.first() else {
        return (PlanReason::NoAvailableNode, "There is no node for it to go to.".into());
    };
    let clause = |refusal: &PlanRefusal| match refusal.node_count as usize {
        count if count > refusal.nodes.len() => {
            format!("{}, {}", counted(count, "node"), refusal.message)
        }
        _ => format!("{}, {}", listed(&refusal.nodes), refusal.message),
    };
    let clauses: Vec<_> = refusals.iter().take(EXAMPLES).map(clause).collect();
    let others = if refusals.len() > EXAMPLES { "; the others have other obstacles" } else { "" };
    (closest.reason(), format!("No node can take it. On {}{others}.", clauses.join("; on ")))
}
