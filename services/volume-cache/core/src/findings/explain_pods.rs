//! The answer about several pods: a line for each, and the findings of all.
//!
//! It is clear only if every line is, and nothing hides a pod that should exist.

use std::borrow::Cow;
use std::cmp::Reverse;

use moorage_model::name::key;
use moorage_model::{Key, Name};
use moorage_proto::volumecache::v1::{
    ExplainResponse, FindingReason, Replica, SubjectKind, Verdict,
};

use super::explain::{MOST_CHAINS, MOST_FINDINGS, awaited, bounded, unindexed};
use super::finding::{Found, rank, subject};
use super::index::FindingIndex;
use super::owners::workload_and_owner;
use super::pod_set::{Choice, MissingPod, PodQuery, PodSet};
use super::reader::{ClusterReader, Reads};
use super::replica::{judged, place, replica, verdict_rank};
use super::spelling::names_kind;
use super::state::ClusterState;
use super::verdict::{self, Judgement};
use super::wording::counted;
use crate::objects::{Kind, Owner, Pod};

const MOST_REPLICAS: usize = 500;
const MOST_REASONS: usize = 10;

impl ClusterState<'_> {
    /// Whether the cache has every pod that the answer to `query` needs.
    pub fn has_pods_of(self, query: &PodQuery) -> bool {
        PodSet::new(ClusterReader::new(self, &Reads::default()), query, &[]).is_whole
    }
}

impl FindingIndex {
    /// The answer to `query`, unless nothing is known of what it names. `others` are pods of its
    /// namespace that the cache may lack, or why they could not be read.
    pub fn explain_pods(
        &self,
        state: ClusterState,
        query: &PodQuery,
        others: Result<&[(Key, Pod)], &str>,
    ) -> Option<ExplainResponse> {
        let reads = Reads::default();
        let cluster = ClusterReader::new(state, &reads);
        let mut set = PodSet::new(cluster, query, others.unwrap_or_default());
        if let Err(why) = others {
            (set.missing, set.missing_count, set.unread) = (Vec::new(), 0, Some(why));
        }
        let mut found: Vec<_> =
            self.of_query(state, query).into_iter().map(Cow::Borrowed).collect();
        if !set.exists && !query.is_known && found.is_empty() {
            return None;
        }
        add_refused_pods(cluster, &mut set, &found);

        // A namespace or an operator may have many pods that have nothing to do with storage.
        let only_storage = match query.choice {
            Choice::All => true,
            _ if set.named.as_ref().is_none_or(Owner::is_built_in) => false,
            _ => set.pods.iter().any(|(_, pod)| !pod.volumes.is_empty()),
        };
        let mut lines = Vec::new();
        for (key, pod) in &set.pods {
            let own: Vec<_> = match state.cache.graph.pod(key) {
                Some(_) => self.involving(SubjectKind::Pod, key).0.map(Cow::Borrowed).collect(),
                None => unindexed(cluster, key, pod).into_iter().map(Cow::Owned).collect(),
            };
            if !only_storage || !pod.volumes.is_empty() || !own.is_empty() {
                lines.push(replica(cluster, key, pod, own.first().map(Cow::as_ref)));
            }
            found.extend(own);
        }
        for pod in &set.missing {
            let own = self.of_missing(query.namespace, pod);
            lines.push(missing(cluster, query.namespace, pod, own.first().copied()));
            found.extend(own.into_iter().map(Cow::Borrowed));
        }
        let of_claims = set.claims.iter().flat_map(|it| self.involving(SubjectKind::Claim, it).0);
        found.extend(of_claims.map(Cow::Borrowed));
        found.sort_by_cached_key(|it| rank(&it.finding));
        found.dedup_by(|one, other| one.finding.id == other.finding.id);

        let count = lines.len() + set.missing_count - set.missing.len();
        let facts = facts(cluster, query, &set, &lines, count);
        lines.sort_by_cached_key(|it| (Reverse(verdict_rank(it.verdict())), place(it)));
        let (judgement, reasons) = judge(cluster, query, &set, &lines);
        let pods = lines.iter().filter(|it| !it.missing).filter_map(|it| it.subject.as_ref());
        let chains: Vec<_> = pods
            .flat_map(|it| state.chains(SubjectKind::Pod, &key(&it.namespace, &it.name)))
            .collect();
        let mut replicas = bounded(lines.into_iter(), MOST_REPLICAS);
        replicas.sort_by_cached_key(place);
        let shown: Vec<_> = found.iter().take(MOST_FINDINGS).map(Cow::as_ref).collect();
        Some(ExplainResponse {
            chain_count: chains.len().try_into().unwrap_or(i32::MAX),
            chains: bounded(chains.iter().map(Into::into), MOST_CHAINS),
            finding_count: found.len().try_into().unwrap_or(i32::MAX),
            replicas,
            replica_count: count.try_into().unwrap_or(i32::MAX),
            verdict_reasons: if found.is_empty() { reasons } else { Vec::new() },
            ..self.answer(state, &shown, facts, judgement)
        })
    }

    /// The findings that `query` has whatever its pods are.
    fn of_query(&self, state: ClusterState, query: &PodQuery) -> Vec<&Found> {
        let sets_unseen = !state.gaps.covers(&[Kind::ReplicaSet]);
        let is_named_after = |found: &Found| {
            found.workload().is_some_and(|it| it.namespace == query.namespace)
                && found.likely_deployment().is_some_and(|name| query.names("Deployment", name))
        };
        let is_its = |found: &&Found| {
            found.finding.totals.is_none()
                && (query.owns(found) || sets_unseen && is_named_after(found))
        };
        match query.choice {
            Choice::All => self.everything().filter(is_its).collect(),
            Choice::Workload { name, .. } => self.of_workloads_named(name).filter(is_its).collect(),
            Choice::Labels(_) => Vec::new(),
        }
    }

    /// What may keep a missing pod from being created, the worst first.
    fn of_missing(&self, namespace: &str, pod: &MissingPod) -> Vec<&Found> {
        let of_claims = pod.claims.iter().flat_map(|it| self.involving(SubjectKind::Claim, it).0);
        let mut found: Vec<_> = of_claims.collect();
        match &pod.key {
            Some(key) => found.extend(self.involving(SubjectKind::Pod, key).0),
            None => found.extend(self.of_workloads_named(&pod.workload.name).filter(|found| {
                found.finding.reason() == FindingReason::CreateFailed
                    && found.workload().is_some_and(|it| {
                        (&*it.kind, &*it.namespace, &*it.name)
                            == (&*pod.workload.kind, namespace, &*pod.workload.name)
                    })
            })),
        }
        found.sort_by_cached_key(|it| {
            (it.finding.reason() != FindingReason::CreateFailed, rank(&it.finding))
        });
        found
    }
}

/// Where a workload was not seen, its controller's Events still show that it lacks a pod.
fn add_refused_pods(cluster: ClusterReader, set: &mut PodSet, found: &[Cow<Found>]) {
    for found in found.iter().filter(|it| it.finding.reason() == FindingReason::CreateFailed) {
        let Some(workload) = found.workload().map(|it| Owner::new(&it.kind, &it.name)) else {
            continue;
        };
        let pod = found.objects().find(|it| it.kind() == SubjectKind::Pod);
        let key = pod.map(|it| key(&it.namespace, &it.name));
        let is_listed =
            |it: &MissingPod| it.workload == workload && (key.is_none() || it.key == key);
        if !set.missing.iter().any(is_listed) && cluster.gaps.covers(&[Kind::Pod]) {
            set.missing.push(MissingPod { key, workload, claims: Vec::new() });
            set.missing_count += 1;
        }
    }
}

fn missing(
    cluster: ClusterReader,
    namespace: &str,
    pod: &MissingPod,
    worst: Option<&Found>,
) -> Replica {
    let own = pod.key.clone().unwrap_or_else(|| Name::new(&format!("{namespace}/")));
    let (workload, owner) = workload_and_owner(cluster, &own, Some(&pod.workload));
    let line = Replica {
        subject: Some(subject(SubjectKind::Pod, &own)),
        missing: true,
        status: "Missing".into(),
        claims: pod.claims.iter().map(Key::to_string).collect(),
        workload,
        owner,
        ..Default::default()
    };
    judged(line, worst, || {
        let Owner { kind, name } = &pod.workload;
        let why = awaited(cluster, &own).map(|(why, _)| why).unwrap_or_else(|| {
            format!("{kind} {namespace}/{name} lacks a pod, and nothing shows why.")
        });
        Judgement::CannotTell(why + &cluster.gaps.doubt(Kind::Pod, &own))
    })
}

/// The verdict if there are no findings, and its reasons. `lines` has the worst first.
fn judge(
    cluster: ClusterReader,
    query: &PodQuery,
    set: &PodSet,
    lines: &[Replica],
) -> (Judgement, Vec<String>) {
    let namespace = query.namespace;
    let of_line = |line: &Replica| {
        let name = line.subject.as_ref().map_or("", |it| &it.name);
        let why = match line.missing {
            true => line.verdict_reason.clone(),
            false => format!("Pod {namespace}/{name}: {}", line.verdict_reason),
        };
        match line.verdict() {
            Verdict::OtherCause => Some(Judgement::OtherCause(why)),
            Verdict::CannotTell => Some(Judgement::CannotTell(why)),
            _ => None,
        }
    };
    let unseen = set.unseen.iter().map(|Owner { kind, name }| {
        let what = match &**kind {
            "Deployment" => format!("No ReplicaSet of Deployment {namespace}/{name} was seen"),
            _ => format!("{kind} {namespace}/{name} was not seen"),
        };
        Judgement::CannotTell(format!("{what}, so it may lack pods that it should have."))
    });
    let idle = set.claims.iter().filter(|claim| cluster.pods_naming(claim).next().is_none());
    let idle = idle.map(|it| Judgement::CannotTell(format!("Its claim {it} has no pod.")));
    let mut all: Vec<_> = (lines.iter().filter_map(of_line).take(MOST_REASONS))
        .chain(unseen.take(MOST_REASONS))
        .chain(idle.take(MOST_REASONS))
        .chain((lines.is_empty() && set.named.is_some()).then(|| {
            Judgement::CannotTell("It has no pod, so nothing tries its volumes. It may be scaled to zero, suspended, or over.".into())
        }))
        .chain(set.unread.map(|why| {
            Judgement::CannotTell(format!("Pods without volumes were not read: {why}."))
        }))
        .collect();
    if all.is_empty() {
        let kinds = match query.choice {
            Choice::All => &[Kind::Pod, Kind::Claim, Kind::PersistentVolume][..],
            _ => &[Kind::Pod],
        };
        all.push(verdict::if_seen(cluster, kinds));
    }
    all.dedup();
    let worst = all.iter().max().cloned().unwrap_or(Judgement::Clear);
    (worst, all.into_iter().filter_map(Judgement::reason).collect())
}

fn facts(
    cluster: ClusterReader,
    query: &PodQuery,
    set: &PodSet,
    lines: &[Replica],
    count: usize,
) -> Vec<String> {
    let namespace = query.namespace;
    let ready = lines.iter().filter(|it| it.ready).count();
    let lacks = match set.missing_count {
        0 => String::new(),
        missing => format!(", and {missing} missing"),
    };
    let tally = format!("{ready} of {} Ready{lacks}", counted(count, "pod"));
    let (kind, name) = match (&query.choice, &set.named) {
        (Choice::All, _) => {
            return vec![format!("Of those with volumes, namespace {namespace} has {tally}.")];
        }
        (Choice::Labels(_), _) => return vec![format!("The selector has {tally}.")],
        (_, Some(named)) => (&*named.kind, &*named.name),
        (Choice::Workload { kind, name }, None) => (*kind, *name),
    };
    let own = key(namespace, name);
    let (workload, owner) = workload_and_owner(cluster, &own, set.named.as_ref());
    let workload = workload.filter(|it| !names_kind(kind, &it.kind));
    let (kind, own) = workload.map_or((kind.into(), own), |it| (it.kind, key(namespace, &it.name)));
    let mut facts = vec![format!("{kind} {own} has {tally}.")];
    facts.extend(owner.map(|it| format!("It belongs to {} {namespace}/{}.", it.kind, it.name)));
    if set.named.as_ref().is_some_and(|it| !it.is_built_in() || set.unseen.contains(it)) {
        facts.push("How many pods it should have is not known.".into());
    }
    facts
}
