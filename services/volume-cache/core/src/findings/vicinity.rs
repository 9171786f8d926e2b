//! What must be read beyond one namespace to answer about some of its pods and claims.
//!
//! The rules take an absence to mean something, so everything that they would look at for these
//! pods and claims is read: their volumes and nodes by name, and a whole kind where Kubernetes has
//! no way to select. What is read leads to more, so ask until nothing new is needed.

use std::collections::BTreeSet;

use moorage_model::name::split_key;
use moorage_model::{Key, Name};
use moorage_proto::volumecache::v1::explain_request::Subject;
use moorage_proto::volumecache::v1::{FindingReason, SubjectKind, Workload};

use super::finding::Found;
use super::index::FindingIndex;
use super::pod_set::{PodQuery, PodSet};
use super::reader::{ClusterReader, Reads};
use super::rules::reclaim;
use super::state::ClusterState;
use crate::cache::Facet;
use crate::graph::{AttachState, Volume};
use crate::objects::{Claim, Kind, Phase, Pod, PodVolume, Topic, source};

/// A request to the API server.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Read {
    /// One object.
    Object(Kind, Key),
    /// A whole kind.
    All(Kind),
    /// As much of a kind as one page holds. What lies beyond could only add a remark.
    FirstPage(Kind),
    /// The pods on a node.
    PodsOn(Name),
    /// The nodes of a zone.
    NodesIn(Name),
}

/// What the rest of the cluster would add to an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remainder {
    /// Nothing.
    Nothing,
    /// Who else has the same trouble, and the state of the driver's controller.
    SharedCause,
    /// The answer itself rests on it.
    Answer,
}

/// The pods and claims that were asked about, and those that share a claim or a pod with them.
pub struct Vicinity<'a> {
    state: ClusterState<'a>,
    pods: BTreeSet<Key>,
    claims: BTreeSet<Key>,
    /// Those of `claims` whose every finding counts, and not only those that involve a pod.
    asked: BTreeSet<Key>,
}

impl<'a> Vicinity<'a> {
    /// `state` has all objects of the subjects' namespace.
    pub fn of(state: ClusterState<'a>, subjects: &[Subject]) -> Self {
        let (graph, reads) = (&state.cache.graph, Reads::default());
        let (mut pods, mut asked) = (BTreeSet::new(), BTreeSet::new());
        for subject in subjects {
            let several = match subject {
                Subject::Claim(key) => {
                    asked.insert(Key::new(key));
                    continue;
                }
                Subject::Pod(key) if graph.pod(key).is_some() => {
                    pods.insert(Key::new(key));
                    continue;
                }
                // A StatefulSet's pod that does not exist may be waiting for another.
                Subject::Pod(key) => {
                    let (namespace, name) = split_key(key.rsplit_once('-').unwrap_or_default().0);
                    let (kind, namespace, name) = ("sts".into(), namespace.into(), name.into());
                    &Subject::Workload(Workload { kind, namespace, name })
                }
                other => other,
            };
            let Some(query) = PodQuery::of(several) else { continue };
            let set = PodSet::new(ClusterReader::new(state, &reads), &query, &[]);
            pods.extend(set.pods.iter().map(|(key, _)| (*key).clone()));
            asked.extend(set.missing.iter().flat_map(|it| &it.claims).chain(set.claims).cloned());
        }
        let mut claims = asked.clone();
        loop {
            let known = (pods.len(), claims.len());
            claims
                .extend(pods.iter().filter_map(|it| graph.pod(it)).flat_map(Pod::claims).cloned());
            let sources = claims.iter().filter_map(|it| clone_source(graph.claim(it)?));
            claims.extend(sources.cloned().collect::<Vec<_>>());
            pods.extend(claims.iter().flat_map(|it| graph.pods_naming(it)).map(|it| it.0.clone()));
            if known == (pods.len(), claims.len()) {
                return Self { state, pods, claims, asked };
            }
        }
    }

    fn pods(&self) -> impl Iterator<Item = (&Key, &'a Pod)> {
        self.pods.iter().filter_map(|key| Some((key, self.state.cache.graph.pod(key)?)))
    }

    fn volume_of(&self, claim: &str) -> Option<&'a Volume> {
        self.state.cache.volumes().under(Facet::Claim, claim).next().map(|it| &**it)
    }

    /// What is needed, as far as `done` has shown. `None` if that is the whole cluster.
    pub fn reads(&self, done: &BTreeSet<Read>) -> Option<BTreeSet<Read>> {
        let graph = &self.state.cache.graph;
        if !graph.records.false_proofs.is_empty() {
            return None;
        }
        let mut reads = BTreeSet::new();
        for claim in &self.claims {
            self.for_claim(claim, done, &mut reads)?;
        }
        for (_, pod) in self.pods() {
            self.for_pod(pod, &mut reads)?;
        }
        let unready = graph.records.snapshots.values().filter(|it| !it.ready);
        let contents = unready.filter_map(|it| it.content.clone());
        reads.extend(contents.map(|name| Read::Object(Kind::SnapshotContent, name)));
        let is_covered = |read: &Read| match read {
            Read::Object(kind, _) | Read::FirstPage(kind) => done.contains(&Read::All(*kind)),
            _ => false,
        };
        Some(reads.into_iter().filter(|it| !done.contains(it) && !is_covered(it)).collect())
    }

    fn for_node(&self, name: &Name, reads: &mut BTreeSet<Read>) {
        reads.extend([Kind::Node, Kind::CsiNode].map(|kind| Read::Object(kind, name.clone())));
        let down = self.state.cache.graph.node(name).filter(|it| it.unready && !it.zone.is_empty());
        reads.extend(down.map(|it| Read::NodesIn(it.zone.clone())));
    }

    fn for_claim(
        &self,
        key: &Key,
        done: &BTreeSet<Read>,
        reads: &mut BTreeSet<Read>,
    ) -> Option<()> {
        let graph = &self.state.cache.graph;
        let (claim, asked) = (graph.claim(key), self.asked.contains(key));
        let unbound = claim.filter(|it| it.phase != Phase::Bound && it.bound_to().is_none());
        let source = claim.and_then(|it| it.status.as_ref()?.source.as_ref());
        if source.is_some_and(|(_, source)| split_key(source).0 != split_key(key).0)
            || graph.volumes_naming(key).any(|(_, it)| reclaim::is_due(it))
        {
            return None;
        }
        // A volume that an earlier claim of this name left can be found only in a list.
        if asked || claim.is_none() || unbound.is_some() {
            reads.insert(Read::FirstPage(Kind::PersistentVolume));
        }
        if let Some(name) = claim.and_then(|it| it.persistent_volume.as_ref()) {
            let read = Read::Object(Kind::PersistentVolume, name.clone());
            let is_read = done.contains(&read) || done.contains(&Read::All(Kind::PersistentVolume));
            // Without its PersistentVolume, nothing leads to where the disk still is.
            if is_read && graph.persistent_volume(name).is_none() {
                return None;
            }
            reads.insert(read);
        }
        if let Some(claim) = unbound {
            let has_error = graph.events_about(key).any(|(_, it)| it.topic == Topic::Warning);
            if !graph.class(&claim.class).is_some_and(|it| it.provisions()) {
                reads.insert(Read::All(Kind::PersistentVolume));
            } else if !has_error {
                reads.insert(Read::All(Kind::CsiNode));
            }
            if let Some(node) = &claim.selected_node {
                self.for_node(node, reads);
                reads.insert(Read::PodsOn(node.clone()));
            }
        }

        let Some(volume) = self.volume_of(key) else { return Some(()) };
        volume.nodes.iter().for_each(|on| self.for_node(&on.node, reads));
        let backing = graph.persistent_volume(&volume.backings.first()?.name)?;
        let is_csi = source::csi_driver(&volume.name).is_some();
        // A CSI driver that no longer attaches may have left attachments.
        let attaches = graph.attaches(&backing.source);
        if !attaches && !is_csi {
            return Some(());
        }
        // Another PersistentVolume has the same disk, or only Nodes say where it is attached.
        if !is_csi || volume.backings.len() > 1 {
            return None;
        }
        // A VolumeAttachment's name follows from its volume and its node.
        let (attached, lacking): (Vec<_>, Vec<_>) =
            volume.nodes.iter().partition(|on| on.attachment.is_some());
        let mut is_lost = attaches && attached.is_empty() && !lacking.is_empty();
        for on in lacking {
            let name = source::attachment_name(&volume.name, &on.node)?;
            let by_name = Read::Object(Kind::Attachment, Name::new(&name));
            is_lost &= done.contains(&by_name);
            reads.insert(by_name);
        }
        // Only lists show a volume on a node that has none of its pods.
        if asked || is_lost {
            let has_attachments = done.contains(&Read::All(Kind::Attachment));
            reads.insert(Read::All(if has_attachments { Kind::Node } else { Kind::Attachment }));
        }
        let waits = volume.nodes.iter().any(|on| on.state == AttachState::Pending);
        (!waits || graph.unidentified_attachments_of(&volume.name).next().is_none()).then_some(())
    }

    fn for_pod(&self, pod: &Pod, reads: &mut BTreeSet<Read>) -> Option<()> {
        let graph = &self.state.cache.graph;
        let attaches = |it: &PodVolume| matches!(it, PodVolume::Inline(it) if graph.attaches(it));
        if pod.volumes.iter().any(attaches) {
            return None;
        }
        let Some(node) = &pod.node else {
            // Where it would fit rests on every node and every pod.
            let is_bound = |key: &Key| graph.claim(key).is_some_and(|it| it.bound_to().is_some());
            let is_placeable = !pod.volumes.is_empty() && pod.claims().all(is_bound);
            return (!is_placeable || !pod.is_starting()).then_some(());
        };
        self.for_node(node, reads);
        if pod.volumes.is_empty() || pod.status.is_none() {
            return Some(());
        }
        // The driver's plugin is among them, and so are those that take the node's attach slots.
        reads.insert(Read::PodsOn(node.clone()));
        let mut uses = pod.claims().filter_map(|it| self.volume_of(it)?.on(node));
        let waits =
            uses.any(|on| !matches!(on.state, AttachState::Attached | AttachState::NoAttachNeeded));
        if waits && !pod.running {
            let claims = graph.pods_on(node).flat_map(|(_, pod)| pod.claims());
            for key in claims {
                let named = graph.claim(key).map(|it| it.persistent_volume.clone());
                reads.extend(match named {
                    Some(name) => name.map(|name| Read::Object(Kind::PersistentVolume, name)),
                    None => Some(Read::Object(Kind::Claim, key.clone())),
                });
            }
        }
        Some(())
    }

    /// What the rest of the cluster would add, once nothing more is to be read.
    pub fn remainder(&self) -> Remainder {
        use FindingReason::*;
        let index = FindingIndex::of(self.state);
        let of_pods = self.pods.iter().flat_map(|it| index.involving(SubjectKind::Pod, it).0);
        let of_claims = self.asked.iter().flat_map(|it| index.involving(SubjectKind::Claim, it).0);
        let found: Vec<_> = of_pods.chain(of_claims).collect();
        let is_unexplained = |(key, pod): (&Key, &Pod)| {
            let mut reasons =
                index.involving(SubjectKind::Pod, key).0.map(|it| it.finding.reason());
            pod.node.is_none()
                && pod.is_starting()
                && !pod.volumes.is_empty()
                && !reasons
                    .any(|it| matches!(it, ClaimUnbound | ClaimMissing | ClaimHeld | ClaimLost))
        };
        let rests_on_absence =
            |it: &&Found| matches!(it.finding.reason(), PinnedToLostNodes | OrphanedAttachment);
        if self.pods().any(is_unexplained) || found.iter().any(rests_on_absence) {
            Remainder::Answer
        } else if found.iter().any(|it| it.cause.is_some()) {
            Remainder::SharedCause
        } else {
            Remainder::Nothing
        }
    }
}

fn clone_source(claim: &Claim) -> Option<&Key> {
    let (kind, source) = claim.status.as_ref()?.source.as_ref()?;
    (**kind == *Kind::Claim.spelling().1).then_some(source)
}
