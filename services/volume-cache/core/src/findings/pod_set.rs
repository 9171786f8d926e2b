//! The pods that a workload, a namespace or a selector stands for, and those that it lacks.
//!
//! The cache keeps few of the pods that have no storage. Where a set may have more pods than the
//! cache, [`PodSet::is_whole`] says so, and the set is made again with those read from the API.

use std::collections::{BTreeMap, BTreeSet};

use moorage_model::name::{key, split_key};
use moorage_model::selector::Selector;
use moorage_model::{Key, Name};
use moorage_proto::volumecache::v1::explain_request::Subject;

use super::candidates::Candidates;
use super::finding::Found;
use super::owners::owners;
use super::reader::ClusterReader;
use super::spelling::names_kind;
use crate::objects::{Kind, Owner, Pod, Workload};

/// How many missing pods of one workload get a line. The others are only counted.
const MOST_MISSING: usize = 500;

/// A question about several pods of one namespace.
#[derive(Clone, Debug)]
pub struct PodQuery<'a> {
    /// The namespace.
    pub namespace: &'a str,
    /// What it names is known to exist, though it may have nothing in it.
    pub is_known: bool,
    pub(super) choice: Choice<'a>,
}

#[derive(Clone, Debug)]
pub(super) enum Choice<'a> {
    /// The kind is in any of kubectl's spellings.
    Workload {
        kind: &'a str,
        name: &'a str,
    },
    All,
    Labels(Selector),
}

impl<'a> PodQuery<'a> {
    /// The question in `subject`, unless that is one object or has a selector that cannot be read.
    pub fn of(subject: &'a Subject) -> Option<Self> {
        let (namespace, choice) = match subject {
            Subject::Workload(it) => {
                (&it.namespace, Choice::Workload { kind: &it.kind, name: &it.name })
            }
            Subject::Namespace(name) => (name, Choice::All),
            Subject::Selector(it) => (&it.namespace, Choice::Labels(it.labels.parse().ok()?)),
            _ => return None,
        };
        Some(Self { namespace, is_known: false, choice })
    }

    /// Whether `found` is of the namespace or the workload, whatever pods that has now.
    pub(super) fn owns(&self, found: &Found) -> bool {
        let mut workloads = found.finding.workload.iter().chain(&found.finding.owner);
        match self.choice {
            Choice::All => found.is_in(self.namespace),
            _ => {
                workloads.any(|it| it.namespace == self.namespace && self.names(&it.kind, &it.name))
            }
        }
    }

    pub(super) fn names(&self, own_kind: &str, own_name: &str) -> bool {
        matches!(self.choice, Choice::Workload { kind, name }
            if name == own_name && names_kind(kind, own_kind))
    }
}

/// A pod that should exist.
pub struct MissingPod {
    /// Only a StatefulSet's is known.
    pub key: Option<Key>,
    pub workload: Owner,
    pub claims: Vec<Key>,
}

/// What makes pods: a workload, or all the ReplicaSets of a Deployment.
#[derive(Default)]
struct Controller<'a> {
    records: Vec<&'a Workload>,
    pods: Vec<(&'a Key, &'a Pod)>,
}

#[derive(Default)]
pub(super) struct PodSet<'a> {
    /// The workload that was asked about, as Kubernetes spells it, if anything names it.
    pub named: Option<Owner>,
    pub pods: Vec<(&'a Key, &'a Pod)>,
    pub missing: Vec<MissingPod>,
    /// With those that are left out of `missing`.
    pub missing_count: usize,
    /// The claims that the workload controls itself, as some operators' resources do, and those
    /// that it would use if it had a pod.
    pub claims: Vec<&'a Key>,
    /// Workloads of Kubernetes' own kinds that have pods here, and were not seen themselves.
    pub unseen: Vec<Owner>,
    /// The cache has every pod that the answer needs.
    pub is_whole: bool,
    /// Why the pods that the cache lacks could not be read.
    pub unread: Option<&'a str>,
    /// Anything at all shows that what was asked about exists.
    pub exists: bool,
}

impl<'a> PodSet<'a> {
    /// `others` are pods of the namespace that the cache may lack.
    pub fn new(cluster: ClusterReader<'a>, query: &PodQuery<'a>, others: &'a [(Key, Pod)]) -> Self {
        let (namespace, graph) = (query.namespace, cluster.graph(query.namespace));
        let candidates = match query.choice {
            Choice::Workload { name, .. } => Candidates::of_workload(graph, namespace, name),
            _ => Candidates::of_namespace(graph, namespace),
        };
        let mut set = Self::default();
        let mut is_asked = |first: Option<&Owner>| {
            let mut all = owners(cluster, namespace, first);
            let asked = all.find(|it| query.names(&it.kind, &it.name)).cloned();
            let found = asked.is_some();
            set.named = set.named.take().or(asked);
            found
        };

        let mut controllers = BTreeMap::<Owner, Controller>::new();
        let mut chosen = BTreeSet::new();
        for (kind, key, record) in candidates.workloads {
            let own = Owner::new(kind.spelling().1, split_key(key).1);
            let controller = controller_of(cluster, namespace, &own);
            let is_chosen = match &query.choice {
                Choice::Workload { .. } => is_asked(Some(&own)),
                Choice::All => record.uses_storage,
                // One that has pods is asked about through them.
                Choice::Labels(selector) => {
                    record.current == 0 && record.wanted > 0 && selector.matches(&record.labels)
                }
            };
            if is_chosen {
                chosen.insert(controller.clone());
            }
            controllers.entry(controller).or_default().records.push(record);
        }
        let others = others.iter().filter(|(key, _)| graph.pod(key).is_none());
        let all = candidates.pods.into_iter();
        let (mut pods, mut any_pod) = (Vec::new(), false);
        for (key, pod) in all.chain(others.map(|(key, pod)| (key, pod))) {
            let controller = pod.workload.as_ref().map(|it| controller_of(cluster, namespace, it));
            let is_member = match &query.choice {
                Choice::Workload { .. } => {
                    is_asked(pod.workload.as_ref())
                        || controller.as_ref().is_some_and(|it| chosen.contains(it))
                }
                Choice::All => true,
                Choice::Labels(selector) => selector.matches(&pod.labels),
            };
            any_pod |= is_member;
            pods.extend(is_member.then_some((key, pod)));
            if let Some(controller) = controller {
                controllers.entry(controller).or_default().pods.push((key, pod));
            }
        }
        let claims = candidates.claims.into_iter();
        let claims = claims.filter(|(_, claim)| is_asked(claim.workload.as_ref()));
        let mut claims: Vec<_> = claims.map(|(key, _)| key).collect();
        claims.sort();

        // A workload that is asked about only through some of its pods is not asked about.
        let members: BTreeSet<_> = pods.iter().map(|(key, _)| *key).collect();
        let has_storage = |(_, pod): &(&Key, &Pod)| !pod.volumes.is_empty();
        set.is_whole = match query.choice {
            Choice::Labels(_) => false,
            Choice::All => any_pod || !chosen.is_empty() || graph.has_storage_in(namespace),
            Choice::Workload { .. } => {
                pods.iter().any(has_storage)
                    || chosen
                        .iter()
                        .flat_map(|it| &controllers[it].records)
                        .any(|it| it.uses_storage)
            }
        };
        for (owner, controller) in &controllers {
            let through_pods = match query.choice {
                Choice::All => controller.pods.iter().any(has_storage),
                _ => !controller.pods.is_empty(),
            };
            if chosen.contains(owner)
                || through_pods && controller.pods.iter().all(|(key, _)| members.contains(key))
            {
                set.add_missing(cluster, namespace, owner, controller);
            }
        }
        set.exists = any_pod
            || set.named.is_some()
            || !chosen.is_empty()
            || matches!(query.choice, Choice::All)
                && (!controllers.is_empty() || graph.has_storage_in(namespace));
        if !cluster.gaps.covers(&[Kind::Pod]) || !cluster.gaps.extent.holds(&key(namespace, "")) {
            (set.missing, set.missing_count) = (Vec::new(), 0);
        }
        // Kubernetes' own workloads keep their claims after a scale-down.
        claims.retain(|_| set.named.as_ref().is_some_and(|it| !it.is_built_in()));
        if let Some(named) =
            set.named.as_ref().filter(|_| pods.is_empty() && set.missing.is_empty())
        {
            let records = chosen.iter().flat_map(|it| &controllers[it].records);
            claims.extend(idle_claims(cluster, namespace, named, records.copied()));
            claims.sort();
            claims.dedup();
        }
        Self { pods, claims, ..set }
    }

    fn add_missing(
        &mut self,
        cluster: ClusterReader,
        namespace: &str,
        owner: &Owner,
        Controller { records, pods }: &Controller,
    ) {
        let sum = |count: fn(&Workload) -> i32| -> usize {
            records.iter().map(|it| count(it).max(0) as usize).sum()
        };
        self.is_whole &= pods.len() >= sum(|it| it.current);
        self.unseen.extend((records.is_empty() && owner.is_built_in()).then(|| owner.clone()));
        let shared = records.iter().filter(|it| it.wanted > 0).flat_map(|it| &it.claims);
        let shared: BTreeSet<_> = shared.map(|claim| key(namespace, claim)).collect();
        let missing = |key, own: Vec<Key>| MissingPod {
            key,
            workload: owner.clone(),
            claims: own.into_iter().chain(shared.iter().cloned()).collect(),
        };
        if *owner.kind != *"StatefulSet" {
            let live = pods.iter().filter(|(_, pod)| !pod.finished && pod.deletion.is_none());
            let count = sum(|it| it.wanted).saturating_sub(live.count());
            self.missing_count += count;
            self.missing.extend((0..count.min(MOST_MISSING)).map(|_| missing(None, Vec::new())));
            return;
        }

        let (set, graph) = (key(namespace, &owner.name), cluster.graph(namespace));
        let ordinal = |key: &str| key.rsplit_once('-')?.1.parse::<i32>().ok();
        let present: BTreeSet<_> = pods.iter().filter_map(|(key, _)| ordinal(key)).collect();
        let record = graph.records.stateful_sets.get(&set);
        // Without the StatefulSet, a hole among its pods shows that one is missing.
        let wanted = record.map(|it| it.ordinals.clone()).unwrap_or_else(|| {
            let of_set = |claim: &str| {
                let (stem, _) =
                    claim.strip_prefix(namespace)?.strip_prefix('/')?.rsplit_once('-')?;
                ordinal(claim).filter(|_| stem.ends_with(&format!("-{}", owner.name)))
            };
            let claimed = graph.claims().filter_map(|(claim, _)| of_set(claim));
            let first = claimed.chain(present.first().copied()).min();
            first.unwrap_or(0)..present.last().copied().unwrap_or(0)
        });
        self.missing_count += wanted.len() - present.iter().filter(|n| wanted.contains(n)).count();
        for n in wanted.filter(|n| !present.contains(n)).take(MOST_MISSING) {
            let templates = record.iter().flat_map(|it| &it.templates);
            let own =
                templates.map(|it| key(namespace, &format!("{}-{}-{n}", it.name, owner.name)));
            self.missing.push(missing(Some(Name::new(&format!("{set}-{n}"))), own.collect()));
        }
    }
}

/// The claims that the next pods of `workload`, which has none, would use.
fn idle_claims<'a>(
    cluster: ClusterReader<'a>,
    namespace: &str,
    workload: &Owner,
    records: impl Iterator<Item = &'a Workload>,
) -> Vec<&'a Key> {
    let graph = cluster.graph(namespace);
    let shared: BTreeSet<_> =
        records.flat_map(|it| &it.claims).map(|it| key(namespace, it)).collect();
    let set = graph.records.stateful_sets.get(&key(namespace, &workload.name));
    let templates =
        set.filter(|_| *workload.kind == *"StatefulSet").into_iter().flat_map(|it| &it.templates);
    let stems: Vec<_> =
        templates.map(|it| format!("{namespace}/{}-{}", it.name, workload.name)).collect();
    let is_its = |claim: &&Key| {
        let numbered = claim.rsplit_once('-').filter(|(_, n)| n.parse::<u32>().is_ok());
        shared.contains(*claim)
            || numbered.is_some_and(|(stem, _)| stems.iter().any(|it| it == stem))
    };
    graph.claims().map(|(key, _)| key).filter(is_its).collect()
}

/// The Deployment of a ReplicaSet that has one, and otherwise `workload` itself.
fn controller_of(cluster: ClusterReader, namespace: &str, workload: &Owner) -> Owner {
    let above = owners(cluster, namespace, Some(workload)).nth(1);
    above.filter(|it| it.is_deployment()).unwrap_or(workload).clone()
}
