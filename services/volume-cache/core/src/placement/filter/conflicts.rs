//! Other pods that have a disk or a claim which the pod cannot share with them.
//!
//! A pod that is reserved on a node counts as if it ran there.

use moorage_model::{Key, Name};

use crate::graph::{AttachState, Graph};
use crate::index::NodeSet;
use crate::objects::{AccessModes, Claim, Disk, PersistentVolume, Pod, PodVolume};
use crate::placement::candidate::Candidate;
use crate::placement::cause::Cause;
use crate::placement::claims::Claims;
use crate::placement::state::SchedulingState;
use crate::placement::victims::Order;
use crate::rules::Rules;

/// A pod that is in the way.
struct Holder<'a> {
    key: &'a Key,
    node: &'a Name,
}

/// Nodes that are closed to the pod while certain others remain.
pub struct Conflict<'a> {
    cause: Cause,
    pub nodes: NodeSet,
    /// In order of node.
    holders: Vec<Holder<'a>>,
}

impl Conflict<'_> {
    /// How many of `victims` must go to open `node`.
    pub fn evictions(&self, node: &Name, victims: &Order) -> Result<usize, Cause> {
        let count = if matches!(self.cause, Cause::DiskConflict { .. }) {
            let from = self.holders.partition_point(|holder| holder.node < node);
            let here = self.holders[from..].iter().take_while(|holder| holder.node == node);
            victims.count_for(here.map(|holder| holder.key))
        } else {
            victims.count_for(self.holders.iter().map(|holder| holder.key))
        };
        count.ok_or_else(|| self.cause.clone())
    }
}

pub fn all<'a>(
    state: SchedulingState<'a>,
    pod: &'a Candidate,
    claims: &Claims<'a>,
) -> Vec<Conflict<'a>> {
    let (rivals, graph) = (Rivals { state, pod }, &state.cache.graph);
    let mut conflicts: Vec<_> =
        pod.pod.disks.iter().filter_map(|disk| rivals.for_disk(disk)).collect();
    let bound = claims.bound.iter().map(|it| (it.key, it.claim, Some(it.volume)));
    for (key, claim, volume) in
        bound.chain(claims.waiting.iter().map(|it| (it.key, it.claim, None)))
    {
        if claim.shape.modes.contains(AccessModes::READ_WRITE_ONCE_POD) {
            conflicts.extend(rivals.for_single_pod(key));
        }
        if is_single_node(graph, claim, volume) && state.rules == Rules::Strict {
            conflicts.extend(rivals.for_single_node(key, volume));
        }
    }
    conflicts
}

/// Whether the volume of `claim`, or the one that it is to get, is attached to one node at a time.
pub fn is_single_node(graph: &Graph, claim: &Claim, volume: Option<&PersistentVolume>) -> bool {
    // It is the volume's modes, not the claim's, that decide whether a second attach is made.
    volume.map_or(claim.shape.modes.is_single_node() && will_attach(graph, claim), |volume| {
        volume.shape.modes.is_single_node() && graph.attaches(&volume.source)
    })
}

/// Whether the volume that a claim's class makes will be attached.
fn will_attach(graph: &Graph, claim: &Claim) -> bool {
    let driver = graph.class(&claim.class).and_then(|class| graph.csi_driver(&class.provisioner));
    driver.is_none_or(|driver| driver.attach_required)
}

#[derive(Clone, Copy)]
struct Rivals<'a> {
    state: SchedulingState<'a>,
    pod: &'a Candidate,
}

impl<'a> Rivals<'a> {
    /// The other pods that `clash`, among `observed` and those reserved with the claim or disk `used`.
    fn among(
        self,
        observed: impl IntoIterator<Item = (&'a Key, &'a Pod)>,
        used: &str,
        clash: impl Fn(&Pod) -> bool,
    ) -> Vec<Holder<'a>> {
        let observed =
            observed.into_iter().filter_map(|(key, pod)| Some((key, pod, pod.active_on()?)));
        let reserved = self.state.store.using(used).map(|it| (&it.pod.key, &it.pod.pod, &it.node));
        let others = observed
            .chain(reserved)
            .filter(|(key, pod, _)| !self.pod.is(key, &pod.uid) && clash(pod));
        let mut holders: Vec<_> = others.map(|(key, _, node)| Holder { key, node }).collect();
        holders.sort_by_key(|holder| holder.node);
        holders
    }

    fn nodes_of(self, holders: &[Holder<'_>]) -> NodeSet {
        self.state.index().topology.named(holders.iter().map(|holder| holder.node))
    }

    fn for_disk(self, disk: &Disk) -> Option<Conflict<'a>> {
        let clashes = |theirs: &Disk| theirs.name == disk.name && !(theirs.shared && disk.shared);
        let observed = self.state.cache.graph.pods_with_disk(&disk.name);
        let holders = self.among(observed, &disk.name, |pod| pod.disks.iter().any(clashes));
        let cause = Cause::DiskConflict { disk: disk.name.clone() };
        (!holders.is_empty()).then(|| Conflict { cause, nodes: self.nodes_of(&holders), holders })
    }

    fn for_single_pod(self, claim: &Key) -> Option<Conflict<'a>> {
        let graph = &self.state.cache.graph;
        // kube-scheduler overlooks ephemeral volumes, and pods whose node is gone.
        let strict = self.state.rules == Rules::Strict;
        let by_name = PodVolume::Claim(claim.clone());
        let owner = graph.claim(claim)?.owner.as_ref();
        let uses = |pod: &Pod| pod.volumes.contains(&by_name) || strict && owner == Some(&pod.uid);
        if !uses(&self.pod.pod) {
            return None;
        }
        let mut holders = self.among(graph.pods_naming(claim), claim, uses);
        holders.retain(|holder| strict || graph.node(holder.node).is_some());
        let cause =
            Cause::ReadWriteOncePod { claim: claim.clone(), pod: holders.first()?.key.clone() };
        Some(Conflict { cause, nodes: self.state.index().topology.all(), holders })
    }

    /// A pod that is terminating, or on a node that is down, will not keep the volume, so it closes
    /// no node. Its replacement must be free to go elsewhere.
    fn for_single_node(
        self,
        claim: &Key,
        volume: Option<&PersistentVolume>,
    ) -> Option<Conflict<'a>> {
        let cache = self.state.cache;
        let view = volume.and_then(|volume| cache.volumes().get(&volume.source.volume));
        let mut holders = self.among([], claim, |_| true);
        for on in view.iter().flat_map(|view| &view.nodes) {
            let live = on.pods.iter().filter(|user| {
                !user.terminating
                    && !self.pod.is(&user.pod, user.uid.as_deref().unwrap_or_default())
            });
            holders.extend(live.map(|user| Holder { key: &user.pod, node: &on.node }));
        }
        holders.retain(|holder| cache.graph.node(holder.node).is_some_and(|node| !node.unready));

        // Where pods on several nodes want it, those that have it attached are the ones that hold it.
        let has_it = |holder: &Holder| {
            view.and_then(|view| view.on(holder.node))
                .is_some_and(|on| on.state == AttachState::Attached)
        };
        if holders.iter().any(has_it) {
            holders.retain(has_it);
        }
        let first = holders.first()?;
        let cause = Cause::ReadWriteOnce {
            claim: claim.clone(),
            pod: first.key.clone(),
            node: first.node.clone(),
        };
        let mut nodes = self.state.index().topology.all();
        nodes.difference_with(&self.nodes_of(&holders));
        Some(Conflict { cause, nodes, holders })
    }
}
