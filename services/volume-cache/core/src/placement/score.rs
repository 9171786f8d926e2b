//! How well a pod's volumes fit each node that can take them.
//!
//! The weights make a volume that is attached already outweigh the other two merits together. Fit
//! and free slots are measured against the best node's and rounded down, so that the best stands out
//! even where all are loose or all are roomy.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::candidate::Candidate;
use super::filter::PodFilter;
use super::state::SchedulingState;
use super::victims::Victims;
use crate::graph::AttachState;
use crate::index::NodeId;

const ATTACHED: f64 = 60.0;
const TIGHT_FIT: f64 = 25.0;
const FREE_SLOTS: f64 = 15.0;

/// Nodes of one score.
#[derive(Debug, PartialEq, Eq)]
pub struct Rank<'a> {
    /// From 0 to 100.
    pub score: i32,
    /// The nodes.
    pub nodes: Vec<&'a str>,
}

struct Merits {
    node: NodeId,
    tightness: f64,
    /// Unset where nothing limits the pod's drivers.
    free_slots: Option<i32>,
}

impl<'a> SchedulingState<'a> {
    /// Those of `nodes`, or of all nodes, that can take the volumes of `pod`, best first.
    pub fn score(self, pod: &'a Candidate, nodes: Option<&'a [String]>) -> Vec<Rank<'a>> {
        let Ok(mut filter) = PodFilter::new(self, pod) else { return Vec::new() };
        let (mut left, _) = self.select(nodes);
        for gate in filter.gates() {
            left.intersect_with(&gate.allowed);
        }
        let no_victims = Victims::default();
        let merits = left.ones().filter_map(|node| {
            filter.judge(node, &no_victims).ok()?;
            Some(Merits {
                node,
                tightness: filter.tightness(),
                free_slots: filter.free_slots(node),
            })
        });
        let merits: Vec<_> = merits.collect();
        let tightest = merits.iter().map(|merits| merits.tightness).fold(0.0, f64::max);
        let most_slots = merits.iter().filter_map(|merits| merits.free_slots).max().unwrap_or(0);
        let attached = self.attached_shares(&filter);

        let mut ranks = BTreeMap::<i32, Vec<&str>>::new();
        for Merits { node, tightness, free_slots } in merits {
            let parts = [
                ATTACHED * attached.get(&node).copied().unwrap_or(0.0),
                TIGHT_FIT * share(tightness, tightest),
                FREE_SLOTS * free_slots.map_or(1.0, |free| share(free.into(), most_slots.into())),
            ];
            let score = parts.into_iter().map(|part| part as i32).sum();
            ranks.entry(score).or_default().push(self.index().topology.text(node));
        }
        ranks.into_iter().rev().map(|(score, nodes)| Rank { score, nodes }).collect()
    }

    /// For each node, the share of the pod's attached volumes that are attached to it.
    fn attached_shares(self, filter: &PodFilter<'a>) -> HashMap<NodeId, f64> {
        let (mut counts, mut total) = (HashMap::<NodeId, f64>::default(), 0.0);
        for volume in filter.volumes().into_iter().filter_map(|name| self.cache.volumes().get(name))
        {
            let attached = volume.nodes.iter().filter(|on| {
                matches!(on.state, AttachState::Attached | AttachState::Attaching)
                    || on.declared.is_some()
            });
            let nodes: Vec<_> =
                attached.filter_map(|on| self.index().topology.id(&on.node)).collect();
            total += f64::from(!nodes.is_empty());
            for node in nodes {
                *counts.entry(node).or_default() += 1.0;
            }
        }
        counts.values_mut().for_each(|count| *count /= total);
        counts
    }
}

fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).max(0.0) } else { 0.0 }
}
