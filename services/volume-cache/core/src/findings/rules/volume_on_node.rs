//! One volume on one node, with what the rules ask about it.

use jiff::Timestamp;
use moorage_model::Key;
use moorage_proto::volumecache::v1::{FindingReason, Severity, SubjectKind};

use super::subjects::{awaits_kubelet, keys};
use crate::findings::finding::{FindingBuilder, critical_if, subject};
use crate::findings::gaps::Extent;
use crate::findings::reader::{ClusterReader, NodeState};
use crate::findings::wording::{kubectl, listed, shell_word};
use crate::graph::{AttachState, Marks, OnNode, Volume, records};
use crate::objects::{Kind, Phase, Pod};

pub struct VolumeOnNode<'a> {
    pub cluster: ClusterReader<'a>,
    pub volume: &'a Volume,
    pub on: &'a OnNode,
    pub node_state: NodeState,
}

/// What people know a volume by: its claim, else its PersistentVolume, else its own name.
fn handle(volume: &Volume) -> (SubjectKind, &'static str, &str) {
    match (volume.claims().next(), volume.backings.first()) {
        (Some(claim), _) => (SubjectKind::Claim, "claim", &claim.key),
        (None, Some(backing)) => (SubjectKind::PersistentVolume, "PersistentVolume", &backing.name),
        (None, None) => (SubjectKind::Volume, "volume", &volume.name),
    }
}

/// Such as `claim shop/data-db-0`.
pub fn called(volume: &Volume) -> String {
    let (_, noun, name) = handle(volume);
    format!("{noun} {name}")
}

/// A finding about `volume`, which involves its claims and PersistentVolumes.
pub fn draft(
    volume: &Volume,
    reason: FindingReason,
    severity: Severity,
    message: String,
) -> FindingBuilder {
    let (kind, _, name) = handle(volume);
    FindingBuilder::new(reason, severity, subject(kind, name), message)
        .involving(SubjectKind::Claim, volume.claims().map(|claim| claim.key.as_str()))
        .involving(
            SubjectKind::PersistentVolume,
            volume.backings.iter().map(|backing| backing.name.as_str()),
        )
}

/// The pods that name one of `volume`'s claims, in any state.
pub fn claimants<'a>(
    cluster: ClusterReader<'a>,
    volume: &'a Volume,
) -> impl Iterator<Item = (&'a Key, &'a Pod)> {
    volume.claims().flat_map(move |claim| cluster.pods_naming(&claim.key))
}

impl<'a> VolumeOnNode<'a> {
    pub fn new(cluster: ClusterReader<'a>, volume: &'a Volume, on: &'a OnNode) -> Self {
        Self { cluster, volume, on, node_state: cluster.node_state(&on.node) }
    }

    /// The volume on those of its other nodes that have any of `marks`.
    pub fn others(&self, marks: Marks) -> impl Iterator<Item = VolumeOnNode<'a>> + use<'a> {
        let Self { cluster, volume, on, .. } = *self;
        let others = cluster.nodes_of(volume).having(marks).filter(|other| other.node != on.node);
        others.map(move |other| Self::new(cluster, volume, other))
    }

    /// The observed pods that want the volume here.
    pub fn pods(&self) -> Vec<(&'a Key, &'a Pod)> {
        let users = self.on.pods.iter().filter(|user| user.uid.is_some());
        users.filter_map(|user| Some((&user.pod, self.cluster.pod(&user.pod)?))).collect()
    }

    /// A pod that has ended here, and that the kubelet has not finished removing.
    pub fn unmounting_pod(&self) -> Option<(&'a Key, &'a Pod)> {
        let (graph, node) = (self.cluster.graph(&self.on.node), &self.on.node);
        self.volume.claims().find_map(|claim| {
            records(&graph.records.pods, graph.leaving_pods_by_node.of(node))
                .find(|(_, pod)| awaits_kubelet(pod) && pod.claims().any(|it| *it == claim.key))
        })
    }

    /// The volume is attached here, or may be.
    pub fn holds(&self) -> bool {
        self.on.holds()
    }

    /// Whether a pod that used the volume would be known. A PersistentVolume that is bound to a claim
    /// that is not shows that the claim's namespace was left out.
    pub fn pods_are_in_view(&self) -> bool {
        let (cluster, gaps) = (self.cluster, self.cluster.gaps);
        let claim_unseen = self.volume.backings.iter().any(|backing| {
            backing.claims.is_empty()
                && cluster
                    .persistent_volume(&backing.name)
                    .is_some_and(|record| record.phase == Phase::Bound)
        });
        let is_partial = gaps.dump || gaps.extent != Extent::Cluster;
        gaps.covers(&[Kind::Pod, Kind::Claim, Kind::PersistentVolume])
            && !(is_partial && (claim_unseen || self.volume.backings.is_empty()))
            && self.volume.claims().all(|claim| gaps.extent.holds(&claim.key))
    }

    /// While one node has the volume, no other can.
    pub fn is_exclusive(&self) -> bool {
        self.on.state != AttachState::NoAttachNeeded && self.is_single_node()
    }

    /// The volume can be attached to one node only.
    pub fn is_single_node(&self) -> bool {
        let cluster = self.cluster;
        let mut known = self
            .volume
            .backings
            .iter()
            .filter_map(|backing| cluster.persistent_volume(&backing.name))
            .peekable();
        match known.peek() {
            Some(_) => known.any(|record| record.shape.modes.is_single_node()),
            None => {
                self.volume
                    .claims()
                    .filter_map(|claim| cluster.claim(&claim.key))
                    .all(|claim| claim.shape.modes.is_single_node())
                    && self.volume.takes_slot
            }
        }
    }

    /// The pods on other nodes that cannot start until the volume leaves this one.
    pub fn waiters(&self) -> Vec<(&'a Key, &'a Pod)> {
        self.waiting().collect()
    }

    /// Whether there is such a pod.
    pub fn is_awaited(&self) -> bool {
        self.waiting().next().is_some()
    }

    fn waiting(&self) -> impl Iterator<Item = (&'a Key, &'a Pod)> + use<'a> {
        let waiting = (self.holds() && self.is_exclusive()).then(|| self.others(Marks::PENDING));
        let pods = waiting.into_iter().flatten().flat_map(|other| other.pods());
        pods.filter(|(_, pod)| pod.deletion.is_none())
    }

    /// ` Pod P on node N waits for it.`, or nothing.
    pub fn who_waits(&self) -> String {
        let placed = |(key, pod): (&Key, &Pod)| {
            format!("{key} on node {}", pod.node.as_deref().unwrap_or_default())
        };
        match self.waiters() {
            waiters if waiters.is_empty() => String::new(),
            waiters if waiters.len() == 1 => {
                format!(" Pod {} waits for it.", listed(waiters.into_iter().map(placed)))
            }
            waiters => format!(" Pods {} wait for it.", listed(waiters.into_iter().map(placed))),
        }
    }

    /// Critical if a pod is held up, here or elsewhere.
    pub fn severity(&self) -> Severity {
        let held_up = self.pods().iter().any(|(_, pod)| !pod.running) || self.is_awaited();
        critical_if(held_up)
    }

    /// When the last pod here let the volume go, if that was seen.
    pub fn released(&self) -> Option<Timestamp> {
        self.cluster.released(&self.volume.name, Some(&self.on.node))
    }

    /// A finding that involves everything here, and the pods that wait.
    pub fn draft(
        &self,
        reason: FindingReason,
        severity: Severity,
        message: String,
    ) -> FindingBuilder {
        let waiters = self.waiters();
        draft(self.volume, reason, severity, message + &self.who_waits())
            .instance(&self.on.node)
            .involving(SubjectKind::Node, [self.on.node.as_str()])
            .involving(SubjectKind::VolumeAttachment, self.on.attachment.as_deref())
            .involving(SubjectKind::Pod, keys(&self.pods()))
            .involving(SubjectKind::Pod, keys(&waiters))
    }

    /// The command that shows the most about the attachment.
    pub fn describe(&self) -> String {
        match &self.on.attachment {
            Some(name) => kubectl("describe", "volumeattachment", name),
            None => kubectl("describe", "node", &self.on.node),
        }
    }

    /// The command that follows the volume's progress.
    pub fn follow(&self) -> String {
        format!("moorage volumes {} --watch", shell_word(&self.volume.name))
    }
}
