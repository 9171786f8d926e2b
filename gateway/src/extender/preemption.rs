//! Preempt: of the nodes where kube-scheduler would evict pods, those where that is worth it.
//!
//! A node is kept if the pod's volumes fit once its victims are gone. The victims are kept whole:
//! the scheduler chose them for needs that Moorage does not see.

use std::collections::{BTreeMap, HashSet};

use moorage_proto::volumecache::v1::{self as api, FilterRequest, PodSource};

use super::candidates;
use super::failure::Failure;
use super::wire::{MetaPod, Object, PreemptionArgs, PreemptionResult, Victims};

/// The most victims that PlacementService takes in a call.
const VICTIMS_PER_CALL: usize = 10_000;

pub struct Preemption {
    pod: PodSource,
    victims: BTreeMap<String, Victims<MetaPod>>,
}

impl TryFrom<PreemptionArgs> for Preemption {
    type Error = Failure;

    fn try_from(args: PreemptionArgs) -> Result<Self, Failure> {
        let mut victims = args.node_name_to_meta_victims.unwrap_or_default();
        for (node, whole) in args.node_name_to_victims.unwrap_or_default() {
            let by_uid = |pod: Object| MetaPod { uid: pod.metadata.uid };
            let pods = whole.pods.map(|pods| pods.into_iter().map(by_uid).collect());
            victims.insert(node, Victims { pods, budget_violations: whole.budget_violations });
        }
        Ok(Self { pod: candidates::inline(args.pod)?, victims })
    }
}

impl Preemption {
    /// The calls that together try every node.
    pub fn queries(&self) -> Vec<FilterRequest> {
        let mut queries: Vec<FilterRequest> = Vec::new();
        let mut room = 0;
        for (node, victims) in &self.victims {
            let pods: Vec<_> = victims.pods.iter().flatten().map(|pod| pod.uid.clone()).collect();
            if queries.is_empty() || pods.len() > room {
                room = VICTIMS_PER_CALL;
                queries.push(FilterRequest {
                    pods: vec![self.pod.clone()],
                    allow_unknown_nodes: true,
                    omit_refused_nodes: true,
                    ..Default::default()
                });
            }
            room = room.saturating_sub(pods.len());
            let last = queries.len() - 1;
            queries[last].nodes.push(node.clone());
            queries[last].victims.push(api::Victims { pods, node: node.clone() });
        }
        queries
    }

    pub fn narrowed_to(mut self, feasible: &HashSet<String>) -> PreemptionResult {
        self.victims.retain(|node, _| feasible.contains(node));
        PreemptionResult { node_name_to_meta_victims: self.victims }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Map, Value, json};

    use super::*;

    fn preemption(args: Value) -> Preemption {
        serde_json::from_str::<PreemptionArgs>(&args.to_string()).unwrap().try_into().unwrap()
    }

    #[test]
    fn whole_victims_are_answered_by_uid_with_their_budget_violations() {
        let victims =
            |uid| json!({"Pods": [{"metadata": {"name": "v", "uid": uid}}], "NumPDBViolations": 1});
        let args = json!({"Pod": {}, "NodeNameToVictims": {"a": victims("1"), "b": victims("2")}});
        let result = preemption(args).narrowed_to(&HashSet::from(["b".to_owned()]));
        let kept = json!({"b": {"Pods": [{"UID": "2"}], "NumPDBViolations": 1}});
        assert_eq!(json!(result), json!({"NodeNameToMetaVictims": kept}));
    }

    #[test]
    fn many_victims_are_spread_over_calls_and_no_node_is_split() {
        let victims = json!({"Pods": vec![json!({"UID": "u"}); 110]});
        let nodes: Map<_, _> = (0..200).map(|n| (format!("n{n}"), victims.clone())).collect();
        let queries = preemption(json!({"Pod": {}, "NodeNameToMetaVictims": nodes})).queries();
        let sizes: Vec<_> = queries.iter().map(|q| (q.nodes.len(), q.victims.len())).collect();
        assert_eq!(sizes, [(90, 90), (90, 90), (20, 20)]);
    }

    #[test]
    fn no_candidates_ask_nothing_as_no_nodes_would_mean_all() {
        assert!(preemption(json!({"Pod": {}})).queries().is_empty());
    }
}
