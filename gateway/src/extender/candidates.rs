//! Filter and prioritize: a pod and its candidate nodes, and PlacementService's answers put in
//! kube-scheduler's terms.

use foldhash::{HashMap, HashSet};
use moorage_proto::volumecache::v1::pod_source::Source;
use moorage_proto::volumecache::v1::{PodFit, PodScores, PodSource, RefusalReason};
use serde_json::value::RawValue;

use super::failure::Failure;
use super::wire::{self, FilterResult, HostPriority, MAX_PRIORITY, NodeList};

/// The highest score that PlacementService gives.
const MAX_SCORE: i32 = 100;

pub struct Candidates {
    pub pod: PodSource,
    pub names: Vec<String>,
    /// The nodes of `names`, if they came whole.
    whole: Option<Vec<Box<RawValue>>>,
}

/// The pod of a request, for PlacementService to read.
pub fn inline(pod: Option<Box<RawValue>>) -> Result<PodSource, Failure> {
    let pod = pod.ok_or_else(|| Failure::Malformed("Pod is missing".into()))?;
    Ok(PodSource { source: Some(Source::Json(Box::<str>::from(pod).into())) })
}

impl TryFrom<wire::Args> for Candidates {
    type Error = Failure;

    fn try_from(args: wire::Args) -> Result<Self, Failure> {
        let pod = inline(args.pod)?;
        match (args.node_names, args.nodes) {
            (Some(names), _) => Ok(Self { pod, names, whole: None }),
            (None, Some(NodeList { items })) => {
                let nodes = items.unwrap_or_default();
                let names = nodes.iter().enumerate().map(|(index, node)| name_of(index, node));
                let names = names.collect::<Result<_, _>>()?;
                Ok(Self { pod, names, whole: Some(nodes) })
            }
            (None, None) => Err(Failure::Malformed("it has neither NodeNames nor Nodes".into())),
        }
    }
}

fn name_of(index: usize, node: &RawValue) -> Result<String, Failure> {
    let node = serde_json::from_str::<wire::Object>(node.get()).ok();
    node.map(|node| node.metadata.name)
        .filter(|name| !name.is_empty())
        .ok_or_else(|| Failure::Malformed(format!("Nodes.items[{index}] has no metadata.name")))
}

impl Candidates {
    /// The nodes that pass, in the order in which they came, and why the others do not.
    pub fn filtered(self, fit: PodFit) -> FilterResult {
        let mut result = FilterResult::default();
        for refusal in fit.refusals {
            let failed = match refusal.eviction_may_help {
                true => &mut result.failed_nodes,
                false => &mut result.failed_and_unresolvable_nodes,
            };
            failed.0.push((refusal.message, refusal.nodes));
        }
        let feasible: HashSet<&str> = fit.feasible_nodes.iter().map(String::as_str).collect();
        let (names, fits) = (self.names.into_iter(), |name: &String| feasible.contains(&**name));
        match self.whole {
            None => result.node_names = Some(names.filter(fits).collect()),
            Some(nodes) => {
                let passed = names.zip(nodes).filter(|(name, _)| fits(name));
                let items = Some(passed.map(|(_, node)| node).collect());
                result.nodes = Some(NodeList { items });
            }
        }
        result
    }

    /// A score for every node. One where the pod does not fit gets 0.
    pub fn prioritized(self, scores: &PodScores) -> Vec<HostPriority> {
        let mut by_node = HashMap::default();
        for rank in &scores.ranks {
            let rounded = (rank.score * MAX_PRIORITY + MAX_SCORE / 2) / MAX_SCORE;
            by_node.extend(rank.nodes.iter().map(|node| (node.as_str(), rounded)));
        }
        let priority = |host: String| HostPriority {
            score: by_node.get(host.as_str()).copied().unwrap_or(0),
            host,
        };
        self.names.into_iter().map(priority).collect()
    }
}

/// What the pod waits for, if it fits nowhere until a controller has made or bound a claim.
pub fn awaited(fit: &PodFit) -> Option<&str> {
    use RefusalReason::{ClaimMissing, ClaimUnbound, VolumeMissing};
    let mut refusals = fit.refusals.iter();
    let waiting =
        refusals.find(|r| matches!(r.reason(), ClaimMissing | ClaimUnbound | VolumeMissing));
    Some(&waiting.filter(|_| fit.feasible_nodes.is_empty())?.message)
}

#[cfg(test)]
mod tests {
    use moorage_proto::volumecache::v1::{Rank, Refusal};
    use serde_json::{Value, json};

    use super::*;

    fn candidates(args: Value) -> Result<Candidates, Failure> {
        serde_json::from_str::<wire::Args>(&args.to_string()).unwrap().try_into()
    }

    fn names(names: &[&str]) -> Vec<String> {
        names.iter().map(|name| (*name).to_owned()).collect()
    }

    fn fit() -> PodFit {
        let refusal = |node, message: &str, eviction_may_help| Refusal {
            nodes: names(&[node]),
            message: message.into(),
            eviction_may_help,
            ..Default::default()
        };
        PodFit {
            feasible_nodes: names(&["a", "d"]),
            refusals: vec![refusal("b", "full", true), refusal("c", "wrong zone", false)],
            ..Default::default()
        }
    }

    #[test]
    fn refusals_are_split_by_whether_eviction_may_help() {
        let args = json!({"Pod": {}, "Nodes": null, "NodeNames": ["d", "c", "b", "a"]});
        let expected = json!({
            "Nodes": null,
            "NodeNames": ["d", "a"],
            "FailedNodes": {"b": "full"},
            "FailedAndUnresolvableNodes": {"c": "wrong zone"},
            "Error": "",
        });
        assert_eq!(json!(candidates(args).unwrap().filtered(fit())), expected);
    }

    #[test]
    fn whole_nodes_come_back_as_they_came() {
        let node = |name| json!({"metadata": {"name": name}, "fromTheFuture": [1, {"x": null}]});
        let args = json!({"Pod": {}, "Nodes": {"items": [node("d"), node("b"), node("a")]}});
        let result = json!(candidates(args).unwrap().filtered(fit()));
        assert_eq!(result["Nodes"], json!({"items": [node("d"), node("a")]}));
        assert_eq!(result["NodeNames"], Value::Null);
    }

    #[test]
    fn scores_are_rounded_to_the_extenders_scale() {
        let rank = |score, node| Rank { score, nodes: names(&[node]) };
        let ranks = vec![rank(100, "a"), rank(15, "b"), rank(14, "c")];
        let args = json!({"pod": {}, "nodenames": ["unfit", "c", "b", "a"]});
        let priorities = candidates(args).unwrap().prioritized(&PodScores { pod: None, ranks });
        let scores: Vec<_> = priorities.iter().map(|entry| (&*entry.host, entry.score)).collect();
        assert_eq!(scores, [("unfit", 0), ("c", 1), ("b", 2), ("a", 10)]);
    }
}
