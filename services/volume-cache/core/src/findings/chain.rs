//! How an object hangs together with others: pod, claim, PersistentVolume, attachment, node.

use std::sync::Arc;

use moorage_model::{Key, Name};
use moorage_proto::volumecache::v1::SubjectKind;

use super::state::ClusterState;
use crate::cache::Facet;
use crate::graph::{AttachState, Marks, OnNode, Volume};
use crate::objects::{Pod, PodVolume};

/// One way from a pod to a node. Any part of it may be absent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chain<'a> {
    /// The pod.
    pub pod: Option<&'a Key>,
    /// The claim that it names.
    pub claim: Option<&'a Key>,
    /// The PersistentVolume that the claim names.
    pub persistent_volume: Option<&'a Name>,
    /// The volume behind that.
    pub volume: Option<&'a Name>,
    /// How the volume stands on the node.
    pub on: Option<&'a OnNode>,
    /// The node.
    pub node: Option<&'a Name>,
}

/// Chains are made as they are read, as a shared volume can have one for every pod of the cluster.
type Chains<'a> = Box<dyn Iterator<Item = Chain<'a>> + 'a>;

/// One of a pod's volumes.
#[derive(Clone, Copy)]
struct Leg<'a> {
    own: Chain<'a>,
    /// The volume, if the pod waits for it. Then its other nodes are shown too.
    awaited: Option<&'a Volume>,
    /// The pod's node.
    node: Option<&'a Name>,
}

impl<'a> ClusterState<'a> {
    /// The chains that run through an object.
    pub fn chains(self, kind: SubjectKind, key: &str) -> Vec<Chain<'a>> {
        let under = |facet| self.cache.volumes().under(facet, key);
        match kind {
            SubjectKind::Pod => {
                self.legs(key).into_iter().flat_map(|leg| self.along(leg, None)).collect()
            }
            SubjectKind::Claim => self.through_claim(key).collect(),
            SubjectKind::Node => under(Facet::Node)
                .flat_map(|volume| self.through_node(volume, volume.on(key)))
                .collect(),
            _ => under(Facet::PersistentVolume).flat_map(|it| self.through_volume(it)).collect(),
        }
    }

    /// At most `most` of them, those with an error first, and how many there are.
    pub(super) fn first_chains(
        self,
        kind: SubjectKind,
        key: &str,
        most: usize,
    ) -> (Vec<Chain<'a>>, usize) {
        if kind == SubjectKind::Pod {
            let legs = self.legs(key);
            let all = |failing| legs.iter().flat_map(move |leg| self.along(*leg, Some(failing)));
            let count = legs.iter().map(|leg| self.count(*leg)).sum();
            return (all(true).chain(all(false)).take(most).collect(), count);
        }
        let pods = self.cache.graph.pods_by_claim.count(key);
        let volume = self.cache.volumes().under(Facet::Claim, key).next();
        let shared = |volume: &&Arc<Volume>| {
            kind == SubjectKind::Claim && pods > most && volume.claims().count() == 1
        };
        if let Some(volume) = volume.filter(shared) {
            // Each pod has one chain, and so has each node that has the volume and no pod.
            let idle = volume.nodes.having(Marks::IDLE).count();
            return (self.through_claim(key).take(most).collect(), pods + idle);
        }
        let mut chains = self.chains(kind, key);
        let count = chains.len();
        chains.sort_by_key(|chain| chain.on.is_none_or(|on| on.error.is_none()));
        chains.truncate(most);
        (chains, count)
    }

    fn legs(self, key: &str) -> Vec<Leg<'a>> {
        let Some((key, pod)) = self.cache.graph.records.pods.get_key_value(key) else {
            return Vec::new();
        };
        let mut legs = Vec::new();
        for source in &pod.volumes {
            let volume = match source {
                PodVolume::Claim(claim) | PodVolume::Ephemeral(claim) => {
                    self.cache.volumes().under(Facet::Claim, claim).next()
                }
                PodVolume::Inline(source) => self.cache.volumes().get(&source.volume),
            };
            let own = match (volume, source.claim()) {
                (Some(volume), _) => self.chain(volume, Some(key), used_on(volume, key, pod)),
                (None, Some(claim)) => self.without_volume(claim, Some((key, pod))),
                (None, None) => continue,
            };
            let has_it = own.on.is_some_and(|on| {
                matches!(on.state, AttachState::Attached | AttachState::NoAttachNeeded)
            });
            // Where else the volume is matters only to a pod that waits for it.
            let awaited = volume.filter(|_| !has_it && !pod.finished).map(Arc::as_ref);
            legs.push(Leg { own, awaited, node: pod.node.as_ref() });
        }
        legs
    }

    /// The chains of `leg`: all of them, or those that do or do not have an error.
    fn along(self, leg: Leg<'a>, failing: Option<bool>) -> impl Iterator<Item = Chain<'a>> {
        let Leg { own, awaited, node } = leg;
        let is_wanted = move |on: Option<&OnNode>| {
            failing.is_none_or(|it| it == on.is_some_and(|on| on.error.is_some()))
        };
        let marks = if failing == Some(true) { Marks::FAILING } else { Marks::all() };
        let elsewhere = awaited.into_iter().flat_map(move |volume| {
            let nodes = volume.nodes.having(marks);
            let nodes = nodes.filter(move |on| Some(&on.node) != node && is_wanted(Some(on)));
            nodes.flat_map(move |on| self.through_node(volume, Some(on)))
        });
        let elsewhere = elsewhere.filter(move |it| own.claim.is_none() || it.claim == own.claim);
        is_wanted(own.on).then_some(own).into_iter().chain(elsewhere)
    }

    /// How many chains `leg` has.
    fn count(self, leg: Leg<'a>) -> usize {
        let has_one_way = |volume: &&Volume| {
            volume.claims().count() == 1
                && !volume.nodes.has(Marks::DECLARED)
                && self.cache.graph.pods_by_inline_volume.count(&volume.name) == 0
        };
        let Some(volume) = leg.awaited.filter(has_one_way) else {
            return self.along(leg, None).count();
        };
        // Each pod has one chain, and so has each node that has the volume and no pod.
        let here = leg.node.and_then(|node| volume.on(node)).map_or(0, |on| on.pods.len().max(1));
        1 + volume.nodes.pod_count() + volume.nodes.having(Marks::IDLE).count() - here
    }

    fn through_claim(self, key: &str) -> Chains<'a> {
        let (graph, key) = (&self.cache.graph, Name::new(key));
        if let Some(volume) = self.cache.volumes().under(Facet::Claim, &key).next() {
            let key = key.clone();
            let own = self.through_volume(volume).filter(move |chain| chain.claim == Some(&key));
            let mut own = own.peekable();
            if own.peek().is_some() {
                return Box::new(own);
            }
        }
        if graph.pods_by_claim.count(&key) == 0 {
            let unused = graph.claim_key(&key).map(|claim| self.without_volume(claim, None));
            return Box::new(unused.into_iter());
        }
        Box::new(graph.pods_naming(&key).filter_map(move |(name, pod)| {
            Some(self.without_volume(pod.claims().find(|it| **it == key)?, Some((name, pod))))
        }))
    }

    fn without_volume(self, claim: &'a Key, pod: Option<(&'a Key, &'a Pod)>) -> Chain<'a> {
        Chain {
            pod: pod.map(|(key, _)| key),
            claim: Some(claim),
            persistent_volume: self
                .cache
                .graph
                .claim(claim)
                .and_then(|it| it.persistent_volume.as_ref()),
            node: pod.and_then(|(_, pod)| pod.active_on()),
            ..Chain::default()
        }
    }

    /// Those to nodes with an error come first.
    fn through_volume(self, volume: &'a Volume) -> Chains<'a> {
        let others = volume.nodes.iter().filter(|on| on.error.is_none());
        let placed = volume.nodes.having(Marks::FAILING).chain(others);
        let placed = placed.flat_map(move |on| self.through_node(volume, Some(on)));
        // Pods that are not scheduled yet, or have finished, want it on no node.
        let pods = volume.claims().flat_map(move |claim| self.cache.graph.pods_naming(&claim.key));
        let unplaced = pods
            .filter(move |(key, pod)| used_on(volume, key, pod).is_none())
            .map(move |(key, _)| self.chain(volume, Some(key), None));
        let mut chains = placed.chain(unplaced).peekable();
        if chains.peek().is_some() { Box::new(chains) } else { self.through_node(volume, None) }
    }

    fn through_node(self, volume: &'a Volume, on: Option<&'a OnNode>) -> Chains<'a> {
        let users = on.map_or(&[][..], |on| &on.pods);
        let pods = users.iter().map(|user| Some(&user.pod)).chain(users.is_empty().then_some(None));
        Box::new(pods.map(move |pod| self.chain(volume, pod, on)))
    }

    /// A volume can have several PersistentVolumes. A pod's chain takes the one that the pod names.
    fn chain(self, volume: &'a Volume, pod: Option<&'a Key>, on: Option<&'a OnNode>) -> Chain<'a> {
        let mut ways = volume.backings.iter().flat_map(|backing| {
            backing.claims.iter().map(move |claim| (Some(&claim.key), Some(&backing.name)))
        });
        let way = match pod {
            Some(pod) => self.cache.graph.pod(pod).and_then(|pod| {
                ways.find(|(claim, _)| pod.claims().any(|named| Some(named) == *claim))
            }),
            None => ways.next().or(Some((None, volume.backings.first().map(|it| &it.name)))),
        };
        let (claim, persistent_volume) = way.unwrap_or_default();
        let node = on.map(|on| &on.node);
        Chain { pod, claim, persistent_volume, volume: Some(&volume.name), on, node }
    }
}

/// How `volume` stands on the node where the pod wants it.
fn used_on<'a>(volume: &'a Volume, key: &str, pod: &Pod) -> Option<&'a OnNode> {
    volume.on(pod.active_on()?).filter(|on| on.user(key).is_some())
}
