//! A pod on a node that goes: whether another is made in its place, and with which claims.

use foldhash::HashSet;
use moorage_model::name::split_key;
use moorage_model::{Key, Name};

use crate::findings::Gaps;
use crate::graph::Graph;
use crate::index::Slot;
use crate::objects::{Claim, Kind, Phase, Pod, PodVolume};
use crate::placement::is_single_node;

/// What follows a pod's eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterEviction {
    /// Its controller makes another like it.
    Replaced,
    /// Nothing controls it.
    Gone,
    /// It belongs to its node. A drain leaves it there, and a loss takes it along.
    OfNode,
    /// It is being deleted, and no pod waits to take its place.
    Ending,
}

/// A workload, by its namespace and name.
pub type Workload<'a> = (&'a str, &'a Name);

pub fn workload<'a>(key: &'a Key, pod: &'a Pod) -> Option<Workload<'a>> {
    Some((split_key(key).0, &pod.workload.as_ref()?.name))
}

/// A pod's number in its StatefulSet.
pub fn ordinal(key: &str, pod: &Pod) -> Option<u32> {
    key.rsplit_once('-').filter(|_| pod.is_stateful())?.1.parse().ok()
}

/// Whether its controller makes the next pod, under another name, without waiting for this one to go.
fn is_replaced_at_once(pod: &Pod) -> bool {
    let kinds = ["Deployment", "ReplicaSet", "ReplicationController", "Job"];
    pod.workload.as_ref().is_some_and(|owner| kinds.contains(&&*owner.kind))
}

impl AfterEviction {
    /// `pending` are the workloads that have a pod without a node.
    pub fn of(key: &Key, pod: &Pod, pending: &HashSet<Workload<'_>>) -> Self {
        let awaited = workload(key, pod).is_some_and(|it| pending.contains(&it));
        match pod.workload.as_ref().map(|owner| &*owner.kind) {
            Some("DaemonSet" | "Node") => Self::OfNode,
            _ if pod.scheduling.mirror => Self::OfNode,
            None if pod.deletion.is_some() => Self::Ending,
            None => Self::Gone,
            Some(_) if pod.deletion.is_some() && is_replaced_at_once(pod) && !awaited => {
                Self::Ending
            }
            Some(_) => Self::Replaced,
        }
    }
}

/// An unfinished pod with volumes on a node that goes.
#[derive(Debug)]
pub struct Displaced {
    pub key: Key,
    pub pod: Pod,
    pub node: Name,
    pub after_eviction: AfterEviction,
    /// Its node's kubelet is away, so nobody will say that it has stopped.
    pub unconfirmed: bool,
    /// Its claims that end with it, and that its replacement gets anew.
    pub renewed: Vec<Key>,
}

impl Displaced {
    /// Whether `volume` is a claim that goes with `pod` and is made again: an ephemeral volume's, or
    /// one of a StatefulSet's templates that has been deleted and waits for the pod to go.
    pub fn is_renewed(key: &Key, pod: &Pod, volume: &PodVolume, claim: &Claim) -> bool {
        let templated =
            |claim: &Key| claim.strip_suffix(split_key(key).1).is_some_and(|it| it.ends_with('-'));
        match volume {
            PodVolume::Ephemeral(_) => true,
            PodVolume::Claim(name) => {
                claim.deletion.is_some() && pod.is_stateful() && templated(name)
            }
            PodVolume::Inline(_) => false,
        }
    }

    /// `claim` as it is made again for this pod.
    pub fn renew(pod: &Pod, claim: &Claim) -> Claim {
        Claim {
            owner: Some(pod.uid.clone()),
            persistent_volume: None,
            phase: Phase::Pending,
            bind_completed: false,
            deletion: None,
            selected_node: None,
            ..claim.clone()
        }
    }

    /// Whether its replacement waits until the node is known to be off: for the pod's name, or for a
    /// volume that is attached to one node at a time.
    pub fn needs_fencing(&self, graph: &Graph) -> bool {
        let held = |volume: &PodVolume| match volume {
            PodVolume::Inline(source) => graph.attaches(source),
            PodVolume::Ephemeral(_) => false,
            PodVolume::Claim(key) => graph.claim(key).is_some_and(|claim| {
                let volume = claim.bound_to().and_then(|name| graph.persistent_volume(name));
                volume.is_some() && is_single_node(graph, claim, volume)
            }),
        };
        self.unconfirmed
            && self.after_eviction == AfterEviction::Replaced
            && (!is_replaced_at_once(&self.pod) || self.pod.volumes.iter().any(held))
    }

    /// The kinds that bear on where it fits, and that were not seen.
    pub fn unseen(&self, graph: &Graph, gaps: &Gaps) -> Vec<Kind> {
        let mut kinds = Vec::new();
        for key in self.pod.claims() {
            let Some(claim) = graph.claim(key) else {
                let partial = !gaps.doubt(Kind::Claim, key).is_empty();
                kinds.extend((partial || !gaps.covers(&[Kind::Claim])).then_some(Kind::Claim));
                continue;
            };
            let needed: &[_] = match (&claim.persistent_volume, graph.class(&claim.class)) {
                (Some(_), _) => &[Kind::PersistentVolume],
                (None, None) => &[Kind::Class],
                (None, Some(class)) if class.provisions() => &[Kind::CsiDriver, Kind::Capacity],
                (None, Some(_)) => &[Kind::PersistentVolume],
            };
            kinds.extend(needed.iter().filter(|kind| !gaps.covers(&[**kind])));
        }
        // A class that makes no volumes names no driver.
        let limited =
            Slot::of_pod(graph, &self.pod).any(|it| !it.driver.starts_with("kubernetes.io/"));
        kinds.extend((limited && !gaps.covers(&[Kind::CsiNode])).then_some(Kind::CsiNode));
        kinds.sort_unstable();
        kinds.dedup();
        kinds
    }
}
