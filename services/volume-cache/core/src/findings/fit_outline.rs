//! As much of where a pod fits as a finding says. Only Ready nodes count.
//!
//! It names no claim, so one outline serves all pods of a [`Likeness`](crate::placement::Likeness).

use moorage_model::Name;

use super::wording::listed_of;
use crate::cache::Cache;
use crate::placement::{Candidate, Cause, Fit, Rules, SchedulingState, Victims};

/// How many nodes a finding involves at most.
const MOST_NAMED: usize = 10;

/// Some nodes.
#[derive(Debug)]
pub struct SomeNodes {
    pub count: usize,
    /// The first of them by name.
    pub first: Vec<Name>,
}

#[derive(Debug)]
pub struct FitOutline {
    /// One of the nodes that can take the pod.
    pub example: Option<Name>,
    /// The nodes that can, or could with a free attach slot.
    pub allowed: SomeNodes,
    /// All of those are cordoned.
    pub cordoned: bool,
    /// A taint that they all have.
    pub taint: Option<Name>,
    /// The nodes that cannot, by cause. None of the groups is empty.
    refused: Vec<SomeNodes>,
}

impl SomeNodes {
    fn of(mut nodes: Vec<&str>) -> Self {
        let count = nodes.len();
        if count > MOST_NAMED {
            nodes.select_nth_unstable(MOST_NAMED);
            nodes.truncate(MOST_NAMED);
        }
        nodes.sort_unstable();
        Self { count, first: nodes.into_iter().map(Name::new).collect() }
    }

    /// Such as `a, b and 3 more`.
    pub fn listed(&self) -> String {
        listed_of(self.count, self.first.iter().map(Name::as_str))
    }
}

fn filter<'a>(cache: &'a Cache, pod: &'a Candidate, nodes: Option<&'a [String]>) -> Fit<'a> {
    SchedulingState::new(cache, Rules::Strict).filter(pod, nodes, &Victims::default())
}

impl FitOutline {
    /// Tries `pod` on every node.
    pub fn of(cache: &Cache, pod: &Candidate) -> Self {
        let Fit { feasible: mut allowed, mut refusals, .. } = filter(cache, pod, None);
        let is_up = |node: &&str| cache.graph.node(node).is_some_and(|node| !node.unready);
        allowed.retain(is_up);
        refusals.iter_mut().for_each(|refusal| refusal.nodes.retain(is_up));
        refusals.retain(|refusal| !refusal.nodes.is_empty());

        let example = allowed.first().map(|node| Name::new(node));
        let full = refusals.iter().filter(|it| matches!(it.cause, Cause::AttachLimit { .. }));
        allowed.extend(full.flat_map(|refusal| &refusal.nodes));
        let records = || allowed.iter().filter_map(|node| cache.graph.node(node));
        let first = allowed.iter().min().and_then(|node| cache.graph.node(node));
        let mut taints = first.into_iter().flat_map(|node| &node.taints).map(|it| &it.key);
        let is_on_all =
            |key: &&Name| records().all(|node| node.taints.iter().any(|it| it.key == **key));
        Self {
            example,
            cordoned: records().all(|node| node.cordoned),
            taint: taints.find(is_on_all).cloned(),
            allowed: SomeNodes::of(allowed),
            refused: refusals.into_iter().map(|refusal| SomeNodes::of(refusal.nodes)).collect(),
        }
    }

    /// Why each group refuses `pod`, as the filter says of one of its nodes. `None` if that does not
    /// bear the groups out, because the cache has changed since they were made.
    pub fn causes(&self, cache: &Cache, pod: &Candidate) -> Option<Vec<Cause>> {
        let samples: Vec<_> = self.refused.iter().map(|nodes| nodes.first[0].to_string()).collect();
        let refusals = filter(cache, pod, Some(&samples)).refusals;
        let cause = |sample: &String| {
            let own = refusals.iter().find(|it| it.nodes == [sample.as_str()])?;
            (own.cause != Cause::NodeUnknown).then(|| own.cause.clone())
        };
        samples.iter().map(cause).collect()
    }

    /// The groups, in the order of their [causes](Self::causes).
    pub fn refused(&self) -> &[SomeNodes] {
        &self.refused
    }
}
