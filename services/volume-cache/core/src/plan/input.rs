//! The part of the cache that a plan needs, copied so that the search holds no lock.
//!
//! The copy shows the cluster once the nodes are gone. It has the index whole, since that holds what
//! every remaining node has in use, and of the records only those that the displaced pods lead to.

use std::collections::BTreeSet;

use foldhash::HashSet;
use jiff::Timestamp;
use moorage_model::name::split_key;
use moorage_model::{Key, Name};
use moorage_proto::volumecache::v1::Disruption;

use super::displaced::{AfterEviction, Displaced, ordinal, workload};
use super::selection::{Nodes, PlanError};
use crate::cache::{ALL, Cache, Facet, Filter};
use crate::findings::{ClusterState, Gaps};
use crate::graph::{Graph, NodeList, OnNode, Volume};
use crate::index::{Index, NodeSet, Place};
use crate::objects::{AccessModes, Class, Kind, Node, Object, Pod, PodVolume, Taint};
use crate::placement::Rules;
use crate::placement::assignment::Neighbour;

/// What Kubernetes puts on a node that has stopped reporting.
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

/// All that a plan is made from.
pub struct PlanInput {
    pub(super) facts: Facts,
    records: Records,
}

/// What a plan needs apart from the records.
pub(super) struct Facts {
    pub disruption: Disruption,
    pub leaving: NodeSet,
    pub displaced: Vec<Displaced>,
    pub residents: Vec<Neighbour>,
    /// The StatefulSets' pods that are not displaced and not Ready, each with its number.
    pub unready: Vec<(Key, u32)>,
    /// The classes of renewed claims that bind before a node is chosen.
    pub immediate: HashSet<Name>,
    /// The namespaces that a dump leaves out, though they have volumes on the nodes.
    pub left_out: BTreeSet<Name>,
    /// How many volumes clients have declared on the nodes.
    pub declared: usize,
    pub gaps: Gaps,
    pub time: Timestamp,
}

struct Records {
    index: Index,
    objects: Vec<(Key, Object)>,
    /// Of the displaced pods' volumes, those that other nodes or pods go on having.
    views: Vec<Volume>,
    /// The classes of the claims that are to get a volume.
    classes: HashSet<Name>,
}

impl PlanInput {
    /// Copies what is needed to suppose that `disruption` befalls `nodes`.
    pub fn take(
        state: ClusterState<'_>,
        disruption: Disruption,
        nodes: &Nodes<'_>,
    ) -> Result<Self, PlanError> {
        let leaving = nodes.select(state)?;
        let facts = Facts {
            disruption,
            left_out: left_out(state, &leaving),
            leaving,
            displaced: Vec::new(),
            residents: Vec::new(),
            unready: Vec::new(),
            immediate: HashSet::default(),
            declared: 0,
            gaps: state.gaps.clone(),
            time: state.now,
        };
        let index = state.cache.placement().clone();
        let records =
            Records { index, objects: Vec::new(), views: Vec::new(), classes: HashSet::default() };
        let mut input = Self { facts, records };
        input.copy_pods(state.cache);
        input.copy_volumes(state.cache);
        input.copy_nodes(state.cache);
        input.copy_classes(&state.cache.graph);
        Ok(input)
    }

    fn is_leaving(&self, node: &str) -> bool {
        self.records.index.topology.id(node).is_some_and(|id| self.facts.leaving.contains(id))
    }

    fn copy_pods(&mut self, cache: &Cache) {
        let (graph, topology) = (&cache.graph, &cache.placement().topology);
        let (mut pending, mut leaving) = (HashSet::default(), Vec::new());
        for (key, pod) in graph.pods().filter(|(_, pod)| !pod.finished) {
            match pod.node.as_ref().and_then(|node| topology.id(node)) {
                Some(node) if self.facts.leaving.contains(node) => {
                    leaving.extend((!pod.volumes.is_empty()).then_some((
                        key,
                        pod,
                        topology.name(node),
                    )));
                    continue;
                }
                _ if pod.deletion.is_some() => continue,
                Some(node) => self.facts.residents.push(Neighbour::new(key, pod, Some(node))),
                None => pending.extend(workload(key, pod)),
            }
            if !pod.running || pod.status.as_ref().is_some_and(|status| !status.ready) {
                self.facts.unready.extend(ordinal(key, pod).map(|ordinal| (key.clone(), ordinal)));
            }
        }
        let lost = self.facts.disruption == Disruption::Loss;
        self.facts.displaced.extend(leaving.into_iter().map(|(key, pod, node)| {
            Displaced {
                key: key.clone(),
                pod: pod.clone(),
                node: node.clone(),
                after_eviction: AfterEviction::of(key, pod, &pending),
                unconfirmed: graph
                    .node(node)
                    .is_some_and(|it| (lost || it.unready) && it.out_of_service.is_none()),
                renewed: Vec::new(),
            }
        }));
    }

    fn copy_volumes(&mut self, cache: &Cache) {
        let (graph, mut displaced) = (&cache.graph, std::mem::take(&mut self.facts.displaced));
        let drained = self.facts.disruption == Disruption::Drain;
        let stays = |it: &&Displaced| drained && it.after_eviction == AfterEviction::OfNode;
        let staying: HashSet<_> = displaced.iter().filter(stays).map(|it| it.key.clone()).collect();
        let (mut volumes, mut rivals) = (HashSet::default(), Vec::<(&Key, &Pod)>::new());
        for Displaced { key: pod_key, pod, renewed, .. } in &mut displaced {
            rivals.extend(pod.disks.iter().flat_map(|disk| graph.pods_with_disk(&disk.name)));
            for volume in &pod.volumes {
                if let PodVolume::Inline(source) = volume {
                    volumes.insert(source.volume.clone());
                }
                let Some((key, claim)) =
                    volume.claim().and_then(|key| Some((key, graph.claim(key)?)))
                else {
                    continue;
                };
                let claim = if Displaced::is_renewed(pod_key, pod, volume, claim) {
                    renewed.push(key.clone());
                    if graph.class(&claim.class).is_some_and(|class| !class.waits_for_pod) {
                        self.facts.immediate.insert(claim.class.clone());
                    }
                    Displaced::renew(pod, claim)
                } else {
                    let named = claim.persistent_volume.as_ref();
                    let bound = named.and_then(|name| Some((name, graph.persistent_volume(name)?)));
                    let kept = named.is_none().then(|| graph.volumes_naming(key));
                    for (name, record) in bound.into_iter().chain(kept.into_iter().flatten()) {
                        volumes.insert(record.source.volume.clone());
                        self.records
                            .objects
                            .push((name.clone(), Object::PersistentVolume(record.clone())));
                    }
                    claim.clone()
                };
                if claim.shape.modes.contains(AccessModes::READ_WRITE_ONCE_POD) {
                    rivals.extend(graph.pods_naming(key));
                }
                self.records
                    .classes
                    .extend(claim.persistent_volume.is_none().then(|| claim.class.clone()));
                self.records.objects.push((key.clone(), Object::Claim(claim)));
            }
        }
        self.facts.displaced = displaced;
        for (key, pod) in rivals {
            if pod.active_on().is_some_and(|node| !self.is_leaving(node) || staying.contains(key)) {
                self.records.objects.push((key.clone(), Object::Pod(pod.clone())));
            }
        }
        let views = volumes.iter().filter_map(|name| cache.volumes().get(name));
        self.records.views = views.filter_map(|view| self.remainder(view, &staying)).collect();
    }

    /// What is left of a volume's view once only the `staying` pods are on the nodes that go.
    fn remainder(&self, view: &Volume, staying: &HashSet<Key>) -> Option<Volume> {
        let nodes = view.nodes.iter().filter_map(|on| {
            if !self.is_leaving(&on.node) {
                return Some(on.clone());
            }
            let pods: Box<[_]> =
                on.pods.iter().filter(|it| staying.contains(&it.pod)).cloned().collect();
            (!pods.is_empty()).then(|| OnNode { pods, ..on.clone() })
        });
        let nodes: NodeList = nodes.collect();
        (!nodes.is_empty()).then(|| Volume {
            name: view.name.clone(),
            driver: view.driver.clone(),
            declared: view.declared.clone(),
            backings: Box::default(),
            nodes,
            ..*view
        })
    }

    fn copy_nodes(&mut self, cache: &Cache) {
        for (name, node) in cache.graph.nodes() {
            let mut node = Node {
                attached: Box::default(),
                in_use: Box::default(),
                zone: node.zone.clone(),
                ignore: Default::default(),
                labels: node.labels.clone(),
                taints: node.taints.clone(),
                ..*node
            };
            if self.is_leaving(name) {
                if self.facts.disruption == Disruption::Loss {
                    node.unready = true;
                    node.taints =
                        [&*node.taints, &[Taint::no_schedule(UNREACHABLE)]].concat().into();
                } else {
                    node.cordoned = true;
                }
                let slots = cache.nodes().get(name).into_iter().flat_map(|view| &view.slots);
                self.facts.declared += slots.map(|it| it.declared as usize).sum::<usize>();
            }
            self.records.objects.push((name.clone(), Object::Node(node)));
        }
        let csi_nodes = cache.graph.records.csi_nodes.iter();
        self.records
            .objects
            .extend(csi_nodes.map(|(name, it)| (name.clone(), Object::CsiNode(it.clone()))));
    }

    fn copy_classes(&mut self, graph: &Graph) {
        let Records { objects, classes, .. } = &mut self.records;
        let drivers = graph.records.csi_drivers.iter();
        objects.extend(drivers.map(|(name, it)| (name.clone(), Object::CsiDriver(it.clone()))));
        for (name, class) in &graph.records.classes {
            // Where such a volume is made cannot be told. This supposes the best place for it.
            let waits_for_pod = class.waits_for_pod || self.facts.immediate.contains(name);
            objects.push((name.clone(), Object::Class(Class { waits_for_pod, ..class.clone() })));
        }
        // These take capacity too. They go first, so that a renewed claim replaces its old record.
        let provisioning = graph.provisioning().filter(|(_, claim)| classes.contains(&claim.class));
        objects.splice(..0, provisioning.map(|(key, it)| (key.clone(), Object::Claim(it.clone()))));
    }

    /// The cluster without the nodes' pods.
    pub(super) fn into_cache(self) -> (Cache, Facts) {
        let (Records { index, objects, views, classes }, mut graph) =
            (self.records, Graph::default());
        for item in
            classes.iter().filter_map(|it| index.free(it, Rules::Strict)).flat_map(|it| it.all())
        {
            graph.apply(item.name.clone(), Object::PersistentVolume(item.record.clone()));
        }
        objects.into_iter().for_each(|(key, object)| graph.apply(key, object));
        (Cache::partial(graph, views, index), self.facts)
    }
}

/// The namespaces of which a dump lacks the pods or the claims, though the `leaving` nodes may have
/// their volumes.
fn left_out(
    ClusterState { cache, gaps, .. }: ClusterState<'_>,
    leaving: &NodeSet,
) -> BTreeSet<Name> {
    let (topology, mut namespaces) = (&cache.placement().topology, BTreeSet::new());
    if !gaps.dump {
        return namespaces;
    }
    let mounted = leaving.ones().map(|id| topology.name(id)).flat_map(|node| {
        let idle = |on: &OnNode| on.pods.is_empty() && (on.in_use || on.attachment.is_some());
        cache.volumes().under(Facet::Node, node).filter(move |it| it.on(node).is_some_and(idle))
    });
    let every = Filter::default();
    let nowhere = cache.volumes().find(&every, ALL).filter(|volume| volume.nodes.is_empty());
    let nowhere = nowhere.flat_map(|volume| &volume.backings).filter(|it| it.has_unseen_claim());
    let backings = mounted.flat_map(|volume| &volume.backings).map(|it| (it, true));
    for (backing, mounted) in backings.chain(nowhere.map(|it| (it, false))) {
        let Some(record) = cache.graph.persistent_volume(&backing.name) else { continue };
        let Some(claim) = &record.claim else { continue };
        let absent = |kind| !gaps.doubt(kind, &claim.key).is_empty();
        // An attachable volume that is on no node is not in use.
        let near = || {
            !cache.graph.attaches(&record.source)
                && !Place::of_bound(record).nodes(topology).is_disjoint(leaving)
        };
        if absent(Kind::Pod) && (mounted || near()) {
            namespaces.insert(Name::new(split_key(&claim.key).0));
        }
    }
    namespaces
}
