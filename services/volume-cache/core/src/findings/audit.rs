//! What is checked, and by which rules.

use foldhash::HashSet;
use moorage_model::name::key;
use moorage_model::{Key, Name};
use moorage_proto::volumecache::v1::{Subject, SubjectKind};

use super::finding::{Found, id, subject};
use super::ignore;
use super::owners::workload_and_owner;
use super::reader::{ClusterReader, NodeState};
use super::rules::pinned::Pinned;
use super::rules::volume_on_node::VolumeOnNode;
use super::rules::{
    attaching, change, create, declarations, failed_node, health, held_claim, mount, multi_attach,
    orphans, out_of_service, pinned, placed, provision, reclaim, schedule, slots, unmount,
};
use super::state::ClusterState;
use crate::cache::{ALL, Filter};
use crate::graph::{AttachState, Marks, OnNode, Volume};
use crate::objects::{Claim, Kind, PersistentVolume, Phase, Pod, Topic};

/// One thing that is checked by itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// What concerns a volume as a whole.
    Volume(Name),
    /// A volume, and one of its nodes.
    VolumeOnNode(Name, Name),
    /// A pod, a claim, a node or a workload.
    Object(Kind, Key),
}

impl Target {
    /// The target that an object is, if it is one.
    pub fn of(kind: Kind, key: Key) -> Option<Self> {
        use Kind::{Claim, DaemonSet, Job, Node, Pod, ReplicaSet, StatefulSet};
        matches!(kind, Pod | Claim | Node | StatefulSet | ReplicaSet | DaemonSet | Job)
            .then_some(Self::Object(kind, key))
    }

    /// The targets that a change of the volume `name` bears on, beside the nodes that it changed.
    pub fn of_volume(state: ClusterState, name: Name) -> impl Iterator<Item = Self> {
        let volume = state.cache.volumes().get(&name).filter(|it| troubles_all_nodes(state, it));
        let nodes = volume.into_iter().flat_map(|it| it.nodes.iter().map(move |on| (it, on)));
        let on_nodes = nodes.map(|(it, on)| Self::VolumeOnNode(it.name.clone(), on.node.clone()));
        on_nodes.chain([Self::Volume(name)])
    }

    /// Every target, some of them twice.
    pub fn all(state: ClusterState) -> Vec<Self> {
        let (records, any) = (&state.cache.graph.records, Filter::default());
        let mut all = Vec::new();
        for Volume { name, nodes, .. } in state.cache.volumes().find(&any, ALL).map(|it| &**it) {
            all.push(Self::Volume(name.clone()));
            all.extend(nodes.iter().map(|on| Self::VolumeOnNode(name.clone(), on.node.clone())));
        }
        let mut add = |kind, keys: &mut dyn Iterator<Item = &Key>| {
            all.extend(keys.filter_map(|key| Self::of(kind, key.clone())));
        };
        add(Kind::Pod, &mut records.pods.keys());
        add(Kind::Claim, &mut records.claims.keys());
        add(Kind::Node, &mut state.cache.nodes().find(&any, ALL).map(|it| &it.name));
        add(Kind::Node, &mut state.cache.graph.false_proofs_by_node.sources());
        add(Kind::StatefulSet, &mut records.stateful_sets.keys());
        add(Kind::ReplicaSet, &mut records.replica_sets.keys());
        let failures = records.events.values().filter(|event| event.topic == Topic::Create);
        all.extend(
            failures.filter_map(|it| Self::of(Kind::named(None, &it.kind)?, it.object.clone())),
        );
        all
    }

    /// Whether it is plain that no rule would find anything, at any time. Nearly everything is
    /// sound, so nothing is remembered for it: this reads only the target's own record and Events,
    /// and for a volume the records that it is made from and the state of its nodes.
    pub fn is_sound(&self, state: ClusterState) -> bool {
        let graph = &state.cache.graph;
        let has_event = |key: &str, topics: &[Topic]| {
            graph.events_about(key).any(|(_, it)| it.warning && topics.contains(&it.topic))
        };
        match self {
            Self::Volume(name) => {
                state.cache.volumes().get(name).is_none_or(|it| is_sound(state, it))
            }
            Self::VolumeOnNode(name, node) => state.cache.volumes().get(name).is_none_or(|it| {
                it.on(node).is_none_or(|on| is_in_use(state, on) && !troubles_all_nodes(state, it))
            }),
            Self::Object(Kind::Pod, key) => graph.pod(key).is_none_or(|pod| {
                pod.status.is_none()
                    && (pod.running || pod.finished)
                    && state.gaps.covers(&[Kind::Claim, Kind::PersistentVolume])
                    && !has_event(key, &[Topic::Mount, Topic::Health])
            }),
            Self::Object(Kind::Claim, key) => graph.claim(key).is_none_or(|claim| {
                claim.phase == Phase::Bound
                    && claim.deletion.is_none()
                    && claim.status.is_none()
                    && !has_event(key, &[Topic::Health])
            }),
            Self::Object(Kind::Node, name) => {
                let mut slots = state.cache.nodes().get(name).into_iter().flat_map(|it| &it.slots);
                slots.all(|slots| slots.allowed().is_none_or(|allowed| slots.used <= allowed))
                    && graph.node(name).is_none_or(|node| node.out_of_service.is_none())
                    && graph.false_proofs_by_node.count(name) == 0
            }
            Self::Object(kind, key) => {
                create::shortfall(graph, *kind, key).is_none() && !has_event(key, &[Topic::Create])
            }
        }
    }

    /// Its findings, complete.
    pub fn check(&self, cluster: ClusterReader) -> Vec<Found> {
        let (mut found, name) = match self {
            Self::Volume(name) => (cluster.volume(name).map(|it| of_volume(cluster, it)), name),
            Self::VolumeOnNode(name, node) => {
                let here = cluster
                    .volume(name)
                    .and_then(|it| Some(VolumeOnNode::new(cluster, it, it.on(node)?)));
                (here.as_ref().map(of_volume_on_node), name)
            }
            Self::Object(Kind::Pod, key) => {
                (cluster.pod(key).map(|it| of_pod(cluster, key, it)), key)
            }
            Self::Object(Kind::Claim, key) => {
                (cluster.claim(key).map(|it| of_claim(cluster, key, it)), key)
            }
            Self::Object(Kind::Node, name) => {
                let over_limit = slots::over_limit(cluster, name).into_iter();
                (Some(over_limit.chain(out_of_service::check(cluster, name)).collect()), name)
            }
            Self::Object(kind, key) => {
                (Some(Vec::from_iter(create::check(cluster, *kind, key))), key)
            }
        };
        found.iter_mut().flatten().for_each(|found| complete(cluster, name, found));
        found.unwrap_or_default()
    }
}

fn is_up(state: ClusterState, on: &OnNode) -> bool {
    state.cache.graph.node(&on.node).is_some_and(|node| !node.unready)
}

fn is_in_use(state: ClusterState, on: &OnNode) -> bool {
    matches!(on.state, AttachState::Attached | AttachState::NoAttachNeeded)
        && on.declared.is_none()
        && !on.pods.is_empty()
        && is_up(state, on)
        && state.cache.graph.csi_node(&on.node).is_none_or(|node| node.storage_health.is_empty())
}

/// Whether even a node that simply uses `volume` may have a finding: its PersistentVolume is gone,
/// or another node waits for it and may not share it.
fn troubles_all_nodes(state: ClusterState, volume: &Volume) -> bool {
    let is_awaited = volume.nodes.has(Marks::PENDING);
    let mut records =
        volume.backings.iter().map(|it| state.cache.graph.persistent_volume(&it.name));
    is_awaited && volume.backings.is_empty()
        || records.any(|it| it.is_none_or(|it| is_awaited && it.shape.modes.is_single_node()))
}

fn is_sound(state: ClusterState, volume: &Volume) -> bool {
    let graph = &state.cache.graph;
    volume.backings.iter().all(|backing| {
        let unneeded = |claim: &Key| graph.pods_naming(claim).all(|(_, pod)| pod.finished);
        let may_be_stranded = |record: &PersistentVolume| match volume.nodes.is_empty() {
            true => backing.local.is_some() || !backing.claims.iter().all(|it| unneeded(&it.key)),
            false => {
                pinned::is_tied(record)
                    && !volume.nodes.having(Marks::OBSERVED).any(|on| is_up(state, on))
            }
        };
        graph.persistent_volume(&backing.name).is_some_and(|record| {
            !reclaim::is_due(record) && (backing.claims.is_empty() || !may_be_stranded(record))
        })
    })
}

fn of_volume(cluster: ClusterReader, volume: &Volume) -> Vec<Found> {
    let pinned = Pinned::of(cluster, volume, None).map(Pinned::finding);
    let stuck = volume.backings.iter().filter_map(|backing| reclaim::check(cluster, backing));
    pinned.into_iter().chain(stuck).collect()
}

fn of_volume_on_node(here: &VolumeOnNode) -> Vec<Found> {
    let VolumeOnNode { cluster, volume, on, node_state } = *here;
    let mut found = Vec::from_iter(declarations::check(here));
    if !on.observed {
        return found;
    }
    // Where the data has nowhere to go, that it is held here is beside the point.
    let pinned = Pinned::of(cluster, volume, Some(&on.node));
    let held = pinned.is_none().then(|| failed_node::check(here)).flatten();
    let mut other = orphans::dangling(here).or_else(|| attaching::failing(here));
    if held.is_none() && other.is_none() && pinned.is_none() {
        other = multi_attach::check(here)
            .or_else(|| attaching::slow(here))
            .or_else(|| orphans::unused(here));
    }
    if let Some(other) = other.as_mut().filter(|_| node_state != NodeState::Up) {
        other.cause = pinned.map_or_else(|| Some(cluster.outage(&on.node)), |it| it.cause());
    }
    found.extend(held.into_iter().chain(other));
    // What a node that is down last said is out of date.
    found.extend((node_state == NodeState::Up).then(|| health::on_node(here)).flatten());
    found
}

/// Why a claim is of no use to a new pod.
fn unusable(cluster: ClusterReader, key: &Key, claim: &Claim) -> Option<Found> {
    held_claim::check(cluster, key, claim).or_else(|| provision::check(cluster, key, claim))
}

fn of_claim(cluster: ClusterReader, key: &Key, claim: &Claim) -> Vec<Found> {
    let found = [
        unusable(cluster, key, claim),
        change::resize(cluster, key, claim),
        change::modify(cluster, key, claim),
        health::of_claim(cluster, key, claim),
    ];
    found.into_iter().flatten().collect()
}

pub fn of_pod(cluster: ClusterReader, key: &Key, pod: &Pod) -> Vec<Found> {
    // A finding about one of its claims says more than one about the pod would.
    let is_explained = || {
        pod.claims().any(|key| {
            let is_unusable =
                |claim| cluster.is_unusable(key, || unusable(cluster, key, claim).is_some());
            let is_pinned = |volume| Pinned::of(cluster, volume, pod.node.as_ref()).is_some();
            cluster.claim(key).is_some_and(is_unusable)
                || cluster.volume_of(key).is_some_and(is_pinned)
        })
    };
    let start = || {
        let explained = pod.is_starting() && is_explained();
        create::missing_claim(cluster, key, pod).or_else(|| match &pod.node {
            None if explained => None,
            None => schedule::check(cluster, key, pod),
            Some(node) => placed::check(cluster, key, pod, node)
                .filter(|_| !explained)
                .or_else(|| mount::check(cluster, key, pod, explained)),
        })
    };
    let mut found = Vec::from_iter(unmount::check(cluster, key, pod).or_else(start));
    found.extend(health::of_pod(cluster, key, pod));
    found
}

/// Adds what every finding has: its id, its parent's, its workload, its claims' volumes, and
/// whether it is ignored.
pub fn complete(cluster: ClusterReader, target: &str, found: &mut Found) {
    let keys = |kind| -> Vec<_> {
        let of_kind = found.objects().filter(|object| object.kind() == kind);
        of_kind.map(|object| key(&object.namespace, &object.name)).collect()
    };
    let (claims, pods) = (keys(SubjectKind::Claim), keys(SubjectKind::Pod));
    let finding = &mut found.finding;
    finding.id = id(&[finding.reason().as_str_name(), target, &found.instance]);
    finding.parent_id = found.cause.as_ref().map(|cause| cause.id()).unwrap_or_default();
    if finding.workload.is_none() {
        let of_pods = pods.iter().filter_map(|key| Some((key, &cluster.pod(key)?.workload)));
        let of_claims = claims.iter().filter_map(|key| Some((key, &cluster.claim(key)?.workload)));
        if let Some((key, first)) = of_pods.chain(of_claims).find(|(_, it)| it.is_some()) {
            (finding.workload, finding.owner) = workload_and_owner(cluster, key, first.as_ref());
        }
    }
    let volumes = claims.iter().filter_map(|key| cluster.claim(key)?.persistent_volume.as_ref());
    finding.related.extend(volumes.map(|name| subject(SubjectKind::PersistentVolume, name)));
    let mut seen: HashSet<Subject> = finding.subject.iter().cloned().collect();
    finding.related.retain(|object| seen.insert(object.clone()));
    ignore::apply(cluster, found);
}
