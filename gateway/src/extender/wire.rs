//! kube-scheduler's messages, as in `k8s.io/kube-scheduler/extender/v1`.
//!
//! The Go types have no JSON tags, so fields go by their Go names, and an empty list or map may
//! come as `null`. Go reads names in any case, and other callers rely on that: hence the aliases.
//! Pods and nodes stay JSON text, as they are only passed on.

use std::collections::BTreeMap;

use serde::ser::{Error, SerializeMap};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

/// The highest score that an extender may give.
pub const MAX_PRIORITY: i32 = 10;

/// `ExtenderArgs`: the request of filter and prioritize.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Args {
    #[serde(alias = "pod")]
    pub pod: Option<Box<RawValue>>,
    #[serde(alias = "nodes")]
    pub nodes: Option<NodeList>,
    #[serde(alias = "nodeNames", alias = "nodenames")]
    pub node_names: Option<Vec<String>>,
}

#[derive(Deserialize, Serialize)]
pub struct NodeList {
    #[serde(alias = "Items")]
    pub items: Option<Vec<Box<RawValue>>>,
}

/// What is read of a whole node or victim.
#[derive(Deserialize)]
pub struct Object {
    pub metadata: Metadata,
}

#[derive(Deserialize)]
pub struct Metadata {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub uid: String,
}

/// `ExtenderFilterResult`. The nodes that pass come back in the form in which they came.
#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct FilterResult {
    pub nodes: Option<NodeList>,
    pub node_names: Option<Vec<String>>,
    pub failed_nodes: FailedNodes,
    pub failed_and_unresolvable_nodes: FailedNodes,
    pub error: String,
}

/// `FailedNodesMap`, kept by message: thousands of nodes share one, which is escaped only once.
#[derive(Default)]
pub struct FailedNodes(pub Vec<(String, Vec<String>)>);

impl Serialize for FailedNodes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (message, nodes) in &self.0 {
            let message = to_raw_value(message).map_err(S::Error::custom)?;
            nodes.iter().try_for_each(|node| map.serialize_entry(node, &message))?;
        }
        map.end()
    }
}

/// An entry of `HostPriorityList`.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct HostPriority {
    pub host: String,
    pub score: i32,
}

/// `ExtenderPreemptionArgs`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct PreemptionArgs {
    #[serde(alias = "pod")]
    pub pod: Option<Box<RawValue>>,
    #[serde(alias = "nodeNameToVictims")]
    pub node_name_to_victims: Option<BTreeMap<String, Victims<Object>>>,
    #[serde(alias = "nodeNameToMetaVictims")]
    pub node_name_to_meta_victims: Option<BTreeMap<String, Victims<MetaPod>>>,
}

/// `Victims` and `MetaVictims`.
#[derive(Deserialize, Serialize)]
pub struct Victims<P> {
    #[serde(rename = "Pods", alias = "pods")]
    pub pods: Option<Vec<P>>,
    #[serde(rename = "NumPDBViolations", alias = "numPDBViolations", default)]
    pub budget_violations: i64,
}

#[derive(Deserialize, Serialize)]
pub struct MetaPod {
    #[serde(rename = "UID", alias = "uid")]
    pub uid: String,
}

/// `ExtenderPreemptionResult`, which names victims by UID whichever way they came.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct PreemptionResult {
    pub node_name_to_meta_victims: BTreeMap<String, Victims<MetaPod>>,
}

/// `ExtenderBindingArgs`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct BindingArgs {
    #[serde(alias = "podName")]
    pub pod_name: String,
    #[serde(alias = "podNamespace")]
    pub pod_namespace: String,
    #[serde(rename = "PodUID", alias = "podUID")]
    pub pod_uid: String,
    #[serde(alias = "node")]
    pub node: String,
}

/// `ExtenderBindingResult`, and the body of every failure.
#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Outcome {
    pub error: String,
}
