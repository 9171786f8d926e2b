//! All that is known of one object. It costs only that object's own findings, pods and volumes.

use moorage_model::Key;
use moorage_proto::time::timestamp;
use moorage_proto::volumecache::v1::{ExplainResponse, Finding, SubjectKind, Verdict};
use prost::Message;

use super::audit::{complete, of_pod};
use super::finding::Found;
use super::gaps::Extent;
use super::index::FindingIndex;
use super::reader::{ClusterReader, Reads};
use super::replica::replica;
use super::rules::create::{first_unready, short_set};
use super::state::ClusterState;
use super::verdict::{self, Judgement};
use crate::objects::Pod;

pub const MOST_FINDINGS: usize = 200;
/// A volume that is shared can have a chain for every pod of the cluster.
pub const MOST_CHAINS: usize = 500;
const MOST_FACTS: usize = 200;
/// What each of a reply's five lists may take, which keeps it under gRPC's 4 MiB.
const MOST_LIST_BYTES: usize = 640 << 10;

/// The first of `items`, as many as a list in a reply may have.
pub fn bounded<M: Message>(items: impl Iterator<Item = M>, most: usize) -> Vec<M> {
    let mut bytes = 0;
    let fits = |item: &M| {
        bytes += item.encoded_len();
        bytes <= MOST_LIST_BYTES
    };
    items.take(most).take_while(fits).collect()
}

impl FindingIndex {
    /// The parents of `found`, each once.
    pub fn parents_of<'a>(
        &self,
        state: ClusterState,
        found: impl Iterator<Item = &'a Found>,
    ) -> Vec<Finding> {
        let mut seen = foldhash::HashSet::default();
        let parents =
            found.filter_map(|found| self.parent(found)).filter(|it| seen.insert(&it.finding.id));
        let is_counted = !matches!(state.gaps.extent, Extent::Vicinity(_));
        let parents = parents.map(|parent| parent.at(state.now));
        let parents = parents.map(|it| Finding { totals: it.totals.filter(|_| is_counted), ..it });
        bounded(parents, usize::MAX)
    }

    /// The answer about an object, unless nothing is known of it.
    pub fn explain(
        &self,
        state: ClusterState,
        kind: SubjectKind,
        key: &str,
    ) -> Option<ExplainResponse> {
        let reads = Reads::default();
        let cluster = ClusterReader::new(state, &reads);
        let mut facts = state.facts(kind, key);
        let (mut found, mut count) = self.involving(kind, key);
        let judgement = match kind {
            SubjectKind::Pod => match cluster.pod(key) {
                Some(pod) => verdict::of_pod(cluster, key, pod),
                None if count > 0 => Judgement::Clear,
                None => {
                    let (why, earlier) = awaited(cluster, key)?;
                    facts.push(why.clone());
                    (found, count) = self.involving(kind, &earlier);
                    Judgement::CannotTell(why)
                }
            },
            _ if facts.is_empty() && count == 0 => return None,
            _ if count > 0 => Judgement::Clear,
            SubjectKind::Claim => verdict::of_claim(cluster, key),
            SubjectKind::Node => verdict::of_node(cluster, key),
            _ => verdict::of_persistent_volume(cluster, key),
        };
        let (chains, chain_count) = state.first_chains(kind, key, MOST_CHAINS);
        let found: Vec<_> = found.take(MOST_FINDINGS).collect();
        let pod = cluster.pod(key).filter(|_| kind == SubjectKind::Pod);
        let replicas = pod.map(|pod| replica(cluster, key, pod, found.first().copied()));
        Some(ExplainResponse {
            replica_count: replicas.is_some().into(),
            replicas: Vec::from_iter(replicas),
            chain_count: chain_count.try_into().unwrap_or(i32::MAX),
            chains: bounded(chains.iter().map(Into::into), MOST_CHAINS),
            finding_count: count.try_into().unwrap_or(i32::MAX),
            ..self.answer(state, &found, facts, judgement)
        })
    }

    /// The answer about a pod that the cache does not keep, as it has no storage.
    pub fn explain_other(&self, state: ClusterState, key: &Key, pod: &Pod) -> ExplainResponse {
        let reads = Reads::default();
        let cluster = ClusterReader::new(state, &reads);
        let found = unindexed(cluster, key, pod);
        let (facts, judgement) = (state.facts_of_pod(key, pod), verdict::of_pod(cluster, key, pod));
        ExplainResponse {
            replicas: vec![replica(cluster, key, pod, found.first())],
            replica_count: 1,
            ..self.answer(state, &Vec::from_iter(&found), facts, judgement)
        }
    }

    pub(super) fn answer(
        &self,
        state: ClusterState,
        found: &[&Found],
        facts: Vec<String>,
        judgement: Judgement,
    ) -> ExplainResponse {
        let verdict = if found.is_empty() { judgement.verdict() } else { Verdict::Findings };
        ExplainResponse {
            findings: bounded(found.iter().map(|found| found.at(state.now)), MOST_FINDINGS),
            finding_count: found.len() as i32,
            parents: self.parents_of(state, found.iter().copied()),
            facts: bounded(facts.into_iter(), MOST_FACTS),
            gaps: state.gaps.describe(),
            time: Some(timestamp(state.now)),
            verdict: verdict.into(),
            verdict_reasons: judgement.reason().filter(|_| found.is_empty()).into_iter().collect(),
            ..Default::default()
        }
    }
}

/// The findings of a pod that the cache does not keep.
pub fn unindexed(cluster: ClusterReader, key: &Key, pod: &Pod) -> Vec<Found> {
    let mut found = of_pod(cluster, key, pod);
    found.iter_mut().for_each(|found| complete(cluster, key, found));
    found
}

/// Why a pod that a StatefulSet wants does not exist yet, and the pod that the StatefulSet is at.
pub fn awaited(cluster: ClusterReader, key: &str) -> Option<(String, Key)> {
    let (set, ordinal) = key.rsplit_once('-')?;
    let record = short_set(cluster.graph(set), set)?;
    let (earlier, _) = first_unready(cluster, set, record)
        .filter(|_| ordinal.parse().is_ok_and(|n| record.ordinals.contains(&n)))?;
    let why = match *earlier == *key {
        true => format!("StatefulSet {set} has not created pod {key} yet."),
        false => {
            format!("Pod {key} does not exist yet: StatefulSet {set} waits for pod {earlier}.")
        }
    };
    Some((why, earlier))
}
