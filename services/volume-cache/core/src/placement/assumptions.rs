//! Claims and nodes that a question takes as existing.
//!
//! They are added to a copy of the cache, so the rules meet them as they would the real ones.

use moorage_model::{Key, Name, name, wire};

use super::candidate::Candidate;
use crate::cache::Cache;
use crate::graph::Graph;
use crate::objects::{Claim, CsiNode, Node, Object, PodVolume};

const HOSTNAME: &str = "kubernetes.io/hostname";

/// What does not exist yet.
#[derive(Debug, Default)]
pub struct Assumptions {
    claims: Vec<AssumedClaim>,
    nodes: Vec<(Name, Node, CsiNode)>,
}

#[derive(Debug)]
struct AssumedClaim {
    key: Key,
    claim: Claim,
    /// It names no class, not even the empty one.
    takes_default_class: bool,
}

impl Assumptions {
    /// Takes `claim` as existing.
    pub fn add_claim(&mut self, claim: &wire::PersistentVolumeClaim) {
        let wire::ObjectMeta { namespace, name, .. } = &claim.metadata;
        self.push(name::key(namespace, name), claim, None);
    }

    /// Gives `pod` the claim that a StatefulSet would make for it from `template`.
    pub fn add_template(&mut self, pod: &mut Candidate, template: &wire::PersistentVolumeClaim) {
        let (namespace, name) = name::split_key(&pod.key);
        let key = name::key(namespace, &format!("{}-{name}", template.metadata.name));
        if !pod.pod.claims().any(|listed| *listed == key) {
            pod.pod.volumes = [&*pod.pod.volumes, &[PodVolume::Claim(key.clone())]].concat().into();
        }
        self.push(key, template, None);
    }

    /// Takes the claim of the generic ephemeral `volume` of `pod` as made from `template`.
    pub fn add_ephemeral(
        &mut self,
        pod: &Candidate,
        volume: &str,
        template: &wire::PersistentVolumeClaim,
    ) {
        self.push(Key::new(&format!("{}-{volume}", pod.key)), template, Some(pod.pod.uid.clone()));
    }

    fn push(&mut self, key: Key, source: &wire::PersistentVolumeClaim, owner: Option<Name>) {
        let claim = Claim::new(source);
        let takes_default_class =
            claim.class.is_empty() && source.spec.storage_class_name.is_none();
        let claim = Claim { owner: owner.or(claim.owner), ..claim };
        self.claims.push(AssumedClaim { key, claim, takes_default_class });
    }

    /// Takes `node` as Ready and empty, with these drivers and limits, of which 0 is none.
    pub fn add_node<'a>(
        &mut self,
        node: wire::Node,
        drivers: impl IntoIterator<Item = (&'a String, &'a u32)>,
    ) {
        let driver = |(name, limit): (&String, &u32)| wire::CsiNodeDriver {
            name: name.clone(),
            allocatable: wire::Allocatable {
                count: i32::try_from(*limit).ok().filter(|limit| *limit > 0),
            },
            ..Default::default()
        };
        let mut csi_node = wire::CsiNode::default();
        csi_node.spec.drivers = drivers.into_iter().map(driver).collect();
        let mut node = wire::Node { status: Default::default(), ..node };
        // Its kubelet will set this, and anti-affinity does not hold on a node without it.
        node.metadata.labels.entry(HOSTNAME.into()).or_insert_with(|| node.metadata.name.clone());
        let record = Node { ready: true, ..Node::new(&node) };
        self.nodes.push((Name::new(&node.metadata.name), record, CsiNode::new(&csi_node)));
    }

    /// The records that placement reads of `graph`, with these added. Settle it before use.
    pub fn added_to(self, graph: &Graph) -> Cache {
        let mut copy = Cache::default();
        graph.records.required().for_each(|(key, object)| copy.graph.apply(key, object));
        let classes = graph.records.classes.iter();
        // Of several default classes Kubernetes takes the newest, and then the first by name.
        let defaults = classes.filter_map(|(name, class)| Some((class.default_since?, name)));
        let default = defaults.min_by_key(|(since, name)| (std::cmp::Reverse(*since), *name));
        for AssumedClaim { key, mut claim, takes_default_class } in self.claims {
            if let Some((_, class)) = default.filter(|_| takes_default_class) {
                claim.class = class.clone();
            }
            if copy.graph.claim(&key).is_none() {
                copy.graph.apply(key, Object::Claim(claim));
            }
        }
        for (name, node, csi_node) in self.nodes {
            if copy.graph.node(&name).is_none() {
                copy.graph.apply(name.clone(), Object::Node(node));
                copy.graph.apply(name, Object::CsiNode(csi_node));
            }
        }
        copy
    }
}
