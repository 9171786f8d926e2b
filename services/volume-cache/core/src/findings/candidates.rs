//! The objects that a question about several pods can bear on, so that one about a workload does not
//! read the pods and claims of all others.

use std::collections::BTreeSet;

use moorage_model::Key;
use moorage_model::name::split_key;

use crate::graph::Graph;
use crate::objects::{Claim, Kind, Pod, Workload};

/// All of them are in one namespace. Some may turn out not to be asked about.
pub struct Candidates<'a> {
    pub workloads: Vec<(Kind, &'a Key, &'a Workload)>,
    pub pods: Vec<(&'a Key, &'a Pod)>,
    /// Those that a workload may control itself.
    pub claims: Vec<(&'a Key, &'a Claim)>,
}

impl<'a> Candidates<'a> {
    pub fn of_namespace(graph: &'a Graph, namespace: &str) -> Self {
        let pods = graph.pods().filter(|(key, _)| split_key(key).0 == namespace).collect();
        Self { workloads: workloads_in(graph, namespace), pods, claims: Vec::new() }
    }

    /// Whatever has this name, and all that it controls. For a ReplicaSet, its whole Deployment.
    pub fn of_workload(graph: &'a Graph, namespace: &str, name: &str) -> Self {
        let mut others = workloads_in(graph, namespace);
        let named = others.iter().filter(|(_, key, _)| split_key(key).1 == name);
        let above =
            named.filter_map(|(_, _, it)| it.owner.as_ref().filter(|it| it.is_deployment()));
        let mut names: BTreeSet<_> = above.map(|it| it.name.as_str()).chain([name]).collect();
        let mut workloads = Vec::new();
        loop {
            let known = names.len();
            workloads.extend(others.extract_if(.., |(_, key, record)| {
                names.contains(split_key(key).1)
                    || record.owner.as_ref().is_some_and(|it| names.contains(it.name.as_str()))
            }));
            names.extend(workloads.iter().map(|&(_, key, _)| split_key(key).1));
            if names.len() == known {
                break;
            }
        }
        let is_here = |key: &Key| split_key(key).0 == namespace;
        let pods = names.iter().flat_map(|it| graph.pods_controlled_by(it));
        let claims = names.iter().flat_map(|it| graph.claims_controlled_by(it));
        Self {
            workloads,
            pods: pods.filter(|(key, _)| is_here(key)).collect(),
            claims: claims.filter(|(key, _)| is_here(key)).collect(),
        }
    }
}

fn workloads_in<'a>(graph: &'a Graph, namespace: &str) -> Vec<(Kind, &'a Key, &'a Workload)> {
    graph.workloads().filter(|(_, key, _)| split_key(key).0 == namespace).collect()
}
