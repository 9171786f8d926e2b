//! How an object hangs together with others: pod, claim, PersistentVolume, attachment, node.

use moorage_model::{Key, Name};
use moorage_proto::volumecache::v1::SubjectKind;

use super::state::ClusterState;
use crate::cache::Facet;
use crate::graph::{AttachState, OnNode, Volume};
use crate::objects::PodVolume;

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

impl<'a> ClusterState<'a> {
    /// The chains that run through an object.
    pub fn chains(self, kind: SubjectKind, key: &str) -> Vec<Chain<'a>> {
        let under = |facet| self.cache.volumes().under(facet, key);
        match kind {
            SubjectKind::Pod => self.through_pod(key),
            SubjectKind::Claim => self.through_claim(key),
            SubjectKind::Node => under(Facet::Node)
                .flat_map(|volume| self.through_node(volume, volume.on(key)))
                .collect(),
            _ => under(Facet::PersistentVolume).flat_map(|it| self.through_volume(it)).collect(),
        }
    }

    fn through_pod(self, key: &str) -> Vec<Chain<'a>> {
        let Some(pod) = self.cache.graph.pod(key) else { return Vec::new() };
        let mut chains = Vec::new();
        for volume in &pod.volumes {
            let all = match volume {
                PodVolume::Claim(claim) | PodVolume::Ephemeral(claim) => self.through_claim(claim),
                PodVolume::Inline(source) => (self.cache.volumes().get(&source.volume))
                    .map_or_else(Vec::new, |volume| self.through_volume(volume)),
            };
            let (own, others): (Vec<_>, Vec<_>) =
                all.into_iter().partition(|chain| chain.pod.is_some_and(|pod| **pod == *key));
            let has_it = own
                .iter()
                .filter_map(|chain| chain.on)
                .any(|on| matches!(on.state, AttachState::Attached | AttachState::NoAttachNeeded));
            chains.extend(own);
            // Where else the volume is matters only to a pod that waits for it.
            if !has_it && !pod.finished {
                let elsewhere =
                    |chain: &Chain| chain.on.is_some() && chain.node != pod.node.as_ref();
                chains.extend(others.into_iter().filter(elsewhere));
            }
        }
        chains
    }

    fn through_claim(self, key: &str) -> Vec<Chain<'a>> {
        if let Some(volume) = self.cache.volumes().under(Facet::Claim, key).next() {
            let mut chains = self.through_volume(volume);
            chains.retain(|chain| chain.claim.is_some_and(|claim| **claim == *key));
            if !chains.is_empty() {
                return chains;
            }
        }
        let (graph, key) = (&self.cache.graph, Name::new(key));
        let persistent_volume = graph.claim(&key).and_then(|it| it.persistent_volume.as_ref());
        let chains = graph.pods_naming(&key).map(|(name, pod)| Chain {
            pod: Some(name),
            claim: pod.claims().find(|claim| **claim == key),
            persistent_volume,
            node: pod.active_on(),
            ..Chain::default()
        });
        let unused = || {
            let claim = Some(graph.claim_key(&key)?);
            Some(Chain { claim, persistent_volume, ..Chain::default() })
        };
        let chains: Vec<_> = chains.collect();
        if chains.is_empty() { unused().into_iter().collect() } else { chains }
    }

    fn through_volume(self, volume: &'a Volume) -> Vec<Chain<'a>> {
        let mut chains: Vec<_> =
            volume.nodes.iter().flat_map(|on| self.through_node(volume, Some(on))).collect();
        // Pods that are not scheduled yet, or have finished, want it on no node.
        for (name, pod) in volume.claims().flat_map(|it| self.cache.graph.pods_naming(&it.key)) {
            if pod.active_on().and_then(|node| volume.on(node)?.user(name)).is_none() {
                chains.push(self.chain(volume, Some(name), None));
            }
        }
        if chains.is_empty() { self.through_node(volume, None) } else { chains }
    }

    fn through_node(self, volume: &'a Volume, on: Option<&'a OnNode>) -> Vec<Chain<'a>> {
        match on.map_or(&[][..], |on| &on.pods) {
            [] => vec![self.chain(volume, None, on)],
            users => users.iter().map(|user| self.chain(volume, Some(&user.pod), on)).collect(),
        }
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
